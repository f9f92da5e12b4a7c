//! The settings of a sandbox, which `docs/sandbox.md` describes, and the command lines that follow from them.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::process::{Finished, Launch, Process};
use super::supervisor::{Orders, Walls};
use super::{Command, Sandbox, SandboxError, enforcement, quote, unlock};

const PREFIX: &str = "clotho-sandbox-";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Time for a wrapper to fetch an image.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// What a wrapper such as docker or ssh needs to find its server. No other variable is passed on.
const WRAPPER_VARIABLES: [&str; 7] =
    ["PATH", "HOME", "USER", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "DOCKER_HOST", "DOCKER_CONTEXT"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    pub terminal_backend: Backend,
    /// In seconds: for a command, and for one in the background.
    pub terminal_timeout: f64,
    pub terminal_lifetime: f64,
    pub network: bool,
    pub read_only: Vec<PathBuf>,
    pub sandbox_python: PathBuf,
    pub max_memory_mb: u64,
    pub max_processes: usize,
    pub max_output_bytes: usize,
    pub wrapper: Vec<String>,
    pub wrapper_start: Vec<String>,
    pub wrapper_stop: Vec<String>,
    /// For rows that name none.
    pub image: Option<String>,
    #[serde(skip)]
    plan: OnceLock<Result<Arc<Plan>, SandboxError>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Backend {
    Local,
    Wrapper,
    Host,
}

/// What all the sandboxes of a task share.
#[derive(Debug)]
pub(super) struct Plan {
    settings: Confinement,
    readable: Vec<PathBuf>,
    path: OsString,
    pub timeout: Duration,
    pub lifetime: Duration,
    pub most_output: usize,
}

/// What is one sandbox's own.
pub(super) struct Cell {
    pub root: PathBuf,
    pub work: PathBuf,
    image: String,
    pub cwd: Option<String>,
    /// Sandboxes with a network share this machine's, so each is told of a port that was free.
    port: Option<u16>,
}

impl Default for Confinement {
    fn default() -> Self {
        Self {
            terminal_backend: Backend::Local,
            terminal_timeout: 120.0,
            terminal_lifetime: 3600.0,
            network: false,
            read_only: Vec::new(),
            sandbox_python: "python3".into(),
            max_memory_mb: 2048,
            max_processes: 128,
            max_output_bytes: 1 << 20,
            wrapper: Vec::new(),
            wrapper_start: Vec::new(),
            wrapper_stop: Vec::new(),
            image: None,
            plan: OnceLock::new(),
        }
    }
}

impl TryFrom<String> for Backend {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match name.as_str() {
            "local" => Ok(Self::Local),
            "wrapper" => Ok(Self::Wrapper),
            "host" => Ok(Self::Host),
            _ => Err("use local, which is a sandbox; wrapper, with a command for docker or ssh from \
                      docs/sandbox.md; or host, which is no sandbox"),
        }
    }
}

impl Confinement {
    /// Whether this machine can enforce it. A wrapper may need a row's image, so it is tried with the first.
    pub fn check(&self) -> Result<(), SandboxError> {
        if self.plan()?.settings.terminal_backend == Backend::Wrapper {
            return Ok(());
        }
        succeeded(
            "the sandbox",
            Sandbox::open(self, None, None, &[])?.run(Command { script: "true", ..Command::default() })?,
        )
    }

    pub fn runs_images(&self) -> bool {
        self.wrapper.iter().chain(&self.wrapper_start).any(|word| word.contains("{image}"))
    }

    /// A wrapper's is its own affair.
    pub fn has_network(&self) -> bool {
        self.network || self.terminal_backend != Backend::Local
    }

    pub(super) fn plan(&self) -> Result<Arc<Plan>, SandboxError> {
        self.plan.get_or_init(|| Plan::new(self.clone()).map(Arc::new).map_err(SandboxError)).clone()
    }
}

