//! The prefix cache: full pages of keys and values, in a tree by the tokens that they hold.
//!
//! A page's content depends on its tokens, those before them and the weights, and on nothing else,
//! so a hit changes no bit of a reply. Each adapter has its own root.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use clotho_core::TokenId;
use clotho_kernels::{PAGE, Page};

use crate::Adapter;
use crate::sequence::Sequence;

/// The root of the model without an adapter.
const BASE: u64 = 0;

#[derive(Default)]
pub(crate) struct Prefixes {
    /// By their parent's id and their own tokens.
    nodes: HashMap<(u64, [TokenId; PAGE]), Node>,
    /// Weights cannot change, nor others take their address, while a weak pointer leads to them.
    roots: Vec<(Weak<Adapter>, u64)>,
    /// Gives ids as well as times.
    clock: u64,
}

struct Node {
    id: u64,
    page: Page,
    depth: usize,
    /// Never later than its parent's.
    used: u64,
}

impl Prefixes {
    /// The pages that `sequence` starts with. Its last token is left to read, for the logits.
    pub fn find(&mut self, sequence: &Sequence) -> Vec<Page> {
        let mut parent = self.root(sequence.adapter());
        let chunks = sequence.tokens[..sequence.tokens.len() - 1].as_chunks().0;
        let found = chunks.iter().map_while(|&tokens| {
            let node = self.nodes.get(&(parent, tokens))?;
            parent = node.id;
            Some(node.page.clone())
        });
        found.collect()
    }

    /// Keeps the full pages of `sequence`, which gives up any that are here already for those.
    pub fn keep(&mut self, sequence: &mut Sequence) {
        let (mut parent, now) = (self.root(sequence.adapter()), self.next());
        let chunks = sequence.tokens[..sequence.read].as_chunks().0;
        for (depth, (&tokens, page)) in chunks.iter().zip(&mut sequence.pages).enumerate() {
            let id = self.next();
            let node = self.nodes.entry((parent, tokens));
            let node = node.or_insert_with(|| Node { id, page: page.clone(), depth, used: now });
            (parent, *page, node.used) = (node.id, node.page.clone(), now);
        }
    }

    /// Leaves at most `most` pages that no sequence is using. The least recently used go first, and
    /// of those the deepest, so that no page outlasts its parent.
    pub fn trim(&mut self, most: usize) {
        let age = |node: &Node| (node.used, Reverse(node.depth));
        let mut idle = Vec::from_iter(self.nodes.values().filter(|node| !node.page.is_shared()).map(age));
        if let Some(last) = idle.len().checked_sub(most + 1) {
            let last = *idle.select_nth_unstable(last).1;
            self.nodes.retain(|_, node| node.page.is_shared() || age(node) > last);
        }
    }

    fn root(&mut self, adapter: Option<&Arc<Adapter>>) -> u64 {
        let Some(adapter) = adapter else { return BASE };
        if let Some(&(_, id)) = self.roots.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(adapter)) {
            return id;
        }
        let id = self.next();
        self.roots.retain(|(known, _)| known.strong_count() > 0);
        self.roots.push((Arc::downgrade(adapter), id));
        id
    }

    fn next(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}
