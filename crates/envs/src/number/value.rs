use num_bigint::BigInt;

/// Keeps the arithmetic cheap on a reply such as `1e999999999`.
const MAX_DIGITS: usize = 1000;

/// An exact fraction, not reduced.
#[derive(Clone, Debug)]
pub(crate) struct Number {
    numerator: BigInt,
    denominator: BigInt,
    /// Written with a percent sign, which the fraction does not take into account.
    pub is_percent: bool,
}

impl Number {
    pub fn whole(value: impl Into<BigInt>) -> Self {
        Self { numerator: value.into(), denominator: 1.into(), is_percent: false }
    }

    /// From the digits on each side of the point.
    pub fn decimal(whole: &str, fraction: &str) -> Option<Self> {
        let digits = Some(format!("{whole}{fraction}")).filter(|digits| digits.len() <= MAX_DIGITS)?;
        Self::whole(digits.parse::<BigInt>().ok()?).shifted(-i32::try_from(fraction.len()).ok()?)
    }

    /// `50%` matches both 50 and 0.5: questions about percentages are answered either way.
    pub fn matches(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.numerator * &other.denominator, &other.numerator * &self.denominator);
        ours == theirs
            || match (self.is_percent, other.is_percent) {
                (true, false) => ours == theirs * 100,
                (false, true) => ours * 100 == theirs,
                _ => false,
            }
    }

    pub fn negated(self) -> Self {
        Self { numerator: -self.numerator, ..self }
    }

    pub fn plus(self, other: &Self) -> Self {
        let numerator = self.numerator * &other.denominator + &other.numerator * &self.denominator;
        Self { numerator, denominator: self.denominator * &other.denominator, ..self }
    }

    pub fn over(self, other: &Self) -> Option<Self> {
        let (numerator, denominator) =
            (self.numerator * &other.denominator, self.denominator * &other.numerator);
        (denominator != BigInt::ZERO).then_some(Self { numerator, denominator, ..self })
    }

    /// Times ten to the power of `places`.
    pub fn shifted(self, places: i32) -> Option<Self> {
        self.over(&Self::whole(10).raised(places.checked_neg()?)?)
    }

    pub fn raised(self, power: i32) -> Option<Self> {
        let size = power.unsigned_abs();
        let bits = self.numerator.bits().max(self.denominator.bits()) * u64::from(size);
        if bits > 4 * MAX_DIGITS as u64 {
            return None;
        }
        let raised =
            Self { numerator: self.numerator.pow(size), denominator: self.denominator.pow(size), ..self };
        if power < 0 { Self::whole(1).over(&raised) } else { Some(raised) }
    }
}
