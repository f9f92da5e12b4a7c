use std::path::Path;

use clotho_core::{Adam, BackendError, Sample, SampleRequest};

use super::*;

/// Every token has a log-prob of -1 at the start, and a tenth of its id more now.
#[derive(Default)]
struct Table {
    /// Of the loss by each log-prob, for each datum of the latest step.
    gradients: Vec<Vec<f32>>,
}

impl Backend for Table {
    fn score(&mut self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>, BackendError> {
        let rise = if weights == Weights::Start { 0.0 } else { 0.1 };
        let logprobs = |it: &Datum| it.targets.iter().map(|&at| rise * it.tokens[at] as f32 - 1.0).collect();
        Ok(data.iter().map(logprobs).collect())
    }

    fn forward_backward(&mut self, data: &[Datum], loss: &dyn Loss) -> Result<Vec<Scored>, BackendError> {
        let mut scored = Vec::new();
        for (index, logprobs) in self.score(data, Weights::Current)?.into_iter().enumerate() {
            let LossOutput { value, gradient } = loss.of(index, &logprobs);
            self.gradients.push(gradient);
            scored.push(Scored { loss: value, logprobs, ..Scored::default() });
        }
        Ok(scored)
    }

    fn sample(&mut self, _: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        unreachable!()
    }

    fn step(&mut self, _: &Adam) -> Result<f32, BackendError> {
        unreachable!()
    }

    fn save_adapter(&self, _: &Path) -> Result<(), BackendError> {
        unreachable!()
    }

    fn save_state(&self, _: &Path) -> Result<(), BackendError> {
        unreachable!()
    }

    fn load_state(&mut self, _: &Path) -> Result<(), BackendError> {
        unreachable!()
    }
}

/// An empty reply is one that the example does not have.
fn example(prompt: TokenId, good: &[TokenId], bad: &[TokenId]) -> Example {
    let datum = |reply: &[TokenId]| (!reply.is_empty()).then(|| Datum::new(&[prompt], reply.to_vec(), 1.0));
    Example { good: datum(good), bad: datum(bad) }
}

fn offline(objective: Objective, sft_weight: f32, examples: &[Example]) -> Offline<'_> {
    let settings = OfflineSettings {
        objective,
        seed: 0,
        shuffle: false,
        batch_size: 3,
        beta: 1.0,
        sft_weight,
        longest: 4,
    };
    Offline { examples, settings }
}

fn first_step(offline: Offline) -> (Metrics, Vec<Vec<f32>>) {
    let mut table = Table::default();
    (offline.teach(&mut table, &mut Progress::default()).unwrap().metrics, table.gradients)
}

#[track_caller]
fn assert_near(value: Option<impl Into<f64>>, expected: f64) {
    let value = value.unwrap().into();
    assert!((value - expected).abs() < 1e-4, "{value} is not {expected}");
}

#[test]
fn every_token_of_an_sft_step_weighs_the_same_however_long_its_reply() {
    let examples = [example(0, &[2], &[]), example(1, &[4, 4, 6], &[])];
    let (metrics, gradients) = first_step(offline(Objective::Sft, 0.0, &examples));
    assert_eq!(gradients, [vec![-0.25], vec![-0.25; 3]]);
    assert_near(metrics.loss, 0.6);
    assert_near(metrics.nll, 0.6);
}

#[test]
fn dpo_has_its_published_loss_and_the_likelihood_term_touches_only_the_chosen() {
    let examples = [example(0, &[7, 5], &[2])];
    let (plain, gradients) = first_step(offline(Objective::Dpo, 0.0, &examples));
    // The gains are 1.2 and 0.2: -ln σ(1) is 0.3133, and σ(-1) is 0.2689.
    assert_near(plain.loss, 0.3133);
    assert_near(Some(gradients[0][1]), -0.2689);
    assert_near(Some(gradients[1][0]), 0.2689);

    let (mixed, more) = first_step(offline(Objective::Dpo, 2.0, &examples));
    assert_near(mixed.loss, 0.3133 + 2.0 * 0.4);
    assert_near(Some(more[0][1]), -1.2689);
    assert_eq!((mixed.preference_loss, &more[1]), (plain.preference_loss, &gradients[1]));
}

#[test]
fn kto_measures_against_mismatched_replies_and_gives_each_label_half_the_weight() {
    let examples = [example(0, &[9], &[]), example(1, &[], &[3]), example(2, &[], &[3])];
    let (metrics, gradients) = first_step(offline(Objective::Kto, 0.0, &examples));
    assert_near(metrics.baseline, 0.5);
    // Half of σ(-0.4) and half of σ(-0.2).
    assert_near(metrics.loss, (0.4013 + 0.4502) / 2.0);
    assert!(gradients[0][0] < 0.0 && gradients[1][0] > 0.0);
}

#[test]
fn kto_stays_finite_with_a_batch_of_one_or_of_one_label() {
    let examples = [0, 1, 2].map(|prompt| example(prompt, &[], &[3]));
    for (count, baseline) in [(1, 0.0), (3, 0.3)] {
        let (metrics, gradients) = first_step(offline(Objective::Kto, 1.0, &examples[..count]));
        assert_near(metrics.baseline, baseline);
        assert!(metrics.loss.unwrap().is_finite() && gradients.concat().iter().all(|it| it.is_finite()));
    }
}

#[test]
fn a_mismatch_is_never_a_reply_to_the_same_prompt_nor_too_long() {
    let datum = |prompt: &[TokenId], reply: &[TokenId]| Datum::new(prompt, reply.to_vec(), 1.0);
    let data = [datum(&[0], &[5]), datum(&[0], &[6, 6]), datum(&[1, 1, 1], &[7])];
    assert_eq!(mismatched(&data, 4), [datum(&[0], &[7])]);
    assert_eq!(mismatched(&data[..1], 4), []);
}

#[test]
fn each_epoch_takes_every_example_once_in_an_order_of_its_own() {
    let examples = Vec::from_iter((0..8).map(|prompt| example(prompt, &[1], &[])));
    let mut offline = offline(Objective::Sft, 0.0, &examples);
    offline.settings.shuffle = true;
    let mut progress = Progress::default();
    let steps = (0..6).flat_map(|_| offline.teach(&mut Table::default(), &mut progress).unwrap().data);
    let mut prompts = Vec::from_iter(steps.map(|datum| datum.tokens[0]));
    assert_ne!(prompts[..8], prompts[8..]);
    prompts.chunks_mut(8).for_each(<[_]>::sort_unstable);
    assert_eq!(prompts, Vec::from_iter((0..8).chain(0..8)));
}
