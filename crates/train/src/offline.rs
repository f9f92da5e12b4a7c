//! Training on fixed data: SFT, DPO and KTO. Each epoch takes every example once.
//!
//! DPO and KTO may add the likelihood of their good replies (as in Pang et al., 2024). Without it, a
//! model can win by making both replies unlikely, and then says neither.

use clotho_core::{Backend, Datum, Loss, LossForm, LossOutput, Scored, TokenId, Weights};

use crate::metrics::mean;
use crate::train::order;
use crate::{Method, Metrics, Objective, Progress, Taught, TrainError};

pub struct Offline<'a> {
    /// There must be some, and each must suit the objective.
    pub examples: &'a [Example],
    pub settings: OfflineSettings,
}

/// SFT has the good reply, DPO has both, KTO has either, and a reward model either or both. Each has at
/// least one target.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    pub good: Option<Datum>,
    pub bad: Option<Datum>,
}

#[derive(Clone, Copy, Debug)]
pub struct OfflineSettings {
    pub objective: Objective,
    pub seed: u64,
    pub shuffle: bool,
    /// Examples in a step.
    pub batch_size: usize,
    pub beta: f32,
    /// Of the likelihood term, for DPO and KTO.
    pub sft_weight: f32,
    /// The most tokens in a sequence that KTO may put together.
    pub longest: usize,
}

/// One step's loss.
struct Lesson {
    objective: Objective,
    beta: f32,
    terms: Vec<Term>,
    /// The weight of each good token's log-prob.
    likelihood: f32,
}

/// A reply's part in it.
struct Term {
    is_good: bool,
    weight: f32,
    /// Its log-prob under the starting policy.
    start: f32,
    /// The gain that it is measured against.
    rival: f32,
}

impl Method for Offline<'_> {
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let batch = self.batch(progress.drawn);
        let (data, labels): (Vec<_>, Vec<_>) =
            batch.iter().flat_map(|it| it.replies()).map(|(datum, is_good)| (datum.clone(), is_good)).unzip();
        let lesson = self.lesson(backend, &data, &labels, batch.len())?;
        let mut metrics = lesson.metrics(&backend.forward_backward(&data, &lesson)?);
        progress.drawn += batch.len();
        metrics.epoch = Some(progress.drawn as f64 / self.examples.len() as f64);
        Ok(Taught { data, metrics, failure: None })
    }
}

impl Offline<'_> {
    /// The examples that follow the first `drawn`. An epoch's last batch may be short.
    pub(crate) fn batch(&self, drawn: usize) -> Vec<&Example> {
        let (OfflineSettings { seed, shuffle, batch_size, .. }, count) = (self.settings, self.examples.len());
        let order = order(count, drawn / count, shuffle.then_some(seed));
        order[drawn % count..].iter().take(batch_size).map(|&index| &self.examples[index]).collect()
    }

    fn lesson(
        &self,
        backend: &mut dyn Backend,
        data: &[Datum],
        labels: &[bool],
        examples: usize,
    ) -> Result<Lesson, TrainError> {
        let OfflineSettings { objective, beta, sft_weight, longest, .. } = self.settings;
        let mut totals = |data: &[Datum], weights| -> Result<Vec<f32>, TrainError> {
            Ok(backend.score(data, weights)?.iter().map(|logprobs| logprobs.iter().sum()).collect())
        };
        let (starts, rivals) = match objective {
            Objective::Sft | Objective::Reward => (vec![0.0; data.len()], vec![0.0; data.len()]),
            Objective::Dpo => {
                let (starts, now) = (totals(data, Weights::Start)?, totals(data, Weights::Current)?);
                let rivals = Vec::from_iter((0..data.len()).map(|nth| now[nth ^ 1] - starts[nth ^ 1]));
                (starts, rivals)
            }
            Objective::Kto => {
                let strays = mismatched(data, longest);
                // In one call, so that each prompt is read once.
                let mut starts = totals(&[data, &strays].concat(), Weights::Start)?;
                let gains = totals(&strays, Weights::Current)?.into_iter().zip(starts.split_off(data.len()));
                let baseline = mean(gains.map(|(now, start)| now - start)).unwrap_or_default().max(0.0);
                (starts, vec![baseline as f32; data.len()])
            }
        };
        let [bad, good] = self.label_weights().map(|weight| weight / examples as f32);
        let terms = labels.iter().zip(starts).zip(rivals).map(|((&is_good, start), rival)| Term {
            is_good,
            weight: if is_good { good } else { bad },
            start,
            rival,
        });
        let good_tokens: usize =
            data.iter().zip(labels).filter(|(_, is_good)| **is_good).map(|(it, _)| it.targets.len()).sum();
        let likelihood = if objective == Objective::Sft { 1.0 } else { sft_weight };
        Ok(Lesson {
            objective,
            beta,
            terms: terms.collect(),
            likelihood: likelihood / good_tokens.max(1) as f32,
        })
    }

    /// For bad replies and for good ones: under KTO each label weighs half in all, however rare it is.
    fn label_weights(&self) -> [f32; 2] {
        let (all, good) = (self.examples.len(), self.examples.iter().filter(|it| it.good.is_some()).count());
        match self.settings.objective {
            Objective::Kto => [all - good, good].map(|count| all as f32 / (2 * count.max(1)) as f32),
            Objective::Sft | Objective::Dpo | Objective::Reward => [1.0; 2],
        }
    }
}

