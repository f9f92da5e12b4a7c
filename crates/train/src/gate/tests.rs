use clotho_core::Rng;

use super::*;

const WIN: [f64; 2] = [0.0, 1.0];
const LOSS: [f64; 2] = [1.0, 0.0];
const FIRST: f64 = 0.025;

fn coin(rng: &mut Rng, chance: f64) -> f64 {
    f64::from(rng.unit() < chance)
}

/// Whether any of so many candidates is promoted. Each is looked at four times, as prompts arrive.
fn campaign(attempts: usize, batch: usize, mut draw: impl FnMut() -> [f64; 2]) -> bool {
    let mut budget = Budget::default();
    (0..attempts).any(|candidate| {
        let (terms, mut pairs) = (candidate.to_string(), Vec::new());
        (0..4).any(|_| {
            budget.charge(&terms);
            pairs.extend(std::iter::repeat_with(&mut draw).take(batch));
            let findings = gains(&pairs).into_iter().enumerate().map(|(nth, gain)| (nth.to_string(), gain));
            let alpha = budget.settle(&terms, findings.collect()).alpha();
            Wealth::of(&gains(&pairs), 0.0).convinces(alpha)
        })
    })
}

fn share_promoted(runs: u64, attempts: usize, batch: usize, draw: fn(&mut Rng) -> [f64; 2]) -> f64 {
    let promoted = (0..runs).filter(|run| {
        let mut rng = Rng::at(&[*run]);
        campaign(attempts, batch, || draw(&mut rng))
    });
    promoted.count() as f64 / runs as f64
}

#[test]
fn fifty_attempts_with_equal_models_promote_at_most_one_time_in_twenty() {
    type Draw = fn(&mut Rng) -> [f64; 2];
    let equals: [(&str, u64, Draw); 4] = [
        ("right half the time", 200, |rng| [coin(rng, 0.5), coin(rng, 0.5)]),
        ("never a tie", 200, |rng| if rng.unit() < 0.5 { WIN } else { LOSS }),
        ("many small wins, a few large losses", 100, |rng| if rng.unit() < 0.8 { [0.0, 0.25] } else { LOSS }),
        ("all ties", 1, |_| [1.0, 1.0]),
    ];
    for (name, runs, draw) in equals {
        let share = share_promoted(runs, 50, 10, draw);
        println!("{name}: {share} of {runs} runs");
        assert!(share <= 0.05, "{name}: {share}");
    }
}

#[test]
fn a_real_gain_is_promoted() {
    let share = share_promoted(100, 1, 50, |rng| [coin(rng, 0.5), coin(rng, 0.75)]);
    println!("50% against 75%, on up to 200 prompts: {share}");
    assert!(share >= 0.95, "{share}");
}

#[test]
fn the_shortfall_is_exactly_what_it_takes() {
    for (attempt, wins) in [(1, 8), (2, 10), (50, 19)] {
        assert_eq!(Shortfall::of(&[], Attempt(attempt).alpha()).unwrap().at_best, wins);
    }
    let pairs = [WIN, WIN, WIN, LOSS, [0.5, 0.5]];
    let Shortfall { at_best, at_this_rate } = Shortfall::of(&pairs, FIRST).unwrap();
    let with_wins = |more| Tally::of(&[&pairs[..], &vec![WIN; more]].concat(), FIRST).low;
    assert!(with_wins(at_best - 1) < 0.0 && with_wins(at_best) > 0.0);
    let rounds = 1 + at_this_rate.unwrap().div_ceil(pairs.len());
    assert!(Shortfall::of(&pairs.repeat(rounds - 1), FIRST).is_some());
    assert!(Shortfall::of(&pairs.repeat(rounds), FIRST).is_none());
    assert_eq!(Shortfall::of(&[WIN, LOSS], FIRST).unwrap().at_this_rate, None);
}

#[test]
fn the_interval_holds_the_true_gain_and_is_near_the_normal_one_in_width() {
    let tallies = Vec::from_iter((0..20).map(|run| {
        let mut rng = Rng::at(&[run]);
        Tally::of(&Vec::from_iter((0..200).map(|_| [coin(&mut rng, 0.6), coin(&mut rng, 0.4)])), FIRST)
    }));
    let normal = 2.0 * 1.96 * (0.48f64 / 200.0).sqrt();
    for Tally { low, high, .. } in tallies {
        assert!(low < -0.2 && -0.2 < high && high - low < 2.0 * normal, "{low} to {high}");
    }
    let none = Tally::of(&[], FIRST);
    assert_eq!((none.gain, none.low, none.high), (None, -1.0, 1.0));
    assert!(Tally::of(&vec![WIN; 2000], FIRST).low > 0.99);
}

#[test]
fn only_added_evidence_is_free() {
    let findings =
        |gains: &[(&str, f64)]| gains.iter().map(|(name, gain)| (name.to_string(), *gain)).collect();
    let mut budget = Budget::default();
    assert_eq!([budget.charge("a"), budget.charge("b"), budget.charge("a")], [1, 2, 1].map(Attempt));
    assert_eq!(budget.settle("a", findings(&[("x", -1.0)])), Attempt(1));
    assert_eq!(budget.settle("a", findings(&[("x", -1.0), ("y", 1.0)])), Attempt(1));
    assert_eq!(budget.settle("a", findings(&[("y", 1.0)])), Attempt(3), "a loss was taken away");
    assert_eq!(budget.settle("a", findings(&[("y", 0.5)])), Attempt(4), "a score was drawn again");
    assert!((1..100_000).map(|nth| Attempt(nth).alpha()).sum::<f64>() < 0.05);
}
