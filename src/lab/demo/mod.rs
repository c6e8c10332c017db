//! Monthly and daily CQs on a real, unmodified IoTDB, checked against plain day counting.

mod compare;
mod correction;
mod example;
mod expected;
mod table;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub use self::compare::Comparison;
use self::correction::{Correction, correct};
use self::example::{CqResult, Example, load_zone};
use self::expected::{
    DAILY_ZONE, DAY_MS, HOUR_MS, Meter, ZONE, days_of_clock_changes, month_before, months_of_2024,
    year_2024,
};
use super::{
    Cluster, ClusterOptions, LabError, Login, Row, Session, Shim, ShimOptions, Value, poll,
};
use crate::calendar::{Precision, Timestamp, Zone};

/// How far ahead the live CQ's BOUNDARY lies. The longer ones are for a machine so busy that the
/// statement arrives after it.
const LIVE_LEADS_MS: [i64; 3] = [3_000, 10_000, 60_000];
const LIVE_WAIT_LIMIT: Duration = Duration::from_secs(120);

/// A demo that has run. Its nodes and its shim run on until it is dropped.
pub struct Demo {
    pub results: Vec<CqResult>,
    pub correction: Correction,
    pub login: Login,
    pub shim: Shim,
    pub cluster: Cluster,
}

impl Demo {
    pub const STEPS: usize = 6;

    /// `binary` is the `cq-shim` program. `step` is told the number and the text of each step.
    pub fn run(binary: PathBuf, step: impl Fn(usize, &str)) -> Result<Self, LabError> {
        step(1, "Starting a stock IoTDB: one ConfigNode and one DataNode");
        let mut cluster = Cluster::start(&ClusterOptions::default())?;

        step(
            2,
            "Moving the ConfigNode's port, and putting cq-shim on the old one",
        );
        let mut shim = cluster.put_behind_shim(0, ShimOptions::new(binary))?;
        let login = cluster.root(ZONE);
        shim.set_login(&login.user, &login.password)?;
        shim.restart()?;
        shim.wait_for_open_gate()?;
        let mut session = Session::open(shim.sql_endpoint(), &login)?;

        step(
            3,
            "Loading hourly readings: all of 2024, and the last five weeks",
        );
        let this_hour = now_ms() / HOUR_MS * HOUR_MS;
        let year = Meter {
            device: "root.db.device",
            period: year_2024(),
        };
        let recent = Meter {
            device: "root.db.recent",
            period: this_hour - 35 * DAY_MS..this_hour + 1,
        };
        for meter in [&year, &recent] {
            session
                .insert(meter.device, meter.readings())
                .map_err(|error| LabError::Setup(format!("can't load the readings: {error}")))?;
        }

        step(
            4,
            "Creating monthly and daily CQs through the shim's SQL port, and backfilling 2024",
        );
        let mut examples = Vec::from(backfilled_examples(&year));
        examples.push(daily_example(&year));
        for example in &examples {
            example.create(&mut session)?;
            for windows in example.windows.chunk_by(|a, b| a.end == b.start) {
                let [from, to] =
                    [windows[0].start, windows[windows.len() - 1].end].map(|ms| ms.to_string());
                shim.run(&["backfill", example.id, "--from", &from, "--to", &to])?;
            }
        }

        let of_table = table::run(&year, &shim, Session::open(shim.sql_endpoint(), &login)?)?;
        step(
            5,
            "Creating one that is due in a few seconds, and waiting for the scheduler",
        );
        examples.push(run_live(&recent, &load_zone(ZONE)?, &mut session)?);

        let results = examples.iter().map(|example| example.check(&mut session));
        let mut results = results.collect::<Result<Vec<_>, _>>()?;
        // After the tree model's CQ with its schedule.
        results.splice(2..2, of_table);

        step(
            6,
            "Closing January to April, deleting old readings, adding late ones, and repairing",
        );
        let correction = correct(&examples[0], &shim, &mut session)?;
        Ok(Self {
            results,
            correction,
            login,
            shim,
            cluster,
        })
    }
}

fn now_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}

fn backfilled_examples(meter: &Meter) -> [Example<'_>; 2] {
    [
        Example {
            title: "One row for each calendar month. Stock IoTDB counts every month as 30 days.",
            id: "cq_monthly_spread",
            resample: "EVERY 1mo RANGE 1mo".into(),
            group_by: "1mo",
            zone: ZONE,
            target: "monthly",
            meter,
            windows: months_of_2024(1),
        },
        Example {
            title: "Anchored on the 31st: a shorter month ends on its last day, and the 31st returns.",
            id: "cq_month_end",
            resample: "EVERY 1mo BOUNDARY 2024-01-31T00:00:00+08:00".into(),
            group_by: "1mo",
            zone: ZONE,
            target: "month_end",
            meter,
            windows: months_of_2024(31),
        },
    ]
}

fn daily_example(meter: &Meter) -> Example<'_> {
    Example {
        title: "Local days. When Berlin's clocks change, a day has 23 or 25 hours.",
        id: "cq_daily",
        resample: format!("EVERY 1day WITH (zone = '{DAILY_ZONE}')"),
        group_by: "1day",
        zone: DAILY_ZONE,
        target: "daily",
        meter,
        windows: days_of_clock_changes().concat(),
    }
}

/// Returns once the scheduler has written the row, or should have long ago.
fn run_live<'a>(
    meter: &'a Meter,
    zone: &Zone,
    session: &mut Session,
) -> Result<Example<'a>, LabError> {
    for lead_ms in LIVE_LEADS_MS {
        let due = (now_ms() / 1_000 + 1) * 1_000 + lead_ms;
        let boundary = zone.literal(Timestamp(due), Precision::Ms);
        let example = Example {
            title: "Run by the scheduler just now, over the month that ended at its BOUNDARY.",
            id: "cq_live",
            resample: format!("EVERY 1mo BOUNDARY {boundary}"),
            group_by: "1mo",
            zone: ZONE,
            target: "live",
            meter,
            windows: vec![month_before(due)],
        };
        example.create(session)?;
        if now_ms() < due {
            let is_whole = |row: &Row| row.values.iter().filter_map(Value::number).count() == 2;
            poll(LIVE_WAIT_LIMIT, || {
                example.rows(session).ok()?.into_iter().find(is_whole)
            });
            return Ok(example);
        }
        session.execute(&format!("DROP CQ {}", example.id))?;
        session.execute(&format!(
            "DELETE FROM {}.{}_*",
            meter.device, example.target
        ))?;
    }
    Err(LabError::Setup(
        "this machine is too busy to create a CQ before it is due".into(),
    ))
}
