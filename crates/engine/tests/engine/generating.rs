use std::num::NonZero;
use std::sync::Arc;

use clotho_core::{Backend, Datum, SampleRequest, SampledToken, TokenId, Weights};
use clotho_engine::{Adapter, Cpu, Drawn, Generator, KernelPath, Limits, Model, Nucleus, Request};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::setup::*;

const ROOMY: Limits = Limits { places: 8, rows: 512, pages: Some(100) };

fn generator(folder: &Folder, limits: Limits) -> Generator {
    let cpu = Cpu::new(KernelPath::best(), NonZero::<usize>::MIN);
    let model = Model::load(folder.path(), folder.config(), &cpu).unwrap();
    Generator::new(cpu, model, limits)
}

fn adapter(folder: &Folder) -> Arc<Adapter> {
    Arc::new(Adapter::load(folder.path(), &folder.config(), 0).unwrap())
}

fn request(prompt: Vec<TokenId>, max_tokens: usize) -> Request {
    Request::new(SampleRequest { prompt, max_tokens, temperature: 1.0, stop_tokens: vec![], seed: 7 }, None)
}

fn finish(generator: &mut Generator) -> Vec<Drawn> {
    std::iter::from_fn(|| (!generator.is_idle()).then(|| generator.tick().unwrap())).flatten().collect()
}

fn run(generator: &mut Generator, request: Request) -> Vec<Drawn> {
    generator.start(0, request).unwrap();
    finish(generator)
}

fn sample(drawn: &[Drawn], id: usize) -> Vec<SampledToken> {
    drawn.iter().filter(|drawn| drawn.id == id).map(|drawn| drawn.token).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    /// Six pages hold only one long sequence, so some are put back to wait.
    #[test]
    fn no_schedule_changes_a_sample_or_takes_more_pages_than_it_may(
        arrivals in vec((0..100usize, 0..2u64, 1..40usize, 1..50usize, 0..3usize, 0..6usize), 2..8),
        (places, rows, pages) in (1..6usize, 32..100usize, 6..16usize),
    ) {
        let folder = Folder::default();
        let adapters = [None, Some(adapter(&folder)), Some(Arc::new(Adapter::new(&folder.config(), 40, 8.0, 0)))];
        let mut busy = generator(&folder, Limits { places, rows, pages: Some(pages) });
        let mut quiet = generator(&folder, Limits { pages: None, ..ROOMY });
        let (mut drawn, mut alone) = (Vec::new(), Vec::new());
        for (id, &(shared, branch, own, max_tokens, adapter, ticks)) in arrivals.iter().enumerate() {
            let prompt = [tokens(9, shared / 33 * 33), tokens(branch, own)].concat();
            let mut request = Request { adapter: adapters[adapter].clone(), ..request(prompt, max_tokens) };
            request.sample.seed = id as u64;
            request.nucleus.top_p = [1.0, 0.8][id % 2];
            alone.push(sample(&run(&mut quiet, request.clone()), 0));
            busy.start(id, request).unwrap();
            (0..ticks).for_each(|_| drawn.extend(busy.tick().unwrap()));
        }
        drawn.extend(finish(&mut busy));
        prop_assert_eq!(Vec::from_iter((0..alone.len()).map(|id| sample(&drawn, id))), alone);
        prop_assert!(busy.peak_pages() <= pages);
    }
}

#[test]
fn the_next_turn_reads_only_what_is_new_and_gets_the_logprobs_that_training_would() {
    let folder = Folder::default();
    let (mut generator, adapter) = (generator(&folder, ROOMY), Some(adapter(&folder)));
    let mut turn = |prompt| run(&mut generator, Request { adapter: adapter.clone(), ..request(prompt, 30) });
    let ids = |drawn: &[Drawn]| Vec::from_iter(drawn.iter().map(|drawn| drawn.token.id));
    let first = turn(tokens(0, 70));
    let history = [tokens(0, 70), ids(&first), tokens(1, 20)].concat();
    let second = turn(history.clone());
    assert_eq!((first[0].cached, second[0].cached), (0, 96));
    let scored = folder.open().score(&[Datum::new(&history, ids(&second), 1.0)], Weights::Current).unwrap();
    assert_eq!(Vec::from_iter(second.iter().map(|drawn| drawn.token.logprob)), scored[0]);
    assert_eq!(turn(tokens(0, 64))[0].cached, 32, "the last token is read for its logits");
}

