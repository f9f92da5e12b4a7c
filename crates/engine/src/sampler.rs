//! Continuous batching, for training and serving alike. Each tick is one forward pass, which draws
//! a token for every sequence that is decoding and reads a bounded share of the prompts.
//!
//! All of this is scheduling: a row's result depends on that row alone, so none of it changes a sample.

use std::collections::{BTreeMap, VecDeque};

use clotho_core::BackendError;
use clotho_kernels::{Cpu, KvCache, PAGE};

use crate::batch::{Batch, shared_len};
use crate::forward::{Activations, Keep, Network};
use crate::head::Head;
use crate::prefixes::Prefixes;
use crate::sequence::Sequence;
use crate::{Drawn, Limits, Model, Request};

pub(crate) struct Sampler {
    limits: Limits,
    /// Those that have a place, oldest first.
    live: Vec<Sequence>,
    waiting: VecDeque<Sequence>,
    prefixes: Prefixes,
    ticks: u64,
}

/// A tick that went wrong. The sequences that it names have ended, and the others can go on.
#[derive(Debug)]
pub struct Failure {
    pub ids: Vec<usize>,
    pub error: BackendError,
}

impl Sampler {
    pub fn new(limits: Limits) -> Self {
        assert!(limits.places > 0 && limits.rows >= PAGE, "every tick must get somewhere");
        Self { limits, live: Vec::new(), waiting: VecDeque::new(), prefixes: Prefixes::default(), ticks: 0 }
    }

    pub fn start(&mut self, id: usize, request: Request) {
        self.waiting.push_back(Sequence::new(id, request));
    }

