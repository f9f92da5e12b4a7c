//! The API's built-in losses. Each is a sum over tokens, with no mean and no KL term.

use clotho_core::{Loss, LossOutput};
use clotho_remote::tinker::wire::{Pass, Row};

pub(super) struct Builtin<'a> {
    rule: Rule,
    rows: &'a [Row],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// Weights may be negative: that is how a client has any loss of its own differentiated.
    CrossEntropy,
    ImportanceSampling,
    /// These two have the bounds of the ratio.
    Ppo(f32, f32),
    Cispo(f32, f32),
    Dro {
        beta: f32,
    },
}

impl<'a> Builtin<'a> {
    pub fn new(Pass { rows, loss, config, .. }: &'a Pass) -> Result<Self, String> {
        let mut unread = config.clone();
        let mut setting = |name: &str, default| unread.remove(name).map_or(default, |value| value as f32);
        let rule = match loss.as_str() {
            "cross_entropy" => Rule::CrossEntropy,
            "importance_sampling" => Rule::ImportanceSampling,
            "ppo" => Rule::Ppo(setting("clip_low_threshold", 0.8), setting("clip_high_threshold", 1.2)),
            "cispo" => Rule::Cispo(setting("clip_low_threshold", 0.0), setting("clip_high_threshold", 4.0)),
            "dro" => Rule::Dro { beta: setting("beta", 0.05) },
            _ => {
                return Err(format!(
                    "this server has no loss `{loss}`. Choose cross_entropy, importance_sampling, ppo, cispo or dro, \
                     or use forward_backward_custom"
                ));
            }
        };
        if let Some(name) = unread.keys().next() {
            return Err(format!("the loss `{loss}` has no setting `{name}`"));
        } else if matches!(rule, Rule::Ppo(low, high) | Rule::Cispo(low, high) if !(low..).contains(&high)) {
            return Err("clip_low_threshold must not be above clip_high_threshold".into());
        }
        for (nth, row) in rows.iter().enumerate() {
            let is_sound = |values: &Vec<f32>| {
                values.len() == row.targets.len() && values.iter().all(|it| it.is_finite())
            };
            if let Some(name) =
                rule.inputs().into_iter().find(|name| !row.inputs.get(*name).is_some_and(is_sound))
            {
                return Err(format!(
                    "datum {nth}: `{loss}` needs `{name}`, with a finite number for each target"
                ));
            }
        }
        Ok(Self { rule, rows })
    }

    /// Each token's loss, and its derivative by the log-prob.
    pub fn by_token(&self, index: usize, logprobs: &[f32]) -> impl Iterator<Item = (f32, f32)> {
        let [weights, sampled] = self.rule.inputs().map(|name| &self.rows[index].inputs[name]);
        (0..logprobs.len()).map(move |at| self.rule.of_token(logprobs[at], sampled[at], weights[at]))
    }
}

impl Loss for Builtin<'_> {
    fn of(&self, index: usize, logprobs: &[f32]) -> LossOutput {
        let (values, gradient): (Vec<_>, _) = self.by_token(index, logprobs).unzip();
        LossOutput { value: values.iter().sum(), gradient }
    }
}

impl Rule {
    /// What weighs a token, and what the sampler thought of it, which cross-entropy does not use.
    fn inputs(self) -> [&'static str; 2] {
        if self == Self::CrossEntropy { ["weights"; 2] } else { ["advantages", "logprobs"] }
    }

    fn of_token(self, logprob: f32, sampled: f32, weight: f32) -> (f32, f32) {
        let ratio = (logprob - sampled).exp();
        let linear = |slope: f32| (slope * logprob, slope);
        match self {
            Self::Dro { beta } => {
                let gap = logprob - sampled;
                (beta / 2.0 * gap * gap - weight * logprob, beta * gap - weight)
            }
            // A masked token's ratio may be infinite.
            _ if weight == 0.0 => (0.0, 0.0),
            Self::CrossEntropy => linear(-weight),
            Self::Cispo(low, high) => linear(-ratio.clamp(low, high) * weight),
            Self::Ppo(low, high) if ratio.clamp(low, high) * weight < ratio * weight => {
                (-ratio.clamp(low, high) * weight, 0.0)
            }
            Self::Ppo(..) | Self::ImportanceSampling => (-ratio * weight, -ratio * weight),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Rule::*;

    #[test]
    fn each_slope_matches_finite_differences_inside_the_bounds_and_beyond_them() {
        for rule in [CrossEntropy, ImportanceSampling, Ppo(0.8, 1.2), Dro { beta: 0.3 }] {
            for (logprob, weight) in [-2.6, -2.0, -1.4].into_iter().flat_map(|it| [(it, 0.7), (it, -0.7)]) {
                let loss = |logprob| rule.of_token(logprob, -2.0, weight);
                let slope = (loss(logprob + 0.01).0 - loss(logprob - 0.01).0) / 0.02;
                assert!((slope - loss(logprob).1).abs() < 1e-3, "{rule:?} at {logprob}, {weight}");
            }
        }
        assert_eq!(Ppo(0.8, 1.2).of_token(-1.0, -2.0, 1.0), (-1.2, 0.0));
        assert_eq!(Cispo(0.0, 2.0).of_token(-1.0, -2.0, 0.5), (1.0, -1.0));
        assert_eq!(ImportanceSampling.of_token(0.0, -999.0, 0.0), (0.0, 0.0));
    }
}
