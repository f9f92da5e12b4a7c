//! Fitting a reward model. It has no head of its own: a reply's *margin* is the log-prob of one fixed
//! token less that of another, after the token that ends the reply.
//!
//! A pair asks that the good reply's margin exceed the bad one's (Bradley and Terry, 1952). A plain
//! rating asks the same against a margin of 0, so the margin's sigmoid is the chance that a reply is good.
//!
//! People rate the replies that a model gives today, and a policy in training will look for others. So
//! each good reply must also beat three *decoys* (after Liu et al., 2024): the good reply to another
//! prompt, itself stopped short, and itself run on.

use std::collections::BTreeMap;

use clotho_core::{Backend, BackendError, Datum, Linear, LossOutput, Rng, TokenId, Weights};

use crate::evaluate::wilson;
use crate::metrics::mean;
use crate::objective::{sigmoid, softplus};
use crate::{Example, Method, Metrics, Offline, Progress, Score, Taught, TrainError};

/// Pairs fix only a difference of margins. This keeps their sum near 0 (Eisenstein et al., 2023).
const CENTRING: f32 = 0.01;
/// Held-out examples between two reports of progress.
const CHUNK: usize = 32;

/// The tokens for a good reply and for a bad one.
#[derive(Clone, Copy, Debug)]
pub struct Verdicts(pub [TokenId; 2]);

pub struct RewardFit<'a> {
    /// Each reply has the token that ends a turn, and leaves room for one more.
    pub offline: Offline<'a>,
    pub verdicts: Verdicts,
    pub decoy_weight: f32,
}

/// Replies, and what is asked of their margins.
#[derive(Default)]
struct Contests {
    /// With whether each is one to imitate.
    replies: Vec<(Datum, bool)>,
    all: Vec<Contest>,
}

/// Its sides are indices of replies. A side that is absent has a margin of 0.
struct Contest {
    kind: Kind,
    winner: Option<usize>,
    loser: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Pair,
    Label,
    Decoy,
}

impl Verdicts {
    /// The chance that each of these replies is good. Each sequence is a prompt and a whole reply.
    pub fn chances(
        self,
        backend: &mut dyn Backend,
        replies: &[&[TokenId]],
    ) -> Result<Vec<f32>, BackendError> {
        Ok(self.margins(backend, replies.iter().copied())?.into_iter().map(sigmoid).collect())
    }

    fn margins<'a>(
        self,
        backend: &mut dyn Backend,
        replies: impl Iterator<Item = &'a [TokenId]>,
    ) -> Result<Vec<f32>, BackendError> {
        let data = Vec::from_iter(replies.flat_map(|reply| self.after(reply)));
        let logprobs = backend.score(&data, Weights::Current)?.concat();
        Ok(logprobs.as_chunks().0.iter().map(|[good, bad]| good - bad).collect())
    }

    fn after(self, reply: &[TokenId]) -> [Datum; 2] {
        self.0.map(|verdict| Datum::new(reply, [verdict], 1.0))
    }
}

impl Method for RewardFit<'_> {
    fn teach(&self, backend: &mut dyn Backend, progress: &mut Progress) -> Result<Taught, TrainError> {
        let (Offline { examples, settings }, batch) = (&self.offline, self.offline.batch(progress.drawn));
        let pool = if self.decoy_weight > 0.0 { *examples } else { &[] };
        let mut rng = Rng::at(&[settings.seed, progress.step as u64, 0]);
        let contests = Contests::new(batch.iter().copied(), pool, settings.longest, &mut rng);
        let margins = contests.margins(backend, self.verdicts)?;
        let (loss, slopes) = contests.loss(&margins, self.label_weights(), self.decoy_weight);

        // As in DPO, good replies are also imitated, which here keeps the model reading the prompt.
        let mut data = Vec::new();
        for (reply, is_good) in &contests.replies {
            let [mut good, bad] = self.verdicts.after(&reply.tokens);
            if *is_good && settings.sft_weight > 0.0 {
                good.targets.splice(..0, reply.targets.iter().copied());
            }
            data.extend([good, bad]);
        }
        let imitated: usize = data.iter().map(|datum| datum.targets.len() - 1).sum();
        let linearised = |index: usize, logprobs: &[f32]| {
            let mut gradient = vec![-settings.sft_weight / imitated as f32; logprobs.len() - 1];
            let value = gradient.iter().zip(logprobs).map(|(weight, logprob)| weight * logprob).sum();
            gradient.push([1.0, -1.0][index % 2] * slopes[index / 2]);
            LossOutput { value, gradient }
        };
        let scored = backend.forward_backward(&data, &Linear(linearised))?;

        progress.drawn += batch.len();
        let given = || contests.all.iter().filter(|contest| contest.kind != Kind::Decoy);
        let mut metrics = Metrics {
            good_reward: mean(given().filter_map(|contest| Some(margins[contest.winner?]))),
            bad_reward: mean(given().filter_map(|contest| Some(margins[contest.loser?]))),
            accuracy: mean(given().map(|contest| contest.lead(&margins) > 0.0)),
            epoch: Some(progress.drawn as f64 / examples.len() as f64),
            nll: mean(scored.iter().flat_map(|it| it.logprobs.iter().rev().skip(1)).map(|logprob| -logprob)),
            preference_loss: Some(loss.into()),
            ..Metrics::default()
        };
        metrics.add_pass(&scored);
        metrics.loss = metrics.loss.map(|imitation| imitation + f64::from(loss));
        Ok(Taught { data, metrics, failure: None })
    }
}

