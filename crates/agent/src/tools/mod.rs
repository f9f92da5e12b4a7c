//! Tools, with the names, arguments and results of Hermes's. Their descriptions are short, since a small
//! model pays for them in every prompt.

mod files;
mod mcp;
mod patch;
mod terminal;
mod web;

use std::collections::BTreeMap;
use std::sync::Arc;

use clotho_core::Tools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use self::mcp::McpServer;
use self::web::WebSettings;
use crate::distribution::TOOLSETS;
use crate::sandbox::SandboxError;
use crate::{AgentError, Distribution, Workspace};

type Keys<'a> = &'a dyn Fn(&str) -> Option<String>;
type Act = dyn Fn(&Workspace<'_>, &Value) -> Result<String, CallError> + Send + Sync;

/// `docs/agents.md` describes these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolSettings {
    /// Toolsets, or single tools, by name.
    #[serde(deserialize_with = "names")]
    pub enabled_toolsets: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub disabled_toolsets: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    #[serde(flatten)]
    pub web: WebSettings,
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

/// What tools keep between the calls of one rollout.
#[derive(Default)]
pub(crate) struct Sessions {
    processes: terminal::Background,
    servers: mcp::Connections,
}

#[derive(Default)]
pub struct Toolbox {
    tools: Vec<Arc<Tool>>,
    schemas: Option<Tools>,
}

/// All rollouts share it.
pub struct Tool {
    toolset: String,
    name: String,
    description: String,
    parameters: Value,
    /// It changes nothing, so several calls may run at once.
    only_reads: bool,
    act: Box<Act>,
}

impl ToolSettings {
    /// Enables those toolsets of a distribution that are configured, and returns the others.
    pub(crate) fn follow(&mut self, distribution: Distribution, key: Keys<'_>) -> Vec<&'static str> {
        let is_disabled = |name: &str| self.disabled_toolsets.iter().any(|it| it == name);
        let wanted = Vec::from_iter(distribution.toolsets().filter(|name| !is_disabled(name)));
        self.mcp_servers.retain(|name, _| wanted.contains(&&**name) || !TOOLSETS.contains(&&**name));
        let (configured, missing): (Vec<_>, _) = wanted.into_iter().partition(|name| match *name {
            "terminal" | "file" => true,
            "web" => is_disabled("web_search") || self.web.search_url(key).is_ok(),
            served => self.mcp_servers.contains_key(served),
        });
        self.enabled_toolsets = configured.into_iter().map(str::to_owned).collect();
        missing
    }
}

impl Toolbox {
    pub fn open(settings: &ToolSettings, key: Keys<'_>) -> Result<Self, AgentError> {
        let ToolSettings { enabled_toolsets: enabled, disabled_toolsets: disabled, mcp_servers, web } =
            settings;
        let mut known = local();
        known.extend(web.tools(key));
        // A server is there to be used, so its toolset need not be named.
        for (name, server) in mcp_servers.iter().filter(|(name, _)| !disabled.contains(name)) {
            known.extend(server.tools(name, key).map_err(AgentError::Settings)?);
        }
        if let Some(unknown) = enabled.iter().find(|name| !known.iter().any(|tool| tool.answers_to(name))) {
            return Err(AgentError::Settings(format!(
                "there is no toolset `{unknown}`. There are terminal, file and web; any other, such as a \
                 browser, comes from a server of that name under `mcp_servers`"
            )));
        }
        // Naming some of a server's tools leaves out the others.
        let is_singled = |set: &str| {
            known.iter().any(|it| it.toolset == set && it.name != set && enabled.contains(&it.name))
        };
        let is_on = |tool: &Tool| {
            let is_whole = enabled.contains(&tool.toolset)
                || mcp_servers.contains_key(&tool.toolset) && !is_singled(&tool.toolset);
            (is_whole || enabled.contains(&tool.name)) && !disabled.iter().any(|name| tool.answers_to(name))
        };
        let chosen = Vec::from_iter(known.iter().map(is_on));
        let tools =
            Vec::from_iter(known.into_iter().zip(chosen).filter_map(|(tool, is_on)| is_on.then_some(tool)));
        if let Some(twice) =
            tools.iter().enumerate().find(|(at, it)| tools[..*at].iter().any(|other| other.name == it.name))
        {
            let Tool { name, toolset, .. } = twice.1;
            return Err(AgentError::Settings(format!(
                "`{toolset}` and another toolset both have a tool `{name}`; leave one of them out"
            )));
        }
        if tools.iter().any(|tool| tool.toolset == "web" && tool.name == "web_search") {
            web.search_url(key).map_err(AgentError::Settings)?;
        }
        Ok(Self::from_iter(tools))
    }

    fn of(tools: Vec<Arc<Tool>>) -> Self {
        Self { schemas: Tools::new(&Vec::from_iter(tools.iter().map(|tool| tool.schema()))), tools }
    }

    pub(crate) fn only(&self, keeps_toolset: impl Fn(&str) -> bool) -> Self {
        Self::of(self.tools.iter().filter(|tool| keeps_toolset(&tool.toolset)).cloned().collect())
    }

    pub fn toolsets(&self) -> Vec<&str> {
        let mut toolsets = Vec::from_iter(self.tools.iter().map(|tool| tool.toolset.as_str()));
        toolsets.dedup();
        toolsets
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.name.as_str())
    }

    /// The names of the tools that need no server, whether or not they are on.
    pub fn built_in() -> impl Iterator<Item = String> {
        local().into_iter().chain(WebSettings::default().tools(&|_| None)).map(|tool| tool.name)
    }

    pub fn schemas(&self) -> Option<&Tools> {
        self.schemas.as_ref()
    }

    pub fn needs_sandbox(&self) -> bool {
        self.tools.iter().any(|tool| matches!(tool.toolset.as_str(), "terminal" | "file"))
    }

    pub fn only_reads(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name == name && tool.only_reads)
    }

    pub(crate) fn call(
        &self,
        workspace: &Workspace<'_>,
        name: &str,
        arguments: &Value,
        is_trusted: bool,
    ) -> Result<String, CallError> {
        let spare = if is_trusted { local() } else { Vec::new() };
        let Some(tool) = self.tools.iter().map(Arc::as_ref).chain(&spare).find(|tool| tool.name == name)
        else {
            let names = Vec::from_iter(self.names()).join(", ");
            return Err(CallError::Told(format!("there is no tool `{name:.80}`; the tools are: {names}")));
        };
        if !arguments.is_object() {
            return Err(CallError::Told("the arguments must be a JSON object".into()));
        }
        (tool.act)(workspace, arguments)
    }
}

