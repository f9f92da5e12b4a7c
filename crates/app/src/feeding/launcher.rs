//! An atroposlib environment, as a child. `python/clotho_atropos.py` is the other end.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use clotho_core::{BackendError, Interrupt};
use serde_json::{Map, Value, json};

use super::Script;
use crate::{AppError, Result};

const LAUNCHER: &str = include_str!("../../../../python/clotho_atropos.py");
const POLL: Duration = Duration::from_millis(10);
/// For a child to see that its input has closed, and to end what it has started.
const GRACE: Duration = Duration::from_secs(2);

/// It ends itself when its input closes, so it outlives neither this nor a `kill -9` of ours.
pub(super) struct Launched(Child);

/// The config of the file's class. `changes` are checked against it, and so are the names of the
/// `--env.x` and `--openai.x` flags.
pub(super) fn describe(
    python: &Path,
    script: &Script,
    changes: &Map<String, Value>,
    [env, openai]: [&Map<String, Value>; 2],
    interrupt: &Interrupt,
) -> Result<Map<String, Value>> {
    let report = tempfile::NamedTempFile::new().map_err(AppError::io(&std::env::temp_dir()))?;
    let flags = json!({ "env": Vec::from_iter(env.keys()), "openai": Vec::from_iter(openai.keys()) });
    let order = json!({ "env": changes, "openai": script.openai, "flags": flags, "report": report.path() });
    let mut child = Launched::start(python, script, &order)?;
    while child.status().is_none() {
        if interrupt.is_raised() {
            return Err(BackendError::Interrupted.into());
        }
        std::thread::sleep(POLL);
    }
    let mut said: Value = serde_json::from_reader(report.as_file()).unwrap_or_default();
    match said["config"].take() {
        Value::Object(config) => Ok(config),
        _ => Err(AppError::Input(format!(
            "{}: {}",
            script.path.display(),
            said["error"].as_str().unwrap_or("Python stopped while reading it")
        ))),
    }
}

impl Launched {
    /// `order` goes by its input, since it may hold a key.
    pub fn start(python: &Path, script: &Script, order: &Value) -> Result<Self> {
        let mut command = Command::new(python);
        command.args(["-u", "-c", LAUNCHER]).arg(&script.path).current_dir(&script.folder);
        // What it prints must not mix with our JSON, and Ctrl-C is for us to pass on.
        let child = command.stdin(Stdio::piped()).stdout(io::stderr()).process_group(0).spawn();
        let mut child = child.map_err(|error| {
            let (python, folder) = (python.display(), script.folder.display());
            AppError::Input(format!(
                "cannot run {python} in {folder}: {error}; name an interpreter with --python"
            ))
        })?;
        // A failure shows as its having gone.
        child.stdin.as_mut().map(|input| writeln!(input, "{order}"));
        Ok(Self(child))
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let begun = Instant::now();
        while self.status().is_none() && begun.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
