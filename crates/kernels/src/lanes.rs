//! Building blocks that vectorise. A sum is kept in a fixed number of lanes, whatever the real
//! vector width, so its order is the same everywhere.

use std::f32::consts::LOG2_E;

const LANES: usize = 32;

/// The sum of `term(a[i], b[i])`.
#[inline(always)]
pub(crate) fn sum2<A: Copy, B: Copy>(a: &[A], b: &[B], term: impl Fn(A, B) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    a_rest.iter().zip(b_rest).fold(reduce(lanes, |x, y| x + y), |sum, (&a, &b)| sum + term(a, b))
}

#[inline(always)]
pub(crate) fn sum(values: &[f32]) -> f32 {
    sum2(values, values, |value, _| value)
}

/// The largest value, ignoring NaN.
#[inline(always)]
pub(crate) fn max(values: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = larger(lanes[lane], chunk[lane]);
        }
    }
    rest.iter().copied().fold(reduce(lanes, larger), larger)
}

/// Out of line because, seeing this tree, the compiler splits the caller's loop into narrow vectors.
#[inline(never)]
fn reduce(mut lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// `e^x` to about 3 parts in 10^7. It is exactly 0 below -87, and stops growing above 88.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding this pushes the fraction out of an f32, leaving the nearest integer in its low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    // ln 2 in two parts, so that the first one's product with that integer is exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let x = if x > 88.0 { 88.0 } else { x };
    let shifted = x.mul_add(LOG2_E, ROUND);
    let power = shifted - ROUND;
    let r = power.mul_add(-LN_2.1, power.mul_add(-LN_2.0, x));
    let mut series: f32 = 1. / 720.;
    for term in [1. / 120., 1. / 24., 1. / 6., 0.5, 1.0, 1.0] {
        series = series.mul_add(r, term);
    }
    let scale = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -87.0 { 0.0 } else { series * scale }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        for x in (-8600..8800).map(|i| i as f32 / 100.0) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert_eq!((exp(0.0), exp(f32::NEG_INFINITY)), (1.0, 0.0));
        assert!(exp(f32::NAN).is_nan());
    }
}
