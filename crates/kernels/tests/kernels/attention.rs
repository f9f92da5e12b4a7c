use clotho_core::Rng;
use clotho_kernels::{Attended, AttentionGradients, Cpu, Heads, KvCache, PAGE, Page, Run, Slot};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::check::*;

const HEADS: [Heads; 4] = [
    Heads { query: 3, key_value: 1, dim: 6 },
    Heads { query: 2, key_value: 2, dim: 33 },
    Heads { query: 4, key_value: 2, dim: 64 },
    Heads { query: 2, key_value: 1, dim: 80 },
];

/// Sequences that share prefixes, with their rows in depth-first order.
#[derive(Clone)]
struct Tree {
    heads: Heads,
    /// For each sequence, how many positions it shares with the one before, and all of its rows.
    branches: Vec<(usize, Vec<usize>)>,
    /// Queries, keys and values.
    inputs: [Grid; 3],
    by_mixed: Grid,
}

impl Tree {
    /// Each branch keeps some positions of the one before, and adds some.
    fn new(heads: Heads, shape: &[(usize, usize)]) -> Self {
        let (mut branches, mut path, mut rows) = (Vec::new(), Vec::new(), 0);
        for &(kept, added) in shape {
            path.truncate(kept);
            path.extend(rows..rows + added);
            branches.push((path.len() - added, path.clone()));
            rows += added;
        }
        let rng = &mut Rng::new(rows as u64);
        let [queries, keys, values, by_mixed] =
            [(heads.query, 2.0), (heads.key_value, 2.0), (heads.key_value, 1.0), (heads.query, 1.0)]
                .map(|(count, bound)| random(rng, rows, count * heads.dim, bound));
        Self { heads, branches, inputs: [queries, keys, values], by_mixed }
    }

    /// The output, and the gradients by queries, keys and values.
    fn twin(&self) -> [Grid; 4] {
        let (Heads { query, key_value, dim }, [queries, keys, values]) = (self.heads, &self.inputs);
        let [mut mixed, mut by_queries, mut by_keys, mut by_values] =
            [queries, queries, keys, values].map(|like| tabulate(like.len(), like[0].len(), |_, _| 0.0));
        let add = |to: &mut [f64], factor: f64, from: &[f64]| {
            to.iter_mut().zip(from).for_each(|(to, from)| *to += factor * from);
        };
        let scale = (dim as f64).powf(-0.5);
        for seen in
            self.branches.iter().flat_map(|(kept, path)| (*kept..path.len()).map(|last| &path[..=last]))
        {
            for head in 0..query {
                let (row, own, shared) = (seen[seen.len() - 1], head * dim, head * key_value / query * dim);
                let (query, by_output) = (&queries[row][own..][..dim], &self.by_mixed[row][own..][..dim]);
                let scores = Vec::from_iter(seen.iter().map(|&key| scale * dot(query, &keys[key][shared..])));
                let weights = softmax(&scores);
                let by_weights =
                    Vec::from_iter(seen.iter().map(|&key| dot(by_output, &values[key][shared..])));
                let mean = dot(&weights, &by_weights);
                for ((&key, weight), by_weight) in seen.iter().zip(weights).zip(by_weights) {
                    let by_score = scale * weight * (by_weight - mean);
                    add(&mut mixed[row][own..], weight, &values[key][shared..][..dim]);
                    add(&mut by_queries[row][own..], by_score, &keys[key][shared..][..dim]);
                    add(&mut by_keys[key][shared..], by_score, query);
                    add(&mut by_values[key][shared..], weight, by_output);
                }
            }
        }
        [mixed, by_queries, by_keys, by_values]
    }

    fn attended(&self, rows: &[usize]) -> Attended {
        let mut attended = Attended::new(self.heads);
        [attended.queries, attended.keys, attended.values] = self
            .inputs
            .each_ref()
            .map(|all| bf16s(&Vec::from_iter(rows.iter().map(|&row| all[row].clone()))));
        attended
    }

    /// What [`Tree::twin`] gives, from one pass each way over the whole tree.
    fn run(&self, cpu: &Cpu, cache: &mut KvCache, gradients: &mut AttentionGradients) -> [Grid; 4] {
        let (mut slots, mut runs, mut ends) = (Vec::new(), Vec::new(), vec![0; self.by_mixed.len()]);
        for (kept, path) in &self.branches {
            let pages = Vec::from_iter(path.chunks(PAGE).map(|_| cache.allocate()));
            let rows = path[*kept]..path[path.len() - 1] + 1;
            for (position, &row) in path.iter().enumerate() {
                slots.push(Slot { row, page: pages[position / PAGE].clone(), position });
                ends[row] = rows.end as u32;
            }
            runs.push(Run { rows, position: *kept, pages });
        }
        let (mut attended, layer) = (self.attended(&Vec::from_iter(0..ends.len())), cache.layers() - 1);
        cpu.remember(cache, layer, &attended, &slots);
        cpu.attend(&mut attended, cache, layer, &runs);
        cpu.attend_backward(gradients, &bf16s(&self.by_mixed), &attended, &ends);
        [attended.mixed.grid(), gradients.queries.grid(), gradients.keys.grid(), gradients.values.grid()]
    }

