//! The demo's last step: raw data is purged, two readings arrive late, and only the open month changes.

use super::compare::{Comparison, compare};
use super::example::Example;
use super::expected::DAY_MS;
use crate::admin::Client;
use crate::engine::{ChangeOutcome, ChangesQuery, LoggedChange};
use crate::lab::{LabError, Session, Shim};

/// Above every other reading.
const LATE_READING: i64 = 9_999;
const MARCH: usize = 2;
const APRIL: usize = 3;
const JUNE: usize = 5;
const REASON: &str = "a late reading";

pub struct Correction {
    /// Each command as it is typed, and what it said.
    pub commands: Vec<(String, String)>,
    /// January to June afterwards.
    pub months: Vec<Comparison>,
    /// Whether the log has April's adjustment, June's old and new figure, and no other stored one.
    pub is_logged: bool,
}

pub(super) fn correct(
    monthly: &Example,
    shim: &Shim,
    session: &mut Session,
) -> Result<Correction, LabError> {
    let (id, meter, months) = (monthly.id, monthly.meter, &monthly.windows[..=JUNE]);
    let (device, march_16) = (meter.device, months[MARCH].start + 15 * DAY_MS);
    let close = ["close", id, "--to", "2024-05"];
    let mut commands = vec![(close.join(" "), shim.run(&close)?)];
    session.execute(&format!("DELETE FROM {device}.s WHERE time < {march_16}"))?;
    let late = [APRIL, JUNE].map(|month| (months[month].start + 10 * DAY_MS + 1, LATE_READING));
    session.insert(device, late)?;

    let repair = shim.run(&["verify", id, "--repair", "--reason", REASON])?;
    let changes = ["changes", id, "--from", "2024-06", "--to", "2024-07"];
    let adjustments = ["changes", id, "--adjustments"];
    commands.extend([
        (format!("verify {id} --repair --reason '{REASON}'"), repair),
        (changes.join(" "), shim.run(&changes)?),
        (adjustments.join(" "), shim.run(&adjustments)?),
    ]);

    let mut rows = monthly.rows(session)?;
    rows.retain(|row| row.time < months[JUNE].end);
    let mut comparisons = compare(meter, months, &rows);
    let june = (comparisons.iter_mut()).find(|row| row.time == months[JUNE].start);
    let highest = &mut june.expect("each window is compared").expected[0];
    let old = std::mem::replace(highest, LATE_READING as f64);
    let billed = (comparisons.iter())
        .find(|row| row.time == months[APRIL].start)
        .map(|row| row.expected[0]);
    let logged = replaced(shim, id)?.into_iter();
    let logged = logged.map(|one| {
        (
            one.period_start.0,
            one.outcome,
            one.adjustment,
            one.old.as_f64(),
            one.new.as_f64(),
        )
    });
    let late = Some(LATE_READING as f64);
    let is_logged = logged.eq([
        (months[APRIL].start, ChangeOutcome::Held, true, billed, late),
        (
            months[JUNE].start,
            ChangeOutcome::Made,
            false,
            Some(old),
            late,
        ),
    ]);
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
