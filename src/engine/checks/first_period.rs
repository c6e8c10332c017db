//! A purge that ends inside a series' first period leaves no earlier row to show for it.
//!
//! Its source then looks like a meter that was installed in that period. Only the figure tells: it
//! has shrunk by about the share of the period that has no points.

use super::comparison::Difference;
use crate::calendar::Timestamp;

/// A figure may shrink by so many times more or less than that share, since use is not even.
const UNEVENNESS: f64 = 4.0;

/// `head` has the source's first points, and `end` is that of the periods which hold the first.
pub(super) fn looks_purged(difference: &Difference, head: &[Timestamp], end: Timestamp) -> bool {
    let (Some((stored, right)), [first, .., last]) = (
        difference.stored.number().zip(difference.right.number()),
        head,
    ) else {
        return false;
    };
    let since_start = |time: Timestamp| time.0.saturating_sub(difference.time.0) as f64;
    let pace = last.0.abs_diff(first.0) as f64 / (head.len() - 1) as f64;
    let (lacking, shrunk) = (since_start(*first) / since_start(end), 1.0 - right / stored);
    since_start(*first) > 2.0 * pace
        && (lacking / UNEVENNESS..=lacking * UNEVENNESS).contains(&shrunk)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cq::{Value, Verdict};

    #[test]
    fn a_purge_is_told_from_a_correction_by_how_far_the_figure_shrinks() {
        for (first_point, stored, right, is_purge) in [
            (360, 744.0, 384.0, true),
            (360, 384.0, 389.0, false),
            (360, 384.0, 379.0, false),
            (1, 743.0, 740.0, false),
            (5, 739.0, 400.0, false),
        ] {
            let difference = Difference {
                time: Timestamp(0),
                stored: Value::Float(stored),
                right: Value::Float(right),
                follows_extra: false,
                verdict: Verdict::Change,
            };
            let head = Vec::from_iter((first_point..first_point + 200).map(Timestamp));
            assert_eq!(
                looks_purged(&difference, &head, Timestamp(744)),
                is_purge,
                "{difference:?}"
            );
        }
    }
}
