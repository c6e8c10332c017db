//! A CQ's query as a plain SELECT, and the series to which INTO sends each of its columns.

use std::collections::BTreeMap;
use std::ops::Range;

use super::body::Body;
use super::functions::Aggregation;
use super::into::Target;
use super::line_up::{Misplaced, find_misplaced};
use super::path::{Path, pattern};
use super::query::Query;
use crate::cq::{Pattern, TimeRange};

/// A series that nobody has. A computed column keeps a DataNode from its shortcut for templated
/// devices, which INTO never takes, and which drops columns such as `s*`. This one comes to none.
const NO_COLUMN: &str = ", `cq-shim: no such series` + 0 ";

/// The SELECT that gives the rows which executeCQ writes for `times`.
pub fn select_of(query_body: &str, times: &TimeRange) -> Option<String> {
    select(query_body, &Query::read(query_body)?, times, "")
}

/// The statement that does what executeCQ does for `times`.
pub fn select_into(query_body: &str, times: &TimeRange) -> Option<String> {
    let query = Query::read(query_body)?;
    Some(edited(
        query_body,
        restriction(query_body, &query, times, "")?,
    ))
}

/// The same, computed from the points themselves and never from the statistics of their files.
pub fn select_from_points(query_body: &str, times: &TimeRange) -> Option<String> {
    let query = Query::read(query_body)?;
    let path = &query_body[query.expressions.first_path_at.clone()?];
    // Any filter that a DataNode can't see through will do. Each of these fails in the other case.
    let always = match query.aligns_by_device {
        true => " AND time % 1 = 0".to_owned(),
        false => format!(" AND (({path}) IS NULL OR ({path}) IS NOT NULL)"),
    };
    select(query_body, &query, times, &always)
}

fn select(query_body: &str, query: &Query<'_>, times: &TimeRange, more: &str) -> Option<String> {
    let is_plain = |path: &Path| path.levels.len() == 1 && !path.has_wildcard();
    let may_take_shortcut = query.aligns_by_device
        && !query.expressions.has_aggregate()
        && !query.selected_paths().iter().all(is_plain);
    let into = if may_take_shortcut { NO_COLUMN } else { " " };
    let mut edits = restriction(query_body, query, times, more)?;
    edits.push((query.into_at.clone(), into.to_owned()));
    if let Some(order) = &query.order {
        let kept = match query.reverses_devices() {
            true => " ORDER BY DEVICE DESC ",
            false => " ",
        };
        edits.push((order.at.clone(), kept.to_owned()));
    }
    Some(edited(query_body, edits))
}

/// Bytes of a query, and what takes their place.
pub(super) type Edits = Vec<(Range<usize>, String)>;

/// Restricts a query to `times`, and to the points for which `more` holds.
fn restriction(
    query_body: &str,
    query: &Query<'_>,
    times: &TimeRange,
    more: &str,
) -> Option<Edits> {
    let body = Body::read(query_body, 0..query_body.len()).ok()?;
    let (start, end, mut edits) = (times.start.0, times.end.0, Vec::new());
    let mut insert = |at: usize, text: String| edits.push((at..at, text));
    let filter = format!("time >= {start} AND time < {end}{more}");
    match &query.filter_at {
        Some(at) => {
            insert(at.start, " (".to_owned());
            insert(at.end, format!(") AND {filter} "));
        }
        None => insert(query.from_at.end, format!(" WHERE {filter} ")),
    }
    if let Some(clause) = body.group_by_time {
        insert(clause.durations_at.start, format!("[{start}, {end}), "));
    }
    Some(edits)
}

pub(super) fn edited(query_body: &str, mut edits: Edits) -> String {
    // From the back, so that the positions hold.
    edits.sort_by_key(|(at, _)| (at.start, at.end));
    let mut sql = query_body.to_owned();
    for (at, text) in edits.into_iter().rev() {
        sql.replace_range(at, &text);
    }
    sql
}

/// What a query reads and writes, down to single series.
pub struct Mapping<'a>(Query<'a>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MappingError {
    #[error("its query gives {found} {what}, and its INTO names {named}")]
    Count {
        what: &'static str,
        found: usize,
        named: usize,
    },
    #[error(
        "{0}, because INTO's list is matched by position and its names no longer line up with \
         the series that the wildcard finds; name each source in FROM, or give INTO a placeholder \
         such as ${{2}}"
    )]
    Misplaced(Misplaced),
    #[error("INTO's placeholders give the column {0:.200} no name, or more than one")]
    Unnamed(String),
    #[error(
        "two of its groups or columns would be written to {0}; give INTO a placeholder that tells them apart"
    )]
    Shared(Pattern),
    #[error("cq-shim can't tell which series it writes, because {0}")]
    Unknown(&'static str),
}