impl Plan {
    fn new(settings: Confinement) -> Result<Self, String> {
        let seconds = |name: &str, value: f64| {
            let duration = Duration::try_from_secs_f64(value.min(1e9)).ok().filter(|it| !it.is_zero());
            duration.ok_or_else(|| format!("{name} is {value}; it must be above 0 seconds"))
        };
        match (settings.terminal_backend, settings.wrapper.is_empty()) {
            (Backend::Wrapper, true) => {
                return Err("`terminal_backend: wrapper` needs a `wrapper` command".into());
            }
            (Backend::Local | Backend::Host, false) => {
                return Err("`wrapper` is used only with `terminal_backend: wrapper`; add that line".into());
            }
            (Backend::Local, _) => drop(enforcement().map_err(|why| {
                format!(
                    "{why}, so a model's commands cannot be confined. Set `terminal_backend: wrapper` with a \
                     command from docs/sandbox.md, or `terminal_backend: host` to run them unconfined"
                )
            })?),
            _ => {}
        }
        let found = |path: &PathBuf| {
            path.canonicalize()
                .map_err(|error| format!("cannot use {} in read_only: {error}", path.display()))
        };
        let mut readable = settings.read_only.iter().map(found).collect::<Result<Vec<_>, _>>()?;
        let mut path = OsString::new();
        if let Some((bin, parts)) = interpreter(&settings.sandbox_python) {
            readable.extend(parts);
            path.extend([bin.as_os_str(), ":".as_ref()]);
        }
        path.push(
            env::var_os("PATH")
                .filter(|_| settings.terminal_backend == Backend::Host)
                .unwrap_or(SYSTEM_PATH.into()),
        );
        sweep();
        Ok(Self {
            timeout: seconds("terminal_timeout", settings.terminal_timeout)?,
            lifetime: seconds("terminal_lifetime", settings.terminal_lifetime)?,
            most_output: settings.max_output_bytes.max(64),
            settings,
            readable,
            path,
        })
    }

