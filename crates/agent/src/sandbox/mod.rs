//! Where a model's commands run.
//!
//! Each command has a `supervisor`: a fresh copy of this program, which confines it, holds it to its
//! limits and ends all that it started. The file methods are commands too, so one set of rules, the
//! kernel's, decides what any of them can reach, by whatever links.

mod confinement;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
#[path = "elsewhere.rs"]
mod linux;
mod process;
mod supervisor;

use std::io;
use std::path::{Component, Path};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tempfile::TempDir;

pub use self::confinement::{Backend, Confinement};
use self::confinement::{Cell, Plan};
pub use self::linux::enforcement;
pub use self::process::{Finished, Process, run_trusted};
pub use self::supervisor::supervise_if_asked;

const FILE_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_FILE: usize = 32 << 20;
/// Linux takes no longer an argument than 128 KiB, and quoting for a wrapper may lengthen it.
pub(crate) const LONGEST_SCRIPT: usize = 100_000;

/// The sandbox itself failed, which is no fault of the model's. The message names the cause and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(pub String);

/// One rollout's folder and processes. Dropping it removes both.
pub struct Sandbox {
    plan: Arc<Plan>,
    cell: Cell,
    /// Those that may have left something running.
    processes: Mutex<Vec<Arc<Process>>>,
    _folder: TempDir,
}

/// A shell command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command<'a> {
    pub script: &'a str,
    pub stdin: &'a [u8],
    /// Unless it is given, `terminal_timeout`.
    pub timeout: Option<Duration>,
}

impl Sandbox {
    /// Under a wrapper, commands start in `cwd`.
    pub fn open(
        confinement: &Confinement,
        image: Option<&str>,
        cwd: Option<&str>,
        files: &[(String, String)],
    ) -> Result<Self, SandboxError> {
        let plan = confinement.plan()?;
        let (_folder, mut cell) = plan.cell(image)?;
        cell.cwd = cwd.map(str::to_owned);
        let sandbox = Self { plan, cell, processes: Mutex::default(), _folder };
        sandbox.plan.start(&sandbox.cell)?;
        sandbox.lay(files)?;
        Ok(sandbox)
    }

    /// Its own folder on this machine.
    pub fn folder(&self) -> &Path {
        &self.cell.work
    }

    pub fn timeout(&self) -> Duration {
        self.plan.timeout
    }

    pub fn run(&self, command: Command<'_>) -> Result<Finished, SandboxError> {
        let Command { script, stdin, timeout } = command;
        if script.contains('\0') || script.len() > LONGEST_SCRIPT {
            let output = "the command is too long, or has a NUL in it; use write_file".into();
            return Ok(Finished { output, exit_code: 126, stopped: None });
        }
        let process = self.spawn(script, timeout.unwrap_or(self.plan.timeout), self.plan.most_output)?;
        self.finish(&process, stdin)
    }

    /// It runs until it ends, `terminal_lifetime` is up, or the sandbox goes.
    pub fn start(&self, script: &str) -> Result<Arc<Process>, SandboxError> {
        self.spawn(&script.replace('\0', ""), self.plan.lifetime, self.plan.most_output)
    }

    /// The inner error is the file's own: it is missing, say, or outside the sandbox.
    pub fn read(&self, path: &str) -> Result<io::Result<Vec<u8>>, SandboxError> {
        let script = r#"[ -f "$p" ] || { echo "there is no such file"; exit 1; }; exec cat -- "$p""#;
        Ok(self.on_file(path, script, b"")?.and_then(|(bytes, is_whole)| match is_whole {
            true => Ok(bytes),
            false => Err(io::Error::other(format!("it is over {} MiB", LARGEST_FILE >> 20))),
        }))
    }

