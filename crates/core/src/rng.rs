/// SplitMix64 (Steele, Lea and Flood, 2014).
///
/// A checkpoint holds no random state: every stream is derived from the run's seed and its place
/// in the run. These numbers are therefore part of the stored format, and must not move with a
/// library's version.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// An independent stream for each path, such as `[seed, step, item, sample]`.
    pub fn at(path: &[u64]) -> Self {
        path.iter().fold(Self(0), |mut rng, part| Self(rng.next_u64() ^ part))
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Uniform in `[-bound, bound]`.
    pub fn within(&mut self, bound: f32) -> f32 {
        (self.unit() * 2.0 - 1.0) as f32 * bound
    }

    /// Uniform in `0..bound`, or 0 if that is empty.
    pub fn below(&mut self, bound: usize) -> usize {
        (self.unit() * bound as f64) as usize
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_is_splitmix64() {
        let mut rng = Rng::new(0);
        assert_eq!([rng.next_u64(), rng.next_u64()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn paths_that_differ_only_in_order_give_different_streams() {
        assert_ne!(Rng::at(&[1, 2]).next_u64(), Rng::at(&[2, 1]).next_u64());
    }

    #[test]
    fn a_shuffle_moves_items_and_loses_none() {
        let sorted: Vec<_> = (0..50).collect();
        let mut items = sorted.clone();
        Rng::new(1).shuffle(&mut items);
        assert_ne!(items, sorted);
        items.sort_unstable();
        assert_eq!(items, sorted);
    }
}
