//! The demo's CQ of the table model.

use super::compare::compare;
use super::example::{CqResult, load_zone};
use super::expected::{Meter, ZONE, months_of_2024};
use crate::iotdb::Release;
use crate::lab::{LabError, Row, Session, Shim, Value};

const STATEMENT: &str = "CREATE CQ cq_table
RESAMPLE EVERY 1mo BOUNDARY 2024-01-31T00:00:00+08:00
BEGIN
  INSERT INTO monthly (time, meter, high, low)
  SELECT date_bin(1mo, time), meter, max(s), min(s)
  FROM readings
  GROUP BY 1, meter
END";

/// `None` on a release without table CQs.
pub(super) fn run(
    meter: &Meter,
    shim: &Shim,
    mut session: Session,
) -> Result<Option<CqResult>, LabError> {
    let version = session.execute("SHOW VERSION")?;
    if !Release::oldest(version.iter().filter_map(|row| row.values.first()?.text()))
        .inserts_from_queries()
    {
        return Ok(None);
    }
    let rows = Vec::from_iter(
        meter
            .readings()
            .map(|(time, value)| format!("({time},'m1',{value})")),
    );
    for sql in [
        "SET SQL_DIALECT = TABLE",
        "CREATE DATABASE demo",
        "USE demo",
        "CREATE TABLE readings (meter STRING TAG, s INT64 FIELD)",
        "CREATE TABLE monthly (meter STRING TAG, high INT64 FIELD, low INT64 FIELD)",
        &format!(
            "INSERT INTO readings (time, meter, s) VALUES {}",
            rows.join(",")
        ),
        STATEMENT,
    ] {
        session.execute(sql)?;
    }
    shim.run(&[
        "backfill", "cq_table", "--from", "2024-01", "--to", "2025-01",
    ])?;
    let rows = session.execute("SELECT time, high, low FROM monthly")?;
    let rows = rows
        .into_iter()
        .filter_map(|mut row| match row.values.remove(0) {
            Value::Int(time) => Some(Row { time, ..row }),
            _ => None,
        });
    Ok(Some(CqResult {
        title: "The same in the table model, which has no CQs of its own.",
        statement: STATEMENT.to_owned(),
        zone: load_zone(ZONE)?,
        rows: compare(meter, &months_of_2024(31), &Vec::from_iter(rows)),
    }))
}
