//! Keys and values in pages of 32 positions, already packed for the tile kernel.
//!
//! Position `p` always sits in slot `p % 32` of its page, so attention sums in the same order
//! however a sequence was batched. Sequences share a prefix by sharing its pages.

use std::sync::Arc;

use super::{Attended, Heads};
use crate::matrix::{Buffer, WIDTH};
use crate::packed::{put_column, put_row};
use crate::path::vectorised;
use crate::{Bf16, Cpu};

/// Positions in a page.
pub const PAGE: usize = WIDTH;

pub struct KvCache {
    pub(super) heads: Heads,
    /// One for each layer and key-value head. A page in it is its keys, then its values.
    slabs: Vec<Buffer<Bf16>>,
    pages: Vec<Page>,
    cursor: usize,
}

/// A claim on a page. The page is free again once every clone is dropped.
#[derive(Clone, Debug)]
pub struct Page(Arc<usize>);

impl Page {
    /// Whether anybody else has a claim on it, apart from the cache that it lies in.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 2
    }
}

/// Where a row's key and value go.
#[derive(Clone, Debug)]
pub struct Slot {
    pub row: usize,
    pub page: Page,
    pub position: usize,
}

impl KvCache {
    pub fn new(heads: Heads, layers: usize) -> Self {
        Self { heads, slabs: vec![Buffer::default(); layers * heads.key_value], pages: Vec::new(), cursor: 0 }
    }

    pub fn layers(&self) -> usize {
        self.slabs.len() / self.heads.key_value
    }

    /// The bytes that one position takes in one layer.
    pub fn bytes_per_position(heads: Heads) -> usize {
        2 * heads.key_value * heads.padded_dim() * size_of::<Bf16>()
    }

    /// The most pages that were ever claimed at once. Their memory is kept.
    pub fn pages(&self) -> usize {
        self.pages.len()
    }

    /// An empty page. Unused slots are multiplied by zero, so they must not hold a stale NaN.
    pub fn allocate(&mut self) -> Page {
        let (page, len) = (self.claim(), self.page_len());
        self.slabs.iter_mut().for_each(|slab| slab[*page.0 * len..][..len].fill(Bf16(0)));
        page
    }

    /// Makes `page` safe to write to, by copying it if another sequence shares it.
    pub fn unshare(&mut self, page: &mut Page) {
        if page.is_shared() {
            let (copy, len) = (self.claim(), self.page_len());
            let source = *page.0 * len..(*page.0 + 1) * len;
            self.slabs.iter_mut().for_each(|slab| slab.copy_within(source.clone(), *copy.0 * len));
            *page = copy;
        }
    }

    fn claim(&mut self) -> Page {
        let count = self.pages.len();
        let mut round = (self.cursor..count).chain(0..self.cursor);
        self.cursor = round.find(|&index| Arc::strong_count(&self.pages[index].0) == 1).unwrap_or(count);
        if self.cursor == count {
            let len = (count + 1) * self.page_len();
            self.slabs.iter_mut().for_each(|slab| _ = slab.first(len));
            self.pages.push(Page(Arc::new(count)));
        }
        self.pages[self.cursor].clone()
    }

    /// A panel of keys `(dim, 32)`, and the blocks of values `(32, dim)`.
    pub(super) fn read(&self, layer: usize, head: usize, page: &Page) -> (&[Bf16], &[Bf16]) {
        let len = self.page_len();
        self.slabs[layer * self.heads.key_value + head][*page.0 * len..][..len].split_at(len / 2)
    }

    fn page_len(&self) -> usize {
        2 * PAGE * self.heads.padded_dim()
    }
}

impl Cpu {
    /// Copies keys and values into one layer of the cache.
    pub fn remember(&self, cache: &mut KvCache, layer: usize, rows: &Attended, slots: &[Slot]) {
        let (heads, len) = (cache.heads, cache.page_len());
        let slabs = &mut cache.slabs[layer * heads.key_value..][..heads.key_value];
        self.for_each(slabs.iter_mut().enumerate(), |(head, slab)| {
            for slot in slots {
                let [key, value] =
                    [&rows.keys, &rows.values].map(|all| &all.row(slot.row)[heads.columns(head)]);
                store(self.path, &mut slab[*slot.page.0 * len..][..len], slot.position % PAGE, key, value);
            }
        });
    }
}

vectorised! {
    fn store(page: &mut [Bf16], slot: usize, key: &[Bf16], value: &[Bf16]) {
        let (keys, values) = page.split_at_mut(page.len() / 2);
        put_column(keys, slot, key);
        put_row(values, slot, value);
    }
}
