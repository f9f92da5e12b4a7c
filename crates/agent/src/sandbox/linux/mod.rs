//! The walls. Landlock says which files a command may use and whom it may signal, and seccomp takes away
//! what Landlock does not see: sockets, other processes' settings, and the modes of files.

#![expect(unsafe_code, reason = "a few system calls have no safe wrapper")]

mod family;
mod filters;
mod modes;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError,
    RulesetStatus, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

pub(super) use self::family::Family;
pub(super) use self::modes::answer;
use super::supervisor::Walls;

/// The first version of Landlock that keeps signals within a sandbox.
const SCOPED: i64 = 6;
const LARGEST_FILE: u64 = 1 << 30;

/// Beneath `/`, `/usr` and `/usr/local`. The rest of `/usr` may be a project, as it often is in a container.
const SYSTEM: [&str; 8] = ["bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include"];
/// `/etc` has keys in it, and `/proc` has everyone's command lines, so each is open only in part.
const SETTINGS: &str = "/nix/store /etc/alternatives /etc/ld.so.cache /etc/passwd /etc/group /etc/nsswitch.conf \
    /etc/localtime /etc/os-release /etc/hosts /etc/resolv.conf /etc/protocols /etc/services /etc/mime.types \
    /etc/ssl/certs /etc/ssl/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust /etc/terminfo /etc/gitconfig \
    /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu /dev/random /dev/urandom /dev/zero";

/// What this kernel enforces, or why it can enforce nothing.
pub fn enforcement() -> Result<String, String> {
    let signals = match landlock_version() {
        ..1 => return Err("this kernel has no Landlock, or has it turned off (it needs Linux 5.13)".into()),
        SCOPED.. => "signals, within a command",
        _ => "signals, by allowing none (Linux 6.12 allows them within a command)",
    };
    Ok(format!(
        "Landlock {} and seccomp confine files, the network and {signals}; time, memory, output and processes \
         are limited",
        landlock_version()
    ))
}

/// Makes this process the adopter of its descendants, and `command` one that starts within the walls. Its
/// requests to change modes arrive on the descriptor, and so would those of this thread.
pub(super) fn prepare(
    command: &mut Command,
    walls: Option<&Walls>,
    memory: Option<u64>,
) -> io::Result<Option<OwnedFd>> {
    set_child_subreaper(Some(getpid()))?;
    let mut confinement = None;
    if let Some(walls) = walls {
        set_no_new_privs(true)?;
        let denials =
            filters::denials(walls.network, landlock_version() >= SCOPED).map_err(io::Error::other)?;
        confinement = Some((ruleset(walls).map_err(io::Error::other)?, denials));
        // Whatever our own parent left open would be a way through.
        // SAFETY: it only marks descriptors, and closes none that is in use.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    }
    let enter = move || {
        let limits = memory
            .map(|bytes| [(Resource::Data, bytes), (Resource::Fsize, LARGEST_FILE), (Resource::Core, 0)]);
        for (resource, most) in limits.into_iter().flatten() {
            let most = Some(most.min(getrlimit(resource).maximum.unwrap_or(most)));
            setrlimit(resource, Rlimit { current: most, maximum: most })?;
        }
        let Some((ruleset, denials)) = confinement.take() else { return Ok(()) };
        let refused = || io::Error::from_raw_os_error(libc::ENOTSUP);
        // Without a terminal, it cannot type into the user's. Without capabilities, root is nobody special.
        rustix::process::setsid()?;
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        if ruleset.restrict_self().map_err(|_| refused())?.ruleset == RulesetStatus::NotEnforced {
            return Err(refused());
        }
        seccompiler::apply_filter(&denials).map_err(|_| refused())
    };
    if walls.is_none() {
        command.process_group(0);
    }
    // SAFETY: the only other thread is waiting on a channel, and holds no lock that the child could need.
    unsafe { command.pre_exec(enter) };
    walls.map(|_| modes::listen()).transpose()
}

fn ruleset(Walls { folder, readable, .. }: &Walls) -> Result<RulesetCreated, RulesetError> {
    let abi = ABI::V6;
    let system = ["/", "/usr", "/usr/local"]
        .into_iter()
        .flat_map(|root| SYSTEM.map(|name| Path::new(root).join(name)));
    let readable =
        system.chain(SETTINGS.split_whitespace().map(PathBuf::from)).chain(readable.iter().cloned());
    Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(abi)))?
        .add_rules(path_beneath_rules([folder.as_path(), Path::new("/dev/null")], AccessFs::from_all(abi)))
}

fn landlock_version() -> i64 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory, and only returns a number.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) }
}
