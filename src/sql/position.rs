//! INTO's lists, which a DataNode matches to its result by position and never by name.

use super::Error;
use super::into::Target;
use super::line_up::{are_all_named, find_misplaced};
use super::path::Path;
use super::query::Query;
use crate::cq::{ANY_LEVELS, is_wildcard};

/// How many paths a message lists.
const LISTED_MAX: usize = 8;
/// How many targets it lists.
const TARGETS_LISTED_MAX: usize = 4 * LISTED_MAX;
/// A query with more columns is not compared with its targets.
const COLUMNS_MAX: usize = 1_024;

impl<'a> Query<'a> {
    /// Whether INTO has a list of targets for whatever a wildcard finds.
    pub(super) fn is_by_position(&self) -> bool {
        if self.is_by_name() {
            return false;
        }
        let paths = self.selected_paths();
        let lists = |target: &Target<'_>| target.measurements.len() > self.columns.len();
        if self.aligns_by_device {
            return (self.targets.len() > 1 && self.prefixes.iter().any(Path::has_wildcard))
                || (self.targets.iter().any(lists) && paths.iter().any(Path::has_wildcard));
        }
        let named = self.named_targets();
        let is_fixed = |(target, name): (&Target<'_>, &str)| !target.has_placeholder(name);
        let typed = match self.levels.is_empty() {
            true => self.columns.len() * self.prefixes.len(),
            false => self.columns.len(),
        };
        let has_wildcard = match self.levels.is_empty() {
            true => self.prefixes.iter().chain(paths).any(Path::has_wildcard),
            false => {
                (self.prefixes.iter()).any(|prefix| self.wildcard_in(prefix).is_some())
                    || paths.iter().any(|path| self.splits_level(path))
            }
        };
        named.clone().count() > typed && has_wildcard && named.clone().any(is_fixed)
    }

    pub(super) fn named_targets(&self) -> impl Iterator<Item = (&Target<'a>, &'a str)> + Clone {
        (self.targets.iter()).flat_map(|one| one.measurements.iter().map(move |name| (one, *name)))
    }

    /// The first level of a prefix at which a wildcard can give several columns.
    fn wildcard_in(&self, prefix: &Path) -> Option<usize> {
        let mut levels = prefix.levels.iter().enumerate();
        levels.position(|(place, level)| match &self.levels[..] {
            [] => is_wildcard(level),
            kept if level == ANY_LEVELS => kept.iter().any(|kept| *kept >= place),
            kept => is_wildcard(level) && kept.contains(&place),
        })
    }

    /// Whether a path of SELECT can give several of LEVEL's groups. `count(*)` gives one.
    fn splits_level(&self, path: &Path) -> bool {
        let mut aggregates = self.expressions.aggregates.iter();
        let only_counts = aggregates.all(|name| name.eq_ignore_ascii_case("COUNT"));
        path.has_wildcard() && !(only_counts && path.levels == ["*"])
    }
}

/// A fixed CQ may have a list for a wildcard, as IoTDB's user guide has.
pub(super) fn check(query: &Query<'_>, is_calendar: bool) -> Result<(), Error> {
    if query.is_by_name() {
        return Ok(());
    } else if query.is_by_position() {
        return match is_calendar {
            true => Err(Error::ByPosition(advice(query))),
            false => Ok(()),
        };
    }
    match query.aligns_by_device {
        true => check_devices(query, is_calendar),
        false => check_columns(query),
    }
}

/// A DataNode sorts the devices, whatever their order in FROM.
fn check_devices(query: &Query<'_>, is_calendar: bool) -> Result<(), Error> {
    let typed = Vec::from_iter(query.prefixes.iter().map(|prefix| prefix.levels.join(".")));
    if typed.len() != query.targets.len() || query.selected_paths().iter().any(is_deep) {
        return Ok(());
    }
    let mut sorted = typed.clone();
    sorted.sort();
    if query.reverses_devices() {
        sorted.reverse();
    }
    let targets = (query.targets.iter()).map(|one| series(one, one.measurements[0]));
    let targets = Vec::from_iter(targets);
    let pairs = paired(&sorted, &targets);
    let is_wrong = match are_all_named(&pairs) {
        true => find_misplaced(&pairs).is_some(),
        false => is_calendar,
    };
    match is_wrong && sorted != typed {
        true => Err(Error::OtherOrder(listed(&sorted))),
        false => Ok(()),
    }
}

fn is_deep(path: &Path) -> bool {
    path.levels.len() > 1
}

/// A DataNode gives the first column for all prefixes, and only then the second.
fn check_columns(query: &Query<'_>) -> Result<(), Error> {
    let count = query.columns.len() * query.prefixes.len();
    if query.columns.len() < 2
        || query.prefixes.len() < 2
        || count > COLUMNS_MAX
        || count != query.named_targets().count()
        || query.columns.iter().any(|column| column.paths.len() != 1)
    {
        return Ok(());
    }
    let sources = (query.selected_paths().iter())
        .flat_map(|path| (query.prefixes.iter()).map(|prefix| prefix.join(path).to_string()));
    let sources = Vec::from_iter(sources);
    let targets = Vec::from_iter(query.named_targets().map(|(one, name)| series(one, name)));
    if find_misplaced(&paired(&sources, &targets)).is_none() {
        return Ok(());
    }
    let turned = by_column(query).filter(|turned| {
        let targets = Vec::from_iter(turned.iter().map(|(one, name)| series(one, name)));
        targets.len() == count && find_misplaced(&paired(&sources, &targets)).is_none()
    });
    Err(Error::ColumnOrder(match turned {
        Some(turned) => format!("write {}", into_clause(&turned)),
        None => format!(
            "list the targets of these sources, in this order: {}",
            listed(&sources)
        ),
    }))
}

/// INTO's list with each device's first measurement, then each one's second, and so on. `None`
/// unless each device has one for each column.
fn by_column<'q, 'a>(query: &'q Query<'a>) -> Option<Vec<(&'q Target<'a>, &'a str)>> {
    let mut devices: Vec<(&Target<'a>, Vec<&str>)> = Vec::new();
    for target in Some(&query.targets).filter(|all| all.len() <= COLUMNS_MAX)? {
        match devices
            .iter_mut()
            .find(|(one, _)| one.device == target.device)
        {
            Some((_, names)) => names.extend(&target.measurements),
            None => devices.push((target, target.measurements.clone())),
        }
    }
    let count = query.columns.len();
    let column = |number: usize| {
        devices
            .iter()
            .map(move |(one, names)| (*one, names[number]))
    };
    (devices.iter().all(|(_, names)| names.len() == count))
        .then(|| (0..count).flat_map(column).collect())
}

fn into_clause(targets: &[(&Target<'_>, &str)]) -> String {
    let shown = targets.iter().take(TARGETS_LISTED_MAX);
    let shown = shown.map(|(one, name)| format!("{:.200}({name:.60})", one.device.join(".")));
    let more = (targets.len() > TARGETS_LISTED_MAX).then(|| "…".to_owned());
    format!("INTO {}", Vec::from_iter(shown.chain(more)).join(", "))
}

fn paired<'a>(sources: &'a [String], targets: &'a [String]) -> Vec<(&'a str, &'a str)> {
    Vec::from_iter((sources.iter().zip(targets)).map(|(source, target)| (&**source, &**target)))
}

fn series(target: &Target<'_>, measurement: &str) -> String {
    format!("{}.{measurement}", target.device.join("."))
}

fn listed(paths: &[String]) -> String {
    let shown = paths.iter().take(LISTED_MAX);
    let shown = Vec::from_iter(shown.map(|path| format!("{path:.60}"))).join(", ");
    match paths.len() > LISTED_MAX {
        true => format!("{shown}, …"),
        false => shown,
    }
}

/// What to write in place of a list for a wildcard.
fn advice(query: &Query<'_>) -> String {
    let is_copy = query.columns.iter().all(|column| !column.is_computed);
    let takes_placeholder = query.aligns_by_device || is_copy;
    let example = example(query, takes_placeholder).map(|example| format!(": {example}"));
    let remedy = match takes_placeholder {
        true => "give INTO one target with a placeholder, or name each source",
        false => {
            "give INTO one target that names a level, such as root.out.${3}(total), which takes \
             the SQL port and a login; or name each source, in the order of INTO"
        }
    };
    format!("{remedy}{}", example.unwrap_or_default())
}

/// For targets that differ in one level, which then stands for the one wildcard of FROM.
fn example(query: &Query<'_>, takes_placeholder: bool) -> Option<String> {
    let ([prefix], first) = (&query.prefixes[..], query.targets.first()?) else {
        return None;
    };
    let wildcard = query.wildcard_in(prefix)?;
    let levels = |target: &Target<'_>| Vec::from_iter(target.device.iter().map(|l| l.to_string()));
    let second = query
        .targets
        .iter()
        .find(|one| one.device != first.device)?;
    let (mut device, second) = (levels(first), levels(second));
    let differing = device.iter().zip(&second).position(|(a, b)| a != b)?;
    if takes_placeholder {
        device[differing] = format!("${{{wildcard}}}");
        let measurements = match query.aligns_by_device {
            true => first.measurements.join(", "),
            false => "::".to_owned(),
        };
        return Some(format!(
            "INTO {:.200}({measurements:.200})",
            device.join(".")
        ));
    }
    let mut sources = Vec::new();
    for target in query.targets.iter().take(COLUMNS_MAX) {
        let mut source = prefix.levels.clone();
        source[wildcard] = (*target.device.get(differing)?).to_owned();
        sources.extend(Some(source.join(".")).filter(|source| !sources.contains(source)));
    }
    let turned = by_column(query).filter(|_| query.columns.len() > 1);
    let into = String::from_iter(turned.map(|turned| into_clause(&turned) + " "));
    Some(format!("{into}FROM {}", listed(&sources)))
}
