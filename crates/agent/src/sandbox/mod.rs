//! Where a model's commands run.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {}

/// The sandbox itself failed, which is no fault of the model's. The message names the cause and the cure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SandboxError(pub String);

/// One rollout's folder and processes. Dropping it removes both.
pub struct Sandbox {}

/// A shell command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command<'a> {
    pub script: &'a str,
    pub stdin: &'a [u8],
    /// Unless it is given, the sandbox's folder.
    pub workdir: Option<&'a str>,
    /// Unless it is given, `terminal_timeout`.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// Both streams, as they came.
    pub output: String,
    pub exit_code: i32,
    pub timed_out: bool,
}

fn absent() -> SandboxError {
    SandboxError("this build has no sandbox".into())
}

impl Confinement {
    /// Whether this machine can enforce it.
    pub fn check(&self) -> Result<(), SandboxError> {
        Err(absent())
    }
}

impl Sandbox {
    pub fn open(
        _: &Confinement,
        _image: Option<&str>,
        _files: &[(String, String)],
    ) -> Result<Self, SandboxError> {
        Err(absent())
    }

    pub fn run(&self, _: Command<'_>) -> Result<Finished, SandboxError> {
        Err(absent())
    }

    /// The inner error is the file's own: it is missing, say, or outside the sandbox.
    pub fn read(&self, _path: &str) -> Result<io::Result<Vec<u8>>, SandboxError> {
        Err(absent())
    }

    /// Makes any folders that are missing.
    pub fn write(&self, _path: &str, _bytes: &[u8]) -> Result<io::Result<()>, SandboxError> {
        Err(absent())
    }

    /// Ends every process that the model left, and lays down `files` over whatever it put in their
    /// places, so that a check runs the tests that were given.
    pub fn lay_checks(&self, _files: &[(String, String)]) -> Result<(), SandboxError> {
        Err(absent())
    }
}
