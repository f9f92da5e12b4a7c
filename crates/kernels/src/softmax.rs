//! From logits to a token and its log-prob. Sampling and scoring share this code, so they agree.

use crate::lanes::{exp, max, sum, sum2};
use crate::nucleus::{Nucleus, ranked};
use crate::path::vectorised;
use crate::{Bf16, Cpu, Matrix};

/// Logits are summed in spans of this many, so a draw has only one span to walk through.
const SPAN: usize = 512;

/// What to do with one row of logits.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    /// Above zero.
    pub temperature: f32,
    pub choice: Choice,
    /// How many of the likeliest tokens to report.
    pub top: usize,
}

impl Pick {
    pub fn new(temperature: f32, choice: Choice) -> Self {
        Self { temperature, choice, top: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Choice {
    Likeliest,
    /// The token at this point of the cumulative distribution, in `[0, 1)`.
    Draw(f64),
    /// The same among the likeliest tokens only. Log-probs are still those of the whole distribution.
    DrawWithin(f64, Nucleus),
    Given(u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picked {
    pub token: u32,
    /// Not finite if any logit is NaN.
    pub logprob: f32,
    pub entropy: f32,
    /// Tokens and their log-probs, likeliest first.
    pub top: Vec<(u32, f32)>,
}

impl Cpu {
    /// Picks a token from each row. `slopes` gets the gradient of its log-prob by the logits.
    pub fn pick(
        &self,
        logits: &Matrix<f32>,
        picks: &[Pick],
        slopes: Option<&mut Matrix<Bf16>>,
    ) -> Vec<Picked> {
        assert_eq!(logits.rows(), picks.len());
        let mut picked = vec![Picked::default(); picks.len()];
        let mut slopes = slopes.map(|slopes| slopes.output(picks.len()));
        let rows = picked.iter_mut().map(|picked| (picked, slopes.as_mut().and_then(Iterator::next)));
        self.for_rows(rows, |row, (picked, slope)| {
            *picked = pick(self.path, logits.row(row), picks[row], slope)
        });
        picked
    }
}

vectorised! {
    fn pick(logits: &[f32], pick: Pick, slope: Option<&mut [Bf16]>) -> Picked {
        let (top, sharpness) = (max(logits), pick.temperature.recip());
        let scaled = |logit: f32| (logit - top) * sharpness;

        let mut masses = Vec::with_capacity(logits.len().div_ceil(SPAN));
        let (mut total, mut weighted, mut weights) = (0.0, 0.0, [0.0; SPAN]);
        for span in logits.chunks(SPAN) {
            let weights = &mut weights[..span.len()];
            for (weight, &logit) in weights.iter_mut().zip(span) {
                *weight = exp(scaled(logit));
            }
            total += f64::from(sum(weights));
            weighted += f64::from(sum2(weights, span, |weight, logit| weight * (logit - top)));
            masses.push(total);
        }

        let likeliest = || logits.iter().position(|&logit| logit == top).unwrap_or(0);
        let token = match pick.choice {
            Choice::Given(token) => token as usize,
            Choice::Likeliest => likeliest(),
            Choice::Draw(point) => {
                let goal = point * total;
                let span = masses.partition_point(|&mass| mass <= goal).min(masses.len() - 1);
                let mut mass = span.checked_sub(1).map_or(0.0, |before| masses[before]);
                let passes_goal = |&token: &usize| {
                    mass += f64::from(exp(scaled(logits[token])));
                    mass > goal
                };
                // Rounding can leave the goal a hair beyond its span.
                (span * SPAN..logits.len()).find(passes_goal).unwrap_or_else(likeliest)
            }
            Choice::DrawWithin(point, nucleus) => {
                nucleus.draw(logits, |logit| exp(scaled(logit)).into(), total, point).unwrap_or_else(likeliest)
            }
        };

        let logprob_of = |token: usize| f64::from(scaled(logits[token])) - total.ln();
        let logprob = logprob_of(token);
        if let Some(slope) = slope {
            let factor = -sharpness / total as f32;
            for (slope, &logit) in slope.iter_mut().zip(logits) {
                *slope = (exp(scaled(logit)) * factor).into();
            }
            slope[token] = (-logprob.exp_m1() as f32 * sharpness).into();
        }
        let entropy = total.ln() - weighted / total * f64::from(sharpness);
        let top = ranked(logits, 0..logits.len(), pick.top).into_iter();
        let top = top.map(|token| (token as u32, logprob_of(token) as f32)).collect();
        Picked { token: token as u32, logprob: logprob as f32, entropy: entropy as f32, top }
    }
}
