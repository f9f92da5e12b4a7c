//! GRPO on groups that others have sampled and scored.

use std::cell::RefCell;
use std::collections::BTreeMap;

use clotho_chat::Chat;
use clotho_core::{Backend, Datum, Weights};

use crate::group::{TIE, advantages};
use crate::grpo::{Lesson, Weighed};
use crate::metrics::mean;
use crate::{Ending, Method, Metrics, PolicyLoss, Progress, Taught, TrainError};

/// Where groups come from.
pub trait Source {
    /// The groups of `step`, or for each that cannot be used, why. While it waits for them, it lets those
    /// who make them sample from `backend`.
    fn batch(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        step: usize,
    ) -> Result<Vec<Result<Delivery, String>>, TrainError>;

    /// What those who make the groups have logged since this was last asked.
    fn figures(&self) -> BTreeMap<String, f64>;

    /// A checkpoint covers the batches up to `step`, so they will not be asked for again.
    fn release(&self, step: usize);
}

/// One group.
#[derive(Debug)]
pub struct Delivery {
    pub env: Option<String>,
    /// The steps that the policy had taken when it sampled the group.
    pub version: Option<usize>,
    pub rows: Vec<Row>,
}

/// One sequence. Without targets, its reward only counts toward the baseline.
#[derive(Debug)]
pub struct Row {
    pub datum: Datum,
    pub reward: f32,
    /// The sampler's log-prob of each target. Without them, the row is taken to be on-policy.
    pub sampled: Option<Vec<f32>>,
    /// One for each target, in place of the reward's.
    pub advantages: Option<Vec<f32>>,
}

pub struct Fed<'a> {
    source: &'a dyn Source,
    chat: &'a Chat,
    loss: PolicyLoss,
    keep_equal_groups: bool,
    /// Why, if none of the latest step's groups could be used.
    unusable: RefCell<Option<String>>,
}

impl<'a> Fed<'a> {
    pub fn new(source: &'a dyn Source, chat: &'a Chat, loss: PolicyLoss, keep_equal_groups: bool) -> Self {
        Self { source, chat, loss, keep_equal_groups, unusable: RefCell::default() }
    }

    fn lesson(&self, backend: &mut dyn Backend, rows: &[(&Row, f32)]) -> Result<Lesson, TrainError> {
        let unknown = Vec::from_iter(
            rows.iter().filter(|(row, _)| row.sampled.is_none()).map(|(row, _)| row.datum.clone()),
        );
        let mut own = (!unknown.is_empty())
            .then(|| backend.score(&unknown, Weights::Current))
            .transpose()?
            .into_iter()
            .flatten();
        let weigh = |&(row, advantage): &(&Row, f32)| {
            let sampled = row.sampled.clone().or_else(|| own.next()).unwrap_or_default();
            (row.datum.clone(), Weighed { advantage, by_token: row.advantages.clone(), sampled })
        };
        Lesson::new(backend, rows.iter().map(weigh).unzip(), self.loss)
    }
}

impl Method for Fed<'_> {
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let batch = self.source.batch(backend, self.chat, progress.step)?;
        let groups = Vec::from_iter(batch.iter().flatten());
        let failure = batch.iter().find_map(|group| group.as_ref().err().cloned());
        self.unusable.replace(failure.clone().filter(|_| groups.is_empty()));
        let is_kept = |group: &&Delivery| self.keep_equal_groups || group.has_signal();
        let rewards = Vec::from_iter(groups.iter().flat_map(|group| &group.rows).map(|row| row.reward));
        let mut metrics = Metrics {
            reward: mean(rewards.iter().copied()),
            success: mean(rewards.iter().map(|&reward| reward >= 1.0)),
            unscored: mean(batch.iter().map(Result::is_err)),
            dropped: mean(groups.iter().map(|group| !is_kept(group))),
            sampled_tokens: groups
                .iter()
                .flat_map(|group| &group.rows)
                .map(|row| row.datum.targets.len())
                .sum(),
            others: details(&groups, progress.step),
            ..Metrics::default()
        };
        metrics
            .others
            .extend(self.source.figures().into_iter().map(|(name, value)| (format!("env/{name}"), value)));
        let rows = Vec::from_iter(groups.iter().copied().filter(is_kept).flat_map(Delivery::advantaged));
        let lesson = self.lesson(backend, &rows)?;
        lesson.give(backend, &mut metrics)?;
        progress.stall.observe_rewards(&rewards, groups.iter().any(|group| group.has_signal()));
        Ok(Taught { data: lesson.data, metrics, failure })
    }

    fn verdict(&self, progress: &Progress) -> Result<Ending, TrainError> {
        match self.unusable.take() {
            Some(why) => Err(TrainError::NothingToLearn(format!("no group could be used: {why}"))),
            // No reply is known to have been cut off, so the limit is never named.
            None => progress.stall.verdict(0),
        }
    }

    fn saved(&self, progress: &Progress) {
        self.source.release(progress.step);
    }
}

impl Delivery {
    /// The rows that are trained on, each with its mean advantage.
    fn advantaged(&self) -> impl Iterator<Item = (&Row, f32)> {
        let centred = advantages(&Vec::from_iter(self.rows.iter().map(|row| Some(row.reward))));
        let rows = self
            .rows
            .iter()
            .zip(centred.into_iter().flatten())
            .filter(|(row, _)| !row.datum.targets.is_empty());
        rows.map(|(row, centred)| {
            (row, mean(row.advantages.iter().flatten().copied()).map_or(centred, |own| own as f32))
        })
    }

    fn has_signal(&self) -> bool {
        self.advantaged().any(|(row, advantage)| {
            row.advantages.iter().flatten().chain([&advantage]).any(|advantage| advantage.abs() > TIE)
        })
    }
}

/// How many steps old the groups are, and what each environment brought.
fn details(groups: &[&Delivery], step: usize) -> BTreeMap<String, f64> {
    let ages = || groups.iter().filter_map(|group| Some((step - 1).saturating_sub(group.version?) as f64));
    let mut details = vec![
        ("policy/staleness".to_owned(), mean(ages())),
        ("policy/staleness_max".into(), ages().reduce(f64::max)),
    ];
    let rows =
        || groups.iter().flat_map(|group| group.rows.iter().map(|row| (group.env.as_ref(), row.reward)));
    for name in std::collections::BTreeSet::from_iter(groups.iter().filter_map(|group| group.env.as_ref())) {
        let own = rows().filter(|(env, _)| *env == Some(name)).map(|(_, reward)| reward);
        details.push((format!("env/{name}/reward"), mean(own)));
        details.push((format!("env/{name}/share"), mean(rows().map(|(env, _)| env == Some(name)))));
    }
    details.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(rewards: &[f32]) -> Delivery {
        let row =
            |&reward| Row { datum: Datum::new(&[0], [1, 2], 1.0), reward, sampled: None, advantages: None };
        Delivery { env: None, version: None, rows: rewards.iter().map(row).collect() }
    }

    #[test]
    fn equal_scores_teach_nothing_unless_tokens_have_advantages_of_their_own() {
        let mut equal = group(&[0.1; 3]);
        assert!(!equal.has_signal());
        equal.rows[0].advantages = Some(vec![1.0, -1.0]);
        assert!(equal.has_signal());
    }

    #[test]
    fn a_row_without_targets_still_moves_the_baseline() {
        let mut group = group(&[1.0, 0.0]);
        group.rows[1].datum.targets.clear();
        assert_eq!(Vec::from_iter(group.advantaged().map(|(_, advantage)| advantage)), [0.5]);
    }
}