    pub fn cell(&self, image: Option<&str>) -> Result<(TempDir, Cell), SandboxError> {
        let image = image.or(self.settings.image.as_deref()).unwrap_or_default().to_owned();
        let is_name = image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        if !is_name && self.settings.runs_images() {
            let cure = "give the row or the environment an `image`, such as python:3.12";
            return Err(SandboxError(format!(
                "the wrapper needs an image, and `{image:.80}` is none; {cure}"
            )));
        }
        let make = || {
            let folder =
                tempfile::Builder::new().prefix(&format!("{PREFIX}{}-", std::process::id())).tempdir()?;
            let root = folder.path().canonicalize()?;
            ["work", "tmp"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
            let port = self
                .settings
                .has_network()
                .then(|| TcpListener::bind("127.0.0.1:0")?.local_addr())
                .transpose()?;
            Ok((
                folder,
                Cell { work: root.join("work"), root, image, cwd: None, port: port.map(|at| at.port()) },
            ))
        };
        make().map_err(|error: std::io::Error| {
            SandboxError(format!("cannot make a sandbox's folder: {error}; check TMPDIR"))
        })
    }

    pub fn start(&self, cell: &Cell) -> Result<(), SandboxError> {
        if !self.settings.wrapper_start.is_empty() {
            succeeded("wrapper_start", self.run_around(&self.settings.wrapper_start, cell)?)?;
        }
        self.probe(cell)
    }

    /// A wrapper that does not work must not pass for a command that failed.
    pub fn probe(&self, cell: &Cell) -> Result<(), SandboxError> {
        if self.settings.terminal_backend != Backend::Wrapper {
            return Ok(());
        }
        let mut launch = self.launch(cell, "true", START_TIMEOUT);
        launch.orders.drops_errors = false;
        succeeded("the wrapper", Process::spawn(launch, self.most_output)?.finish(b"")?)
    }

    pub fn stop(&self, cell: &Cell) {
        if !self.settings.wrapper_stop.is_empty() {
            _ = self.run_around(&self.settings.wrapper_stop, cell);
        }
    }

    pub fn launch(&self, cell: &Cell, script: &str, timeout: Duration) -> Launch {
        let Confinement { terminal_backend, wrapper, network, max_memory_mb, max_processes, .. } =
            &self.settings;
        if *terminal_backend == Backend::Wrapper {
            let mut launch = self.wrapped(wrapper, cell, timeout);
            launch.orders.drops_errors = true;
            let enter = cell.cwd.as_ref().map(|cwd| format!("; cd -- {} || exit", quote(cwd)));
            let (port, enter) = (cell.port.unwrap_or_default(), enter.unwrap_or_default());
            let script = &format!("exec 2>&1; export PORT={port}{enter}\n{script}");
            // ssh hands its words to another shell, so it needs them as one.
            match launch.words.iter_mut().find(|word| *word == "{command}") {
                Some(word) => *word = format!("sh -c {}", quote(script)).into(),
                None => launch.words.extend(["sh", "-c", script].map(OsString::from)),
            }
            return launch;
        }
        let walls = (*terminal_backend == Backend::Local).then(|| Walls {
            folder: cell.root.clone(),
            readable: self.readable.clone(),
            network: *network,
        });
        let limits = Some((max_memory_mb.saturating_mul(1 << 20), *max_processes));
        let own = [
            ("PATH", self.path.clone()),
            ("HOME", cell.work.clone().into()),
            ("TMPDIR", cell.root.join("tmp").into()),
            ("LANG", "C.UTF-8".into()),
            // Code that a model left under its home must not run ahead of a check.
            ("PYTHONNOUSERSITE", "1".into()),
        ];
        let port = cell.port.map(|port| ("PORT", port.to_string().into()));
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        Launch {
            orders: Orders { timeout, limits, walls, drops_errors: false },
            words: [shell, "-c", script].map(OsString::from).into(),
            variables: own.into_iter().chain(port).map(|(name, value)| (name.into(), value)).collect(),
            folder: cell.work.clone(),
        }
    }

    fn run_around(&self, words: &[String], cell: &Cell) -> Result<Finished, SandboxError> {
        Process::spawn(self.wrapped(words, cell, START_TIMEOUT), self.most_output)?.finish(b"")
    }

    fn wrapped(&self, words: &[String], cell: &Cell, timeout: Duration) -> Launch {
        let (dir, id) =
            (cell.work.to_string_lossy(), cell.root.file_name().unwrap_or_default().to_string_lossy());
        let fill =
            |word: &String| word.replace("{id}", &id).replace("{image}", &cell.image).replace("{dir}", &dir);
        Launch {
            orders: Orders { timeout, ..Orders::default() },
            words: words.iter().map(|word| fill(word).into()).collect(),
            variables: env::vars_os()
                .filter(|(name, _)| WRAPPER_VARIABLES.iter().any(|it| name == it))
                .collect(),
            folder: cell.work.clone(),
        }
    }
}

fn succeeded(what: &str, Finished { output, exit_code, stopped }: Finished) -> Result<(), SandboxError> {
    match exit_code {
        0 => Ok(()),
        _ => Err(SandboxError(format!(
            "{what} cannot run a command (exit {exit_code}: {}); docs/sandbox.md has its settings",
            stopped.as_deref().unwrap_or(output.trim())
        ))),
    }
}

/// Its folder of programs, and the parts of its installation. The whole of a prefix may be a project.
fn interpreter(python: &Path) -> Option<(PathBuf, Vec<PathBuf>)> {
    let ask = "import sys; print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')";
    let told = std::process::Command::new(python).args(["-I", "-c", ask]).output().ok()?;
    let told = String::from_utf8(told.stdout).ok()?;
    let mut lines = told.lines().map(Path::new);
    let bin = lines.next()?.parent()?.to_owned();
    let parts = ["bin", "lib", "lib64", "include", "pyvenv.cfg"];
    Some((bin, lines.flat_map(|prefix| parts.map(|part| prefix.join(part))).collect()))
}

/// Removes the folders of runs that were killed. One that is new may be of a process that we cannot see.
fn sweep() {
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        let owner = || {
            Pid::from_raw(entry.file_name().to_str()?.strip_prefix(PREFIX)?.split('-').next()?.parse().ok()?)
        };
        let age = || entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?.elapsed().ok();
        let is_orphan = owner().is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH));
        if is_orphan && age().is_some_and(|age| age > Duration::from_secs(24 * 3600)) {
            unlock(&entry.path());
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
