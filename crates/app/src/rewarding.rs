//! Reward models: adapters that `train reward` made, which score replies and cannot write them.

use std::path::Path;
use std::sync::{Arc, Mutex};

use clotho_chat::Conversation;
use clotho_core::{Interrupt, Role, StopReason, TokenId, Tools};
use clotho_envs::{Episode, RewardError, RewardModel};
use clotho_train::{Objective, Verdicts};
use serde::{Deserialize, Serialize};

use crate::adapters::Origin;
use crate::models::{Located, Opened, Work};
use crate::settings::Settings;
use crate::task::check_tokens;
use crate::{App, AppError, Lineage, Result, lock};

/// The words whose tokens stand for a good reply and a bad one. Existing reward models depend on them.
const VERDICTS: [&str; 2] = ["yes", "no"];
/// The length that memory is planned for, unless --max-length says. Scoring keeps no cache of keys and
/// values, as the plan assumes, so that leaves room for far longer ones.
const PLANNED_LENGTH: usize = 4096;

/// A reward model that an adapter was trained against. A name can be used again, and a run's id cannot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Teacher {
    pub name: String,
    pub run_id: String,
}

struct Scorer {
    model: Located,
    verdicts: Verdicts,
    backend: Mutex<Opened>,
}

impl App {
    pub(crate) fn reward_model(&self, name: &str, settings: &Settings) -> Result<Arc<dyn RewardModel>> {
        self.reward_origin(name)?;
        let model = self.locate_any(name)?;
        let longest = model.config.context.min(settings.max_length.unwrap_or(PLANNED_LENGTH));
        let work = Work { longest, shared: 0, sequences: 1, trained: 0 };
        // It finishes its batch, since an interruption would pass for a reward that failed.
        let backend = Mutex::new(self.open_backend_until(&model, settings, work, Interrupt::default())?);
        Ok(Arc::new(Scorer { verdicts: verdicts(&model)?, model, backend }))
    }

    /// A policy learns at second hand from whatever its reward model learned from.
    pub(crate) fn add_teacher(&self, lineage: &mut Lineage, name: &str) -> Result<()> {
        let Origin { run_id, learned_from, .. } = self.reward_origin(name)?;
        lineage.add(learned_from);
        lineage.add_teachers([Teacher { name: name.into(), run_id }]);
        Ok(())
    }

    fn reward_origin(&self, name: &str) -> Result<Origin> {
        let Ok(dir) = self.adapter_folder(name) else {
            return Err(AppError::Input(format!(
                "there is no reward model `{name}`; make one with `clotho train reward --name {name}`"
            )));
        };
        Origin::read(&dir)?.filter(is_reward_model).ok_or_else(|| {
            AppError::Input(format!(
                "`{name}` is an adapter for chat, not a reward model; make one with `clotho train reward`"
            ))
        })
    }
}

pub(crate) fn is_reward_model(origin: &Origin) -> bool {
    origin.method == Objective::Reward.to_string()
}

/// For whatever would have an adapter write replies.
pub(crate) fn refuse_reward_model(adapter: &Path) -> Result<()> {
    if !Origin::read(adapter)?.as_ref().is_some_and(is_reward_model) {
        return Ok(());
    }
    let name = adapter.file_name().unwrap_or_default().to_string_lossy();
    Err(AppError::Input(format!(
        "`{name}` is a reward model, which scores replies and does not write them. Train a policy against it \
         with `clotho train ppo --reward model:{name}`"
    )))
}

pub(crate) fn verdicts(model: &Located) -> Result<Verdicts> {
    let [good, bad] = VERDICTS.map(|word| model.chat.encode_raw(word));
    match (good?.last(), bad?.last()) {
        (Some(&good), Some(&bad)) if good != bad && check_tokens(&[good, bad], model).is_ok() => {
            Ok(Verdicts([good, bad]))
        }
        _ => Err(AppError::Input(format!(
            "the tokenizer of {} cannot tell `yes` from `no`, as a reward model must; choose another --model",
            model.base.name
        ))),
    }
}

impl Scorer {
    /// The episode up to the end of its last reply, as `train reward` would have written it.
    fn encode(&self, episode: &Episode) -> Result<Vec<TokenId>, String> {
        let (Located { chat, config, .. }, messages) = (&self.model, &episode.messages);
        let at = messages.iter().rposition(|it| it.role == Role::Assistant).ok_or("there is no reply")?;
        let tools = episode.tools.as_ref().map(Tools::schemas).unwrap_or_default();
        let asked = Conversation { tools: &tools, ..Conversation::prompt(&messages[..at]) };
        let prompt = chat.prepare(&asked, "").map_err(|error| error.to_string())?;
        let reply = chat.write((&asked, &prompt), &messages[at], StopReason::Stop);
        let tokens = [prompt.tokens, reply.map_err(|error| error.to_string())?].concat();
        check_tokens(&tokens, &self.model)?;
        match (tokens.len() + 1, config.context) {
            (needed, limit) if needed > limit => {
                Err(format!("it needs {needed} tokens, over its context of {limit}; lower --max-length"))
            }
            _ => Ok(tokens),
        }
    }
}

impl RewardModel for Scorer {
    fn rate(&self, episodes: &[&Episode]) -> Vec<Result<f32, RewardError>> {
        let encoded = Vec::from_iter(episodes.iter().map(|episode| self.encode(episode)));
        let sound = Vec::from_iter(encoded.iter().flatten().map(Vec::as_slice));
        let mut backend = lock(&self.backend);
        let (chances, mut scored) = (self.verdicts.chances(backend.as_mut(), &sound), 0);
        let mut next = || {
            scored += 1;
            chances.as_ref().map(|chances| chances[scored - 1]).map_err(ToString::to_string)
        };
        let failed = |why| RewardError(format!("the reward model cannot score a reply: {why}"));
        encoded.into_iter().map(|tokens| tokens.and_then(|_| next()).map_err(failed)).collect()
    }
}
