//! The tree model's `SELECT … INTO`.

use std::ops::Range;

use super::body::Body;
use super::compare::is_same_tree_query;
use super::dialect::{Dialect, Grouping, Outline, Rows, Side};
use super::footprint::footprint_of;
use super::query::Query;
use super::{OnlyError, ReadError, flaws};
use crate::calendar::Precision;
use crate::cq::{Definition, Footprint, Pattern};

pub(super) struct TreeDialect;

impl Dialect for TreeDialect {
    fn body(&self, source: &str, within: Range<usize>) -> Result<Body, ReadError> {
        Body::read_tree(source, within)
    }

    fn outline(&self, definition: &Definition, precision: Precision) -> Outline {
        let query = Query::read(&definition.query_body);
        let query = query.as_ref();
        Outline {
            footprint: footprint_of(&definition.query_body, query),
            rows: match query {
                Some(query) if query.is_pointwise() => Rows::Points,
                Some(query) if query.splits_window => Rows::Buckets {
                    are_limited: query.limits_rows,
                },
                Some(query) if query.is_total() => Rows::Total,
                _ => Rows::Window,
            },
            needs_neighbours: query.map(Query::needs_neighbours),
            filter_at: query
                .map(|one| (one.filter_at.clone()).unwrap_or(one.from_at.end..one.from_at.end)),
            fault: query.and_then(|query| flaws::check(definition, query, precision).err()),
        }
    }

    fn footprint(&self, query_body: &str) -> Footprint {
        footprint_of(query_body, Query::read(query_body).as_ref())
    }

    fn is_same_query(&self, a: &str, b: &str) -> bool {
        is_same_tree_query(a, b)
    }

    fn grouping(&self, query_body: &str) -> Grouping {
        Query::read(query_body).map_or_else(Grouping::default, |query| Grouping {
            has_groups: !query.tags.is_empty() || !query.levels.is_empty(),
            has_no_history: !query.tags.is_empty(),
            may_regroup: !query.tags.is_empty(),
            may_rename_rows: !query.tags.is_empty(),
        })
    }

    fn narrowed(&self, query_body: &str, only: &[Pattern]) -> Result<Vec<Pattern>, OnlyError> {
        (Query::read(query_body).ok_or(OnlyError::Inseparable)?).narrowed(only)
    }

    fn devices_of(&self, query_body: &str, series: &[(Side, &Pattern)]) -> Option<Vec<Pattern>> {
        let query = Query::read(query_body).filter(Query::is_separable)?;
        let each = series.iter().map(|(side, series)| {
            let device = Pattern::of(&[series.split_last().0]);
            match side {
                Side::Source => Some(vec![device]),
                Side::Target => Some(query.devices_behind(&device)).filter(|all| !all.is_empty()),
            }
        });
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    }

    fn restricted(&self, query_body: &str, only: &[Pattern]) -> Result<String, OnlyError> {
        let query = Query::read(query_body).ok_or(OnlyError::Inseparable)?;
        let (devices, mut text) = (query.narrowed(only)?, query_body.to_owned());
        if query.is_separable() {
            let list = Vec::from_iter(devices.iter().map(|one| Pattern::quoted(one.as_str())));
            text.replace_range(query.from_at, &format!(" {} ", list.join(", ")));
        }
        Ok(text)
    }
}
