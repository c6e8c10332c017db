//! Two CQs that are each valid, and can't both be right.

use super::{Creation, IfExists, Statement, footprint, quote_id};
use crate::calendar::{Span, Timestamp};
use crate::cq::{Cq, Crossing, Definition, Footprint, Model, Pattern, Timing};

const NOT_NESTED: &str = "the periods don't nest";
const OVERWRITES: &str = "one would overwrite the other's rows";

/// The cause, with what to type instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Clash(String);

impl Clash {
    /// Whether a refusal is one of these, which a change to the other CQ can end.
    pub fn is_in(message: &str) -> bool {
        message.contains(NOT_NESTED) || message.contains(OVERWRITES)
    }

    /// Both write to `target`. They may if they have the same query, or are fixed, as on stock.
    pub fn of_writers(new: &Definition, other: &Definition, target: &Pattern) -> Option<Self> {
        let clashes = (new.is_calendar() || other.is_calendar() || new.model() == Model::Table)
            && other.id != new.id
            && !other.has_query_of(new);
        let elsewhere = match new.model() {
            Model::Tree => "give INTO another series",
            Model::Table => "write other fields, give each CQ its own value in a tag",
        };
        clashes.then(|| { Self(format!( "CQ {} writes {target} already, and {OVERWRITES}: {elsewhere}, or replace or drop that CQ",
                other.id
            ))
        })
    }

    /// The same as [`Self::of_periods`] for one of the ConfigNode's CQs, as a reader or a source.
    /// Only its text is known, so its zone is taken to be ours.
    pub fn with_stock(
        ours: &Cq,
        paths: &Footprint,
        stock_sql: &str,
        now: Timestamp,
    ) -> Option<Self> {
        let statement = Statement::read_stock(stock_sql).ok()?;
        let theirs = footprint(statement.query_body());
        let (reads, feeds) = (paths.reads(&theirs), theirs.reads(paths));
        if !(reads || feeds) || !statement.tells_its_times() {
            return None;
        }
        let theirs = statement.define_as_stock(&Creation {
            zone: &ours.definition().zone,
            user: &ours.definition().user,
            precision: ours.precision(),
            now,
            min_every: None,
        })?;
        let theirs = theirs.to_cq(ours.precision()).ok()?;
        let pairs = [(reads, ours, &theirs), (feeds, &theirs, ours)].into_iter();
        (pairs.filter(|(is_linked, ..)| *is_linked))
            .find_map(|(_, reader, source)| Self::of_periods(reader, source, now))
    }

    /// `reader` reads the rows of `source`, and from `now` on its periods cut through them.
    pub fn of_periods(reader: &Cq, source: &Cq, now: Timestamp) -> Option<Self> {
        let Crossing { edge, period } = reader.cut_through(source, now)?;
        let (zone, precision) = (reader.schedule().zone(), reader.precision());
        let [at, start, end] = [edge, period.start, period.end].map(|t| zone.format(t, precision));
        let (ours, theirs) = (quote_id(reader.id()), quote_id(source.id()));
        if reader.definition().time_of_use.is_some() && reader.period_of(edge).start != edge {
            return Some(Self(format!(
                "{NOT_NESTED}: the time of use of CQ {ours} has an edge at {at}, but it reads the rows of CQ {theirs}, one of which covers {start} to {end} and would count wholly or not at all. Let it read finer rows or the raw points, or give it WITH (cross_grid = true)"
            )));
        }
        let working = match reader.definition().is_calendar() {
            true => source_that_fits(reader, source, edge, now),
            false => reader_that_fits(reader, source, period.start, now),
        };
        let working = working.map(|sql| format!(" This works on cq-shim's SQL port: {sql}"));
        Some(Self(format!(
            "{NOT_NESTED}: CQ {ours} begins one at {at}, but it reads the rows of CQ {theirs}, one \
             of which covers {start} to {end} and would count wholly for the period before. If \
             you mean that, give CQ {ours} WITH (cross_grid = true).{}",
            working.unwrap_or_default()
        )))
    }
}

/// Its schedule in the zone of `other` and by local days: from midnight, and from `edge`.
fn moved(timing: &Timing, other: &Cq, edge: Timestamp) -> [Timing; 2] {
    let local = Timing {
        zone: other.definition().zone.clone(),
        boundary: Timestamp(0),
        boundary_explicit: false,
        ..timing.in_days(other.precision())
    };
    let from_edge = Timing {
        boundary: edge,
        boundary_explicit: true,
        ..local.clone()
    };
    [local, from_edge]
}

fn source_that_fits(reader: &Cq, source: &Cq, edge: Timestamp, now: Timestamp) -> Option<String> {
    let (typed, day) = (source.timing(), Span::new(0, 1, 0));
    let daily = Timing {
        group_by: Some([day; 2]),
        ..typed.tiled(day)
    };
    let mut candidates = [typed, daily]
        .into_iter()
        .flat_map(|one| moved(&one, reader, edge));
    let fits = |source: Cq| reader.cut_through(&source, now).is_none();
    let timing = candidates.find(|timing| source.retimed(timing, now).is_some_and(fits))?;
    Some(source.statement_with(&timing, IfExists::Replace))
}

fn reader_that_fits(reader: &Cq, source: &Cq, edge: Timestamp, now: Timestamp) -> Option<String> {
    let mut candidates = moved(&reader.timing(), source, edge).into_iter();
    let fits = |reader: Cq| reader.cut_through(source, now).is_none();
    let timing = candidates.find(|timing| reader.retimed(timing, now).is_some_and(fits))?;
    Some(reader.statement_with(&timing, IfExists::Replace))
}
