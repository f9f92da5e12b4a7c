//! An atroposlib environment, as a child. `python/clotho_atropos.py` is the other end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use clotho_core::{BackendError, Interrupt};
use clotho_envs::Field;
use serde_json::{Map, Value, json};

use super::Script;
use crate::{AppError, Result};

const LAUNCHER: &str = include_str!("../../../../python/clotho_atropos.py");
const POLL: Duration = Duration::from_millis(10);
/// For a child to see that its input has closed, and to end what it has started.
const GRACE: Duration = Duration::from_secs(2);

/// It ends itself when its input closes, so it outlives neither this nor a `kill -9` of ours.
pub(super) struct Launched {
    child: Child,
    /// It appends a line of JSON to this whenever it logs.
    figures: Option<BufReader<File>>,
}

/// The config of the file's class, and the fields that it adds. `changes` are checked against it, and so are the names of the
/// `--env.x` and `--openai.x` flags.
pub(super) fn describe(
    python: &Path,
    script: &Script,
    changes: &Map<String, Value>,
    [env, openai]: [&Map<String, Value>; 2],
    interrupt: &Interrupt,
) -> Result<(Map<String, Value>, Vec<Field>)> {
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
        Value::Object(config) => {
            Ok((config, serde_json::from_value(said["fields"].take()).unwrap_or_default()))
        }
        _ => Err(AppError::Input(format!(
            "{}: {}",
            script.path.display(),
            said["error"].as_str().unwrap_or("Python stopped while reading it")
        ))),
    }
}

impl Launched {
    /// What it logs goes through the file `figures`.
    pub fn serve(python: &Path, script: &Script, mut order: Value, figures: &Path) -> Result<Self> {
        let file = File::create(figures).and_then(|_| File::open(figures)).map_err(AppError::io(figures))?;
        order["figures"] = json!(figures);
        let mut launched = Self::start(python, script, &order)?;
        launched.figures = Some(BufReader::new(file));
        Ok(launched)
    }

    /// The latest of each, among those that have not been read.
    pub fn figures(&mut self) -> BTreeMap<String, f64> {
        let lines = self.figures.iter_mut().flat_map(|file| file.lines().map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_str::<BTreeMap<_, _>>(&line).ok()).flatten().collect()
    }

    /// `order` goes by its input, since it may hold a key.
    fn start(python: &Path, script: &Script, order: &Value) -> Result<Self> {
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
        Ok(Self { child, figures: None })
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let begun = Instant::now();
        while self.status().is_none() && begun.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
