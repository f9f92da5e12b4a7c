//! Tools, with the names, arguments and results of Hermes's.

pub mod remote;

use clotho_core::Tools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::remote::RemoteSettings;
use crate::sandbox::SandboxError;
use crate::{AgentError, Workspace};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolSettings {
    /// Toolsets, or single tools, by name.
    pub enabled_toolsets: Vec<String>,
    pub disabled_toolsets: Vec<String>,
    #[serde(flatten)]
    pub remote: RemoteSettings,
}

/// One tool, which all rollouts share.
pub trait Tool: Send + Sync {
    /// As in OpenAI's `tools`.
    fn schema(&self) -> Value;

    /// `arguments` is an object.
    fn call(&self, workspace: &Workspace<'_>, arguments: &Value) -> Result<String, CallError>;

    /// Whether it changes nothing, so that several calls may run at once.
    fn only_reads(&self) -> bool {
        false
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The model is told, and may try again.
    #[error("{0}")]
    Told(String),
    /// A service that the tool needs is down. Like a failed sandbox, it leaves the rollout unscored.
    #[error("{0}")]
    Service(String),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

#[derive(Default)]
pub struct Toolbox {}

impl Toolbox {
    pub fn open(_: &ToolSettings, _key: &dyn Fn(&str) -> Option<String>) -> Result<Self, AgentError> {
        Ok(Self {})
    }

    pub fn schemas(&self) -> Option<&Tools> {
        None
    }

    pub fn needs_sandbox(&self) -> bool {
        false
    }

    pub fn only_reads(&self, _name: &str) -> bool {
        false
    }

    pub(crate) fn call(&self, _: &Workspace<'_>, name: &str, _: &Value) -> Result<String, CallError> {
        Err(CallError::Told(format!("there is no tool `{name}`")))
    }
}
