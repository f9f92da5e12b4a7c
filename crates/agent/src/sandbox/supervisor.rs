//! The process between Clotho and a command. It stays outside the walls that it puts up, so the command
//! can neither signal nor trace it, and it adopts every orphan, so none gets away.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpgid, kill_process, kill_process_group, wait};
use serde::{Deserialize, Serialize};

use super::linux::{self, Family};

/// The first argument of a supervisor. No user has need of it.
pub(super) const WORD: &str = "--supervise";
/// Between two counts of the processes and their memory.
const TICK: Duration = Duration::from_millis(100);
/// As `timeout` exits.
const TIMED_OUT: i32 = 124;

/// Why we ended the command, if we did, with the exit code that stands for that.
static STOPPED: OnceLock<(String, i32)> = OnceLock::new();

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Orders {
    pub timeout: Duration,
    /// Bytes and processes.
    pub limits: Option<(u64, usize)>,
    pub walls: Option<Walls>,
    /// For a wrapper, whose banners are not the output of the command inside it.
    pub drops_errors: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Walls {
    pub folder: PathBuf,
    /// Besides the system's own.
    pub readable: Vec<PathBuf>,
    pub network: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Report {
    Ended { exit_code: i32, stopped: Option<String> },
    Failed(String),
}

/// The first thing that `main` does. In a supervisor it does not return.
pub fn supervise_if_asked() {
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|word| word == WORD) {
        if let Err(error) = supervise(&Vec::from_iter(words)) {
            report(&Report::Failed(format!("{error}; `clotho doctor` shows what works here")));
        }
        std::process::exit(0);
    }
}

fn supervise(words: &[OsString]) -> io::Result<()> {
    let [orders, folder, program, arguments @ ..] = words else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let orders: Orders = serde_json::from_slice(orders.as_encoded_bytes())?;
    let mut command = Command::new(program);
    let errors =
        if orders.drops_errors { Stdio::null() } else { io::stdout().as_fd().try_clone_to_owned()?.into() };
    command.args(arguments).stderr(errors);
    let (walls, memory) = (orders.walls.clone(), orders.limits.map(|(bytes, _)| bytes));
    // A command may have removed its own folder, or closed it. That is not the sandbox's failure.
    if let Some(Walls { folder: root, .. }) = &walls {
        for own in ["work", "tmp"].map(|name| root.join(name)) {
            match fs::symlink_metadata(&own) {
                Ok(found) if found.is_dir() && found.permissions().mode() & 0o700 == 0o700 => {}
                Ok(found) if found.is_dir() => _ = fs::set_permissions(own, Permissions::from_mode(0o700)),
                _ => _ = fs::remove_file(&own).or(Ok(())).and_then(|()| fs::create_dir(own)),
            }
        }
    }
    if let Err(error) = std::env::set_current_dir(folder) {
        report(&Report::Ended { exit_code: 126, stopped: Some(format!("its folder is gone: {error}")) });
        return Ok(());
    }

    // The watcher starts first, since a thread inherits the filter that it is to answer for.
    let (started, news) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || news.recv().map(|(leader, asks)| watch(leader, asks, &orders)))?;
    let asks = linux::prepare(&mut command, walls.as_ref(), memory)?;
    let named = |error| io::Error::other(format!("cannot run {}: {error}", program.to_string_lossy()));
    let leader = Pid::from_child(&command.spawn().map_err(named)?);
    _ = started.send((leader, asks));
    // The command alone now holds its pipes, so each side sees when the other closes.
    drop(command);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;

    let mut late = None;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == leader => match STOPPED.get().cloned() {
                // That it was stopped is said once all of it has been.
                Some((why, exit_code)) => late = Some(Report::Ended { exit_code, stopped: Some(why) }),
                None => {
                    let exit_code =
                        status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0));
                    report(&Report::Ended { exit_code, stopped: None });
                }
            },
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => break,
        }
    }
    // Where orphans cannot be adopted, this is all that can be done about them.
    if !cfg!(target_os = "linux") {
        _ = kill_process_group(leader, Signal::KILL);
    }
    late.iter().for_each(report);
    Ok(())
}

/// It ends with the process, which is when nothing is left to watch.
fn watch(leader: Pid, asks: Option<OwnedFd>, Orders { timeout, limits, walls, .. }: &Orders) {
    let (leash, started, mut family) = (io::stderr(), Instant::now(), Family::default());
    let mut counted = started;
    let stopped = loop {
        let mut ready = vec![PollFd::new(&leash, PollFlags::IN)];
        ready.extend(asks.iter().map(|asks| PollFd::new(asks, PollFlags::IN)));
        _ = poll(&mut ready, TICK.min(timeout.saturating_sub(started.elapsed())).try_into().ok().as_ref());
        if !ready[0].revents().is_empty() {
            break ("it was killed".into(), 137);
        } else if started.elapsed() >= *timeout {
            break (format!("it timed out after {} s", timeout.as_secs_f64()), TIMED_OUT);
        }
        if let Some((asks, walls)) =
            asks.as_ref().zip(walls.as_ref()).filter(|_| ready[1].revents().contains(PollFlags::IN))
        {
            linux::answer(asks, &walls.folder);
        }
        if let Some((most_bytes, most_processes)) = limits.filter(|_| counted.elapsed() >= TICK) {
            let members = family.members();
            if members.len() > most_processes {
                break (format!("it ran over {most_processes} processes"), 137);
            } else if members.iter().map(|(_, bytes)| bytes).sum::<u64>() > most_bytes {
                break (format!("it used over {} MB of memory", most_bytes >> 20), 137);
            }
            counted = Instant::now();
        }
    };
    _ = STOPPED.set(stopped);
    // A group dies at one stroke, however fast it forks. Its id is ours only while someone is in it.
    if !cfg!(target_os = "linux") || family.members().iter().any(|(pid, _)| getpgid(Some(*pid)) == Ok(leader))
    {
        _ = kill_process_group(leader, Signal::KILL);
    }
    loop {
        family.members().into_iter().for_each(|(pid, _)| _ = kill_process(pid, Signal::KILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn report(report: &Report) {
    _ = serde_json::to_vec(report).map(|json| io::stderr().write_all(&json));
}
