//! A query as one query for each of its columns.

use super::is_same_query;
use super::path::Path;
use super::query::Query;

/// Each column is compared with a copy of the query's text.
const COLUMNS_MAX: usize = 64;

/// Whether `new` writes all that `old` does, with the same values, and more.
pub fn only_adds_columns(old: &str, new: &str) -> bool {
    let (Some(old), Some(new)) = (by_column(old), by_column(new)) else {
        return false;
    };
    let is_kept = |(targets, query): &(String, String)| {
        (new.iter()).any(|other| other.0 == *targets && is_same_query(&other.1, query))
    };
    old.len() < new.len() && old.iter().all(is_kept)
}

/// The targets of each column, and the query that writes only those. `None` if a column's values
/// or targets could depend on the other columns.
fn by_column(query_body: &str) -> Option<Vec<(String, String)>> {
    let query = Query::read(query_body).filter(|query| !query.expressions.is_ambiguous)?;
    let (count, named) = (query.columns.len(), Vec::from_iter(query.named_targets()));
    let are_apart = (query.only_copies || query.expressions.has_aggregate())
        && !(query.has_fill || query.limits_rows || query.is_by_position())
        && !query.selected_paths().iter().any(Path::has_wildcard)
        && !(query.has_alias && query.has_having);
    if !are_apart || !(1..=COLUMNS_MAX).contains(&count) || named.len() % count != 0 {
        return None;
    }
    let columns = query.columns.iter().enumerate().map(|(number, column)| {
        let is_own = |place: &usize| match query.aligns_by_device {
            true => place % count == number,
            false => place / (named.len() / count) == number,
        };
        let own = (0..named.len()).filter(is_own).map(|place| named[place]);
        let own = own.map(|(target, name)| format!("{}({name})", target.device.join(".")));
        let targets = Vec::from_iter(own).join(", ");
        let (column, rest) = (
            &query_body[column.at.clone()],
            &query_body[query.into_at.end..],
        );
        let single = format!("SELECT {column} INTO {targets} {rest}");
        (targets, single)
    });
    Some(columns.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_widened_only_if_the_old_targets_keep_their_values() {
        let one = "sum(s) INTO root.o(d) FROM root.a GROUP BY(1d)";
        let each = "sum(s) INTO root.o.${2}(d) FROM root.a.* ALIGN BY DEVICE";
        let two = "sum(s) INTO root.x(d), root.y(d) FROM root.a, root.b";
        #[rustfmt::skip]
        let cases = [
            (one, "count(s), SUM(s) INTO root.o(c, d) from root.a GROUP BY(1d)", true),
            (one, "count(s), sum(s) INTO root.o(d, c) FROM root.a GROUP BY(1d)", false),
            (one, "sum(s), count(s) INTO root.o(d, c) FROM root.a WHERE s > 0 GROUP BY(1d)", false),
            (one, "sum(t), count(s) INTO root.o(d, c) FROM root.a GROUP BY(1d)", false),
            (one, one, false),
            (each, "sum(s), count(s) INTO root.o.${2}(d, c) FROM root.a.* ALIGN BY DEVICE", true),
            (two, "sum(s), count(s) INTO root.x(d), root.y(d), root.x(c), root.y(c) FROM root.a, root.b", true),
            (two, "sum(s), count(s) INTO root.x(d, c), root.y(d, c) FROM root.a, root.b", false),
            ("s INTO root.o(s) FROM root.a FILL(0)", "s, t INTO root.o(s, t) FROM root.a FILL(0)", false),
        ];
        for (old, new, expected) in cases {
            let [old, new] = [old, new].map(|rest| format!("SELECT {rest}"));
            assert_eq!(only_adds_columns(&old, &new), expected, "{new}");
        }
    }
}
