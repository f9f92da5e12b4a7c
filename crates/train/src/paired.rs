//! How two models differ on the same items.

use serde::{Deserialize, Serialize};

use crate::evaluate::Z_95;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// The second model's share of successes, less the first's.
    pub difference: f64,
    /// Its 95% interval.
    pub low: f64,
    pub high: f64,
    /// Items on which only the second model succeeded, only the first, and both or neither.
    pub wins: usize,
    pub losses: usize,
    pub ties: usize,
}

impl Difference {
    /// From whether each of the two succeeded, item by item. The interval is Agresti and Min's (2005):
    /// Wald's, after half an item is added to each of the four cells. It is for one look at fixed
    /// items; the gate, which looks again and again, has its own.
    pub fn of(outcomes: impl Iterator<Item = (bool, bool)>) -> Self {
        let (mut wins, mut losses, mut ties) = (0, 0, 0);
        for outcome in outcomes {
            match outcome {
                (false, true) => wins += 1,
                (true, false) => losses += 1,
                _ => ties += 1,
            }
        }
        let (n, lead) = ((wins + losses + ties) as f64, wins as f64 - losses as f64);
        let (difference, centre) = (lead / n.max(1.0), lead / (n + 2.0));
        let spread = Z_95 * ((wins + losses + 1) as f64 - lead * centre).sqrt() / (n + 2.0);
        let (low, high) =
            ((centre - spread).clamp(-1.0, difference), (centre + spread).clamp(difference, 1.0));
        Self { difference, low, high, wins, losses, ties }
    }
}

#[cfg(test)]
mod tests {
    use clotho_core::Rng;

    use super::*;

    #[test]
    fn the_interval_covers_the_true_difference_about_95_times_in_100() {
        let mut rng = Rng::at(&[0]);
        for (n, only_first, only_second) in [(30, 10, 10), (50, 5, 30), (200, 20, 25)] {
            let truth = (only_second as f64 - only_first as f64) / 100.0;
            let mut covers = || {
                let draws = (0..n).map(|_| rng.next_u64() % 100);
                let found = Difference::of(draws.map(|draw| (draw < only_first, draw >= 100 - only_second)));
                (found.low..=found.high).contains(&truth)
            };
            let covered = (0..2000).filter(|_| covers()).count();
            assert!((1860..1970).contains(&covered), "{covered} of 2,000 at {n}");
        }
    }
}
