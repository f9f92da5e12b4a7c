//! Feeds the prompts that are left to the rollout runner, and commits each one as it finishes.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use clotho_core::{BackendError, Rng, Role};
use clotho_envs::{Environment, Group, Item, Rollout, stream};
use clotho_remote::endpoint::Endpoint;
pub use clotho_remote::endpoint::Pace;
use serde::Serialize;

use super::folder::{ERRORS, Failure, Folder};
use super::ledger::Ledger;
use super::model::Model;
use super::prompts::Prompts;
use super::row::{Scribe, Tokens, now};
use super::settings::Settings;
use crate::task::count;
use crate::{App, AppError, Event, Result, lock};

const SHOW_EVERY: Duration = Duration::from_millis(200);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);
/// When this many prompts fail with no success between them, the fault is not theirs. Those that have failed
/// before do not count, so that a resumed run can get past them.
const MOST_FAILURES_IN_A_ROW: usize = 20;
/// Later failures are only logged, unless --verbose is given.
const MOST_WARNED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    TokenBudget,
    Failures,
}

/// What the runner's threads share.
struct Shift<'a> {
    app: &'a App,
    folder: &'a Folder,
    env: &'a dyn Environment,
    settings: &'a Settings,
    scribe: Scribe<'a>,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    ledger: Ledger,
    failures: usize,
    failures_in_a_row: usize,
    last_failure: String,
    stop: Option<Stop>,
    /// Something could not be read or written.
    fault: Option<AppError>,
}

impl App {
    /// An error leaves the folder fit to resume.
    pub(super) fn generate(
        &self,
        folder: &mut Folder,
        prompts: Prompts,
        (model, env): (&mut Model, &dyn Environment),
        settings: &Settings,
        key: Option<String>,
    ) -> Result<Option<Stop>> {
        let (ledger, redactor) = (Ledger::recover(folder, settings.filters())?, self.redactor()?);
        let total = folder.manifest.prompts().len();
        if ledger.done > 0 {
            self.tell(Event::Notice(&format!(
                "Resuming: {} of {} done",
                ledger.done,
                count(total, "prompt")
            )));
        }
        let (failures, failures_in_a_row, last_failure, stop, fault) = Default::default();
        let shift = Shift {
            app: self,
            folder,
            env,
            settings,
            scribe: Scribe { terms: &folder.manifest.terms, redactor: &redactor, key },
            started: Instant::now(),
            state: Mutex::new(State { ledger, failures, failures_in_a_row, last_failure, stop, fault }),
        };
        let streamed = std::thread::scope(|scope| {
            let ((_running, ended), shift, endpoint) = (mpsc::channel(), &shift, model.endpoint.as_ref());
            scope.spawn(move || shift.watch(&ended, endpoint));
            let finish = |group: &Group, rollouts: Vec<Rollout>| {
                _ = shift.unless_faulty(shift.finish(group, &rollouts))
            };
            stream(&mut model.policy, env, shift.groups(prompts), model.limits, finish)
        });
        let (saved, seconds) = (shift.checkpoint(), shift.seconds());
        let State { ledger, last_failure, stop, fault, .. } =
            shift.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        folder.manifest.seconds = seconds;

        let (done, path) = (ledger.done, folder.path.display());
        let cause = match (fault.or(saved.err()), streamed) {
            (Some(fault), _) => fault.to_string(),
            _ if self.interrupt.is_raised() && done < total => "stopped".into(),
            (_, Err(error)) if !matches!(error, BackendError::Interrupted) => error.to_string(),
            _ if done == 0 && total > 0 => {
                let why = if last_failure.is_empty() {
                    "failed tries have spent --token-budget"
                } else {
                    &last_failure
                };
                return Err(AppError::Failed(format!("no prompt was finished: {why}")));
            }
            _ => return Ok(stop),
        };
        Err(AppError::Failed(format!(
            "{cause}. {path} has {done} of {}; add --resume to the same command to go on",
            count(total, "prompt")
        )))
    }
}

