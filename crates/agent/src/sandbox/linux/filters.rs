//! The system calls that a command may not make.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

/// A call, and the arguments that must all be so: by index, how compared, and with what.
pub(super) type Rule = (i64, Vec<(u8, SeccompCmpOp, i32)>);

/// `fchmodat2`. Programs have a fallback for it and all that came later, which this list would not know of.
const FIRST_UNKNOWN: u32 = 452;
const F_SETOWN_EX: i32 = 15;
const IOPRIO_WHO_PROCESS: i32 = 1;

#[rustfmt::skip]
const NEVER: &[i64] = &[
    // Ways round this filter.
    SYS_io_uring_setup, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd,
    // The user's keys, and what their other programs share.
    SYS_add_key, SYS_keyctl, SYS_request_key, SYS_mq_open, SYS_mq_unlink, SYS_msgget, SYS_msgctl, SYS_msgsnd,
    SYS_msgrcv, SYS_semget, SYS_semctl, SYS_semop, SYS_semtimedop, SYS_shmget, SYS_shmctl, SYS_shmat,
    // Parts of the kernel that no task needs.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_unshare, SYS_setns, SYS_syslog, SYS_open_by_handle_at,
    SYS_migrate_pages, SYS_move_pages,
];

pub(super) fn denials(network: bool, are_signals_scoped: bool) -> Result<BpfProgram, BackendError> {
    let always = |calls: &[i64]| Vec::from_iter(calls.iter().map(|&call| (call, Vec::new())));
    let mut rules: Vec<Rule> = always(NEVER);
    // Even with a network there are no Unix sockets, which lead to docker and to ssh's agent.
    rules.push((SYS_socket, if network { vec![(0, Ne, AF_INET), (0, Ne, AF_INET6)] } else { Vec::new() }));
    // A pair of datagram sockets can still send to a name.
    rules.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (SYS_socketpair, vec![(1, MaskedEq(0xf), kind)])));
    rules.push((SYS_clone, vec![(0, MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)]));
    let on_others =
        [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setscheduler];
    rules.extend(on_others.map(|call| (call, vec![(0, Ne, 0)])));
    for (call, own) in [(SYS_setpriority, PRIO_PROCESS as i32), (SYS_ioprio_set, IOPRIO_WHO_PROCESS)] {
        rules.extend([(call, vec![(0, Ne, own)]), (call, vec![(1, Ne, 0)])]);
    }
    rules.push((SYS_ioctl, vec![(1, Eq, FS_IOC_SETFLAGS as i32)]));
    // Landlock has seen truncation only since Linux 6.2.
    let emptying = |flags| vec![(flags, MaskedEq((O_ACCMODE | O_TRUNC) as u64), O_TRUNC)];
    rules.extend([(SYS_truncate, Vec::new()), (SYS_openat, emptying(2))]);
    #[cfg(target_arch = "x86_64")]
    rules.push((SYS_open, emptying(1)));
    if !are_signals_scoped {
        let calls = [
            SYS_kill,
            SYS_tkill,
            SYS_tgkill,
            SYS_rt_sigqueueinfo,
            SYS_rt_tgsigqueueinfo,
            SYS_pidfd_send_signal,
        ];
        rules.extend(always(&calls));
        rules.extend([F_SETOWN, F_SETOWN_EX].map(|command| (SYS_fcntl, vec![(1, Eq, command)])));
    }
    Ok([absences(), compile(rules, SeccompAction::Errno(EPERM as u32))?].concat())
}

pub(super) fn compile(rules: Vec<Rule>, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    for (call, conditions) in rules {
        let condition = |(index, how, value)| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, how, value as u32 as u64)
        };
        let conditions = conditions.into_iter().map(condition).collect::<Result<Vec<_>, _>>()?;
        calls
            .entry(call)
            .or_default()
            .extend((!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?);
    }
    SeccompFilter::new(calls, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Calls that are said not to exist: those whose flags a filter cannot see, and every higher number, which
/// takes in x32's second set. The library has no ranges, so these go before its program.
fn absences() -> BpfProgram {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3 as u32, 2, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat2 as u32, 1, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_UNKNOWN, 0, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0, 0),
    ]
}
