//! Top-k and top-p sampling (Holtzman et al., 2020), applied in that order, as transformers does.

/// The tokens that a draw is confined to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nucleus {
    pub top_k: Option<usize>,
    /// Of those, the fewest that hold this share of their probability, and at least one.
    pub top_p: f32,
}

impl Nucleus {
    pub const ALL: Self = Self { top_k: None, top_p: 1.0 };

    /// The token at `point` of the nucleus. `total` is the `weight` of all the logits.
    pub(crate) fn draw(
        self,
        logits: &[f32],
        weight: impl Fn(f32) -> f64,
        total: f64,
        point: f64,
    ) -> Option<usize> {
        let top_p = f64::from(self.top_p);
        // All the tokens under this weigh less than what top-p leaves out, so they need no sorting.
        let floor = (1.0 - top_p) * total / logits.len() as f64;
        let likely =
            (0..logits.len()).filter(|&token| self.top_k.is_some() || weight(logits[token]) >= floor);
        let tokens = ranked(logits, likely, self.top_k.unwrap_or(logits.len()));
        let masses = Vec::from_iter(tokens.iter().scan(0.0, |mass, &token| {
            *mass += weight(logits[token]);
            Some(*mass)
        }));
        let whole = if self.top_k.is_some() { *masses.last()? } else { total };
        let last = masses.partition_point(|&mass| mass < top_p * whole).min(masses.len().checked_sub(1)?);
        Some(tokens[masses[..last].partition_point(|&mass| mass <= point * masses[last])])
    }
}

/// The `count` likeliest of `tokens`, in order. Of equals, the lowest id is first.
pub(crate) fn ranked(logits: &[f32], tokens: impl Iterator<Item = usize>, count: usize) -> Vec<usize> {
    if count == 0 {
        return Vec::new();
    }
    let order = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
    let mut tokens = Vec::from_iter(tokens);
    if count < tokens.len() {
        tokens.select_nth_unstable_by(count, order);
        tokens.truncate(count);
    }
    tokens.sort_unstable_by(order);
    tokens
}
