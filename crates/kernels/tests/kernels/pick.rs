use clotho_core::Rng;
use clotho_kernels::{Choice, Cpu, Nucleus, Pick, Picked};
use proptest::prelude::*;

use crate::check::*;

fn distribution(logits: &[f64], temperature: f32) -> Vec<f64> {
    softmax(&Vec::from_iter(logits.iter().map(|logit| logit / f64::from(temperature))))
}

/// Makes each choice from the same logits.
fn choose(cpu: &Cpu, logits: &[f64], temperature: f32, choices: &[Choice]) -> Vec<Picked> {
    let picks = Vec::from_iter(choices.iter().map(|&choice| Pick::new(temperature, choice)));
    cpu.pick(&f32s(&vec![logits.to_vec(); picks.len()]), &picks, None)
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn logprobs_entropies_and_slopes_match_their_twin(rows in 1..4usize, vocab in 1..1200usize, seed: u64) {
        let rng = &mut Rng::new(seed);
        let logits = random(rng, rows, vocab, 8.0);
        let (mut picks, mut scores, mut slopes) = (Vec::new(), Grid::new(), Grid::new());
        for (logits, temperature) in logits.iter().zip([0.6, 1.7, 1.0]) {
            let token = rng.next_u64() as usize % vocab;
            let logprob = |logits: &[f64]| distribution(logits, temperature)[token].ln();
            let entropy = distribution(logits, temperature).iter().map(|p| -p * p.ln()).sum();
            picks.push(Pick::new(temperature, Choice::Given(token as u32)));
            scores.push(vec![logprob(logits), entropy]);
            slopes.push(differences(logits, logprob));
        }
        check([(&scores, SINGLE), (&slopes, Tolerance { absolute: 1e-8, ..ROUNDED })], |cpu| {
            let mut slopes = bf16s(&stale(vocab));
            let picked = cpu.pick(&f32s(&logits), &picks, Some(&mut slopes));
            [picked.iter().map(|one| vec![one.logprob.into(), one.entropy.into()]).collect(), slopes.grid()]
        });
    }
}

/// A uniform point then draws each token with its probability. The vocabulary is three spans long.
#[test]
fn each_token_is_drawn_at_both_ends_of_its_share_of_the_unit_interval() {
    let logits = random(&mut Rng::new(0), 1, 1100, 1.0).remove(0);
    let shares = distribution(&logits, 0.6);
    let tokens = [0, 1, 300, 510, 511, 512, 513, 1023, 1024, 1025, 1099];
    let ends = |&token: &usize| {
        [0.01, 0.99].map(|part| Choice::Draw(shares[..token].iter().sum::<f64>() + part * shares[token]))
    };
    let draws = Vec::from_iter(tokens.iter().flat_map(ends));
    let given = Vec::from_iter(tokens.iter().flat_map(|&token| [Choice::Given(token as u32); 2]));
    on_every_path(|cpu| assert_eq!(choose(cpu, &logits, 0.6, &draws), choose(cpu, &logits, 0.6, &given)));
}

#[test]
fn a_token_of_no_probability_is_never_drawn() {
    let mut logits = vec![-1e4; 1600];
    (logits[600], logits[700]) = (500.0, 500.0);
    let draws = [0.0, 0.5, 1.0f64.next_down()].map(Choice::Draw);
    for (path, picked) in on_every_path(|cpu| choose(cpu, &logits, 1.0, &draws)) {
        assert_eq!(Vec::from_iter(picked.iter().map(|picked| picked.token)), [600, 700, 700], "{path}");
    }
}

#[test]
fn the_likeliest_token_is_the_first_of_equals() {
    let mut logits = vec![-3.0; 700];
    (logits[650], logits[699]) = (-2.0, -2.0);
    on_every_path(|cpu| assert_eq!(choose(cpu, &logits, 1.0, &[Choice::Likeliest])[0].token, 650));
}

#[test]
fn one_nan_among_the_logits_shows_in_every_logprob() {
    let mut logits = vec![0.0; 700];
    logits[600] = f64::NAN;
    let within = Choice::DrawWithin(0.5, Nucleus { top_k: None, top_p: 0.9 });
    let choices = [Choice::Likeliest, Choice::Draw(0.5), within, Choice::Given(3)];
    on_every_path(|cpu| assert!(choose(cpu, &logits, 1.0, &choices).iter().all(|one| one.logprob.is_nan())));
}

#[test]
fn top_k_and_then_top_p_keep_the_likeliest_tokens_in_proportion() {
    let mut logits = vec![-30.0; 700];
    for (token, share) in [(650, 0.4f64), (3, 0.3), (512, 0.2), (9, 0.1)] {
        logits[token] = share.ln();
    }
    for (top_k, top_p, counts) in [
        (None, 0.0, [630, 0, 0, 0]),
        (None, 0.65, [360, 270, 0, 0]),
        (None, 0.75, [280, 210, 140, 0]),
        (Some(3), 1.0, [280, 210, 140, 0]),
        (Some(3), 0.75, [360, 270, 0, 0]),
        (Some(9999), 1.0, [252, 189, 126, 63]),
    ] {
        let draw = |nth| Choice::DrawWithin((f64::from(nth) + 0.5) / 630.0, Nucleus { top_k, top_p });
        on_every_path(|cpu| {
            let picked = choose(cpu, &logits, 1.0, &Vec::from_iter((0..630).map(draw)));
            let count = |token| picked.iter().filter(|one| one.token == token).count();
            assert_eq!([650, 3, 512, 9].map(count), counts, "{top_k:?}, {top_p}");
            assert!((picked[0].logprob - 0.4f32.ln()).abs() < 1e-5);
        });
    }
}

#[test]
fn the_top_tokens_come_in_order_with_the_logprobs_that_scoring_gives_them() {
    let logits = random(&mut Rng::new(0), 1, 1100, 4.0);
    on_every_path(|cpu| {
        let every = Vec::from_iter((0..1100).map(Choice::Given));
        let mut scored = choose(cpu, &logits[0], 0.7, &every);
        scored.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        let picked = cpu.pick(&f32s(&logits), &[Pick { top: 5, ..Pick::new(0.7, Choice::Draw(0.5)) }], None);
        assert_eq!(picked[0].top, Vec::from_iter(scored[..5].iter().map(|one| (one.token, one.logprob))));
    });
}
