//! A command under its supervisor, as seen from here.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::ioctl_fionbio;

use super::supervisor::{Orders, Report, WORD};
use super::{SandboxError, lock};

/// A command that writes this much, or the most that is kept if that is more, is ended.
const FLOOD: usize = 64 << 20;

pub(super) struct Launch {
    pub orders: Orders,
    pub words: Vec<OsString>,
    /// The whole environment.
    pub variables: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
}

pub struct Process {
    stdin: Mutex<Option<ChildStdin>>,
    shared: Arc<Shared>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// Both streams, as they came. A long one has lost its middle.
    pub output: String,
    pub exit_code: i32,
    /// The limit that ended it, in words.
    pub stopped: Option<String>,
}

struct Shared {
    /// The supervisor reports on it, and ends everything once our side closes, even if by a kill.
    leash: UnixStream,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    written: usize,
    report: Option<Report>,
    /// Nothing that it started is left.
    is_gone: bool,
}

/// A program of the user's own, unconfined and with their environment, but held to its time.
pub fn run_trusted(
    words: &[String],
    folder: &Path,
    stdin: &[u8],
    timeout: Duration,
) -> Result<Finished, SandboxError> {
    let launch = Launch {
        orders: Orders { timeout, ..Orders::default() },
        words: words.iter().map(OsString::from).collect(),
        variables: std::env::vars_os().collect(),
        folder: folder.to_owned(),
    };
    Process::spawn(launch, 1 << 16)?.finish(stdin)
}

impl Process {
    /// `most` bytes of its output are kept.
    pub(super) fn spawn(
        Launch { orders, words, variables, folder }: Launch,
        most: usize,
    ) -> Result<Self, SandboxError> {
        let start = || -> io::Result<Self> {
            let (leash, collar) = UnixStream::pair()?;
            // On Linux, this very build even if its file has been replaced.
            let own =
                if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
            let mut command = std::process::Command::new(own);
            command.arg(WORD).arg(serde_json::to_string(&orders)?).arg(folder).args(words);
            command.env_clear().envs(variables).process_group(0);
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(OwnedFd::from(collar)).spawn()?;
            let shared = Arc::new(Shared { leash, state: Mutex::default(), changed: Condvar::new() });
            let (stdin, watched) = (child.stdin.take(), Arc::clone(&shared));
            stdin.iter().try_for_each(|stdin| ioctl_fionbio(stdin, true))?;
            std::thread::Builder::new().spawn(move || watched.watch(child, most))?;
            Ok(Self { stdin: Mutex::new(stdin), shared })
        };
        start().map_err(|error| SandboxError(format!("cannot start a command: {error}; lower --concurrency")))
    }

    /// Gives it this input, and waits for it. What it left in the background goes on.
    pub(super) fn finish(&self, stdin: &[u8]) -> Result<Finished, SandboxError> {
        // A command need not read its input.
        _ = self.send(stdin, Duration::MAX);
        self.close();
        self.wait(Duration::MAX)?.ok_or_else(|| SandboxError("a command outlived its limit".into()))
    }

    /// `None` if it is still running after that time.
    pub fn wait(&self, patience: Duration) -> Result<Option<Finished>, SandboxError> {
        let state = self.shared.until(patience, |state| state.report.is_some());
        match state.report.clone() {
            Some(Report::Ended { exit_code, stopped }) => {
                Ok(Some(Finished { output: state.text(), exit_code, stopped }))
            }
            Some(Report::Failed(why)) => Err(SandboxError(why)),
            None => Ok(None),
        }
    }

    pub fn output(&self) -> String {
        lock(&self.shared.state).text()
    }

    /// With whether that is all of it.
    pub(super) fn bytes(&self) -> (Vec<u8>, bool) {
        let state = lock(&self.shared.state);
        (state.head.iter().chain(&state.tail).copied().collect(), state.left_out() == 0)
    }

