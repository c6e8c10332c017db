//! The demo's last step: raw data is purged, a reading arrives late, and one figure changes.

use super::compare::{Comparison, compare};
use super::example::Example;
use super::expected::DAY_MS;
use crate::admin::Client;
use crate::engine::{ChangeOutcome, ChangesQuery, LoggedChange};
use crate::lab::{LabError, Session, Shim};

/// Above every other reading.
const LATE_READING: i64 = 9_999;
const MARCH: usize = 2;
const JUNE: usize = 5;
const REASON: &str = "a late reading";

pub struct Correction {
    /// Each command as it is typed, and what it said.
    pub commands: Vec<(String, String)>,
    /// January to June afterwards.
    pub months: Vec<Comparison>,
    /// Whether the log has June's old and new figure, and no other change of a stored one.
    pub is_logged: bool,
}

pub(super) fn correct(
    monthly: &Example,
    shim: &Shim,
    session: &mut Session,
) -> Result<Correction, LabError> {
    let (id, meter, months) = (monthly.id, monthly.meter, &monthly.windows[..=JUNE]);
    let (device, march_16) = (meter.device, months[MARCH].start + 15 * DAY_MS);
    session.execute(&format!("DELETE FROM {device}.s WHERE time < {march_16}"))?;
    session.insert(
        device,
        [(months[JUNE].start + 10 * DAY_MS + 1, LATE_READING)],
    )?;

    let repair = shim.run(&["verify", id, "--repair", "--reason", REASON])?;
    let changes = ["changes", id, "--from", "2024-06", "--to", "2024-07"];
    let commands = vec![
        (format!("verify {id} --repair --reason '{REASON}'"), repair),
        (changes.join(" "), shim.run(&changes)?),
    ];

    let mut rows = monthly.rows(session)?;
    rows.retain(|row| row.time < months[JUNE].end);
    let mut comparisons = compare(meter, months, &rows);
    let june = (comparisons.iter_mut()).find(|row| row.time == months[JUNE].start);
    let highest = &mut june.expect("each window is compared").expected[0];
    let old = std::mem::replace(highest, LATE_READING as f64);
    let is_logged = matches!(&replaced(shim, id)?[..], [only]
        if only.period_start.0 == months[JUNE].start
            && only.outcome == ChangeOutcome::Made
            && only.old == old
            && only.new == LATE_READING as f64);
    Ok(Correction {
        commands,
        months: comparisons,
        is_logged,
    })
}

/// The changes to figures that were stored. A year of months fits into one reply.
fn replaced(shim: &Shim, id: &str) -> Result<Vec<LoggedChange>, LabError> {
    let query = ChangesQuery {
        id: id.to_owned(),
        ..ChangesQuery::default()
    };
    let log = Client::open(&shim.data_dir()).and_then(|client| client.changes(&query));
    let mut log = log.map_err(|error| LabError::Setup(error.to_string()))?;
    log.changes.retain(|change| !change.old.is_null());
    Ok(log.changes)
}
