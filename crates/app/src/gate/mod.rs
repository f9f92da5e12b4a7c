//! The gate: nothing goes live without beating the live model on held-out prompts, unless it is forced.
//!
//! A `trial` has both models sit an `exam`, of an environment's items or of those `stored`, or puts their
//! replies up for `blind` choices. The `registry` carries out the decision. The statistics are in
//! [`clotho_train::gate`].

mod benchmark;
mod blind;
mod decision;
mod exam;
mod registry;
mod settings;
mod stored;
mod targets;
mod trial;
mod verdict;

use std::fs::File;
use std::io;

use clotho_engine::AdapterConfig;
use clotho_envs::Purpose;
use clotho_train::gate::{Attempt, Shortfall};
use sha2::{Digest, Sha256};

pub use self::decision::{
    Benchmark, Cause, Comparison, Decision, Evidence, Live, Petition, Replies, Ruling, Tally,
};
use self::exam::Scorer;
pub(crate) use self::registry::missing_live;
use self::settings::Rules;
pub(crate) use self::settings::SHARED;
use self::trial::Trial;
use crate::models::Located;
use crate::task::count;
use crate::{App, AppError, Overrides, Result};

struct Contender {
    live: Live,
    model: Located,
    /// Of an adapter's files, or else the base model's name.
    digest: String,
}

impl App {
    /// A refusal is a decision too, and no error.
    pub fn promote(&self, petition: &Petition) -> Result<Decision> {
        let mut rules = Rules::read(self, &petition.overrides)?;
        let targets = std::mem::take(&mut rules.targets);
        let candidate = self.contender(
            self.adapter(&petition.adapter)
                .map(|it| Live { adapter: Some(it.name), base_model: it.base_model })?,
        )?;
        let base = &candidate.live.base_model;
        let previous = self.rival(base, petition)?;
        let (name, rival_name) = (candidate.live.model(), previous.model());
        let mut decision = Decision::new(Ruling::Forced, &previous, &candidate.live, String::new());
        // A live adapter that is damaged must not stop a forced promotion.
        let rival_digest = self.digest(&previous).ok();
        if rival_digest.as_ref() == Some(&candidate.digest) {
            let reason = match name == rival_name {
                true => format!("`{name}` is live already."),
                false => format!("`{name}` has the very weights of `{rival_name}`, which is live."),
            };
            decision.refuse(Cause::Unchanged, reason, "Train a new adapter first.");
        } else if petition.force {
            decision.reason = format!("`{name}` replaces `{rival_name}` by --force, without a trial.");
        } else {
            let rival = self.contender(previous.clone())?;
            decision = Trial { app: self, rules, rival: &rival, candidate: &candidate }.hold()?;
        }

        let registry = self.registry()?;
        let are_as_tried = self.live_or(base)? == previous
            && self.digest(&previous).ok() == rival_digest
            && self.digest(&candidate.live).ok().as_ref() == Some(&candidate.digest);
        if !are_as_tried && !decision.is_refusal() {
            let reason = "The live model or the candidate changed during the trial.".into();
            decision.refuse(Cause::Overtaken, reason, "Try again.");
        }
        let served = self.live()?;
        let decision = registry.record(decision)?;
        if served != previous && !decision.is_refusal() {
            self.warn(format!(
                "`live` has been {} so far. From now on its base is {base}, also after a rollback",
                served.model()
            ));
        }
        if !decision.is_refusal() {
            // A target may still hold an adapter that had this name before.
            self.tell_targets(&targets, &candidate.live, Some(name));
        }
        let has_open_pairs = decision.evidence.as_ref().is_some_and(|evidence| evidence.waiting > 0);
        if !decision.is_refusal() || has_open_pairs && decision.cause != Some(Cause::Waiting) {
            self.existing_archive()?.map(|mut archive| archive.withdraw_blind()).transpose()?;
        }
        Ok(decision)
    }

    /// What will decide on an adapter of that base, in words. Whatever the gate would refuse to begin
    /// with is refused here, before anything is trained.
    pub(crate) fn foresee(&self, base_model: &str, petition: &Petition) -> Result<String> {
        let (rules, rival) = (Rules::read(self, &petition.overrides)?, self.rival(base_model, petition)?);
        let held_out = |env: &str| {
            let items = self.load_items(env, &rules.settings(self, Some(env))?, Purpose::Evaluate)?;
            Ok::<_, AppError>(items.loaded.env.held_out().len())
        };
        let (scorer, prompts) = match &rules.env {
            Some(env) => (env.clone(), held_out(env)?),
            None => {
                let prompts = self.stored()?.prompts;
                let scorer = Scorer::choose(&rules, &prompts);
                if rules.judge {
                    self.jury_settings()?;
                }
                (scorer.name(), prompts.iter().filter(|prompt| scorer.can_score(prompt)).count())
            }
        };
        rules.guards.iter().try_for_each(|guard| held_out(guard).map(drop))?;
        let prompts = prompts.min(rules.items.get());
        let guards = String::from_iter(rules.guards.iter().map(|guard| format!("; guarded by {guard}")));
        let lack =
            if prompts < fewest() { format!(", and it takes at least {}", fewest()) } else { String::new() };
        Ok(format!("{}, by {scorer} ({}{lack}){guards}", rival.model(), count(prompts, "prompt")))
    }

    pub(crate) fn check_gate(&self, overrides: &Overrides) -> Result<()> {
        Rules::read(self, overrides).map(drop)
    }

    fn rival(&self, base_model: &str, petition: &Petition) -> Result<Live> {
        let live = self.live_or(base_model)?;
        if live.base_model != base_model && !petition.change_base {
            return Err(AppError::Input(format!(
                "`{}` is for the base model {base_model}, and the live model's is {}. Train on that base, or \
                 give --change-base to try one against the other",
                petition.adapter, live.base_model
            )));
        }
        Ok(live)
    }

    fn contender(&self, live: Live) -> Result<Contender> {
        let (digest, model) = (self.digest(&live)?, self.locate(live.model())?);
        let mut readable = model.adapter.iter().filter(|_| model.unsupported.is_none());
        readable.try_for_each(|(dir, _)| model.sound_adapter(dir).map(drop))?;
        Ok(Contender { live, model, digest })
    }

    fn digest(&self, live: &Live) -> Result<String> {
        let Some(name) = &live.adapter else { return Ok(live.base_model.clone()) };
        let (dir, mut hash) = (self.adapter_folder(name).map_err(|_| missing_live(name))?, Sha256::new());
        for path in AdapterConfig::FILES.map(|file| dir.join(file)) {
            File::open(&path)
                .and_then(|mut file| io::copy(&mut file, &mut hash))
                .map_err(AppError::io(&path))?;
        }
        Ok(format!("{:x}", hash.finalize()))
    }
}

/// The prompts that the first attempt needs, if it wins outright on each.
fn fewest() -> usize {
    Shortfall::of(&[], Attempt(1).alpha()).map_or(0, |shortfall| shortfall.at_best)
}