#[test]
fn other_weights_never_get_a_hit() {
    let folder = Folder::default();
    let mut generator = generator(&folder, ROOMY);
    let mut cached =
        |adapter| run(&mut generator, Request { adapter, ..request(tokens(0, 40), 1) })[0].cached;
    let kept = adapter(&folder);
    assert_eq!([None, Some(kept.clone()), None, Some(kept)].map(&mut cached), [0, 0, 32, 32]);
    // Each is freed before the next is made, perhaps at the same address.
    assert!((0..4).all(|_| cached(Some(adapter(&folder))) == 0));
}

#[test]
fn the_least_recently_used_prefix_goes_first_and_from_its_end() {
    let mut generator = generator(&Folder::default(), Limits { pages: Some(6), ..ROOMY });
    let cached = [0, 1, 0, 2, 0, 1].map(|seed| run(&mut generator, request(tokens(seed, 65), 1))[0].cached);
    assert_eq!(cached, [0, 0, 64, 0, 64, 32]);
    assert_eq!(run(&mut generator, request(tokens(2, 65), 1))[0].cached, 32);
}

#[test]
fn others_decode_and_start_while_a_long_prompt_is_read() {
    let mut generator = generator(&Folder::default(), Limits { rows: 64, ..ROOMY });
    generator.start(0, request(tokens(0, 5), 50)).unwrap();
    generator.tick().unwrap();
    generator.start(1, request(tokens(1, 280), 1)).unwrap();
    generator.start(2, request(tokens(2, 20), 1)).unwrap();
    let tick = |_| Vec::from_iter(generator.tick().unwrap().iter().map(|drawn| drawn.id));
    assert_eq!(Vec::from_iter((0..5).map(tick)), [&[2, 0][..], &[0], &[0], &[0], &[1, 0]]);
}

#[test]
fn equal_long_prompts_are_read_once() {
    let mut generator = generator(&Folder::default(), Limits { rows: 64, pages: None, ..ROOMY });
    (0..4).for_each(|id| generator.start(id, request(tokens(0, 150), 1)).unwrap());
    assert_eq!([(); 3].map(|()| generator.tick().unwrap().len()), [0, 0, 4]);
    assert_eq!(generator.peak_pages(), 5);
}

#[test]
fn an_ended_sequence_gives_its_place_and_pages_to_the_next() {
    let mut generator = generator(&Folder::default(), Limits { places: 1, pages: Some(4), ..ROOMY });
    (0..3).for_each(|id| generator.start(id, request(tokens(id as u64, 100), 20)).unwrap());
    generator.tick().unwrap();
    generator.end(0);
    generator.end(1);
    assert_eq!(Vec::from_iter(finish(&mut generator).iter().map(|drawn| drawn.id)), [2; 20]);
    assert_eq!(generator.peak_pages(), 4);
}

#[test]
fn a_broken_adapter_fails_its_own_sequences_only() {
    let mut folder = Folder::default();
    folder.adapter.weights.values_mut().next().unwrap().values[0] = f32::NAN;
    folder.adapter.write(folder.path(), "tiny").unwrap();
    let mut generator = generator(&folder, ROOMY);
    let alone = sample(&run(&mut generator, request(tokens(0, 9), 40)), 0);
    generator.start(1, Request { adapter: Some(adapter(&folder)), ..request(tokens(0, 9), 40) }).unwrap();
    generator.start(2, request(tokens(0, 9), 40)).unwrap();
    assert_eq!(generator.tick().unwrap_err().ids, [1]);
    assert_eq!(sample(&finish(&mut generator), 2), alone);
}

#[test]
fn top_k_draws_among_the_tokens_that_are_reported_as_likeliest() {
    let narrow =
        Request { nucleus: Nucleus { top_k: Some(3), top_p: 1.0 }, top: 3, ..request(tokens(0, 4), 40) };
    let drawn = run(&mut generator(&Folder::default(), ROOMY), narrow);
    assert!(drawn.iter().all(|drawn| drawn.top.len() == 3 && drawn.top.contains(&drawn.token)));
    assert!(drawn.iter().any(|drawn| drawn.token != drawn.top[0]));
}
