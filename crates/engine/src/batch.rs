//! Sequences packed into rows, with no padding and no prefix computed twice.
//!
//! Taken in sorted order, each sequence adds rows only where it parts from the one before. That
//! lays out their prefix tree depth first: a system prompt is stored once for the whole batch, and a
//! question once for its group.

use clotho_core::TokenId;
use clotho_kernels::{KvCache, PAGE, Page, Run, Slot};

#[derive(Default)]
pub(crate) struct Batch {
    pub tokens: Vec<TokenId>,
    pub positions: Vec<usize>,
    /// For each row of the tree, the row after the last one that attends to it.
    pub ends: Vec<u32>,
    pub runs: Vec<Run>,
    pub slots: Vec<Slot>,
}

/// Where one sequence lies in a batch.
#[derive(Clone, Default)]
pub(crate) struct Placed {
    /// The row of each token that was packed.
    pub rows: Vec<usize>,
    pub pages: Vec<Page>,
}

impl Batch {
    /// Adds sequences that all go on from the full pages in `cached`, and says where each one went.
    pub fn pack(&mut self, cached: &[Page], sequences: &[&[TokenId]], cache: &mut KvCache) -> Vec<Placed> {
        let start = cached.len() * PAGE;
        let mut placed = vec![Placed::default(); sequences.len()];
        let mut path = Placed { rows: Vec::new(), pages: cached.to_vec() };
        for (index, shared) in sorted(sequences) {
            let sequence = sequences[index];
            if shared < sequence.len() {
                let first = self.tokens.len();
                path.rows.truncate(shared);
                path.rows.extend(first..first + sequence.len() - shared);
                // The page in which two sequences part is written for each of them.
                path.pages.truncate((start + shared) / PAGE);
                path.pages.resize_with((start + sequence.len()).div_ceil(PAGE), || cache.allocate());
                let slot = |nth: usize| Slot {
                    row: path.rows[nth],
                    page: path.pages[(start + nth) / PAGE].clone(),
                    position: start + nth,
                };
                self.slots.extend((shared / PAGE * PAGE..sequence.len()).map(slot));
                self.tokens.extend(&sequence[shared..]);
                self.positions.extend(start + shared..start + sequence.len());
                self.runs.push(Run {
                    rows: first..self.tokens.len(),
                    position: start + shared,
                    pages: path.pages.clone(),
                });
                self.ends.resize(self.tokens.len(), 0);
                path.rows.iter().for_each(|&row| self.ends[row] = self.tokens.len() as u32);
            }
            placed[index] = path.clone();
        }
        placed
    }

    /// Adds the next token of a sequence whose earlier positions are cached, and returns its row.
    pub fn extend(
        &mut self,
        token: TokenId,
        position: usize,
        pages: &mut Vec<Page>,
        cache: &mut KvCache,
    ) -> usize {
        match pages.get_mut(position / PAGE) {
            Some(page) => cache.unshare(page),
            None => pages.push(cache.allocate()),
        }
        let row = self.tokens.len();
        self.tokens.push(token);
        self.positions.push(position);
        self.slots.push(Slot { row, page: pages[position / PAGE].clone(), position });
        self.runs.push(Run { rows: row..row + 1, position, pages: pages.clone() });
        row
    }
}

/// Divides sequences into batches of about equal size that keep shared prefixes together. Each
/// has its first sequence, however long, and at most `extra_rows` more.
pub(crate) fn divide(sequences: &[&[TokenId]], extra_rows: usize) -> Vec<Vec<usize>> {
    let order = sorted(sequences);
    let new_rows = |&(index, shared): &(usize, usize)| sequences[index].len() - shared;
    let total: usize = order.iter().skip(1).map(new_rows).sum();
    let even_share = total.div_ceil(total.div_ceil(extra_rows).max(1));
    let (mut batches, mut room) = (Vec::<Vec<usize>>::new(), 0);
    for entry in &order {
        match batches.last_mut() {
            Some(batch) if new_rows(entry) <= room => {
                room -= new_rows(entry);
                batch.push(entry.0);
            }
            _ => {
                room = even_share;
                batches.push(vec![entry.0]);
            }
        }
    }
    batches
}

/// Each sequence's index, in sorted order, with the length that it shares with the one before.
fn sorted(sequences: &[&[TokenId]]) -> Vec<(usize, usize)> {
    let mut order = Vec::from_iter(0..sequences.len());
    order.sort_by_key(|&index| sequences[index]);
    let mut before: &[TokenId] = &[];
    let with_shared = order.into_iter().map(|index| {
        let before = std::mem::replace(&mut before, sequences[index]);
        (index, shared_len(before, sequences[index]))
    });
    with_shared.collect()
}

pub(crate) fn shared_len(a: &[TokenId], b: &[TokenId]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clotho_kernels::Heads;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn each_prefix_is_one_row_that_sees_exactly_its_ancestors(sequences in vec(vec(0..2u32, 1..9), 1..8)) {
            let slices: Vec<_> = sequences.iter().map(Vec::as_slice).collect();
            let mut cache = KvCache::new(Heads { query: 1, key_value: 1, dim: 2 }, 1);
            let mut batch = Batch::default();
            let placed = batch.pack(&[], &slices, &mut cache);
            let prefixes = BTreeSet::from_iter(slices.iter().flat_map(|s| (1..=s.len()).map(|n| &s[..n])));
            prop_assert_eq!(batch.tokens.len(), prefixes.len());
            for (sequence, placed) in slices.iter().zip(&placed) {
                for (position, &row) in placed.rows.iter().enumerate() {
                    let seen = (0..=row).filter(|&key| row < batch.ends[key] as usize);
                    prop_assert_eq!(Vec::from_iter(seen.map(|key| batch.tokens[key])), &sequence[..=position]);
                }
            }
        }

        #[test]
        fn dividing_loses_nothing_and_respects_the_limit(
            sequences in vec(vec(0..3u32, 1..12), 0..20),
            limit in 1..30usize,
        ) {
            let slices: Vec<_> = sequences.iter().map(Vec::as_slice).collect();
            let batches = divide(&slices, limit);
            for batch in &batches {
                let part: Vec<_> = batch.iter().map(|&index| slices[index]).collect();
                let rows: usize = sorted(&part).iter().map(|&(at, shared)| part[at].len() - shared).sum();
                prop_assert!(rows <= part[0].len() + limit);
            }
            let mut all = batches.concat();
            all.sort_unstable();
            prop_assert_eq!(all, Vec::from_iter(0..slices.len()));
        }
    }
}