impl RewardFit<'_> {
    /// For bad ratings and for good ones: each label weighs half of them all, however rare it is.
    fn label_weights(&self) -> [f32; 2] {
        let count = |has: fn(&Example) -> bool| self.offline.examples.iter().filter(|it| has(it)).count();
        match [count(|it| it.good.is_none()), count(|it| it.bad.is_none())] {
            [0, _] | [_, 0] => [1.0; 2],
            [bad, good] => [bad, good].map(|count| (bad + good) as f32 / (2 * count) as f32),
        }
    }
}

/// The share of held-out pairs that are ranked rightly, or without any, of labels that are predicted.
/// A tie is wrong. The details have both, and the same for decoys.
pub fn rank(
    backend: &mut dyn Backend,
    verdicts: Verdicts,
    examples: &[Example],
    (longest, seed): (usize, u64),
    progress: impl Fn(usize),
) -> Result<Score, TrainError> {
    let (mut leads, mut rng) = (BTreeMap::<Kind, Vec<f32>>::new(), Rng::new(seed));
    for (nth, chunk) in examples.chunks(CHUNK).enumerate() {
        progress(nth * CHUNK);
        let contests = Contests::new(chunk.iter(), examples, longest, &mut rng);
        let margins = contests.margins(backend, verdicts)?;
        for contest in &contests.all {
            leads.entry(contest.kind).or_default().push(contest.lead(&margins));
        }
    }
    let score = |leads: &[f32]| {
        let (n, success) = (leads.len(), mean(leads.iter().map(|&lead| lead > 0.0)).unwrap_or_default());
        let (reward, (low, high)) = (mean(leads.iter().map(|&it| sigmoid(it))), wilson(success, n));
        Score { n, reward: reward.unwrap_or_default(), success, low, high, ..Score::default() }
    };
    let details = leads.iter().flat_map(|(kind, leads)| {
        let (Score { n, success, low, high, .. }, kind) = (score(leads), format!("{kind:?}s").to_lowercase());
        [("n", n as f64), ("accuracy", success), ("low", low), ("high", high)]
            .map(|(name, value)| (format!("{kind}/{name}"), value))
    });
    let first = leads.values().next().ok_or(TrainError::Unscored("nothing is held out".into()))?;
    Ok(Score { details: details.collect(), ..score(first) })
}

impl Contests {
    /// Decoys draw on the replies of `pool`, and there are none without it.
    fn new<'a>(
        examples: impl Iterator<Item = &'a Example>,
        pool: &[Example],
        longest: usize,
        rng: &mut Rng,
    ) -> Self {
        let mut contests = Self::default();
        for Example { good, bad } in examples {
            let winner = good.clone().map(|reply| contests.enter(reply, true));
            let loser = bad.clone().map(|reply| contests.enter(reply, false));
            let kind = if winner.and(loser).is_some() { Kind::Pair } else { Kind::Label };
            contests.all.push(Contest { kind, winner, loser });
            let Some(good) = good.as_ref().filter(|_| !pool.is_empty()) else { continue };
            for decoy in decoys(good, pool, rng).into_iter().filter(|decoy| decoy.tokens.len() < longest) {
                let loser = Some(contests.enter(decoy, false));
                contests.all.push(Contest { kind: Kind::Decoy, winner, loser });
            }
        }
        contests
    }

    fn enter(&mut self, reply: Datum, is_good: bool) -> usize {
        self.replies.push((reply, is_good));
        self.replies.len() - 1
    }

    fn margins(&self, backend: &mut dyn Backend, verdicts: Verdicts) -> Result<Vec<f32>, BackendError> {
        verdicts.margins(backend, self.replies.iter().map(|(reply, _)| reply.tokens.as_slice()))
    }

    /// The mean over what was given, plus `decoy_weight` times that over the decoys, and its derivative by
    /// each margin.
    fn loss(&self, margins: &[f32], label_weights: [f32; 2], decoy_weight: f32) -> (f32, Vec<f32>) {
        let decoys = self.all.iter().filter(|contest| contest.kind == Kind::Decoy).count();
        let given = (self.all.len() - decoys) as f32;
        let (mut loss, mut slopes) = (0.0, vec![0.0; margins.len()]);
        for contest in &self.all {
            let (weight, centring) = match contest.kind {
                Kind::Pair => (given.recip(), CENTRING),
                Kind::Label => (label_weights[usize::from(contest.winner.is_some())] / given, 0.0),
                Kind::Decoy => (decoy_weight / decoys as f32, CENTRING),
            };
            let (lead, sum) = (contest.lead(margins), contest.sides(margins).iter().sum::<f32>());
            loss += weight * (softplus(-lead) + centring * sum * sum);
            for (side, sign) in [(contest.winner, 1.0), (contest.loser, -1.0)] {
                let Some(side) = side else { continue };
                slopes[side] += weight * (2.0 * centring * sum - sign * sigmoid(-lead));
            }
        }
        (loss, slopes)
    }
}

