//! The SQL condition that a point's time lies in one of many ranges.

use super::{ALL_TIME, TimeRange};

/// About 50 KB of SQL. Longer calls save little, and much shorter ones read the same pages again.
pub(super) const RANGES_PER_CALL: usize = 1_024;

/// With `false` a DataNode would leave out the buckets, and not count 0 in each.
const NO_TIME: &str = "(time < 0 AND time > 0)";

/// A condition in parentheses, for ranges that are in order, apart and not empty.
///
/// It is a binary search. A DataNode tries a list joined by OR in turn for each point, and a few
/// hundred can overflow its stack. It doesn't apply arithmetic on `time` while it reads.
pub(super) fn time_filter(ranges: &[TimeRange]) -> String {
    let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else {
        return NO_TIME.to_owned();
    };
    let mut sql = format!("(time >= {}", first.start.0);
    // A DataNode lists every time partition up to a bound, and has no memory for this one.
    if last.end != ALL_TIME.end {
        sql += &format!(" AND time < {}", last.end.0);
    }
    leave_out_gaps(ranges, &mut sql);
    sql + ")"
}

/// For a time that is known to lie between the first start and the last end.
fn leave_out_gaps(ranges: &[TimeRange], sql: &mut String) {
    let (earlier, later) = ranges.split_at(ranges.len() / 2);
    if let (Some(before), Some(after)) = (earlier.last(), later.first()) {
        *sql += &format!(" AND (time < {}", before.end.0);
        leave_out_gaps(earlier, sql);
        *sql += &format!(" OR time >= {}", after.start.0);
        leave_out_gaps(later, sql);
        sql.push(')');
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Timestamp;

    fn ranges(count: usize) -> Vec<TimeRange> {
        let range = |n| Timestamp(5 * n - 9)..Timestamp(5 * n - 8 + n % 3);
        (0..count as i64).map(range).collect()
    }

    /// Reads up to a closing parenthesis, with AND before OR.
    fn holds<'a>(words: &mut impl Iterator<Item = &'a str>, time: i64) -> bool {
        let (mut any, mut all) = (false, true);
        loop {
            match words.next() {
                None | Some(")") => return any || all,
                Some("(") => all &= holds(words, time),
                Some("OR") => (any, all) = (any || all, true),
                Some("AND" | "time") => {}
                Some(operator) => {
                    let bound: i64 = words.next().unwrap().parse().unwrap();
                    all &= match operator {
                        "<" => time < bound,
                        ">" => time > bound,
                        ">=" => time >= bound,
                        _ => panic!("{operator}"),
                    };
                }
            }
        }
    }

    #[test]
    fn holds_in_the_ranges_and_nowhere_else() {
        for ranges in (0..20).map(ranges) {
            let sql = time_filter(&ranges).replace('(', "( ").replace(')', " )");
            for time in -12..100 {
                let expected = ranges.iter().any(|range| range.contains(&Timestamp(time)));
                assert_eq!(holds(&mut sql.split(' '), time), expected, "{time}: {sql}");
            }
        }
    }

    #[test]
    fn a_full_call_is_shallow() {
        let sql = time_filter(&ranges(RANGES_PER_CALL));
        let depths = sql.chars().scan(0, |depth, c| {
            *depth += i32::from(c == '(') - i32::from(c == ')');
            Some(*depth)
        });
        assert_eq!(depths.max(), Some(11));
    }

    #[test]
    fn the_end_of_time_is_no_bound() {
        assert_eq!(time_filter(&[Timestamp(3)..ALL_TIME.end]), "(time >= 3)");
    }
}
