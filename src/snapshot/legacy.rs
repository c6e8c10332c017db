//! The file that every released ConfigNode writes. It has no magic, version or checksum.

use super::bytes::{BOOLEANS, POLICIES, Reader, Writer};
use super::{Record, RecordState, SnapshotError};
use crate::calendar::{Index, Span, Timestamp};
use crate::cq::{Definition, Entry, Model, State, Steering, Timeline};

pub fn read(reader: &mut Reader) -> Result<Vec<Record>, SnapshotError> {
    reader.entries(read_record)
}

fn read_record(reader: &mut Reader, id: String) -> Result<Record, SnapshotError> {
    let every = Span::fixed(reader.i64("EVERY")?);
    let boundary = reader.i64("BOUNDARY")?;
    let start_offset = Span::fixed(reader.i64("the start offset")?);
    let end_offset = Span::fixed(reader.i64("the end offset")?);
    let policy = reader.choice("the timeout policy", &POLICIES)?;
    let query_body = reader.text("the query body")?;
    let sql = reader.text("the statement")?;
    reader.text("the token")?;
    let states = [RecordState::Inactive, RecordState::Catalog(State::Active)];
    Ok(Record {
        definition: Definition {
            id,
            sql,
            query_body,
            zone: reader.text("the zone")?,
            user: reader.text("the user")?,
            policy,
            every,
            start_offset,
            end_offset,
            boundary: Timestamp(boundary),
            boundary_explicit: false,
            grouping: None,
            crosses_grid: false,
            time_of_use: None,
            earlier: Vec::new(),
        },
        state: reader.choice("the state", &states)?,
        last_execution: Some(Timestamp(reader.i64("the last execution time")?)),
        next: None,
        skipped: 0,
        timeline: Timeline::default(),
        steering: Steering::default(),
    })
}

pub fn write(entries: &[Entry]) -> Result<Vec<u8>, SnapshotError> {
    let definitions = entries.iter().map(|entry| &entry.definition);
    let calendar = definitions.filter(|one| one.is_calendar() || one.model() == Model::Table);
    let calendar_ids: Vec<_> = calendar.map(|definition| definition.id.clone()).collect();
    if !calendar_ids.is_empty() {
        return Err(SnapshotError::CalendarCqs(calendar_ids));
    }
    let mut writer = Writer::default();
    writer.length(entries.len())?;
    for entry in entries {
        write_entry(&mut writer, entry)?;
    }
    Ok(writer.0)
}

fn write_entry(writer: &mut Writer, entry: &Entry) -> Result<(), SnapshotError> {
    let definition = &entry.definition;
    let last_execution = fixed_execution_before(definition, entry.progress.next)
        .ok_or_else(|| SnapshotError::entry(&definition.id, "its progress is out of range"))?;
    writer.text(&definition.id)?;
    writer.i64(definition.every.ticks);
    writer.i64(definition.boundary.0);
    writer.i64(definition.start_offset.ticks);
    writer.i64(definition.end_offset.ticks);
    writer.choice(definition.policy, &POLICIES);
    writer.text(&definition.query_body)?;
    writer.text(&definition.sql)?;
    // A ConfigNode only ever compares this field with itself.
    writer.text(&entry.token.0.simple().to_string())?;
    writer.text(&definition.zone)?;
    writer.text(&definition.user)?;
    writer.choice(entry.state != State::Paused, &BOOLEANS);
    writer.i64(last_execution.0);
    Ok(())
}

/// One EVERY before occurrence `next` of a CQ whose EVERY is elapsed time.
pub fn fixed_execution_before(definition: &Definition, next: Index) -> Option<Timestamp> {
    let elapsed = (i128::from(next.0) - 1).checked_mul(definition.every.ticks.into())?;
    let ticks = elapsed.checked_add(definition.boundary.0.into())?;
    i64::try_from(ticks).ok().map(Timestamp)
}
