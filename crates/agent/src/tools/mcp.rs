//! The tools of an MCP server. It is the user's own program, and runs outside the sandbox.

use std::collections::{BTreeMap, HashMap};
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::service::{RoleClient, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::{CallError, Keys, Tool};
use crate::Workspace;
use crate::sandbox::lock;

/// What a program needs to start. Keys are passed on only by name, in `env`.
const INHERITED: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "TMPDIR", "DISPLAY"];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

/// A rollout's own, by toolset.
pub(super) type Connections = Mutex<HashMap<String, Arc<Connection>>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    command: Option<String>,
    args: Vec<String>,
    /// A value of `${NAME}` is that key of the user's.
    env: BTreeMap<String, String>,
    url: Option<String>,
    key_env: Option<String>,
    /// One connection serves every rollout, which suits a server that keeps no state.
    shared: bool,
    timeout: Option<u32>,
}

/// Dropping it ends the session, and the server if we started it.
pub(super) struct Connection(Option<RunningService<RoleClient, ()>>);

/// A server with its keys looked up.
struct Line {
    toolset: String,
    server: McpServer,
    token: Option<String>,
    shared: Option<Arc<Connection>>,
}

impl McpServer {
    pub(super) fn tools(&self, toolset: &str, key: Keys<'_>) -> Result<Vec<Tool>, String> {
        // The name is not repeated, since it may be a key that was pasted in its place.
        let needed = |name: &str| {
            key(name).ok_or(format!(
                "the MCP server `{toolset}` needs a key that is not set; save each one that its `env` and \
                 `key_env` name, with `clotho config set NAME`"
            ))
        };
        let mut server = self.clone();
        for value in server.env.values_mut() {
            if let Some(name) = value.strip_prefix("${").and_then(|it| it.strip_suffix('}')) {
                *value = needed(name)?;
            }
        }
        let token = self.key_env.as_deref().map(needed).transpose()?;
        let mut line = Line { toolset: toolset.into(), server, token, shared: None };
        let connection = line.connect()?;
        let listed =
            line.within(connection.service().list_all_tools())?.map_err(|error| line.failure(error))?;
        line.shared = self.shared.then_some(connection);
        let line = Arc::new(line);
        let tool = |listed: rmcp::model::Tool| {
            let (line, name) = (Arc::clone(&line), listed.name.to_string());
            Tool {
                toolset: toolset.into(),
                name: name.clone(),
                description: listed.description.unwrap_or_default().into(),
                parameters: json!(listed.input_schema),
                only_reads: listed.annotations.and_then(|it| it.read_only_hint).unwrap_or_default(),
                act: Box::new(move |workspace, arguments| line.call(workspace, &name, arguments)),
            }
        };
        Ok(listed.into_iter().map(tool).collect())
    }
}

impl Line {
    fn connect(&self) -> Result<Arc<Connection>, String> {
        let McpServer { command, args, env, url, .. } = &self.server;
        let _inside = RUNTIME.enter();
        let service = match (command, url) {
            (Some(program), None) => {
                let inherited = std::env::vars_os().filter(|(name, _)| INHERITED.iter().any(|it| name == it));
                let mut command = tokio::process::Command::new(program);
                command.args(args).env_clear().envs(inherited).envs(env);
                let child = TokioChildProcess::builder(command).stderr(Stdio::inherit()).spawn();
                self.within(().serve(child.map_err(|error| self.failure(error))?.0))?
            }
            (None, Some(url)) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header = self.token.clone();
                self.within(().serve(StreamableHttpClientTransport::from_config(config)))?
            }
            _ => return Err(self.failure("it needs either a `command` or a `url`")),
        };
        Ok(Arc::new(Connection(Some(service.map_err(|error| self.failure(error))?))))
    }

    fn call(&self, workspace: &Workspace<'_>, name: &str, arguments: &Value) -> Result<String, CallError> {
        let mut own = lock(&workspace.sessions.servers);
        let connection = match self.shared.as_ref().or(own.get(&self.toolset)) {
            Some(connection) => Arc::clone(connection),
            None => self.connect().map_err(CallError::Service)?,
        };
        own.insert(self.toolset.clone(), Arc::clone(&connection));
        drop(own);
        let request = CallToolRequestParams::new(name.to_owned())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let result = match self.within(connection.service().call_tool(request)).map_err(CallError::Service)? {
            Ok(result) => json!(result),
            Err(ServiceError::McpError(refusal)) => return Err(CallError::Told(refusal.message.into())),
            Err(error) => return Err(CallError::Service(self.failure(error))),
        };
        let parts = result["content"].as_array().into_iter().flatten().map(|part| {
            let text = part["text"].as_str().or(part["resource"]["text"].as_str()).map(str::to_owned);
            text.unwrap_or_else(|| {
                format!("[{} left out: the model reads only text]", part["type"].as_str().unwrap_or("part"))
            })
        });
        let text = parts.reduce(|all, next| format!("{all}\n{next}"));
        let text = text.or(result.get("structuredContent").map(Value::to_string)).unwrap_or_default();
        if result["isError"] == true { Err(CallError::Told(text)) } else { Ok(text) }
    }

    fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        let seconds = self.server.timeout.unwrap_or(120);
        let done =
            RUNTIME.block_on(async { tokio::time::timeout(Duration::from_secs(seconds.into()), work).await });
        done.map_err(|_| self.failure(format!("it did not answer in {seconds} s")))
    }

    fn failure(&self, why: impl ToString) -> String {
        format!(
            "the MCP server `{}` failed: {}; check its entry under `mcp_servers`",
            self.toolset,
            why.to_string()
        )
    }
}

impl Connection {
    fn service(&self) -> &RunningService<RoleClient, ()> {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.take().map(|service| RUNTIME.block_on(service.cancel()));
    }
}
