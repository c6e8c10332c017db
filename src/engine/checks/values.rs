//! When a stored value counts as the right one.

use crate::iotdb::Value;

/// A DataNode adds numbers up in the order of its files, which a compaction changes.
const RELATIVE_NOISE: f64 = 1e-11;
/// What is left where large numbers cancel out.
const ABSOLUTE_NOISE: f64 = 1e-9;

/// A DataNode converts a result to its target's type, even to text.
pub(super) fn is_same(stored: &Value, right: &Value, is_copy: bool) -> bool {
    match (stored, right) {
        (Value::Int(stored), Value::Int(right)) => stored == right,
        (Value::Text(stored), Value::Text(right)) => stored == right,
        (Value::Bytes(stored), Value::Bytes(right)) => stored == right,
        (Value::Bool(stored), Value::Bool(right)) => stored == right,
        (Value::Text(stored), Value::Bool(right)) => *stored == right.to_string(),
        _ => number(stored).zip(right.number()).is_some_and(|(a, b)| {
            let is_converted = std::mem::discriminant(stored) != std::mem::discriminant(right);
            let is_narrowed =
                is_converted && (a == f64::from(b as f32) || b == f64::from(a as f32));
            // What is copied may be a sum too, but a raw point can be of any size.
            let least = if is_copy { 0.0 } else { ABSOLUTE_NOISE };
            let noise = (RELATIVE_NOISE * a.abs().min(b.abs())).max(least);
            a == b || (a.is_nan() && b.is_nan()) || is_narrowed || (a - b).abs() <= noise
        }),
    }
}

fn number(value: &Value) -> Option<f64> {
    value.number().or_else(|| value.text()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_a_sum_makes_no_difference_and_a_cent_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut readings = Vec::from_iter((0..500_000).map(|_| rng.f64() * 100.0));
        let sum = |readings: &[f64]| Value::Float(readings.iter().sum());
        let first = sum(&readings);
        rng.shuffle(&mut readings);
        assert!(first != sum(&readings) && is_same(&first, &sum(&readings), false));
        readings[0] += 0.01;
        assert!(!is_same(&first, &sum(&readings), false));
    }

    #[test]
    fn each_conversion_is_allowed_for() {
        use Value::{Bool, Float, Int, Text};
        for (stored, right, is_copy, expected) in [
            (Float(1e-13), Float(0.0), false, true),
            (Float(1e-13), Float(0.0), true, false),
            (Float(11_143.004), Float(11_143.004_000_000_004), true, true),
            (Float(f64::NAN), Float(f64::NAN), true, true),
            (Float(f64::INFINITY), Float(1.0), false, false),
            (Float(16_777_216.0), Int(16_777_217), true, true),
            (Int(i64::MAX), Int(i64::MAX - 1), false, false),
            (Text("1.1".into()), Float(1.1_f32.into()), true, true),
            (Text("true".into()), Bool(true), true, true),
            (Text("a".into()), Float(0.0), false, false),
        ] {
            assert_eq!(
                is_same(&stored, &right, is_copy),
                expected,
                "{stored:?} {right:?}"
            );
        }
    }
}