impl<'a> Mapping<'a> {
    pub fn read(query_body: &'a str) -> Result<Self, MappingError> {
        let query = Query::read(query_body).filter(|query| !query.expressions.is_ambiguous);
        let query = query.ok_or(MappingError::Unknown("it can't read the query"))?;
        let needs_source = |one: &Target<'_>| {
            one.has_measurement_placeholder()
                || (one.has_device_placeholder() && !query.aligns_by_device)
        };
        if query.targets.is_empty() {
            Err(MappingError::Unknown("the query has no INTO"))
        } else if query.has_alias && !query.is_by_name() && query.targets.iter().any(needs_source) {
            Err(MappingError::Unknown(
                "INTO has placeholders for columns with AS",
            ))
        } else {
            Ok(Self(query))
        }
    }

    pub fn aligns_by_device(&self) -> bool {
        self.0.aligns_by_device
    }

    /// The keys of GROUP BY TAGS.
    pub fn tags(&self) -> &[&str] {
        &self.0.tags
    }

    /// How many columns come first in a result, and say which device or tags a row is for.
    pub fn key_columns(&self) -> usize {
        self.0.tags.len() + usize::from(self.0.aligns_by_device)
    }

    /// Whether its one row is at time 0, and a SELECT tells no time.
    pub fn is_total(&self) -> bool {
        self.0.is_total()
    }

    pub fn is_by_name(&self) -> bool {
        self.0.is_by_name()
    }

    /// Of the column with this heading.
    pub fn aggregation(&self, query_body: &str, heading: &str) -> Aggregation {
        Aggregation::of_column(heading, &query_body[..self.0.into_at.start])
    }

    pub fn has_aggregate(&self) -> bool {
        self.0.expressions.has_aggregate()
    }

    /// Whether INTO has a list of targets for whatever a wildcard finds, in a DataNode's order.
    pub fn is_by_position(&self) -> bool {
        self.0.is_by_position()
    }

    /// Fails if, by their names, some of `targets` are meant for other sources than theirs.
    /// A source is a column's heading, and its device where the result has devices.
    pub fn check_line_up(&self, pairs: &[(String, Pattern)]) -> Result<(), MappingError> {
        let pairs = pairs
            .iter()
            .map(|(source, target)| (&**source, target.as_str()));
        let misplaced = (self.is_by_position()).then(|| find_misplaced(&Vec::from_iter(pairs)));
        (misplaced.flatten()).map_or(Ok(()), |found| Err(MappingError::Misplaced(found)))
    }

    /// Whether the devices must be known beforehand: a result may lack some, or their order counts.
    pub fn needs_devices(&self) -> bool {
        let query = &self.0;
        let has_all = query.splits_window
            && query.filter_at.is_none()
            && !query.has_having
            && !query.limits_rows;
        query.aligns_by_device && !(has_all && query.targets[0].has_device_placeholder())
    }

    /// The paths of the query and of FROM that match none of `series`, each with its patterns.
    pub fn unmatched(&self, series: &[Pattern]) -> Vec<Vec<Pattern>> {
        let query = &self.0;
        let paths = || {
            query
                .expressions
                .relative
                .iter()
                .filter(|path| path.is_exact)
        };
        let by_path =
            paths().map(|path| Vec::from_iter(query.prefixes.iter().map(|at| at.join(path))));
        let by_prefix =
            (query.prefixes.iter()).map(|at| Vec::from_iter(paths().map(|path| at.join(path))));
        let full = query.expressions.full.iter().filter(|path| path.is_exact);
        let groups =
            (by_path.chain(by_prefix)).chain(full.map(|path| vec![Pattern::of(&path.levels)]));
        let matches = |pattern: &Pattern| series.iter().any(|one| pattern.covers(one));
        let mut unmatched =
            Vec::from_iter(groups.filter(|all| !all.is_empty() && !all.iter().any(matches)));
        unmatched.dedup();
        unmatched
    }

    /// The devices of ALIGN BY DEVICE that no condition rules out, and whether each has every
    /// series that the query names.
    pub fn devices(&self, series: &[Pattern]) -> BTreeMap<String, bool> {
        let query = &self.0;
        let mut matched = BTreeMap::<_, Vec<bool>>::new();
        for (number, path) in query.expressions.relative.iter().enumerate() {
            let patterns = Vec::from_iter(query.prefixes.iter().map(|at| at.join(path)));
            for one in series
                .iter()
                .filter(|one| patterns.iter().any(|pattern| pattern.covers(one)))
            {
                let paths = matched.entry(one.split_last().0.to_owned());
                paths.or_insert_with(|| vec![false; query.expressions.relative.len()])[number] =
                    true;
            }
        }
        let is_selected = |paths: &[bool]| {
            (query.columns.iter()).any(|column| !paths[column.paths.clone()].contains(&false))
        };
        matched.retain(|_, paths| {
            is_selected(paths) && query.conditions.iter().all(|need| need.is_met(paths))
        });
        (matched.into_iter())
            .map(|(device, paths)| (device, !paths.contains(&false)))
            .collect()
    }

    /// The target of each column that is written, in the rows that have these `keys`. Those are
    /// number `place.0` of `place.1` in their order.
    pub fn targets_for(
        &self,
        keys: &[&str],
        place: (usize, usize),
        columns: &[&str],
    ) -> Result<Vec<Option<Pattern>>, MappingError> {
        let targets = match keys {
            _ if self.is_by_name() => {
                return columns
                    .iter()
                    .map(|column| self.0.named_target(column, keys))
                    .collect();
            }
            [device] if self.aligns_by_device() => self.targets_of_device(device, place, columns),
            _ => self.targets(columns),
        };
        Ok(targets?.into_iter().map(Some).collect())
    }

    /// The target of each column of a result that is aligned by time.
    pub fn targets(&self, columns: &[&str]) -> Result<Vec<Pattern>, MappingError> {
        let all = &self.0.targets;
        let named = all
            .iter()
            .flat_map(|one| one.measurements.iter().map(move |name| (one, *name)));
        let mut named = Vec::from_iter(named);
        if named.len() == 1 && all[0].has_measurement_placeholder() {
            named = vec![named[0]; columns.len()];
        }
        require_count("column(s)", columns.len(), named.len())?;
        let series = named.into_iter().zip(columns);
        let targets = series.map(|((target, name), column)| literal(target, name, column));
        let targets: Vec<_> = targets.collect::<Result<_, _>>()?;
        if self.is_by_position() {
            let sources = columns.iter().map(|column| (*column).to_owned());
            self.check_line_up(&Vec::from_iter(sources.zip(targets.clone())))?;
        }
        Ok(targets)
    }

    /// The same for one device, which is number `place` of `count` in the order of their names.
    pub fn targets_of_device(
        &self,
        device: &str,
        (place, count): (usize, usize),
        columns: &[&str],
    ) -> Result<Vec<Pattern>, MappingError> {
        let target = match &self.0.targets[..] {
            [only] if only.has_device_placeholder() => only,
            all => {
                require_count("device(s)", count, all.len())?;
                match self.0.reverses_devices() {
                    true => &all[count - 1 - place],
                    false => &all[place],
                }
            }
        };
        let series = |name, column| literal(target, name, &format!("{device}.{column}"));
        if target.has_measurement_placeholder() {
            return columns
                .iter()
                .map(|column| series(target.measurements[0], *column))
                .collect();
        }
        require_count("column(s)", columns.len(), target.measurements.len())?;
        // Such a column is no series, and only its device has a part in the target.
        target
            .measurements
            .iter()
            .map(|name| series(name, "any"))
            .collect()
    }
}

fn require_count(what: &'static str, found: usize, named: usize) -> Result<(), MappingError> {
    match found == named {
        true => Ok(()),
        false => Err(MappingError::Count { what, found, named }),
    }
}

/// A DataNode may take `*` for a wildcard even in back quotes, which a DELETE must never have.
fn literal(target: &Target<'_>, measurement: &str, source: &str) -> Result<Pattern, MappingError> {
    let source = pattern(source)
        .ok()
        .filter(|_| target.has_placeholder(measurement));
    let levels = Vec::from_iter(source.iter().flat_map(Pattern::levels));
    let is_known = source.is_some() || !target.has_placeholder(measurement);
    match &target.series(measurement, &levels)[..] {
        [series] if is_known && !series.as_str().contains('*') => Ok(series.clone()),
        _ => Err(MappingError::Unknown(
            "a name in INTO has no plain spelling",
        )),
    }
}
