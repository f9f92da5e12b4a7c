/// The upper half of an `f32`. Its conversions have no branches, so loops over them vectorise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

impl From<f32> for Bf16 {
    /// Rounds to nearest, ties to even.
    #[inline(always)]
    fn from(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
        Self((if value.is_nan() { f32::NAN.to_bits() } else { rounded } >> 16) as u16)
    }
}

impl From<Bf16> for f32 {
    #[inline(always)]
    fn from(value: Bf16) -> Self {
        Self::from_bits(u32::from(value.0) << 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_round_to_even_and_nan_stays_nan() {
        let round = |bits| Bf16::from(f32::from_bits(bits));
        assert_eq!([0x3f80_8000, 0x3f81_8000, 0x3f80_8001].map(round), [0x3f80, 0x3f82, 0x3f81].map(Bf16));
        assert!(f32::from(round(0x7fff_ffff)).is_nan() && f32::from(round(0x7f80_0001)).is_nan());
    }
}
