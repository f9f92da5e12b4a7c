use std::sync::OnceLock;

use clotho_core::CallFormat;
use serde::{Deserialize, Serialize};

use crate::distribution::TOOLSETS;
use crate::sandbox::{Confinement, SandboxError};
use crate::tools::{ToolSettings, Toolbox};
use crate::{Budgets, Distribution};

/// The tools that a model may use, where they run, and for how long. The default has none.
#[derive(Default)]
pub struct Agent {
    pub settings: AgentSettings,
    pub toolbox: Toolbox,
    /// For the user, if some toolsets of its distribution are not configured.
    pub shortfall: Option<String>,
    /// With a distribution: this agent with each combination of toolsets, by its bits.
    variants: Vec<OnceLock<Self>>,
}

/// By the names that Hermes's environments use. `docs/agents.md` describes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSettings {
    pub max_agent_turns: usize,
    /// Unless it is named, the model's own.
    pub tool_call_parser: Option<CallFormat>,
    /// In place of `enabled_toolsets`.
    pub distribution: Option<Distribution>,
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
            distribution: None,
            budgets: Budgets::default(),
            tools: ToolSettings::default(),
            confinement: Confinement::default(),
        }
    }
}

impl Agent {
    /// Refuses now what would fail in every rollout. `key` looks up the keys that tools need.
    pub fn open(
        mut settings: AgentSettings,
        key: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, AgentError> {
        if settings.max_agent_turns == 0 {
            return Err(AgentError::Settings("max_agent_turns is 0; the model needs at least 1 turn".into()));
        }
        let (mut shortfall, mut variants) = (None, Vec::new());
        if let Some(distribution) = settings.distribution {
            let missing = settings.tools.follow(distribution, key);
            shortfall = (!missing.is_empty()).then(|| distribution.lacks(&missing));
            if let Some(why) = shortfall.take_if(|_| settings.tools.enabled_toolsets.is_empty()) {
                return Err(AgentError::Settings(why));
            }
            variants.resize_with(1 << TOOLSETS.len(), OnceLock::new);
        }
        let toolbox = Toolbox::open(&settings.tools, key)?;
        if toolbox.needs_sandbox() {
            settings.confinement.check()?;
        }
        Ok(Self { settings, toolbox, shortfall, variants })
    }

    /// With the toolsets that `seed` draws from its distribution, and any that distributions do not know.
    pub fn drawn(&self, seed: u64) -> &Self {
        let Some(distribution) = self.settings.distribution else { return self };
        let present = self.toolbox.toolsets();
        let drawn = distribution.draw(seed, |toolset| present.contains(&toolset));
        let bits = TOOLSETS.iter().fold(0, |bits, toolset| bits << 1 | usize::from(drawn.contains(toolset)));
        self.variants[bits].get_or_init(|| Self {
            settings: AgentSettings { distribution: None, ..self.settings.clone() },
            toolbox: self.toolbox.only(|toolset| drawn.contains(&toolset) || !TOOLSETS.contains(&toolset)),
            ..Self::default()
        })
    }
}
