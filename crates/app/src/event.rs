use clotho_train::{Metrics, Score};

/// What a long command says while it works.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Notice(&'a str),
    Warning(&'a str),
    /// Work on rows or trajectories, whose number may not be known.
    Counting {
        label: &'a str,
        done: usize,
        total: Option<usize>,
    },
    /// A batch, in prompts.
    Generating {
        done: usize,
        failed: usize,
        total: usize,
        tokens: u64,
        pace: crate::batch::Pace,
    },
    Downloading {
        file: &'a str,
        done: u64,
        total: u64,
    },
    /// `memory` is the most that the job should take, in bytes.
    Opened {
        model: &'a str,
        kernels: &'a str,
        threads: usize,
        memory: u64,
    },
    Scoring {
        done: usize,
        total: usize,
    },
    /// A local model has written so many more tokens.
    Drew(usize),
    Scored(&'a Score),
    /// `history` holds the steps that a resumed run has already taken.
    Training {
        run_id: &'a str,
        steps: usize,
        history: &'a [Metrics],
    },
    Stepped(&'a Metrics),
}
