//! The tools by which an agent runs its own training, for `mcp` and `ask`. Each calls what the command of the
//! same job calls, within what the owner permits. `tools` lists them.

mod asking;
mod authoring;
mod fields;
mod inference;
mod library;
mod runs;
mod tools;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clotho_agent::tools::Toolbox;
use clotho_agent::{Agent, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::asking::{Answered, Conversation};
use self::fields::Selection;
use crate::improving::Job;
use crate::{App, AppError, Overrides};

/// The `mcp:` section, which `docs/mcp.md` describes. It is read anew by each call.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Permissions {
    check_minutes: f64,
    allow_force: bool,
    allow_agent_code: bool,
    base_url: Option<String>,
    model: Option<String>,
    key_env: Option<String>,
}

/// Is shown what is about to be started, and says whether it may be.
pub type Confirm = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// One agent's tools.
pub struct Toolkit {
    app: Arc<App>,
    agent: Agent,
}

/// What they share. Each call has a clone, with the keys as they are then.
#[derive(Clone)]
struct Bench {
    app: Arc<App>,
    /// The longest that a tool waits for work in the background.
    patience: Duration,
    confirm: Arc<Confirm>,
    selection: Arc<Mutex<Option<Selection>>>,
    improving: Arc<Mutex<Option<Job>>>,
}

/// Why a tool did nothing, with what would have been valid.
#[derive(Debug, Serialize)]
struct Refusal {
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    choices: Option<Vec<String>>,
}

type Reply<T = Value> = Result<T, Refusal>;

impl Toolkit {
    pub fn new(app: &Arc<App>, patience: Duration, confirm: Confirm) -> Self {
        let (app, (selection, improving)) = (Arc::clone(app), Default::default());
        let bench = Bench { app: Arc::clone(&app), patience, confirm: confirm.into(), selection, improving };
        let mut agent = Agent::default();
        agent.toolbox = Toolbox::from_iter(tools::all(&bench));
        Self { app, agent }
    }

    /// As in OpenAI's `tools`, each with whether it changes nothing.
    pub fn schemas(&self) -> Vec<(Value, bool)> {
        let toolbox = &self.agent.toolbox;
        let schemas = toolbox.schemas().map(|tools| tools.schemas()).unwrap_or_default();
        schemas.into_iter().zip(toolbox.names().map(|name| toolbox.only_reads(name))).collect()
    }

    /// JSON, which has `error` if the tool did nothing.
    pub fn call(&self, name: &str, arguments: &Value) -> String {
        let reply = Workspace::new(&self.agent, &[], None).call(name, arguments);
        reply.unwrap_or_else(|error| json!({ "error": self.app.redacted(&error.to_string()) }).to_string())
    }
}

impl Bench {
    fn permissions(&self) -> Reply<Permissions> {
        Ok(self.app.section("mcp", &Overrides::default())?)
    }

    fn ask_first(&self, what: &str) -> Reply<()> {
        if (self.confirm)(what) {
            Ok(())
        } else {
            Err(Refusal::new("the user declined, so nothing was started"))
        }
    }
}

impl Default for Permissions {
    fn default() -> Self {
        let (base_url, model, key_env) = Default::default();
        Self { check_minutes: 30.0, allow_force: false, allow_agent_code: false, base_url, model, key_env }
    }
}

impl Refusal {
    fn new(error: impl Into<String>) -> Self {
        Self { error: error.into(), choices: None }
    }

    fn among(error: impl Into<String>, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { choices: Some(choices.into_iter().map(Into::into).collect()), ..Self::new(error) }
    }

    fn needs(what: &str, setting: &str) -> Self {
        Self::new(format!(
            "{what} needs the owner's consent; ask them to run `clotho config set mcp.{setting} true`"
        ))
    }
}

impl From<AppError> for Refusal {
    fn from(error: AppError) -> Self {
        Self::new(error.to_string())
    }
}
