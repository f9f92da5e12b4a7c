use std::sync::OnceLock;

use serde_json::Value;

use crate::Agent;
use crate::sandbox::{Sandbox, SandboxError};
use crate::tools::{CallError, Sessions};

/// Where one rollout's tools act, and where its reward looks afterwards. The sandbox is made when it is
/// first needed, and goes when this does.
pub struct Workspace<'a> {
    pub agent: &'a Agent,
    /// Paths and their text, there from the start.
    files: &'a [(String, String)],
    /// For a wrapper that runs containers.
    image: Option<&'a str>,
    sandbox: OnceLock<Result<Sandbox, SandboxError>>,
    pub(crate) sessions: Sessions,
}

impl<'a> Workspace<'a> {
    pub fn new(agent: &'a Agent, files: &'a [(String, String)], image: Option<&'a str>) -> Self {
        Self { agent, files, image, sandbox: OnceLock::new(), sessions: Sessions::default() }
    }

    pub fn sandbox(&self) -> Result<&Sandbox, SandboxError> {
        let open = || Sandbox::open(&self.agent.settings.confinement, self.image, self.files);
        self.sandbox.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// The tool's result, as the model sees it.
    pub fn call(&self, name: &str, arguments: &Value) -> Result<String, CallError> {
        self.agent.toolbox.call(self, name, arguments, false)
    }

    /// For a reward, which has the terminal and the files whether or not the model did.
    pub fn inspect(&self, name: &str, arguments: &Value) -> Result<String, CallError> {
        self.agent.toolbox.call(self, name, arguments, true)
    }
}