    /// Makes any folders that are missing.
    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<io::Result<()>, SandboxError> {
        let script = r#"[ -f "$p" ] || [ ! -e "$p" ] || { echo "it is not a plain file"; exit 1; }
            case $p in ?*/*) mkdir -p -- "${p%/*}" || exit;; esac; exec cat > "$p""#;
        Ok(self.on_file(path, script, bytes)?.map(drop))
    }

    /// Ends every process that the model left, and lays down `files` over whatever it put in their
    /// places, so that a check runs the tests that were given.
    pub fn lay_checks(&self, files: &[(String, String)]) -> Result<(), SandboxError> {
        self.clear();
        let mut script = "chmod -R u+rwX . ; find . -name __pycache__ -prune -exec rm -rf {} +".to_owned();
        for (path, _) in files {
            let mut parts = Vec::from_iter(inside(path)?.ancestors().map(|it| quote(&it.to_string_lossy())));
            parts.pop();
            for folder in parts[1..].iter().rev() {
                script += &format!("\n[ -d {folder} ] && [ ! -L {folder} ] || rm -f -- {folder}");
            }
            script += &format!("\nrm -rf -- {}", parts[0]);
        }
        self.run(Command { script: &script, timeout: Some(FILE_TIMEOUT), ..Command::default() })?;
        self.lay(files)
    }

    fn lay(&self, files: &[(String, String)]) -> Result<(), SandboxError> {
        files.iter().try_for_each(|(path, text)| {
            inside(path)?;
            let written = self.write(path, text.as_bytes())?;
            written.map_err(|error| SandboxError(format!("cannot put {path} in the sandbox: {error}")))
        })
    }

    /// Runs `script` with the path in `$p`. Its output comes with whether that is all of it.
    fn on_file(
        &self,
        path: &str,
        script: &str,
        stdin: &[u8],
    ) -> Result<io::Result<(Vec<u8>, bool)>, SandboxError> {
        if path.is_empty() || path.contains('\0') || path.len() > 4096 {
            return Ok(Err(io::Error::other("that is not a path")));
        }
        let process = self.spawn(&format!("p={}\n{script}", quote_path(path)), FILE_TIMEOUT, LARGEST_FILE)?;
        Ok(match self.finish(&process, stdin)? {
            Finished { exit_code: 0, .. } => Ok(process.bytes()),
            Finished { output, stopped, .. } => {
                Err(io::Error::other(stopped.unwrap_or(output.trim().into())))
            }
        })
    }

    fn finish(&self, process: &Process, stdin: &[u8]) -> Result<Finished, SandboxError> {
        let finished = process.finish(stdin)?;
        if finished.exit_code != 0 {
            self.plan.probe(&self.cell)?;
        }
        Ok(finished)
    }

    fn spawn(&self, script: &str, timeout: Duration, most: usize) -> Result<Arc<Process>, SandboxError> {
        let process = Arc::new(Process::spawn(self.plan.launch(&self.cell, script, timeout), most)?);
        let mut processes = lock(&self.processes);
        processes.retain(|earlier| !earlier.is_gone());
        processes.push(Arc::clone(&process));
        Ok(process)
    }

    fn clear(&self) {
        std::mem::take(&mut *lock(&self.processes)).iter().for_each(|process| process.kill());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.clear();
        self.plan.stop(&self.cell);
        unlock(&self.cell.root);
    }
}

/// One word for the shell, whatever is in it.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// As [`quote`], but `~` stands for the sandbox's home.
pub fn quote_path(path: &str) -> String {
    match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("\"$HOME\"{}", quote(rest)),
        None => quote(path),
    }
}

fn inside(path: &str) -> Result<&Path, SandboxError> {
    let mut parts = Path::new(path).components();
    match parts.clone().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
        true if parts.any(|it| it != Component::CurDir) && !path.starts_with('~') => Ok(Path::new(path)),
        _ => {
            Err(SandboxError(format!("`{path}` is outside the sandbox's folder; give a path relative to it")))
        }
    }
}

/// A folder that a command has closed even to its owner could not be removed.
fn unlock(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        _ = std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
