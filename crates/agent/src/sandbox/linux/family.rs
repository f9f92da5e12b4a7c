//! This process's descendants, from `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs;

use rustix::process::Pid;

#[derive(Default)]
pub(in crate::sandbox) struct Family {
    /// A process that is not a descendant never becomes one, so it need not be read again.
    strangers: HashSet<i32>,
}

impl Family {
    /// Each with the bytes of memory that are its own.
    pub fn members(&mut self) -> Vec<(Pid, u64)> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all =
            HashSet::<i32>::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        self.strangers.retain(|pid| all.contains(pid));
        let known = HashMap::<_, _>::from_iter(
            all.difference(&self.strangers).filter_map(|&pid| Some((pid, parent(pid)?))),
        );
        let (own, mut members) = (std::process::id() as i32, Vec::new());
        for &pid in known.keys().filter(|pid| **pid != own) {
            let line = std::iter::successors(known.get(&pid), |up| known.get(up).filter(|_| **up != own));
            match line.take(known.len()).last() {
                Some(top) if *top == own => members.extend(Pid::from_raw(pid).map(|it| (it, memory(pid)))),
                Some(top) if *top == 0 || self.strangers.contains(top) => _ = self.strangers.insert(pid),
                // An ancestor died as we looked. The next look finds who adopted it.
                _ => {}
            }
        }
        members
    }
}

fn parent(pid: i32) -> Option<i32> {
    // The name, in brackets, may be any bytes.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

fn memory(pid: i32) -> u64 {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = |line: &str| {
        let value = line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:"))?;
        value.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    String::from_utf8_lossy(&status).lines().filter_map(kilobytes).sum::<u64>() << 10
}
