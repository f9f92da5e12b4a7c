//! A model, local or behind an endpoint, with an environment's items cut down to those that it can take.

use std::num::NonZero;

use clotho_chat::{Chat, ChatPolicy};
use clotho_core::Policy;
use clotho_envs::{Environment, Limits, Purpose};
use clotho_remote::ServerType;
use clotho_remote::endpoint::Endpoint;

use crate::models::{Opened, Work};
use crate::settings::Settings;
use crate::task::{Items, Task};
use crate::{App, Remote, Result};

/// Few enough for most providers' rate limits.
const REMOTE_CONCURRENCY: NonZero<usize> = NonZero::new(16).expect("16 is not zero");

pub(crate) struct Seat<'a> {
    /// Without one, `model` in the settings is a local one.
    pub remote: Option<&'a Remote>,
    pub tag: &'static str,
    pub purpose: Purpose,
    pub temperature: f64,
}

pub(crate) struct Player {
    model: Model,
    task: Task,
    limits: Limits,
}

enum Model {
    Local(Box<(Chat, Opened)>),
    Remote(Endpoint),
    /// The template is applied here, and the server sees token ids.
    Tokens(Box<Chat>, Endpoint, ServerType),
}

impl App {
    pub(crate) fn seat(&self, items: Items, settings: &Settings, seat: Seat<'_>) -> Result<Player> {
        let Seat { remote, tag, purpose, temperature } = seat;
        if let Some(remote) = remote {
            let concurrency = settings.concurrency.unwrap_or(REMOTE_CONCURRENCY);
            let endpoint = self.endpoint(remote, tag, concurrency)?;
            let model = match &remote.tokens {
                None => Model::Remote(endpoint),
                Some((server, tokenizer)) => {
                    if *server == ServerType::Vllm && ![0.0, 1.0].contains(&temperature) {
                        self.warn("at this temperature, vLLM's log-probs are right only with --logprobs-mode processed_logprobs");
                    }
                    Model::Tokens(self.tokenizer(tokenizer)?.into(), endpoint, *server)
                }
            };
            self.report_skipped(&items.loaded.skipped, settings.strict)?;
            let limits =
                Limits { concurrency: concurrency.get(), ..settings.limits(temperature, usize::MAX) };
            return Ok(Player { model, task: Task::whole(items), limits });
        }
        let located = self.locate(&settings.model)?;
        let task = self.fit_items(items, &located, settings, purpose)?;
        let limits = settings.limits(temperature, task.longest);
        let sequences = if purpose.trains() { limits.concurrency } else { task.held_out().len() };
        let backend = self.open_backend(
            &located,
            settings,
            Work { longest: task.longest, shared: task.shared, sequences, trained: 0 },
        )?;
        Ok(Player { model: Model::Local(Box::new((located.chat, backend))), task, limits })
    }
}

impl Player {
    pub fn parts(&mut self) -> (Box<dyn Policy + '_>, &Task, Limits) {
        let policy: Box<dyn Policy> = match &mut self.model {
            Model::Local(local) => Box::new(ChatPolicy::new(&local.0, local.1.as_mut())),
            Model::Remote(endpoint) => Box::new(endpoint.clone()),
            Model::Tokens(chat, endpoint, server) => {
                Box::new(ChatPolicy::sampling(chat, |requests| endpoint.sample(*server, requests)))
            }
        };
        (policy, &self.task, self.limits)
    }
}
