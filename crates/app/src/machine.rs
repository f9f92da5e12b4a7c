//! What this machine has to give.

use std::num::NonZero;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};

pub(crate) fn cores() -> NonZero<usize> {
    std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN)
}

/// Bytes that we could take without swapping, or meeting a container's or a shell's limit.
pub(crate) fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's own "free" figure counts the file cache as used.
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let shell = getrlimit(Resource::RLIMIT_AS).ok().map(|(soft, _)| soft);
    [container, shell].into_iter().flatten().fold(system.available_memory(), u64::min)
}

/// The most memory that this process has held, in MiB.
pub(crate) fn peak_mb() -> u64 {
    let per_mb = if cfg!(target_os = "macos") { 1 << 20 } else { 1 << 10 };
    getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64 / per_mb)
}

pub(crate) const GB: f64 = (1u64 << 30) as f64;
