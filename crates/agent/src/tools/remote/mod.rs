//! Tools that act outside the sandbox: the web, and MCP servers.

use serde::{Deserialize, Serialize};

use super::Tool;
use crate::AgentError;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteSettings {}

impl RemoteSettings {
    /// Each toolset that [`RemoteSettings::open`] knows, with those of its tools that are known without opening it.
    pub fn toolsets(&self) -> Vec<(String, Vec<String>)> {
        Vec::new()
    }

    /// The tools of one of those toolsets.
    pub fn open(
        &self,
        _toolset: &str,
        _key: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<Box<dyn Tool>>, AgentError> {
        Ok(Vec::new())
    }
}