    pub fn send(&self, mut bytes: &[u8], patience: Duration) -> io::Result<()> {
        let (mut stdin, since) = (lock(&self.stdin), std::time::Instant::now());
        while !bytes.is_empty() {
            let pipe = stdin.as_mut().ok_or_else(|| io::Error::other("its input is closed"))?;
            match pipe.write(bytes) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if since.elapsed() > patience || lock(&self.shared.state).report.is_some() => {
                    return Err(io::Error::other("it is not reading its input"));
                }
                Err(_) => {
                    let moment = Duration::from_millis(50).try_into().ok();
                    _ = poll(&mut [PollFd::new(pipe, PollFlags::OUT)], moment.as_ref());
                }
            }
        }
        Ok(())
    }

    pub fn close(&self) {
        lock(&self.stdin).take();
    }

    /// Returns once it and all that it started are gone.
    pub fn kill(&self) {
        _ = self.shared.leash.shutdown(Shutdown::Write);
        drop(self.shared.until(Duration::from_secs(30), |state| state.is_gone));
    }

    pub(super) fn is_gone(&self) -> bool {
        lock(&self.shared.state).is_gone
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.shared.leash.shutdown(Shutdown::Write);
    }
}

impl Shared {
    fn until(&self, patience: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(lock(&self.state), patience, |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn watch(&self, mut child: Child, most: usize) {
        let (mut output, mut said, mut buffer) = (child.stdout.take(), Vec::new(), vec![0; 1 << 16]);
        output.iter().for_each(|pipe| _ = ioctl_fionbio(pipe, true));
        let mut is_flooded = false;
        loop {
            let mut ready = vec![PollFd::new(&self.leash, PollFlags::IN)];
            ready.extend(output.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)));
            let has_news = poll(&mut ready, None).is_ok() && !ready[0].revents().is_empty();
            // The output is read after the news is known of, so all that preceded a report is in it.
            while let Some(pipe) = &mut output {
                match pipe.read(&mut buffer) {
                    Ok(0) => output = None,
                    Ok(count) if lock(&self.state).add(&buffer[..count], most) > FLOOD.max(most) => {
                        (output, is_flooded) = (None, true);
                        _ = self.leash.shutdown(Shutdown::Write);
                    }
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
            if !has_news {
                continue;
            }
            match (&self.leash).read(&mut buffer) {
                Ok(0) | Err(_) => break,
                Ok(count) => said.extend(&buffer[..count]),
            }
            if let Ok(mut report) = serde_json::from_slice(&said) {
                if let (Report::Ended { stopped, .. }, true) = (&mut report, is_flooded) {
                    *stopped = Some(format!("it wrote over {} MiB of output", FLOOD >> 20));
                }
                lock(&self.state).report = Some(report);
                self.changed.notify_all();
            }
        }
        _ = child.wait();
        let mut state = lock(&self.state);
        let lost =
            || Report::Failed(format!("a command's supervisor died. {}", String::from_utf8_lossy(&said)));
        state.report.get_or_insert_with(lost);
        state.is_gone = true;
        self.changed.notify_all();
    }
}

impl State {
    /// Returns how much has been written in all.
    fn add(&mut self, bytes: &[u8], most: usize) -> usize {
        let (early, late) = bytes.split_at(bytes.len().min(most / 2 - self.head.len()));
        self.head.extend(early);
        self.tail.extend(late);
        self.tail.drain(..self.tail.len().saturating_sub(most - most / 2));
        self.written += bytes.len();
        self.written
    }

    fn left_out(&self) -> usize {
        self.written - self.head.len() - self.tail.len()
    }

    fn text(&self) -> String {
        let gap = if self.left_out() > 0 {
            format!("\n[{} bytes left out]\n", self.left_out())
        } else {
            String::new()
        };
        let bytes = Vec::from_iter(self.head.iter().chain(gap.as_bytes()).chain(&self.tail).copied());
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