impl Example {
    /// Each with whether it is good.
    pub fn replies(&self) -> impl Iterator<Item = (&Datum, bool)> {
        self.good.iter().map(|datum| (datum, true)).chain(self.bad.iter().map(|datum| (datum, false)))
    }
}

/// Each prompt with the reply before its own. One that answers the same prompt is no mismatch.
fn mismatched(data: &[Datum], longest: usize) -> Vec<Datum> {
    fn parts(datum: &Datum) -> (&[TokenId], &[TokenId]) {
        datum.tokens.split_at(datum.targets[0])
    }
    let before = data.iter().cycle().skip(data.len().saturating_sub(1));
    let pairs = data.iter().map(parts).zip(before.map(parts));
    pairs
        .filter(|((prompt, _), (other, reply))| prompt != other && prompt.len() + reply.len() <= longest)
        .map(|((prompt, _), (_, reply))| Datum::new(prompt, reply.iter().copied(), 1.0))
        .collect()
}

impl Lesson {
    /// What a reply is worth in DPO's terms: beta times its gain.
    fn reward(&self, term: &Term, logprobs: &[f32]) -> f32 {
        self.beta * (logprobs.iter().sum::<f32>() - term.start)
    }

    fn lead(&self, term: &Term, logprobs: &[f32]) -> f32 {
        term.sign() * (self.reward(term, logprobs) - self.beta * term.rival)
    }

    fn metrics(&self, scored: &[Scored]) -> Metrics {
        let all = || self.terms.iter().zip(scored.iter().map(|scored| &scored.logprobs));
        let labelled = |is_good| all().filter(move |(term, _)| term.is_good == is_good);
        let nll = mean(labelled(true).flat_map(|(_, logprobs)| logprobs).map(|logprob| -logprob));
        let mut metrics = Metrics { nll, ..Metrics::default() };
        metrics.add_pass(scored);
        if self.objective == Objective::Sft {
            return metrics;
        }
        let reward = |is_good| mean(labelled(is_good).map(|(term, logprobs)| self.reward(term, logprobs)));
        let losses = all().map(|(term, it)| term.weight * self.objective.of_lead(self.lead(term, it)).0);
        let baseline = self.terms.first().filter(|_| self.objective == Objective::Kto);
        Metrics {
            good_reward: reward(true),
            bad_reward: reward(false),
            accuracy: mean(all().map(|(term, logprobs)| self.lead(term, logprobs) > 0.0)),
            baseline: baseline.map(|term| f64::from(self.beta * term.rival)),
            preference_loss: Some(losses.map(f64::from).sum()),
            ..metrics
        }
    }
}

impl Term {
    fn sign(&self) -> f32 {
        if self.is_good { 1.0 } else { -1.0 }
    }
}

impl Loss for Lesson {
    fn form(&self) -> Option<LossForm<'_>> {
        (self.objective == Objective::Sft).then_some(LossForm::Linear)
    }

    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput {
        let term = &self.terms[index];
        let (value, slope) = self.objective.of_lead(self.lead(term, logprobs));
        let likelihood = if term.is_good { self.likelihood } else { 0.0 };
        LossOutput {
            value: term.weight * value - likelihood * logprobs.iter().sum::<f32>(),
            gradient: vec![term.weight * slope * term.sign() * self.beta - likelihood; logprobs.len()],
        }
    }
}

#[cfg(test)]
mod tests;
