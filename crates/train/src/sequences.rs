//! From the turns of a rollout to the sequences that are trained on.

use clotho_core::{Datum, Trace};

/// Each with the sampler's log-prob of its targets, which are the drawn tokens and nothing else.
/// Turns share a sequence for as long as each prompt goes on from the turn before. Where a template
/// has rewritten history a new one starts, so that every token is trained in the context that it had.
pub fn sequences<'a>(turns: impl Iterator<Item = &'a Trace>, temperature: f32) -> Vec<(Datum, Vec<f32>)> {
    let mut sequences = Vec::<(Datum, Vec<f32>)>::new();
    for Trace { prompt, sampled } in turns.filter(|turn| !turn.sampled.is_empty()) {
        let mut datum = Datum::new(prompt, sampled.iter().map(|token| token.id), temperature);
        let mut logprobs = Vec::from_iter(sampled.iter().map(|token| token.logprob));
        if let Some((before, earlier)) = sequences.pop_if(|(before, _)| prompt.starts_with(&before.tokens)) {
            datum.targets.splice(..0, before.targets);
            logprobs.splice(..0, earlier);
        }
        sequences.push((datum, logprobs));
    }
    sequences
}

#[cfg(test)]
mod tests {
    use clotho_core::SampledToken;

    use super::*;

    fn of(turns: &[(&[u32], &[u32])]) -> Vec<(Vec<u32>, Vec<usize>, Vec<f32>)> {
        let trace = |(prompt, sampled): &(&[u32], &[u32])| Trace {
            prompt: prompt.to_vec(),
            sampled: sampled.iter().map(|&id| SampledToken { id, logprob: -(id as f32) }).collect(),
        };
        let sequences = sequences(Vec::from_iter(turns.iter().map(trace)).iter(), 1.0);
        sequences.into_iter().map(|(datum, logprobs)| (datum.tokens, datum.targets, logprobs)).collect()
    }

    #[test]
    fn turns_that_build_on_each_other_are_one_sequence_with_the_tool_output_masked() {
        assert_eq!(
            of(&[(&[1, 2], &[3, 4]), (&[1, 2, 3, 4, 9, 9], &[5]), (&[1, 2, 3, 4, 9, 9, 5, 9], &[])]),
            [(vec![1, 2, 3, 4, 9, 9, 5], vec![2, 3, 6], vec![-3.0, -4.0, -5.0])]
        );
    }

    #[test]
    fn a_rewritten_history_starts_a_new_sequence() {
        assert_eq!(
            of(&[(&[1, 2], &[3, 4]), (&[1, 2, 4, 9], &[5])]),
            [(vec![1, 2, 3, 4], vec![2, 3], vec![-3.0, -4.0]), (vec![1, 2, 4, 9, 5], vec![4], vec![-5.0])]
        );
    }
}
