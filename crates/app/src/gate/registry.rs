//! `gate/`: what is live, what was before it, and every decision.
//!
//! A decision's file is written first, and counts only once `live.json` says so. That one rename also
//! changes the live model, so a kill leaves the old model with the old history, or the new with the new.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use clotho_engine::AdapterConfig;
use clotho_train::gate::Budget;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::settings::Rules;
use super::{Decision, Live, Ruling};
use crate::files::{create_private, read_lone_record, write_record};
use crate::home::Home;
use crate::settings::DEFAULT_MODEL;
use crate::{App, AppError, Overrides, Result};

const STATE: &str = "live.json";
const BUDGETS: &str = "budgets.json";

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// A base model, and then the promotions that stand.
    line: Vec<Live>,
    decisions: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Budgets {
    against: BTreeMap<String, Budget>,
}

/// The right to change any of this. It is held for moments, never during a trial.
pub(crate) struct Registry<'a> {
    app: &'a App,
    state: State,
    _lock: File,
}

impl App {
    pub fn live(&self) -> Result<Live> {
        self.live_or(DEFAULT_MODEL)
    }

    /// `base` stands in until config.yaml or a promotion has named a base model.
    pub(super) fn live_or(&self, base: &str) -> Result<Live> {
        let State { mut line, .. } = read(&self.home, STATE)?;
        let base_model = match line.pop() {
            Some(promoted @ Live { adapter: Some(_), .. }) => return Ok(promoted),
            last => self.configured_base()?.or(last.map(|it| it.base_model)).unwrap_or_else(|| base.into()),
        };
        Ok(Live { adapter: None, base_model })
    }

    fn configured_base(&self) -> Result<Option<String>> {
        let mut layers = self.layers(None, &Overrides::default())?.into_iter();
        let named = layers.find_map(|(changes, _)| changes.get("model")?.as_str().map(str::to_owned));
        let Some(name) = named.filter(|name| name != "live") else { return Ok(None) };
        let dir = self.adapter_folder(&name).or_else(|_| Path::new(&name).canonicalize());
        Ok(Some(match dir {
            Ok(dir) if dir.join(AdapterConfig::FILE).exists() => AdapterConfig::load(&dir)?.base.name,
            Ok(dir) => dir.display().to_string(),
            Err(_) => name,
        }))
    }

    /// Newest first.
    pub fn decisions(&self) -> Result<Vec<Decision>> {
        let State { decisions: count, .. } = read(&self.home, STATE)?;
        let mut decisions: Vec<Decision> =
            self.readable((1..=count).rev().map(|id| read_lone_record(&decision_file(&self.home, id))));
        if let Some(mut archive) = self.existing_archive()? {
            for decision in &mut decisions {
                decision.examples = archive.exhibits(decision.id)?;
            }
        }
        Ok(decisions)
    }

    /// Undoes the latest promotion that stands.
    pub fn rollback(&self) -> Result<Decision> {
        let nothing = || AppError::Input("no promotion stands, so there is nothing to roll back".into());
        self.live()?.adapter.ok_or_else(nothing)?;
        let mut registry = self.registry()?;
        let undone = registry.state.line.pop_if(|it| it.adapter.is_some()).ok_or_else(nothing)?;
        let restored = match registry.state.line.last() {
            Some(promoted @ Live { adapter: Some(_), .. }) => promoted.clone(),
            last => {
                let base_model = last.unwrap_or(&undone).base_model.clone();
                Live { adapter: None, base_model: self.configured_base()?.unwrap_or(base_model) }
            }
        };
        let reason = format!("`{}` is live, in place of `{}`.", restored.model(), undone.model());
        let decision = registry.record(Decision::new(Ruling::RolledBack, &undone, &restored, reason))?;
        // A fault in the gate's settings must not stand in the way of an undo.
        match Rules::read(self, &Overrides::default()) {
            Ok(rules) => self.tell_targets(&rules.targets, &restored, undone.adapter.as_deref()),
            Err(error) => self.warn(error.to_string()),
        }
        Ok(decision)
    }

    pub(crate) fn registry(&self) -> Result<Registry<'_>> {
        create_private(&self.home.gate().join("decisions"))?;
        let path = self.home.gate().join("lock");
        let lock =
            File::options().create(true).append(true).open(&path).and_then(|it| it.lock().map(|()| it));
        Ok(Registry { _lock: lock.map_err(AppError::io(&path))?, state: read(&self.home, STATE)?, app: self })
    }
}

impl Registry<'_> {
    /// Gives the decision its id, and carries it out.
    pub(super) fn record(mut self, mut decision: Decision) -> Result<Decision> {
        let (home, line) = (&self.app.home, &mut self.state.line);
        let latest = read_lone_record::<Decision>(&decision_file(home, self.state.decisions)).ok();
        if let Some(Decision { id, at, .. }) = latest.filter(|latest| decision.repeats(latest)) {
            return Ok(Decision { id, at, repeated: true, ..decision });
        }
        if matches!(decision.outcome, Ruling::Promoted | Ruling::Forced) {
            if decision.previous.adapter.is_none() {
                *line = vec![decision.previous.clone()];
            }
            line.push(decision.candidate.clone());
        }
        self.state.decisions += 1;
        decision.id = self.state.decisions;
        let examples = std::mem::take(&mut decision.examples);
        // Even with no examples, since a kill may have left some under this id.
        if !examples.is_empty() || home.database().exists() {
            self.app.archive()?.keep_exhibits(decision.id, &examples)?;
        }
        write_record(&decision_file(home, decision.id), &decision)?;
        write_record(&home.gate().join(STATE), &self.state)?;
        Ok(Decision { examples, ..decision })
    }

    pub(super) fn spend<T>(&self, rival: &str, change: impl FnOnce(&mut Budget) -> T) -> Result<T> {
        let mut budgets: Budgets = read(&self.app.home, BUDGETS)?;
        let result = change(budgets.against.entry(rival.into()).or_default());
        write_record(&self.app.home.gate().join(BUDGETS), &budgets)?;
        Ok(result)
    }

    /// Before an adapter is removed, so that no rollback makes a later one of that name live untried.
    pub(crate) fn release(&mut self, name: &str) -> Result<()> {
        let is_it = |live: &Live| live.adapter.as_deref() == Some(name);
        if self.state.line.last().is_some_and(is_it) {
            return Err(AppError::Input(format!(
                "`{name}` is live; `clotho adapter rollback` first, or promote another"
            )));
        }
        self.state.line.retain(|live| !is_it(live));
        write_record(&self.app.home.gate().join(STATE), &self.state)
    }
}

pub(crate) fn missing_live(name: &str) -> AppError {
    AppError::Input(format!(
        "the live adapter `{name}` is gone; restore its folder, or step back with `clotho adapter rollback`"
    ))
}

fn read<T: Default + DeserializeOwned>(home: &Home, name: &str) -> Result<T> {
    let file = home.gate().join(name);
    if file.exists() { read_lone_record(&file) } else { Ok(T::default()) }
}

fn decision_file(home: &Home, id: u32) -> PathBuf {
    home.gate().join(format!("decisions/{id}.json"))
}
