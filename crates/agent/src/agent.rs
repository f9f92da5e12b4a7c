use clotho_core::CallFormat;
use serde::{Deserialize, Serialize};

use crate::Budgets;
use crate::sandbox::{Confinement, SandboxError};
use crate::tools::{ToolSettings, Toolbox};

/// The tools that a model may use, where they run, and for how long. The default has none.
#[derive(Default)]
pub struct Agent {
    pub settings: AgentSettings,
    pub toolbox: Toolbox,
}

/// By the names that Hermes's environments use. `docs/agents.md` describes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSettings {
    pub max_agent_turns: usize,
    /// Unless it is named, the model's own.
    pub tool_call_parser: Option<CallFormat>,
    #[serde(flatten)]
    pub budgets: Budgets,
    #[serde(flatten)]
    pub tools: ToolSettings,
    #[serde(flatten)]
    pub confinement: Confinement,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The message names the cause and the cure.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            max_agent_turns: 30,
            tool_call_parser: None,
            budgets: Budgets::default(),
            tools: ToolSettings::default(),
            confinement: Confinement::default(),
        }
    }
}

impl Agent {
    /// Refuses now what would fail in every rollout. `key` looks up the keys that tools need.
    pub fn open(settings: AgentSettings, key: &dyn Fn(&str) -> Option<String>) -> Result<Self, AgentError> {
        if settings.max_agent_turns == 0 {
            return Err(AgentError::Settings("max_agent_turns is 0; the model needs at least 1 turn".into()));
        }
        let toolbox = Toolbox::open(&settings.tools, key)?;
        if toolbox.needs_sandbox() {
            settings.confinement.check()?;
        }
        Ok(Self { settings, toolbox })
    }
}
