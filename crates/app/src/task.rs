//! An environment, cut down to the items that a model can take.

use std::collections::BTreeMap;

use clotho_agent::{Agent, Episode, Workspace};
use clotho_chat::Conversation;
use clotho_core::{BackendError, TokenId, Tools};
use clotho_envs::{Environment, Grade, Item, Loaded, Purpose, RewardError, Rollout};

use crate::models::Located;
use crate::services::Host;
use crate::settings::Settings;
use crate::{App, AppError, Result};

/// Skipped rows that are named, before the rest are only counted.
const MOST_NAMED: usize = 20;
/// The tokens that tools and later turns may add to a prompt, unless --max-length says otherwise.
const AGENT_ROOM: usize = 8192;

pub(crate) struct Task {
    whole: Box<dyn Environment>,
    training: Vec<Item>,
    held_out: Vec<Item>,
    /// Tokens in the longest prompt with all that may follow it.
    pub longest: usize,
    /// Tokens that every prompt starts with.
    pub shared: usize,
    pub skipped: usize,
    pub reward_models: Vec<String>,
}

/// An environment, before there is a model to fit it to.
pub(crate) struct Items {
    pub loaded: Loaded,
    /// The names of those that score it.
    pub reward_models: Vec<String>,
}

impl App {
    pub(crate) fn load_items(&self, env: &str, settings: &Settings, purpose: Purpose) -> Result<Items> {
        Host::new(self, settings).load(env, purpose)
    }

    /// An item that does not fit is skipped like a bad row: named and counted, never cut short.
    pub(crate) fn fit_items(
        &self,
        Items { loaded, reward_models }: Items,
        model: &Located,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<Task> {
        let Loaded { env, mut skipped, overlap } = loaded;
        let (trains, evaluates) = match purpose {
            Purpose::Train { evaluate } => (true, evaluate),
            Purpose::Evaluate => (false, true),
        };
        let (mut longest, mut prefix) = (0, None);
        let mut fitting = |items: &[Item], needed: bool, side: &str| -> Result<Vec<Item>> {
            let mut kept = Vec::new();
            for item in items.iter().filter(|_| needed) {
                if self.interrupt.is_raised() {
                    return Err(BackendError::Interrupted.into());
                }
                match measure(item, env.agent(item), model, settings) {
                    Ok((tokens, length)) => {
                        let prefix: &mut Vec<_> = prefix.get_or_insert_with(|| tokens.clone());
                        prefix.truncate(prefix.iter().zip(&tokens).take_while(|(a, b)| a == b).count());
                        longest = length.max(longest);
                        kept.push(item.clone());
                    }
                    Err(why) => skipped.push(format!("{}: {why}", item.origin)),
                }
            }
            match skipped.last() {
                Some(why) if needed && kept.is_empty() => {
                    Err(AppError::Input(format!("no {side} item is usable. {why}")))
                }
                _ => Ok(kept),
            }
        };
        let training = fitting(env.training(), trains, "training")?;
        let held_out = fitting(env.held_out(), evaluates, "held-out")?;
        self.report_skipped(&skipped, settings.strict)?;
        if overlap > 0 && trains {
            self.warn(format!("training rows left out because their prompt is held out: {overlap}"));
        }
        let shared = prefix.map_or(0, |tokens| tokens.len());
        Ok(Task { whole: env, training, held_out, longest, shared, skipped: skipped.len(), reward_models })
    }

    pub(crate) fn report_skipped(&self, skipped: &[String], strict: bool) -> Result<()> {
        if skipped.is_empty() {
            return Ok(());
        }
        let count = count(skipped.len(), "row");
        let mut list = skipped[..skipped.len().min(MOST_NAMED)].join("\n  ");
        if skipped.len() > MOST_NAMED {
            list += &format!("\n  and {} more", skipped.len() - MOST_NAMED);
        }
        if strict {
            return Err(AppError::Input(format!(
                "{count} cannot be used, and --strict allows no skipping:\n  {list}"
            )));
        }
        self.warn(format!("skipped {count}:\n  {list}"));
        Ok(())
    }
}

/// An item's prompt, and its length with the most that may follow; or why the model cannot take it.
fn measure(
    item: &Item,
    agent: &Agent,
    model: &Located,
    settings: &Settings,
) -> Result<(Vec<TokenId>, usize), String> {
    let tools = agent.toolbox.schemas().or(item.tools.as_ref()).map(Tools::schemas).unwrap_or_default();
    let conversation = Conversation { tools: &tools, ..Conversation::prompt(&item.prompt) };
    let tokens = model.chat.prepare(&conversation, "").map_err(|error| error.to_string())?.tokens;
    check_tokens(&tokens, model)?;
    let (prompt, (limit, whose)) = (tokens.len(), length_limit(model, settings));
    match settings.max_tokens {
        reply if prompt + reply <= limit && agent.toolbox.schemas().is_some() => {
            Ok((tokens, settings.max_length.unwrap_or(prompt + reply + AGENT_ROOM).min(limit)))
        }
        reply if prompt + reply <= limit => Ok((tokens, prompt + reply)),
        reply => Err(format!(
            "a prompt of {prompt} tokens and a reply of {reply} exceed {whose} of {limit}; shorten the \
             prompt or lower --max-tokens"
        )),
    }
}

pub(crate) fn check_tokens(tokens: &[TokenId], model: &Located) -> Result<(), String> {
    match tokens.iter().find(|&&id| id as usize >= model.config.vocab) {
        Some(id) => Err(format!("the model has no token {id}; check that tokenizer.json is the model's own")),
        None => Ok(()),
    }
}

/// The most tokens in a sequence, and the words for whose limit that is.
pub(crate) fn length_limit(model: &Located, settings: &Settings) -> (usize, &'static str) {
    match settings.max_length {
        Some(limit) if limit < model.config.context => (limit, "--max-length"),
        _ => (model.config.context, "the model's context"),
    }
}

/// `1 row`, `2 rows`.
pub(crate) fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

impl Task {
    /// For a model whose context we do not know.
    pub fn whole(Items { loaded: Loaded { env, skipped, .. }, reward_models }: Items) -> Self {
        let (training, held_out) = (env.training().to_vec(), env.held_out().to_vec());
        Self {
            whole: env,
            training,
            held_out,
            longest: usize::MAX,
            shared: 0,
            skipped: skipped.len(),
            reward_models,
        }
    }

    pub fn retain_held_out(&mut self, keep: impl FnMut(&Item) -> bool) {
        self.held_out.retain(keep);
    }
}

impl Environment for Task {
    fn name(&self) -> &str {
        self.whole.name()
    }

    fn training(&self) -> &[Item] {
        &self.training
    }

    fn held_out(&self) -> &[Item] {
        &self.held_out
    }

    fn agent(&self, item: &Item) -> &Agent {
        self.whole.agent(item)
    }

    fn reward(
        &self,
        item: &Item,
        episode: &Episode,
        workspace: &Workspace<'_>,
    ) -> Result<Grade, RewardError> {
        self.whole.reward(item, episode, workspace)
    }

    fn review(&self, items: &[&Item], rollouts: &mut [Rollout]) {
        self.whole.review(items, rollouts);
    }

    fn report(&self) -> Result<BTreeMap<String, f64>, RewardError> {
        self.whole.report()
    }
}