impl Shift<'_> {
    /// The prompts that are not done, for as long as there is no reason to stop.
    fn groups(&self, prompts: Prompts) -> impl Iterator<Item = Group> {
        let group = |(number, item): (usize, Item)| {
            let seed = |sample| Rng::at(&[self.settings.seed, number as u64, sample as u64]).next_u64();
            Group { number, item, seeds: (0..self.settings.group_size.get()).map(seed).collect() }
        };
        let items = prompts.into_items().map_while(|item| self.unless_faulty(item));
        items
            .filter(|(index, _)| !self.state().ledger.is_done(*index))
            .take_while(|_| self.may_begin())
            .map(group)
    }

    fn may_begin(&self) -> bool {
        let mut state = self.state();
        if state.failures_in_a_row >= MOST_FAILURES_IN_A_ROW {
            state.stop = Some(Stop::Failures);
        } else if self.settings.token_budget.is_some_and(|budget| state.ledger.tokens.total() >= budget.get())
        {
            state.stop = Some(Stop::TokenBudget);
        }
        state.stop.is_none() && state.fault.is_none() && !self.app.interrupt.is_raised()
    }

    /// A prompt has all its samples or none, so that the best of them is never the best of fewer.
    fn finish(&self, group: &Group, rollouts: &[Rollout]) -> Result<()> {
        if let Some(error) = rollouts.iter().find_map(|rollout| failure(rollout, &group.item)) {
            return self.fail(group.number, &error, rollouts);
        }
        let toolsets = group.agent(self.env).toolbox.toolsets();
        let row = |(sample, rollout)| self.scribe.row([group.number, sample], rollout, &toolsets);
        let rows = Vec::from_iter(rollouts.iter().enumerate().map(row));
        self.folder.commit(group.number, &rows)?;
        if self.settings.verbose {
            rollouts.iter().for_each(|rollout| self.log(group.number, rollout, &toolsets));
        }
        let mut state = self.state();
        state.ledger.finish(rows.iter().map(|row| &row.facts));
        state.failures_in_a_row = 0;
        self.scribe.redactor.move_past(state.ledger.done);
        Ok(())
    }

    fn fail(&self, prompt_index: usize, error: &str, rollouts: &[Rollout]) -> Result<()> {
        // Ctrl-C also cuts off judges and commands, which is no failure of the prompt's.
        if self.app.interrupt.is_raised() {
            return Ok(());
        }
        let (error, mut usage) = (self.app.redacted(error), Tokens::default());
        rollouts.iter().for_each(|rollout| usage += Tokens::of(&rollout.episode));
        self.folder.note(&Failure { prompt_index, error: error.clone(), usage, timestamp: now() })?;
        let mut state = self.state();
        state.failures_in_a_row += usize::from(state.ledger.fail(prompt_index, usage));
        state.failures += 1;
        if state.failures <= MOST_WARNED || self.settings.verbose {
            self.app.warn(format!("prompt {prompt_index} failed: {error}"));
        } else if state.failures == MOST_WARNED + 1 {
            self.app.warn(format!(
                "more prompts failed; {} names them all",
                self.folder.path.join(ERRORS).display()
            ));
        }
        state.last_failure = error;
        Ok(())
    }

    fn log(&self, index: usize, rollout: &Rollout, toolsets: &[&str]) {
        let prefix = format!("[B{}:P{index}]", index / self.settings.batch_size);
        let mut lines = vec![format!("{prefix} toolsets: {}", toolsets.join(", "))];
        let mut line = |who: &str, text: &str| {
            let start = String::from_iter(text.chars().take(self.settings.log_prefix_chars));
            lines.push(format!("{prefix} {who:.40}: {}", start.replace('\n', " ")));
        };
        for message in &self.scribe.redacted(&rollout.episode).0[rollout.episode.prompt().len()..] {
            if !message.content.is_empty() {
                line(if message.role == Role::Assistant { "reply" } else { "result" }, &message.content);
            }
            message.tool_calls.iter().for_each(|call| line(&call.name, &call.arguments.to_string()));
        }
        self.app.tell(Event::Notice(&lines.join("\n")));
    }

    /// Shows progress and renews the checkpoint, until the sender is dropped.
    fn watch(&self, ended: &Receiver<()>, endpoint: Option<&Endpoint>) {
        let (total, mut saved) = (self.folder.manifest.prompts().len(), Instant::now());
        loop {
            let state = self.state();
            let (done, failed, tokens) = (state.ledger.done, state.failures, state.ledger.tokens.total());
            drop(state);
            let mut pace = endpoint.map(Endpoint::pace).unwrap_or_default();
            pace.limit = pace.limit.filter(|limit| *limit < self.settings.workers().get());
            self.app.tell(Event::Generating { done, failed, total, tokens, pace });
            if ended.recv_timeout(SHOW_EVERY) != Err(RecvTimeoutError::Timeout) {
                return;
            } else if saved.elapsed() >= CHECKPOINT_EVERY {
                self.unless_faulty(self.checkpoint());
                saved = Instant::now();
            }
        }
    }

    fn checkpoint(&self) -> Result<()> {
        let ledger = self.state().ledger.clone();
        ledger.save(&self.folder.path, &self.settings.name, &self.folder.manifest)?;
        self.folder.save(self.seconds())
    }

    fn seconds(&self) -> f64 {
        self.folder.manifest.seconds + self.started.elapsed().as_secs_f64()
    }

    /// After a fault no prompt is begun, and those under way still get their chance.
    fn unless_faulty<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|fault| _ = self.state().fault.get_or_insert(fault)).ok()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// Why a rollout gives no row: its model, sandbox or reward failed, or it had no room to say anything.
fn failure(rollout: &Rollout, item: &Item) -> Option<String> {
    let is_mute = rollout.is_truncated()
        && matches!(&rollout.episode.replies[..], [only] if only.text.is_empty() && only.calls.is_empty());
    let mute = || {
        format!(
            "{}: the reply was cut off before its first word; shorten the prompt, or raise --max-tokens",
            item.origin
        )
    };
    rollout.grade.as_ref().err().map(ToString::to_string).or_else(|| is_mute.then(mute))
}