impl Contest {
    fn sides(&self, margins: &[f32]) -> [f32; 2] {
        [self.winner, self.loser].map(|side| side.map_or(0.0, |side| margins[side]))
    }

    fn lead(&self, margins: &[f32]) -> f32 {
        let [winner, loser] = self.sides(margins);
        winner - loser
    }
}

/// Up to three replies that are surely worse than `good`. None is a reply that `pool` calls good there.
fn decoys(good: &Datum, pool: &[Example], rng: &mut Rng) -> Vec<Datum> {
    fn said(reply: &Datum) -> &[TokenId] {
        &reply.tokens[reply.targets[0]..reply.tokens.len() - 1]
    }
    let (prompt, own, end) = (&good.tokens[..good.targets[0]], said(good), good.tokens.last().copied());
    let goods = Vec::from_iter(pool.iter().flat_map(|example| &example.good));
    let any = Vec::from_iter(pool.iter().flat_map(Example::replies).map(|(reply, _)| said(reply)));

    let stray = said(goods[rng.below(goods.len())]).to_vec();
    let short = own[..rng.below(own.len())].to_vec();
    let other = any[rng.below(any.len())];
    let tail = &other[rng.below(other.len())..];
    // Mostly a token or two, which are the hardest to notice.
    let most = 1 + rng.below(tail.len());
    let long = Vec::from_iter(own.iter().chain(tail.iter().take(1 + rng.below(most))).copied());
    [stray, short, long]
        .map(|reply| Datum::new(prompt, reply.into_iter().chain(end), 1.0))
        .into_iter()
        .filter(|decoy| !goods.contains(&decoy))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: TokenId = 0;

    fn example(prompt: TokenId, good: Option<&[TokenId]>, bad: Option<&[TokenId]>) -> Example {
        let datum = |reply: &[TokenId]| Datum::new(&[prompt], reply.iter().copied().chain([END]), 1.0);
        Example { good: good.map(datum), bad: bad.map(datum) }
    }

    fn examples() -> [Example; 4] {
        [
            example(1, Some(&[4, 5]), Some(&[6])),
            example(1, Some(&[4]), None),
            example(2, Some(&[7]), None),
            example(3, None, Some(&[])),
        ]
    }

    #[test]
    fn the_loss_starts_at_ln_2_and_its_slopes_match_finite_differences() {
        let examples = examples();
        let plain = Contests::new(examples.iter(), &[], 99, &mut Rng::new(0));
        assert!((plain.loss(&[0.0; 5], [1.0; 2], 1.0).0 - 2f32.ln()).abs() < 1e-6);

        let mut rng = Rng::new(0);
        let contests = Contests::new(examples.iter(), &examples, 99, &mut rng);
        let margins = Vec::from_iter(contests.replies.iter().map(|_| rng.within(3.0)));
        assert!(margins.len() > 5);
        let loss = |margins: &[f32]| contests.loss(margins, [1.5, 0.75], 0.5);
        for (nth, slope) in loss(&margins).1.into_iter().enumerate() {
            let [up, down] = [0.01, -0.01].map(|nudge| {
                let mut moved = margins.clone();
                moved[nth] += nudge;
                loss(&moved).0
            });
            assert!(((up - down) / 0.02 - slope).abs() < 1e-3, "margin {nth}");
        }
    }

    #[test]
    fn decoys_are_stray_short_empty_or_run_on_and_never_a_good_reply_to_that_prompt() {
        let (pool, mut rng) = (examples(), Rng::new(0));
        let good = pool[0].good.clone().unwrap();
        let drawn = Vec::from_iter((0..50).flat_map(|_| decoys(&good, &pool, &mut rng)).map(|it| it.tokens));
        for (tokens, is_decoy) in [
            (&[1, 7, END][..], true),
            (&[1, END], true),
            (&[1, 4, 5, 6, END], true),
            (&[1, 4, 5, END], false),
            (&[1, 4, END], false),
        ] {
            assert_eq!(drawn.iter().any(|decoy| decoy == tokens), is_decoy, "{tokens:?}");
        }
    }
}
