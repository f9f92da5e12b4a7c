//! How much memory a job takes, and how to make it fit. No choice here changes a result.

use clotho_kernels::{KvCache, PAGE};

use crate::Config;
use crate::head::CHUNK;

/// Rows that a pass takes on beyond its first sequence. It fixes the order in which gradients are
/// summed, so it must not depend on the machine.
pub(crate) const EXTRA_ROWS: usize = 1024;
/// Decoding is bound by arithmetic, not by reading weights, well before this many sequences.
const MOST_PLACES: usize = 64;
/// Prompt rows in a tick while serving. Every reply under way waits for them between two tokens.
const SERVING_ROWS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// Tokens in the longest prompt with its reply.
    pub longest: usize,
    /// Tokens that every prompt starts with.
    pub shared: usize,
    /// Sequences sampled in one call, if any are.
    pub sequences: usize,
    /// Of the adapter, or 0 without one.
    pub rank: usize,
    /// The most tokens that a step trains on, with each shared prefix counted once. 0 if it does not train.
    pub trained: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Sequences decoded at once.
    pub places: usize,
    /// Whether the backward pass recomputes each layer, which costs about half as much time again.
    pub recompute: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self { places: MOST_PLACES, recompute: false }
    }
}

impl Budget {
    /// The fastest budget within `available` bytes. If there is none, the bytes of the smallest.
    pub fn fit(config: &Config, job: Job, available: u64) -> Result<Self, u64> {
        let most = job.sequences.clamp(1, MOST_PLACES);
        let places = std::iter::successors(Some(most), |places| (*places > 1).then_some(places / 2));
        let mut budgets = places.flat_map(|places| [false, true].map(|recompute| Self { places, recompute }));
        let smallest = Self { places: 1, recompute: true }.bytes(config, job);
        budgets.find(|budget| budget.bytes(config, job) <= available).ok_or(smallest)
    }

    /// The peak if every reply runs to its limit.
    pub fn bytes(self, config: &Config, job: Job) -> u64 {
        // As floats, so that an absurd setting gives a huge figure and not an overflow.
        let [layers, hidden, wide, vocab, rank, longest, places] = [
            config.layers,
            config.hidden,
            config.intermediate,
            config.vocab,
            job.rank,
            job.longest,
            self.places,
        ]
        .map(|size| size as f64);
        let shapes = config.shapes().map(|(inputs, outputs)| (inputs as f64, outputs as f64));
        let (queries, keys) = (shapes[0].1, shapes[1].1);
        let shared = (job.shared / PAGE * PAGE) as f64;
        let position = KvCache::bytes_per_position(config.heads) as f64;
        let [sampled, rows] = [shared + (longest - shared) * job.sequences as f64, job.trained as f64]
            .map(|all| all.min(longest + EXTRA_ROWS as f64));

        let words = vocab * hidden * if config.tied { 1.0 } else { 2.0 };
        let weights = 2.0 * (words + layers * shapes.iter().map(|(i, o)| i * o).sum::<f64>());
        let adapter = layers * rank * shapes.iter().map(|(i, o)| i + o).sum::<f64>();
        let seated = places.min(job.sequences as f64);
        // Sequences take their places in waves of at least a quarter. Each wave has a copy of the prefix, which
        // its slowest reply keeps.
        let later = job.sequences.saturating_sub(self.places).div_ceil(self.places.div_ceil(4).max(1));
        let waves = seated.min(1.0 + later as f64);
        let own = (longest / PAGE as f64).ceil() * PAGE as f64 - shared;
        let cache = (seated * own + waves * shared) * layers * position;
        let head_norms = if config.head_norms { 4.0 * (queries + keys) } else { 0.0 };
        let tape = 4.0 * (queries + keys + hidden + wide) + 14.0 * rank + head_norms;
        let forward = sampled.max(rows) * (tape + 10.0 * hidden + 2.0 * wide + 4.0 * (queries + keys));
        let sampling = weights + 6.0 * adapter + cache + forward + 4.0 * places * vocab;

        let kept = rows * layers * (4.0 * hidden + if self.recompute { 0.0 } else { tape });
        let backward = rows * (16.0 * hidden + 6.0 * wide + 16.0 * queries + 14.0 * keys + 2.0 * position);
        let training = 12.0 * adapter + kept + backward + 6.0 * CHUNK as f64 * vocab;
        (sampling + if job.trained > 0 { training } else { 0.0 }) as u64
    }
}

/// What a sampler may take on at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub places: usize,
    /// Prompt tokens read in one tick. At least a page of them.
    pub rows: usize,
    /// Pages of keys and values. Those that no sequence needs hold the prefix cache. Without this
    /// limit there is no such cache.
    pub pages: Option<usize>,
}

impl Limits {
    /// For serving, with room for the keys and values of this many tokens.
    pub fn serving(tokens: usize) -> Self {
        Self { places: MOST_PLACES, rows: SERVING_ROWS, pages: Some(tokens.div_ceil(PAGE)) }
    }

    /// The bytes that serving takes whatever it holds, and those that each token adds.
    pub fn serving_bytes(config: &Config, rank: usize) -> (u64, u64) {
        let job = Job { longest: SERVING_ROWS + MOST_PLACES, shared: 0, sequences: 1, rank, trained: 0 };
        let logits = (MOST_PLACES * config.vocab * size_of::<f32>()) as u64;
        let fixed = Budget { places: 0, recompute: false }.bytes(config, job) + logits;
        (fixed, (config.layers * KvCache::bytes_per_position(config.heads)) as u64)
    }
}