    /// Ends a sequence, if it has not ended yet. What it read stays in the prefix cache.
    pub fn end(&mut self, id: usize) {
        match self.live.iter().position(|sequence| sequence.id == id) {
            Some(index) => _ = self.unseat(index),
            None => self.waiting.retain(|sequence| sequence.id != id),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.live.is_empty() && self.waiting.is_empty()
    }

    /// A pass has one adapter, so when there are several they take turns.
    pub fn tick(
        &mut self,
        cpu: &Cpu,
        model: &Model,
        cache: &mut KvCache,
        activations: &mut Activations,
        head: &mut Head,
    ) -> Result<Vec<Drawn>, Failure> {
        self.ticks += 1;
        self.seat();
        let Some(next) = self.live.iter().min_by_key(|sequence| sequence.turn) else { return Ok(Vec::new()) };
        let adapter = next.adapter().cloned();
        let mut turn = Vec::from_iter(self.live.iter_mut().filter(|it| it.runs_with(adapter.as_ref())));
        turn.iter_mut().for_each(|sequence| sequence.turn = self.ticks);
        let read_prompts = Vec::from_iter(turn.iter().map(|sequence| sequence.is_reading()));

        let (batch, rows) = lay_out(&mut turn, self.limits.rows, cache);
        let network = Network { cpu, model, adapter: adapter.as_deref() };
        network.forward(&batch, cache, activations, Keep::Nothing);
        if self.limits.pages.is_some() {
            // At once, for the sake of others with the same system prompt.
            let readers = turn.iter_mut().zip(read_prompts).filter(|(_, reads)| *reads);
            readers.for_each(|(sequence, _)| self.prefixes.keep(sequence));
        }

        let picks = Vec::from_iter(rows.iter().map(|&(nth, row)| (row, turn[nth].pick())));
        match head.pick(network, activations.output(), &picks, None) {
            Ok(picked) => {
                let drawn = Vec::from_iter(rows.iter().zip(picked).map(|(&(nth, _), it)| turn[nth].push(it)));
                drawn.iter().filter(|drawn| drawn.stop.is_some()).for_each(|drawn| self.end(drawn.id));
                Ok(drawn)
            }
            Err(error) => {
                let ids = Vec::from_iter(rows.iter().map(|&(nth, _)| turn[nth].id));
                ids.iter().for_each(|&id| self.end(id));
                Err(Failure { ids, error })
            }
        }
    }

    /// Decides who has a place in this tick, and makes sure of their pages.
    ///
    /// Nothing is set aside for a reply, as most end far short of their limit. If the pages do run
    /// out, the youngest sequence goes back to wait, and later reads its tokens again.
    fn seat(&mut self) {
        let (places, pages) = (self.limits.places, self.limits.pages.unwrap_or(usize::MAX));
        while self.live.len() > 1 && self.claimed() > pages {
            let youngest = self.unseat(self.live.len() - 1);
            self.waiting.push_front(youngest);
        }
        // Those that start together share all of a prompt, so free places are left to add up.
        if places - self.live.len() >= self.waiting.len().min(places.div_ceil(4)) {
            while let Some(next) = self.waiting.front()
                && self.live.len() < places
                && (self.live.is_empty() || self.claimed() + next.claim() <= pages)
            {
                self.live.extend(self.waiting.pop_front());
            }
        }
        if self.limits.pages.is_some() {
            for sequence in self.live.iter_mut().filter(|sequence| sequence.is_reading()) {
                sequence.skip_to(self.prefixes.find(sequence));
            }
            self.prefixes.trim(pages.saturating_sub(self.claimed()));
        }
    }

    fn unseat(&mut self, index: usize) -> Sequence {
        let mut sequence = self.live.remove(index);
        if self.limits.pages.is_some() {
            self.prefixes.keep(&mut sequence);
        }
        (sequence.read, sequence.pages) = (0, Vec::new());
        sequence
    }

    fn claimed(&self) -> usize {
        self.live.iter().map(Sequence::claim).sum()
    }
}

/// The batch of one tick, with the index and last row of each sequence that it reads to the end.
fn lay_out(turn: &mut [&mut Sequence], room: usize, cache: &mut KvCache) -> (Batch, Vec<(usize, usize)>) {
    let (mut batch, mut rows) = (Batch::default(), Vec::new());
    let decoding = Vec::from_iter((0..turn.len()).filter(|&nth| !turn[nth].is_reading()));
    for group in share_out(turn, room) {
        let parts = Vec::from_iter(group.iter().map(|&(nth, len)| &turn[nth].unread()[..len]));
        let placed = batch.pack(&turn[group[0].0].pages, &parts, cache);
        for ((nth, len), placed) in group.into_iter().zip(placed) {
            turn[nth].read += len;
            turn[nth].pages = placed.pages;
            rows.extend(turn[nth].unread().is_empty().then_some((nth, placed.rows[len - 1])));
        }
    }
    for nth in decoding {
        let Sequence { tokens, read, pages, .. } = &mut *turn[nth];
        rows.push((nth, batch.extend(tokens[*read], *read, pages, cache)));
        *read += 1;
    }
    (batch, rows)
}

/// Shares `room` rows among the prompts: each index gets a number of tokens to read. They come in
/// groups that have read the same so far, within which common tokens take their rows only once.
fn share_out(turn: &[&mut Sequence], mut room: usize) -> Vec<Vec<(usize, usize)>> {
    let mut readers = Vec::from_iter((0..turn.len()).filter(|&nth| turn[nth].is_reading()));
    // A prompt that needs the whole tick lets others go first, or one agent would hold up everybody.
    readers.sort_by_key(|&nth| turn[nth].unread().len() > room);
    let mut groups = BTreeMap::<_, Vec<(usize, usize)>>::new();
    for nth in readers {
        let (done, unread) = turn[nth].tokens.split_at(turn[nth].read);
        let group = groups.entry(done).or_default();
        let shared = group.iter().map(|&(other, len)| shared_len(&turn[other].unread()[..len], unread));
        let shared = shared.max().unwrap_or(0);
        let len = if unread.len() <= shared + room { unread.len() } else { (shared + room) / PAGE * PAGE };
        room -= len.saturating_sub(shared);
        group.extend((len > 0).then_some((nth, len)));
    }
    groups.into_values().filter(|group| !group.is_empty()).collect()
}
