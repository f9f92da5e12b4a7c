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
    files: Vec<(String, String)>,
    /// For a wrapper that runs containers: the image, and the folder in it where commands start.
    image: Option<String>,
    cwd: Option<String>,
    sandbox: OnceLock<Result<Sandbox, SandboxError>>,
    pub(crate) sessions: Sessions,
}

impl<'a> Workspace<'a> {
    pub fn new(agent: &'a Agent, files: &[(String, String)], image: Option<&str>) -> Self {
        let (files, image) = (files.to_vec(), image.map(str::to_owned));
        Self { agent, files, image, cwd: None, sandbox: OnceLock::new(), sessions: Sessions::default() }
    }

    /// As in Hermes, it counts only together with an image.
    pub fn starting_in(self, cwd: Option<&str>) -> Self {
        Self { cwd: cwd.filter(|cwd| !cwd.is_empty() && self.image.is_some()).map(str::to_owned), ..self }
    }

    pub fn sandbox(&self) -> Result<&Sandbox, SandboxError> {
        let (image, cwd) = (self.image.as_deref(), self.cwd.as_deref());
        let open = || Sandbox::open(&self.agent.settings.confinement, image, cwd, &self.files);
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
