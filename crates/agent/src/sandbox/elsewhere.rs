//! Systems other than Linux have no walls of ours. A supervisor there keeps time, and ends a process group.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Pid;

use super::supervisor::Walls;

#[derive(Default)]
pub(super) struct Family(Vec<(Pid, u64)>);

impl Family {
    pub fn members(&mut self) -> Vec<(Pid, u64)> {
        self.0.clone()
    }
}

pub fn enforcement() -> Result<String, String> {
    Err("Landlock and seccomp exist only on Linux".into())
}

pub(super) fn prepare(
    command: &mut Command,
    walls: Option<&Walls>,
    _: Option<u64>,
) -> io::Result<Option<OwnedFd>> {
    command.process_group(0);
    walls.map_or(Ok(None), |_| Err(io::ErrorKind::Unsupported.into()))
}

pub(super) fn answer(_: &OwnedFd, _: &Path) {}
