//! The model that judges, for rewards and for the gate.

use std::num::NonZero;

use clotho_chat::{Chat, ChatPolicy};
use clotho_core::{Policy, PolicyError, Reply, ReplyRequest};
use clotho_envs::JudgeChoice;

use super::{LONGEST_LOCAL, OWN_TAG};
use crate::models::{Opened, Work};
use crate::settings::Settings;
use crate::{App, Overrides, Remote, Result};

/// A local model that owns its weights.
struct Resident {
    chat: Chat,
    backend: Opened,
    longest: usize,
}

impl App {
    /// `None` if neither `choice` nor the `judge:` section names a model. `machine` has the thread count.
    pub(crate) fn judge_policy(
        &self,
        choice: &JudgeChoice,
        machine: &Settings,
    ) -> Result<Option<Box<dyn Policy + Send>>> {
        let section: super::Settings = self.section("judge", &Overrides::default())?;
        let concurrency: NonZero<usize> = section.concurrency;
        let JudgeChoice { model, base_url, key_env } = match choice.model {
            Some(_) => choice.clone(),
            None => {
                JudgeChoice { model: section.model, base_url: section.base_url, key_env: section.key_env }
            }
        };
        let Some(model) = model else { return Ok(None) };
        if model == machine.model {
            self.warn(format!("`{model}` is judging its own work, and may learn to please itself"));
        }
        if let Some(base_url) = base_url {
            let endpoint = self.endpoint(
                &Remote { base_url, model, key_env, ..Remote::default() },
                OWN_TAG,
                concurrency,
            )?;
            return Ok(Some(Box::new(endpoint)));
        }
        self.resident(&model, machine, concurrency).map(Some)
    }

    pub(crate) fn resident(
        &self,
        model: &str,
        machine: &Settings,
        concurrency: NonZero<usize>,
    ) -> Result<Box<dyn Policy + Send>> {
        let model = self.locate(model)?;
        let longest = model.config.context.min(LONGEST_LOCAL);
        let work = Work { longest, shared: 0, sequences: concurrency.get(), trained: 0 };
        let backend = self.open_backend(&model, machine, work)?;
        Ok(Box::new(Resident { chat: model.chat, backend, longest }))
    }
}

impl Policy for Resident {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let bounded =
            requests.iter().map(|it| ReplyRequest { max_length: it.max_length.min(self.longest), ..*it });
        ChatPolicy::new(&self.chat, self.backend.as_mut()).reply(&Vec::from_iter(bounded))
    }
}
