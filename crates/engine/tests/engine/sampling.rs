use clotho_core::{Backend, BackendError, Datum, Interrupt, Sample, SampleRequest, StopReason, Weights};
use clotho_engine::{Budget, KernelPath};
use clotho_fixtures::{Family, Tiny};

use crate::setup::*;

fn request(prompt: Vec<u32>, max_tokens: usize, seed: u64) -> SampleRequest {
    SampleRequest { prompt, max_tokens, temperature: 1.0, stop_tokens: Vec::new(), seed }
}

/// Prompts that are equal, extend one another or part ways, on either side of a page's 32 positions.
fn requests(temperature: f32) -> Vec<SampleRequest> {
    let shapes = [
        (31, 0, 5),
        (1, 0, 35),
        (32, 0, 3),
        (31, 0, 9),
        (33, 0, 1),
        (20, 13, 4),
        (32, 30, 6),
        (0, 7, 2),
        (32, 0, 4),
    ];
    let each = (1..).zip(shapes).map(|(seed, (shared, own, max_tokens))| SampleRequest {
        temperature,
        ..request([tokens(0, shared), tokens(seed, own)].concat(), max_tokens, seed)
    });
    each.collect()
}

fn ids(sample: &Sample) -> Vec<u32> {
    sample.tokens.iter().map(|token| token.id).collect()
}

fn logprobs(sample: &Sample) -> Vec<f32> {
    sample.tokens.iter().map(|token| token.logprob).collect()
}

#[test]
fn the_sampler_and_the_trainer_give_equal_logprobs_at_any_temperature_on_every_path() {
    for (family, temperature) in Family::ALL.into_iter().zip([0.6, 1.0, 1.7]) {
        let (folder, requests) = (Folder::new(tiny(family)), requests(temperature));
        for path in KernelPath::available() {
            let mut local = folder.load(path, 1).unwrap();
            let samples = local.sample(&requests).unwrap();
            let data = Vec::from_iter(
                requests.iter().zip(&samples).map(|(r, s)| Datum::new(&r.prompt, ids(s), temperature)),
            );
            let trained =
                local.forward_backward(&data, &loss).unwrap().into_iter().map(|scored| scored.logprobs);
            let sampled = Vec::from_iter(samples.iter().map(logprobs));
            assert_eq!(Vec::from_iter(trained), sampled, "{family:?} on {path}");
            assert_eq!(local.score(&data, Weights::Current).unwrap(), sampled, "{family:?} on {path}");
        }
    }
}

#[test]
fn a_sample_is_the_same_alone_and_batched_with_few_places_or_many() {
    let (folder, requests) = (Folder::default(), requests(1.0));
    let mut local = folder.open();
    let alone = Vec::from_iter(requests.chunks(1).flat_map(|one| local.sample(one).unwrap()));
    assert_ne!(ids(&alone[0]), ids(&alone[3])[..5], "one prompt with two seeds");
    for (places, threads) in [(1, 1), (2, 1), (5, 2), (64, 3)] {
        let local = folder.load(KernelPath::best(), threads).unwrap();
        let batched = local.with_budget(Budget { places, recompute: false }).sample(&requests).unwrap();
        assert_eq!(batched, alone, "{places} places");
    }
}

#[test]
fn prompts_too_long_for_one_pass_are_sampled_as_they_are_alone() {
    let requests = Vec::from_iter((0..6).map(|seed| request(tokens(seed, 190), 4, seed)));
    let mut local = Folder::default().open();
    let alone = Vec::from_iter(requests.chunks(1).flat_map(|one| local.sample(one).unwrap()));
    assert_eq!(local.sample(&requests).unwrap(), alone);
}

#[test]
fn a_score_is_the_same_alone_and_batched() {
    let mut data =
        Vec::from_iter(requests(1.0).iter().map(|r| Datum::new(&r.prompt, tokens(r.seed, 30), 0.7)));
    data.extend([
        data[0].clone(),
        Datum::new(&tokens(0, 3), [], 1.0),
        Datum::new(&tokens(0, 1), tokens(0, 9).split_off(1), 1.0),
    ]);
    let mut local = Folder::default().open();
    let alone = Vec::from_iter(data.chunks(1).flat_map(|one| local.score(one, Weights::Current).unwrap()));
    assert_eq!(local.score(&data, Weights::Current).unwrap(), alone);
}

#[test]
fn a_sample_ends_with_its_stop_token_or_at_its_limit() {
    let mut local = Folder::default().open();
    let mut sample = |max_tokens, stop_tokens| {
        let sample =
            local.sample(&[SampleRequest { stop_tokens, ..request(tokens(0, 4), max_tokens, 0) }]).unwrap();
        (ids(&sample[0]), sample[0].stop)
    };
    let (free, stop) = sample(6, vec![]);
    assert_eq!((free.len(), stop), (6, StopReason::Length));
    assert_eq!(sample(6, vec![free[4], free[2]]), (free[..3].to_vec(), StopReason::Stop));
    assert_eq!(sample(3, vec![free[2]]), (free[..3].to_vec(), StopReason::Stop));
    assert_eq!(sample(0, vec![]), (vec![], StopReason::Length));
}

#[test]
fn draws_follow_the_scored_distribution_and_temperature_zero_takes_its_peak() {
    const DRAWS: u64 = 2000;
    let (folder, prompt) = (Folder::new(Tiny::default()), vec![1, 4, 6]);
    let mut local = folder.open();
    let each_token = Vec::from_iter((0..folder.tiny.vocab as u32).map(|id| Datum::new(&prompt, [id], 1.0)));
    let scores = local.score(&each_token, Weights::Current).unwrap().concat();
    let samples =
        local.sample(&Vec::from_iter((0..DRAWS).map(|seed| request(prompt.clone(), 1, seed)))).unwrap();
    for (id, logprob) in (0..).zip(&scores) {
        let count = samples.iter().filter(|sample| ids(sample) == [id]).count() as f32;
        let expected = DRAWS as f32 * logprob.exp();
        assert!((count - expected).abs() < 4.0 * expected.sqrt(), "token {id}: {count}, not {expected}");
    }
    let greedy = local.sample(&[SampleRequest { temperature: 0.0, ..request(prompt, 1, 0) }]).unwrap();
    assert_eq!(logprobs(&greedy[0]), [scores.into_iter().fold(f32::MIN, f32::max)]);
}

#[test]
fn an_interrupt_ends_sampling_and_a_long_training_pass() {
    let interrupt = Interrupt::default();
    let mut local = Folder::default().open().with_interrupt(interrupt.clone());
    let interrupting = |index, logprobs: &[f32]| {
        interrupt.raise();
        loss(index, logprobs)
    };
    let long = Vec::from_iter((0..12).flat_map(|seed| group(seed, 190, 1, 2)));
    assert!(matches!(local.forward_backward(&long, &interrupting), Err(BackendError::Interrupted)));
    assert!(matches!(local.sample(&requests(1.0)), Err(BackendError::Interrupted)));
}
