//! RLE and TS_2DIFF round each point, and keep the unrounded figures in a file's statistics. So an
//! aggregate over the same points changes at a flush, and a stored row differs from its result.

use super::comparison::Difference;
use super::values::is_same;
use super::{CheckError, Checker, unusable};
use crate::cq::Value;

/// A figure that was computed partly from statistics is taken to be no more units than this from
/// one that was computed wholly from them. More would hide a point that came late.
const UNITS_MAX: f64 = 50.0;

#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// The last decimal that is kept.
    unit: f64,
}

impl Checker {
    pub(super) async fn rounding(&self) -> Result<Rounding, CheckError> {
        let decimals = self.sql()?.float_precision().await;
        Ok(Rounding::to(decimals.map_err(unusable)?))
    }
}

impl Rounding {
    /// That which explains the most.
    pub const COARSEST: Self = Self { unit: 1.0 };

    fn to(decimals: u8) -> Self {
        let unit = 10_f64.powi(-i32::from(decimals));
        Self { unit }
    }

    /// Whether `stored` is what a target with this rounding makes of `right`.
    pub fn explains_target(self, stored: &Value, right: &Value) -> bool {
        let is_near = |(a, b): (f64, f64)| {
            (a - b).abs() <= self.unit * 0.500_1 + b.abs() * f64::from(f32::EPSILON) / 2.0
        };
        stored.number().zip(right.number()).is_some_and(is_near)
    }

    /// Whether it has no decimal that this rounding would take away.
    pub fn is_round(self, value: &Value) -> bool {
        let units = value.number().map(|number| number / self.unit);
        units.is_some_and(|units| (units.round() - units).abs() < 1e-3)
    }

    /// Whether the same points of a source with this rounding can have given the stored value.
    /// `from_points` is the right one without statistics.
    pub fn explains_source(self, one: &Difference, from_points: &Value) -> bool {
        if one.stored == *from_points || is_same(&one.stored, from_points, false) {
            return true;
        }
        let numbers = [&one.stored, &one.right, from_points].map(Value::number);
        let [Some(stored), Some(right), Some(rounded)] = numbers else {
            return false;
        };
        // Where the statistics hide no decimal, any difference is a real one.
        let reach = (2.0 * (right - rounded).abs() + self.unit).min(UNITS_MAX * self.unit);
        !is_same(&one.right, from_points, false) && (stored - right).abs() <= reach
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Timestamp;
    use crate::cq::Verdict;

    #[test]
    fn a_flush_is_no_difference_and_a_late_point_is() {
        for (stored, right, from_points, expected) in [
            (123.0, 123.4, 123.0, true),
            (123.2, 123.4, 123.0, true),
            (123.0, 124.634, 124.23, false),
            (918.096, 919.326, 916.35, false),
            (123.0, 123.01, 123.01, false),
        ] {
            let one = Difference {
                time: Timestamp(0),
                stored: Value::Float(stored),
                right: Value::Float(right),
                follows_extra: false,
                verdict: Verdict::Change,
            };
            let is_explained = Rounding::to(2).explains_source(&one, &Value::Float(from_points));
            assert_eq!(is_explained, expected, "{stored} {right}");
        }
    }

    #[test]
    fn a_target_is_as_exact_as_the_setting_says() {
        let (stored, right) = (Value::Float(1.23), Value::Float(1.234));
        assert!(Rounding::to(2).explains_target(&stored, &right));
        assert!(!Rounding::to(4).explains_target(&stored, &right));
    }
}
