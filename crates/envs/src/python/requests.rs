//! What a Python method may ask of the binary while it runs: a sandbox, a model, and the agent loop.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clotho_agent::sandbox::Command;
use clotho_agent::tools::CallError;
use clotho_agent::{Agent, Ending, Next};
use clotho_core::{Policy, Reply, ReplyRequest, Rng, Role, StopReason, Tools, openai};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::worker::lock;
use crate::{Episode, Workspace};

/// The `task_id` of the rollout that a reward is given.
pub(super) const ROLLOUT: &str = "rollout";

#[derive(Deserialize)]
#[serde(tag = "what", rename_all = "snake_case")]
enum Request {
    Tools,
    Sandbox {
        task: String,
        action: Action,
    },
    Chat {
        n: u64,
        #[serde(flatten)]
        sampling: Sampling,
    },
    Loop {
        task: String,
        max_turns: usize,
        #[serde(flatten)]
        sampling: Sampling,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Run {
        command: String,
        timeout: f64,
    },
    LayChecks {
        files: Vec<(String, String)>,
    },
    Tool {
        name: String,
        arguments: Value,
    },
    /// Bytes travel as the characters with their numbers.
    Write {
        path: String,
        latin1: String,
    },
    Read {
        path: String,
    },
    Cleanup {},
}

#[derive(Deserialize)]
struct Sampling {
    messages: Vec<Value>,
    tools: Vec<Value>,
    max_tokens: Option<usize>,
    temperature: f32,
    extra: Map<String, Value>,
}

/// Lasts for one method.
pub(super) struct Desk<'a> {
    pub agent: &'a Agent,
    pub server: Option<&'a Mutex<Box<dyn Policy + Send>>>,
    pub max_tokens: usize,
    pub rollout: Option<&'a Workspace<'a>>,
    /// Requests to the model so far. Each has its own seed, so that asking again gives another reply.
    pub asked: AtomicU64,
    /// Those that `evaluate` has opened, by `task_id`.
    pub others: Mutex<HashMap<String, Arc<Workspace<'a>>>>,
}

impl<'a> Desk<'a> {
    pub fn serve(&self, request: Value) -> Result<Value, String> {
        match serde_json::from_value(request).map_err(|error| format!("a bad argument: {error}"))? {
            Request::Tools => Ok(json!(self.agent.toolbox.schemas().map(Tools::schemas).unwrap_or_default())),
            Request::Sandbox { task, action: Action::Cleanup {} } => {
                Ok(json!(lock(&self.others).remove(&task).is_some()))
            }
            Request::Sandbox { task, action } => self.within(&task, |workspace| act(workspace, action)),
            Request::Chat { n, sampling } => (0..n).map(|index| self.choice(&sampling, index)).collect(),
            Request::Loop { task, max_turns, sampling } => {
                self.within(&task, |it| self.play(it, max_turns, &sampling))
            }
        }
    }

    fn within<T>(&self, task: &str, work: impl FnOnce(&Workspace<'a>) -> T) -> T {
        if let Some(workspace) = self.rollout.filter(|_| task == ROLLOUT) {
            return work(workspace);
        }
        let open = || Arc::new(Workspace::new(self.agent, &[], None));
        let workspace = Arc::clone(lock(&self.others).entry(task.into()).or_insert_with(open));
        work(&workspace)
    }

    fn choice(&self, sampling: &Sampling, index: u64) -> Result<Value, String> {
        let mut episode = sampling.episode()?;
        let reply = self.ask(&episode, sampling)?;
        let is_cut_off = reply.stop == StopReason::Length;
        episode.take(reply, self.agent);
        let called = if episode.calls().next().is_some() { "tool_calls" } else { "stop" };
        let message = episode.messages.last().map(openai::write_message);
        Ok(
            json!({ "index": index, "message": message, "finish_reason": if is_cut_off { "length" } else { called } }),
        )
    }

    fn play(
        &self,
        workspace: &Workspace<'_>,
        max_turns: usize,
        sampling: &Sampling,
    ) -> Result<Value, String> {
        let mut episode = sampling.episode()?;
        // The caller's limit on turns stands in for the agent's own.
        while episode.replies.len() < max_turns
            && matches!(episode.next, Next::Ask | Next::Ended(Ending::TurnLimit))
        {
            episode.take(self.ask(&episode, sampling)?, self.agent);
            if episode.next == Next::Act {
                episode.act(workspace).map_err(|error| error.to_string())?;
            }
        }
        Ok(result(&episode))
    }

    fn ask(&self, episode: &Episode, sampling: &Sampling) -> Result<Reply, String> {
        let server =
            self.server.ok_or("`self.server` has no model; name one under `judge:` in config.yaml")?;
        let request = ReplyRequest {
            temperature: sampling.temperature,
            seed: Rng::at(&[self.asked.fetch_add(1, Ordering::Relaxed)]).next_u64(),
            extra: Some(&sampling.extra),
            ..episode.request(sampling.max_tokens.unwrap_or(self.max_tokens))
        };
        let own = lock(server).fork();
        let replies = own.map_or_else(|| lock(server).reply(&[request]), |mut own| own.reply(&[request]));
        replies.map_err(|error| error.to_string())?.pop().ok_or("the model gave no reply".into())
    }
}

impl Sampling {
    fn episode(&self) -> Result<Episode, String> {
        let messages = self.messages.iter().map(openai::read_message).collect::<Result<_, _>>()?;
        Ok(Episode::new(messages, Tools::new(&self.tools)))
    }
}

fn act(workspace: &Workspace<'_>, action: Action) -> Result<Value, String> {
    let sandbox = || workspace.sandbox();
    let outcome = || -> Result<Value, CallError> {
        Ok(match action {
            Action::Run { command, timeout } => {
                let timeout = Duration::try_from_secs_f64(timeout).ok();
                let ran = sandbox()?.run(Command { script: &command, timeout, ..Command::default() })?;
                json!({ "output": ran.output.trim_end(), "exit_code": ran.exit_code, "error": ran.stopped })
            }
            Action::LayChecks { files } => json!(sandbox()?.lay_checks(&files)?),
            Action::Tool { name, arguments } => match workspace.inspect(&name, &arguments) {
                Err(CallError::Told(error)) => json!({ "error": error }).to_string().into(),
                result => result?.into(),
            },
            Action::Write { path, latin1 } => {
                let written = sandbox()?.write(&path, &Vec::from_iter(latin1.chars().map(|c| c as u8)))?;
                json!(written.err().map(|error| error.to_string()))
            }
            Action::Read { path } => {
                json!(
                    sandbox()?
                        .read(&path)?
                        .ok()
                        .map(|bytes| String::from_iter(bytes.into_iter().map(char::from)))
                )
            }
            Action::Cleanup {} => Value::Null,
        })
    };
    outcome().map_err(|error| error.to_string())
}

/// As an `AgentResult`.
pub(super) fn result(episode: &Episode) -> Value {
    let replies = episode.work().iter().filter(|message| message.role == Role::Assistant);
    json!({
        "messages": Vec::from_iter(episode.messages.iter().map(openai::write_message)),
        "turns_used": episode.replies.len(),
        "finished_naturally": episode.next == Next::Ended(Ending::Answered),
        "reasoning_per_turn": Vec::from_iter(replies.map(|reply| &reply.reasoning)),
        "tool_errors": episode.errors,
    })
}
