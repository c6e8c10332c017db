//! Why a statement or a definition is refused.

use crate::{calendar, cq};

/// The text is not a well-formed statement.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {problem}")]
pub struct ReadError {
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    pub problem: String,
}

impl ReadError {
    pub(super) fn at(text: &str, offset: usize, problem: impl Into<String>) -> Self {
        let (line, before) = line_and_indent(text, offset);
        Self {
            line,
            column: before + 1,
            problem: problem.into(),
        }
    }

    /// The same error in `whole`, of which `part` has the bytes from `start` on, perhaps blanked.
    pub(super) fn moved(self, part: &str, whole: &str, start: usize) -> Self {
        let lines = part.split_inclusive('\n').take(self.line - 1);
        let line_start: usize = lines.map(str::len).sum();
        let before = part[line_start..].chars().take(self.column - 1);
        let offset = line_start + before.map(char::len_utf8).sum::<usize>();
        Self::at(whole, start + offset, self.problem)
    }
}

/// The line of a byte offset, from 1, and the number of characters before it on that line.
pub(super) fn line_and_indent(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let line = before.matches('\n').count() + 1;
    (line, before[line_start..].chars().count())
}

/// A CQ that can't be run rightly.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    #[error(transparent)]
    Calendar(#[from] calendar::Error),
    #[error(transparent)]
    Plan(#[from] cq::Invalid),
    /// A check that stock IoTDB has too, in its words.
    #[error("{0}")]
    Stock(String),
    /// Stock's check, on durations whose order depends on the month.
    #[error(
        "{rule} {longer} doesn't always {relation} {shorter}, as months and days vary in length; {fix}"
    )]
    Unordered {
        rule: &'static str,
        longer: String,
        relation: &'static str,
        shorter: String,
        fix: String,
    },
    #[error("the schedule can't be computed: {0}; check BOUNDARY, EVERY and RANGE")]
    Endless(calendar::Error),
    #[error("the id {0} is a number or a reserved word: put it in back quotes")]
    BareId(String),
    #[error("ids that begin with `cq-shim:` are reserved for the SQL port of cq-shim")]
    ReservedId,
    #[error(
        "GROUP BY time can't be combined with LIMIT or OFFSET in a CQ: \
         a DataNode would write nothing and report success"
    )]
    Paged,
    #[error(
        "a window could hold more than {0} GROUP BY buckets, the limit for a query this long: \
         shorten the query or RANGE, or lengthen the step"
    )]
    TooManyBucketsForBody(u32),
    #[error(
        "FILL(PREVIOUS), FILL(LINEAR), functions such as DIFF and any function that cq-shim \
         doesn't know need the whole window in one query, but {0}; or leave them out, or fill \
         with a constant"
    )]
    NeedsNeighbours(&'static str),
    #[error(
        "the query writes to {}, which it also reads, so its results would mix with the points \
         that they come from: give INTO a measurement or a device that the query doesn't read",
        .0.chars().take(200).collect::<String>()
    )]
    WritesSource(String),
    #[error(
        "a window of RANGE {range} never holds a whole GROUP BY bucket of {interval}, so every row \
         would cover only a part of one: write RESAMPLE EVERY {interval}, or a longer RANGE. To \
         see the unfinished period as well, add WITH (refresh = 1h) on cq-shim's SQL port"
    )]
    NoWholeBucket { interval: String, range: String },
    #[error("no DataNode can run this query, as {0}")]
    NeverRuns(&'static str),
    #[error(
        "with GROUP BY TAGS, windows that overlap would group ended periods again by newer tags: \
         leave RANGE out, and use a delay for late points"
    )]
    Regroups,
    #[error(
        "INTO ignores ORDER BY, so LIMIT, OFFSET, FILL and DIFF would go by rising time. For a \
         period's last point write last_value(s) with GROUP BY time, and for its highest \
         max_value(s); or leave ORDER BY out"
    )]
    OrderIgnored,
    #[error(
        "INTO's list is matched by position, and a DataNode gives what a wildcard finds in an \
         order of its own, so figures would go to the wrong series; {0}"
    )]
    ByPosition(String),
    #[error(
        "INTO's list is matched by position, and a DataNode gives these sources in another order \
         than the list has, so figures would go to the wrong series; list the targets in this \
         order, and FROM too: {0}"
    )]
    OtherOrder(String),
    #[error(
        "INTO's list is matched by position, and a DataNode gives the first column for all of FROM \
         before the second, so figures would go to the wrong series; instead, {0}"
    )]
    ColumnOrder(String),
    #[error(
        "with ALIGN BY DEVICE, FILL(PREVIOUS), FILL(LINEAR) and a function such as diff(sum(s)) \
         take one device's figure for the next device: fill with a constant, or leave ALIGN BY \
         DEVICE out and name each device in FROM and in INTO"
    )]
    MixesDevices,
    #[error(
        "the groups of GROUP BY {0} don't end where windows do, so a group would be split into \
         several rows, or counted twice. Group by time instead, as in GROUP BY(1h). If each window \
         is meant to begin a new group, leave RANGE out and add WITH (cross_grid = true) on \
         cq-shim's SQL port"
    )]
    GroupsCut(String),
    /// A query of the table model, with what to type instead.
    #[error("{0}")]
    Table(String),
    #[error("{fault}. {advice}")]
    Grid {
        fault: cq::GridFault,
        advice: String,
    },
}

impl Error {
    pub(super) fn stock(message: &str) -> Self {
        Self::Stock(message.to_owned())
    }
}