impl FromIterator<Tool> for Toolbox {
    fn from_iter<T: IntoIterator<Item = Tool>>(tools: T) -> Self {
        Self::of(tools.into_iter().map(Arc::new).collect())
    }
}

impl Tool {
    /// Each parameter is a name, with `*` if it is required, and a type or a list of choices.
    pub fn new<A: DeserializeOwned>(
        [toolset, name, description]: [&str; 3],
        parameters: &[(&str, &str)],
        act: impl Fn(&Workspace<'_>, A) -> Result<Value, CallError> + Send + Sync + 'static,
    ) -> Self {
        let property = |kind: &str| match kind {
            "any" => json!({}),
            "strings" => json!({ "type": "array", "items": { "type": "string" } }),
            _ if kind.contains('|') => json!({ "type": "string", "enum": Vec::from_iter(kind.split('|')) }),
            _ => json!({ "type": kind }),
        };
        let properties =
            Map::from_iter(parameters.iter().map(|(name, kind)| (name.replace('*', ""), property(kind))));
        let required = Vec::from_iter(parameters.iter().filter_map(|(name, _)| name.strip_suffix('*')));
        let parameters = json!({ "type": "object", "properties": properties, "required": required });
        let act = move |workspace: &Workspace<'_>, arguments: &Value| {
            let given = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            let given = given.map(|(name, value)| (name.clone(), as_meant(value, properties.get(name))));
            let arguments = serde_json::from_value(given.collect());
            let arguments = arguments.map_err(|error| CallError::Told(format!("bad arguments: {error}")))?;
            Ok(act(workspace, arguments)?.to_string())
        };
        let [toolset, name, description] = [toolset, name, description].map(str::to_owned);
        Self { toolset, name, description, parameters, only_reads: false, act: Box::new(act) }
    }

    pub fn reading(self) -> Self {
        Self { only_reads: true, ..self }
    }

    fn answers_to(&self, name: &str) -> bool {
        self.toolset == name || self.name == name
    }

    fn schema(&self) -> Value {
        let Self { name, description, parameters, .. } = self;
        json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
    }
}

fn local() -> Vec<Tool> {
    vec![
        terminal::terminal(),
        terminal::process(),
        files::read(),
        files::write(),
        patch::tool(),
        files::search(),
    ]
}

/// Models often put a number or a truth value in quotes.
fn as_meant(value: &Value, property: Option<&Value>) -> Value {
    let is_quoted = property.is_some_and(|it| it.get("type").is_some_and(|kind| kind != "string"));
    value.as_str().filter(|_| is_quoted).and_then(|text| text.parse().ok()).unwrap_or_else(|| value.clone())
}

/// A list, or names with commas between them.
fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(list) => {
            Ok(list.split(',').map(|name| name.trim().to_owned()).filter(|it| !it.is_empty()).collect())
        }
        list => serde_json::from_value(list).map_err(serde::de::Error::custom),
    }
}
