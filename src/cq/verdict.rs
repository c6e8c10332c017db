//! What a revision does with one value that differs from what the query gives.

/// All that bears on the value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Case {
    /// Whether there is a stored value to lose.
    pub is_stored: bool,
    /// Whether the computed value comes from one instant, and so can't be partial.
    pub is_copy: bool,
    /// A TTL has cut into the period, even if it was raised since.
    pub is_cut: bool,
    /// The series has rows from before its source's first point, and this period reaches there.
    pub is_purged: bool,
    /// There are signs of a purge or of a deleted series, but no proof.
    pub may_be_purged: bool,
    /// The figure has changed in a way that only late points can explain.
    pub has_grown: bool,
    /// A crash may have lost points, the period's query isn't known, the catalog is older than
    /// the row, or the same change has been made again and again.
    pub is_in_doubt: bool,
    /// The stored value is from before a correction upstream, a crash or a step of the clock.
    pub is_outdated: bool,
    /// It goes by tags, attributes or a lookup, which may have changed since, and nobody has asked for the change.
    pub may_be_regrouped: bool,
    pub is_forced: bool,
    pub is_closed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The stored value is the better one.
    Keep,
    /// Nobody can tell which is. The change is logged, and not made.
    Hold,
    /// The stored value has been billed. The change is logged, and is no fault.
    Adjust,
    Change,
}

impl Case {
    pub fn verdict(self) -> Verdict {
        let lacks_points = self.is_cut || self.is_purged;
        let is_partial = lacks_points && (self.is_stored || !self.is_copy);
        let has_late_points = self.has_grown && !self.is_cut;
        let may_be_partial = is_partial || (self.may_be_purged && self.is_stored);
        if self.is_closed {
            if may_be_partial && !has_late_points {
                Verdict::Keep
            } else {
                Verdict::Adjust
            }
        } else if self.is_forced {
            Verdict::Change
        } else if is_partial {
            // A value that is missing or out of date must show as a gap, as it does after a TTL.
            match self.is_cut || (self.is_stored && !self.is_outdated && !has_late_points) {
                true => Verdict::Keep,
                false => Verdict::Hold,
            }
        } else if self.may_be_regrouped || may_be_partial || (self.is_in_doubt && self.is_stored) {
            Verdict::Hold
        } else {
            Verdict::Change
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_force_replaces_a_stored_value_from_a_source_that_is_not_whole() {
        for bits in 0..128 {
            let [
                is_stored,
                is_copy,
                is_cut,
                is_purged,
                is_in_doubt,
                is_outdated,
                is_forced,
            ] = [1, 2, 4, 8, 16, 32, 64].map(|bit| bits & bit != 0);
            let case = Case {
                is_stored,
                is_copy,
                is_cut,
                is_purged,
                is_in_doubt,
                is_outdated,
                is_forced,
                is_closed: false,
                may_be_purged: false,
                has_grown: false,
                may_be_regrouped: false,
            };
            let closed = Case {
                is_closed: true,
                ..case
            }
            .verdict();
            assert!(
                matches!(closed, Verdict::Keep | Verdict::Adjust),
                "{case:?}"
            );
            let is_whole = !(is_cut || is_purged || is_in_doubt);
            let changes = case.verdict() == Verdict::Change;
            let is_kept = case.verdict() == Verdict::Keep;
            assert!(
                !is_kept || is_cut || (is_stored && !is_outdated),
                "{case:?}"
            );
            if is_stored {
                assert_eq!(changes, is_whole || is_forced, "{case:?}");
            } else {
                assert_eq!(
                    changes,
                    is_copy || is_forced || !(is_cut || is_purged),
                    "{case:?}"
                );
            }
        }
    }
}
