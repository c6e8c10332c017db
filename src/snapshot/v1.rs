//! The shim's first format, which has no timeline and only the options of release 0.1.0.
//! It is only read.

use super::bytes::{BOOLEANS, POLICIES, Reader};
use super::{Record, RecordState, SnapshotError};
use crate::calendar::{Index, Span, Timestamp};
use crate::cq::{AFTER_MAX, CalendarGrouping, Definition, State, Steering, Timeline};

pub const VERSION: i32 = 1;

const STATES: [State; 4] = [
    State::Paused,
    State::Active,
    State::Adopting,
    State::HandingBack,
];

pub fn read_record(reader: &mut Reader, id: String) -> Result<Record, SnapshotError> {
    let sql = reader.text("the statement")?;
    let query_body = reader.text("the query body")?;
    Ok(Record {
        definition: Definition {
            zone: reader.text("the zone")?,
            user: reader.text("the user")?,
            policy: reader.choice("the timeout policy", &POLICIES)?,
            every: read_span(reader, "EVERY")?,
            start_offset: read_span(reader, "the start offset")?,
            end_offset: read_span(reader, "the end offset")?,
            boundary: Timestamp(reader.i64("BOUNDARY")?),
            boundary_explicit: reader.choice("the BOUNDARY flag", &BOOLEANS)?,
            grouping: read_grouping(reader, &query_body)?,
            crosses_grid: false,
            time_of_use: None,
            earlier: Vec::new(),
            id,
            sql,
            query_body,
        },
        state: RecordState::Catalog(reader.choice("the state", &STATES)?),
        last_execution: None,
        next: Some(Index(reader.u64("the next index")?)),
        skipped: reader.u64("the count of skipped occurrences")?,
        timeline: Timeline::default(),
        steering: read_steering(reader)?,
    })
}

fn read_steering(reader: &mut Reader) -> Result<Steering, SnapshotError> {
    let field = "the list of CQs to wait for";
    let after = (0..reader.count(field, AFTER_MAX)?).map(|_| reader.text(field));
    Ok(Steering {
        after: after.collect::<Result<_, _>>()?,
        refresh_ms: Some(reader.u64("the pace of refreshes")?).filter(|ms| *ms > 0),
        pause_cause: Some(reader.text("the cause of a pause")?).filter(|cause| !cause.is_empty()),
        ..Steering::default()
    })
}

fn read_grouping(
    reader: &mut Reader,
    query_body: &str,
) -> Result<Option<CalendarGrouping>, SnapshotError> {
    if !reader.choice("the GROUP BY flag", &BOOLEANS)? {
        return Ok(None);
    }
    let interval = read_span(reader, "the GROUP BY interval")?;
    let step = read_span(reader, "the GROUP BY step")?;
    let offset = reader.offset();
    let field = "the place of the GROUP BY durations";
    let [start, end] = [reader.i32(field)?, reader.i32(field)?]
        .map(|position| usize::try_from(position).unwrap_or(usize::MAX));
    if query_body.get(start..end).is_none() {
        let problem = format!("{field} is not in the query body");
        return Err(SnapshotError::malformed(offset, problem));
    }
    Ok(Some(CalendarGrouping {
        interval,
        step,
        durations_at: start..end,
        one_call: reader.choice("the one-call flag", &BOOLEANS)?,
    }))
}

fn read_span(reader: &mut Reader, field: &str) -> Result<Span, SnapshotError> {
    Ok(Span {
        months: reader.i64(field)?,
        days: 0,
        hours: 0,
        ticks: reader.i64(field)?,
    })
}
