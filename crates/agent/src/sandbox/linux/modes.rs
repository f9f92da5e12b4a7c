//! Landlock does not see a change to a file's mode, owner, times or attributes, and seccomp does not see
//! paths. So those calls come to the supervisor. It makes a change of mode itself, if the file is the
//! sandbox's own. Changes of owner and times do nothing and succeed, as `cp -p` and `tar` need them to.
//! Attributes are said to be unsupported, or `sed -i` would believe that an ACL had set the mode.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use libc::*;
use seccompiler::SeccompAction;

use super::filters::compile;

const CALLS: &[i64] = &[SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat];
const ON_ATTRIBUTES: &[i64] =
    &[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr];
#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[i64] = &[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[i64] = &[];

/// Filters this thread, and whatever it starts.
pub(super) fn listen() -> io::Result<OwnedFd> {
    // The library has no action for this, so it is given another to replace.
    let rules =
        [CALLS, OLDER_CALLS, ON_ATTRIBUTES].concat().into_iter().map(|call| (call, Vec::new())).collect();
    let mut program = compile(rules, SeccompAction::Log).map_err(io::Error::other)?;
    program
        .iter_mut()
        .filter(|step| step.k == SECCOMP_RET_LOG)
        .for_each(|step| step.k = SECCOMP_RET_USER_NOTIF);
    let program = sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr().cast() };
    // SAFETY: the library's instructions have the kernel's layout, and outlive the call.
    match unsafe {
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &raw const program)
    } {
        // SAFETY: the kernel has just opened it for us.
        listener @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
        _ => Err(io::Error::other(format!("seccomp refuses a filter: {}", io::Error::last_os_error()))),
    }
}

/// Answers the one call that is waiting.
pub(in crate::sandbox) fn answer(listener: &OwnedFd, folder: &Path) {
    // SAFETY: it is made of numbers, and the kernel wants them zero.
    let mut asked: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills a `seccomp_notif`.
    if unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &raw mut asked) } != 0 {
        return;
    }
    let error = change(&asked, folder).map_or_else(|error| -error.raw_os_error().unwrap_or(EPERM), |()| 0);
    let mut answer = seccomp_notif_resp { id: asked.id, val: 0, error, flags: 0 };
    // SAFETY: this request reads a `seccomp_notif_resp`.
    unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
}

fn change(asked: &seccomp_notif, folder: &Path) -> io::Result<()> {
    let (caller, [first, second, third, ..]) =
        (PathBuf::from(format!("/proc/{}", asked.pid)), asked.data.args);
    let open = |fd: u64| {
        if fd as i32 == AT_FDCWD { caller.join("cwd") } else { caller.join(format!("fd/{}", fd as i32)) }
    };
    let (path, mode) = match i64::from(asked.data.nr) {
        call if call == SYS_fchmod => (open(first), second),
        call if call == SYS_fchmodat => (open(first).join(named(&caller, second)?), third),
        #[cfg(target_arch = "x86_64")]
        call if call == SYS_chmod => (caller.join("cwd").join(named(&caller, first)?), second),
        call if ON_ATTRIBUTES.contains(&call) => return Err(io::Error::from_raw_os_error(ENOTSUP)),
        _ => return Ok(()),
    };
    // It is held open while it is judged, so that no link can be swapped meanwhile.
    let file = File::options().read(true).custom_flags(O_PATH).open(path)?;
    let held = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    if fs::read_link(&held)?.parent().is_none_or(|parent| !parent.starts_with(folder)) {
        return Err(io::Error::from_raw_os_error(EACCES));
    }
    fs::set_permissions(held, Permissions::from_mode(mode as u32 & 0o777))
}

/// The path at that address in the caller's memory.
fn named(caller: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; PATH_MAX as usize];
    let count = File::open(caller.join("mem"))?.read_at(&mut bytes, address)?;
    let name = CStr::from_bytes_until_nul(&bytes[..count])
        .map_err(|_| io::Error::from_raw_os_error(ENAMETOOLONG))?;
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    Ok(path.strip_prefix("/proc/self").map_or(path.to_owned(), |own| caller.join(own)))
}
