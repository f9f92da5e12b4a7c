//! Our data and losses, in terms of a server's built-in losses.
//!
//! Any loss has the gradient of the linear one whose weights are its slopes, so `cross_entropy` serves for
//! all of them. The API sums over tokens and rows. SkyRL's JAX back end instead divides each row by the
//! sum of its `weights`, which may be zero or negative, and then takes the mean of the rows. There the
//! slopes travel as `advantages`, with no `weights`, multiplied by the two counts that it will divide by.

use clotho_core::Datum;

use super::session::Habits;
use super::wire::{Pass, Passed, Row};

pub(super) fn probe() -> Pass {
    forward(&[Datum::new(&[0], [1, 2], 1.0)])
}

pub(super) fn forward(data: &[Datum]) -> Pass {
    let rows = scored(data).map(|(_, datum)| row(datum, [("weights", &|_| 0.0)]));
    Pass { forward_only: true, ..pass("cross_entropy", None, rows) }
}

/// `slopes` has the loss's derivative by each target's log-prob.
pub(super) fn linear(data: &[Datum], slopes: &[Vec<f32>], habits: Habits) -> Pass {
    if !habits.is_jax {
        let rows = scored(data).map(|(nth, datum)| row(datum, [("weights", &|at| -slopes[nth][at])]));
        return pass("cross_entropy", None, rows);
    }
    let scale = scale(data, habits);
    let rows = scored(data).map(|(nth, datum)| {
        row(datum, [("logprobs", &|_| 0.0), ("advantages", &|at| -slopes[nth][at] * scale(datum))])
    });
    // With its ratio held at 1, this is the advantage times the log-prob.
    pass("cispo", Some([1.0, 1.0]), rows)
}

/// `weighed` has each datum's log-probs under the sampler, and the advantage of each of its tokens.
pub(super) fn clipped(data: &[Datum], weighed: &[(&[f32], f32)], bounds: [f32; 2], habits: Habits) -> Pass {
    let scale = scale(data, habits);
    let rows = scored(data).map(|(nth, datum)| {
        let (sampled, advantage) = weighed[nth];
        row(datum, [("logprobs", &|at| sampled[at]), ("advantages", &|_| advantage * scale(datum))])
    });
    pass("ppo", Some(bounds), rows)
}

/// The log-probs of each datum's targets, from the results of a pass's chunks.
pub(super) fn logprobs(data: &[Datum], results: Vec<Passed>) -> Result<Vec<Vec<f32>>, String> {
    let (mut rows, mut logprobs) = (results.into_iter().flat_map(|it| it.rows), vec![Vec::new(); data.len()]);
    for (nth, datum) in scored(data) {
        let all = rows.next().and_then(|mut row| row.values.remove("logprobs")).unwrap_or_default();
        if all.len() != length(datum) {
            return Err(format!("a row of {} tokens has {} log-probs", length(datum), all.len()));
        }
        logprobs[nth] = datum.targets.iter().map(|target| all[target - 1]).collect();
    }
    Ok(logprobs)
}

fn scored(data: &[Datum]) -> impl Iterator<Item = (usize, &Datum)> {
    data.iter().enumerate().filter(|(_, datum)| !datum.targets.is_empty())
}

/// The tokens that are read: all before the last target.
fn length(datum: &Datum) -> usize {
    datum.targets.iter().copied().max().unwrap_or(0)
}

/// What the server will divide a datum's loss by.
fn scale(data: &[Datum], habits: Habits) -> impl Fn(&Datum) -> f32 {
    let rows = scored(data).count();
    move |datum| if habits.is_jax { (rows * length(datum)) as f32 } else { 1.0 }
}

/// An input's name, and its value at each target. Elsewhere it is 0.
type Input<'a> = (&'a str, &'a dyn Fn(usize) -> f32);

fn row<const N: usize>(datum: &Datum, inputs: [Input<'_>; N]) -> Row {
    let len = length(datum);
    let inputs = inputs.map(|(name, value)| {
        let mut values = vec![0.0; len];
        datum.targets.iter().enumerate().for_each(|(at, target)| values[target - 1] = value(at));
        (name.to_owned(), values)
    });
    Row {
        tokens: datum.tokens[..len].into(),
        targets: datum.tokens[1..=len].into(),
        width: None,
        inputs: inputs.into(),
    }
}

fn pass(loss: &str, bounds: Option<[f32; 2]>, rows: impl Iterator<Item = Row>) -> Pass {
    let names = ["clip_low_threshold", "clip_high_threshold"].map(String::from);
    let config = names.into_iter().zip(bounds.into_iter().flatten().map(f64::from)).collect();
    Pass { rows: rows.collect(), loss: loss.into(), config, forward_only: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slopes_of_either_sign_reach_the_weights_whole_on_a_server_that_takes_means() {
        let gapped = Datum { tokens: vec![5, 6, 7, 8, 9], targets: vec![1, 3], temperature: 1.0 };
        let data = [gapped, Datum::new(&[5], [], 1.0), Datum::new(&[5], [6], 1.0)];
        let slopes = [vec![0.5, -0.5], vec![], vec![-2.0]];
        let habits = |is_jax| Habits { deduplicates: true, is_jax };
        let [summed, averaged] = [false, true].map(|is_jax| linear(&data, &slopes, habits(is_jax)).rows);
        assert_eq!((&summed[0].tokens[..], &summed[0].targets[..]), (&[5, 6, 7][..], &[6, 7, 8][..]));
        assert_eq!(summed[0].inputs["weights"], [-0.5, 0.0, 0.5]);
        for (sum, mean) in summed.iter().zip(&averaged) {
            let divisor = (mean.tokens.len() * averaged.len()) as f32;
            let after = Vec::from_iter(mean.inputs["advantages"].iter().map(|it| it / divisor));
            assert!(after == sum.inputs["weights"] && !mean.inputs.contains_key("weights"));
        }
    }
}
