//! The logs of a detached run, in `logs/`. Each line is redacted before it is written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clotho_core::Redactor;
use serde::Serialize;

use super::is_held;
use crate::files::{create_private, parent};
use crate::{App, AppError, Result};

const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize)]
pub struct Logs {
    /// What passes between the trainer and a trajectory API.
    pub api: PathBuf,
    pub trainer: PathBuf,
    /// Whatever the environment's own programs print.
    pub env: PathBuf,
}

pub struct Log {
    file: File,
    redactor: Arc<Redactor>,
}

/// While it lives, the standard error of this process and of its children goes to a log.
pub(super) struct Capture(mpsc::Receiver<()>);

impl App {
    pub fn logs(&self, run_id: &str) -> Logs {
        let path = |part: &str| self.home.logs().join(format!("{part}_{run_id}.log"));
        Logs { api: path("api"), trainer: path("trainer"), env: path("env") }
    }

    pub fn open_log(&self, path: &Path) -> Result<Log> {
        create_private(parent(path))?;
        let file =
            File::options().create(true).append(true).mode(0o600).open(path).map_err(AppError::io(path))?;
        Ok(Log { file, redactor: self.redactor()? })
    }

    /// Gives `show` each line until it returns false. With `follow`, it waits for more until the run ends.
    pub fn read_log(
        &self,
        run_id: &str,
        path: &Path,
        follow: bool,
        mut show: impl FnMut(&str) -> bool,
    ) -> Result<()> {
        let dir = self.find_run(Some(run_id))?;
        let mut log = BufReader::new(File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => AppError::Input(format!(
                "run {run_id} has no logs, since it was not started with --detach; see `clotho run status`"
            )),
            _ => AppError::io(path)(error),
        })?);
        let mut line = Vec::new();
        loop {
            // Asked first: whatever a run wrote before it ended is then read.
            let has_more = follow && is_held(&dir) && !self.interrupt.is_raised();
            while log.read_until(b'\n', &mut line).map_err(AppError::io(path))? > 0 && line.ends_with(b"\n") {
                if !show(&String::from_utf8_lossy(&std::mem::take(&mut line))) {
                    return Ok(());
                }
            }
            if !has_more {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }
}

impl Log {
    /// A full disk costs the run its log, and nothing else.
    pub fn line(&self, text: &str) {
        let now = jiff::Zoned::now().strftime("%F %T").to_string();
        _ = (&self.file).write_all(format!("{now} {}\n", self.redactor.text(text.trim_end())).as_bytes());
    }
}

impl Capture {
    const LONGEST_LINE: u64 = 1 << 20;

    pub fn into(log: Log) -> io::Result<Self> {
        let ((output, input), (open, closed)) = (io::pipe()?, mpsc::channel());
        rustix::stdio::dup2_stderr(input)?;
        std::thread::spawn(move || {
            let (_open, mut output, mut line) = (open, BufReader::new(output), Vec::new());
            while output.by_ref().take(Self::LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
                log.line(&String::from_utf8_lossy(&std::mem::take(&mut line)));
            }
        });
        Ok(Self(closed))
    }
}

impl Drop for Capture {
    /// Waits for the last lines, but not for a program that an environment has left running.
    fn drop(&mut self) {
        _ = rustix::stdio::dup2_stderr(io::stdout());
        _ = self.0.recv_timeout(Duration::from_secs(1));
    }
}
