//! The shim's first format, which has no ledger and only the options of release 0.1.0.

use super::bytes::{BOOLEANS, POLICIES, Reader, Writer};
use super::{Record, RecordState, SnapshotError, envelope};
use crate::calendar::{Index, Precision, Span, Timestamp};
use crate::cq::{AFTER_MAX, CalendarGrouping, Definition, Entry, Ledger, State, Steering};

pub const VERSION: i32 = 1;

pub const STATES: [State; 4] = [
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
            earlier: Vec::new(),
            id,
            sql,
            query_body,
        },
        state: RecordState::Catalog(reader.choice("the state", &STATES)?),
        last_execution: None,
        next: Some(Index(reader.u64("the next index")?)),
        skipped: reader.u64("the count of skipped occurrences")?,
        ledger: Ledger::default(),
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
        ticks: reader.i64(field)?,
    })
}

pub fn write(precision: Precision, entries: &[Entry]) -> Result<Vec<u8>, SnapshotError> {
    let unfit = entries
        .iter()
        .filter(|entry| !holds(&entry.steering) || !entry.definition.earlier.is_empty());
    let unfit_ids = Vec::from_iter(unfit.map(|entry| entry.definition.id.clone()));
    if !unfit_ids.is_empty() {
        return Err(SnapshotError::NewerOptions(unfit_ids));
    }
    let definitions = entries.iter().map(|entry| &entry.definition);
    let with_days = definitions.filter(|definition| definition.has_days());
    let ids_with_days = Vec::from_iter(with_days.map(|definition| definition.id.clone()));
    if !ids_with_days.is_empty() {
        return Err(SnapshotError::Days(ids_with_days));
    }
    envelope::write(VERSION, precision, |writer| {
        writer.length(entries.len())?;
        (entries.iter()).try_for_each(|entry| write_entry(writer, entry))
    })
}

/// Whether no option is set but those that this format has, whichever are added later.
fn holds(steering: &Steering) -> bool {
    let kept = Steering {
        after: steering.after.clone(),
        refresh_ms: steering.refresh_ms,
        pause_cause: steering.pause_cause.clone(),
        // Not an option: the shim looks it up again.
        user_id: steering.user_id,
        ..Steering::default()
    };
    kept == *steering
}

fn write_entry(writer: &mut Writer, entry: &Entry) -> Result<(), SnapshotError> {
    // Taken apart so that a new field can't be left out of backups unnoticed.
    let Definition {
        id,
        sql,
        query_body,
        zone,
        user,
        policy,
        every,
        start_offset,
        end_offset,
        boundary,
        boundary_explicit,
        grouping,
        earlier: _,
    } = &entry.definition;
    for text in [id, sql, query_body, zone, user] {
        writer.text(text)?;
    }
    writer.choice(*policy, &POLICIES);
    write_spans(writer, &[*every, *start_offset, *end_offset]);
    writer.i64(boundary.0);
    writer.choice(*boundary_explicit, &BOOLEANS);
    writer.choice(grouping.is_some(), &BOOLEANS);
    if let Some(grouping) = grouping {
        write_spans(writer, &[grouping.interval, grouping.step]);
        writer.length(grouping.durations_at.start)?;
        writer.length(grouping.durations_at.end)?;
        writer.choice(grouping.one_call, &BOOLEANS);
    }
    writer.choice(entry.state, &STATES);
    writer.u64(entry.progress.next.0);
    writer.u64(entry.progress.skipped);
    write_steering(writer, &entry.steering)
}

fn write_steering(writer: &mut Writer, steering: &Steering) -> Result<(), SnapshotError> {
    let Steering {
        after,
        refresh_ms,
        pause_cause,
        ..
    } = steering;
    writer.length(after.len())?;
    after.iter().try_for_each(|id| writer.text(id))?;
    writer.u64(refresh_ms.unwrap_or(0));
    writer.text(pause_cause.as_deref().unwrap_or_default())
}

fn write_spans(writer: &mut Writer, spans: &[Span]) {
    for span in spans {
        writer.i64(span.months);
        writer.i64(span.ticks);
    }
}