    fn run_afresh(&self, cpu: &Cpu) -> [Grid; 4] {
        self.run(cpu, &mut KvCache::new(self.heads, 2), &mut AttentionGradients::new(self.heads))
    }

    /// The output for the one row that continues a cached sequence.
    fn decode(
        &self,
        cpu: &Cpu,
        cache: &mut KvCache,
        pages: &mut Vec<Page>,
        position: usize,
        row: usize,
    ) -> Vec<f64> {
        match pages.get_mut(position / PAGE) {
            Some(page) => cache.unshare(page),
            None => pages.push(cache.allocate()),
        }
        let mut attended = self.attended(&[row]);
        cpu.remember(cache, 0, &attended, &[Slot { row: 0, page: pages[position / PAGE].clone(), position }]);
        cpu.attend(&mut attended, cache, 0, &[Run { rows: 0..1, position, pages: pages.clone() }]);
        attended.mixed.grid().remove(0)
    }
}

proptest! {
    #![proptest_config(cases(16))]

    #[test]
    fn attention_over_a_tree_and_its_gradients_match_their_twin(
        heads in select(&HEADS),
        shape in vec((0..200usize, 1..200usize), 1..5),
    ) {
        let tree = Tree::new(heads, &shape);
        let twin = tree.twin();
        // Weights are rounded before they are summed, so the error goes with the terms, not the sum.
        let tolerance = Tolerance { relative: ROUNDING, absolute: 1.5 * ROUNDING };
        check(twin.each_ref().map(|twin| (twin, tolerance)), |cpu| tree.run_afresh(cpu));
    }
}

#[test]
fn the_gradients_of_the_twin_are_its_finite_differences() {
    let tree = Tree::new(Heads { query: 4, key_value: 2, dim: 3 }, &[(0, 4), (2, 3), (1, 1), (0, 2)]);
    for (input, gradient) in tree.twin()[1..].iter().enumerate() {
        let row = |row: usize| {
            differences(&tree.inputs[input][row], |moved| {
                let mut tree = tree.clone();
                tree.inputs[input][row] = moved.to_vec();
                dot(&tree.twin()[0].concat(), &tree.by_mixed.concat())
            })
        };
        let tolerance = Tolerance { relative: 0.0, absolute: 1e-8 };
        assert_close(gradient, &(0..gradient.len()).map(row).collect(), tolerance, "the twin");
    }
}

#[test]
fn decoding_two_forks_a_row_at_a_time_equals_one_pass_over_the_tree() {
    for (heads, fork) in HEADS.into_iter().zip([5, PAGE - 1, PAGE, PAGE + 1]) {
        let tree = Tree::new(heads, &[(0, 67), (fork, 67 - fork)]);
        on_every_path(|cpu| {
            let [mixed, ..] = tree.run_afresh(cpu);
            let (mut cache, mut pages) = (KvCache::new(heads, 1), vec![Vec::new()]);
            for position in 0..67 {
                if position == fork {
                    pages.push(pages[0].clone());
                }
                for (pages, (_, path)) in pages.iter_mut().zip(&tree.branches) {
                    let row = path[position];
                    assert_eq!(tree.decode(cpu, &mut cache, pages, position, row), mixed[row], "row {row}");
                }
            }
        });
    }
}

#[test]
fn a_batch_of_nans_leaves_nothing_behind_in_reused_buffers() {
    for heads in HEADS {
        let (tree, mut spoilt) = (Tree::new(heads, &[(0, 35), (3, 4)]), Tree::new(heads, &[(0, 100)]));
        spoilt.inputs.iter_mut().flatten().for_each(|row| row.fill(f64::NAN));
        on_every_path(|cpu| {
            let clean = tree.run_afresh(cpu);
            let (mut cache, mut gradients) = (KvCache::new(heads, 1), AttentionGradients::new(heads));
            spoilt.run(cpu, &mut cache, &mut gradients);
            assert!(tree.run(cpu, &mut cache, &mut gradients) == clean, "{heads:?}");
        });
    }
}
