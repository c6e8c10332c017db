//! A seeded statement of the table model, against one hand-written query for each of its periods.

use fastrand::Rng;
use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::{Definition, Value};

use super::is_same;
use super::statements::{SCHEDULES, ZONES};
use crate::fixture::{Deployment, UTC, hour, ok};
use crate::support::stand_in::HOUR_MS;
use crate::tables::{figures, in_tables, insert};

const DATABASE: &str = "drawn";
/// A longer run would take many queries.
const PERIODS_MAX: usize = 40;

/// `PERIOD` and `POINTS` stand for the period and the source, `#` for a field, and `?` for a filter.
#[rustfmt::skip]
const GROUPED: [&str; 9] = [
    "SELECT PERIOD, meter, sum(#) FROM POINTS p ? GROUP BY 1, meter",
    "SELECT PERIOD AS t, site, avg(# * 2) FROM POINTS p ? GROUP BY t, site HAVING count(#) > 2",
    "SELECT PERIOD, 'all', CAST(count(#) AS DOUBLE) FROM POINTS p ? GROUP BY PERIOD",
    "SELECT PERIOD, upper(meter), CAST(max(#) - min(#) AS DOUBLE) FROM POINTS p ? GROUP BY 1, upper(meter)",
    "SELECT PERIOD, meter, CAST(last(#) AS DOUBLE) FROM POINTS p ? GROUP BY 1, 2 ORDER BY 1 DESC",
    "SELECT PERIOD, model, sum(#) FROM (SELECT * FROM POINTS p ?) GROUP BY 1, 2",
    "SELECT PERIOD, meter, sum(# * price) FROM POINTS p JOIN (SELECT meter, price FROM PRICES) q USING (meter) ? GROUP BY 1, 2",
    "WITH m AS (SELECT PERIOD AS t, meter, sum(abs(#)) AS s FROM POINTS p ? GROUP BY 1, 2) SELECT t, meter, s - max(s) OVER (PARTITION BY t) FROM m",
    "SELECT PERIOD, meter, sum(x) FROM (SELECT time, meter, v AS x FROM POINTS p UNION ALL SELECT time, site, CAST(k AS DOUBLE) FROM POINTS p ?) GROUP BY 1, 2",
];
#[rustfmt::skip]
const COPIES: [&str; 3] = [
    "SELECT time, site, sum(#) FROM POINTS p ? GROUP BY time, site",
    "SELECT time, meter, CAST(# AS DOUBLE) * 1.1 FROM POINTS p WHERE site = 's'",
    "SELECT a.time, a.meter, a.v - b.v FROM POINTS a JOIN POINTS b ON a.time = b.time WHERE a.site = 's' AND b.site = 'n' AND b.meter = 'm1'",
];
const FILTERS: [&str; 5] = [
    "",
    "",
    "WHERE # > 5",
    "WHERE k > 3 OR v IS NULL",
    "WHERE meter != 'it''s'",
];

pub fn load(deployment: &Deployment) {
    let (mut session, mut rng) = (
        in_tables(deployment.data_node(UTC), DATABASE),
        Rng::with_seed(0),
    );
    ok(session.execute(
        "CREATE TABLE points (site STRING TAG, meter STRING TAG, model STRING ATTRIBUTE, v DOUBLE FIELD, \"F 2\" FLOAT FIELD, k INT32 FIELD)",
    ));
    ok(session.execute("CREATE TABLE prices (meter STRING TAG, price DOUBLE FIELD)"));
    ok(session
        .execute("INSERT INTO prices (time, meter, price) VALUES (0, 'm1', 0.25), (0, 'a.b', 2)"));
    let devices = [
        "'n', 'm1', 'x'",
        "'s', 'a.b', 'x'",
        "'s', 'it''s', 'y'",
        "'s', '温度', null",
        "null, '', 'y'",
        "'n', null, 'x'",
    ];
    for (number, device) in devices.into_iter().enumerate() {
        let silent = hour(UTC, "2024-10-24") + 30 * number as i64;
        let hours = (hour(UTC, "2024-10-19")..hour(UTC, "2024-11-08"))
            .filter(|hour| !(silent..silent + 40).contains(hour));
        let rows = hours.step_by(2).map(|hour| {
            let v = if rng.u8(..8) == 0 {
                "null".to_owned()
            } else {
                format!("{:.3}", rng.f64() * 100.0 - 20.0)
            };
            format!(
                "({}, {device}, {v}, {}, {})",
                hour * HOUR_MS + rng.i64(0..2),
                rng.u8(..) as f32 / 4.0,
                rng.i32(-3..20)
            )
        });
        insert(
            &mut session,
            "points (time, site, meter, model, v, \"F 2\", k)",
            rows,
        );
    }
}

/// How many figures were compared, or `None` if the statement was refused for its schedule.
pub fn check(deployment: &Deployment, seed: u64) -> Result<Option<usize>, String> {
    let mut rng = Rng::with_seed(seed);
    let (resample, durations, dates) = SCHEDULES[rng.usize(..SCHEDULES.len())];
    let (zone, length) = (
        ZONES[rng.usize(..ZONES.len())],
        durations[rng.usize(..durations.len())],
    );
    let forms = [&GROUPED[..], &COPIES].concat();
    let form = forms[rng.usize(..forms.len())].replace('?', FILTERS[rng.usize(..FILTERS.len())]);
    let form = form.replace('#', ["v", "\"F 2\"", "k"][rng.usize(..3)]);
    let body = form.replace(
        "PERIOD",
        &format!("date_bin({}, time)", length.rsplit(' ').next().unwrap()),
    );
    let sql = format!(
        "CREATE CQ t{seed} RESAMPLE {resample} WITH (zone = '{zone}') BEGIN INSERT INTO t{seed} (time, name, figure) {} END",
        body.replace("POINTS", "points")
            .replace("PRICES", "lookup(prices)")
    );
    let fault = |cause: String| format!("table seed {seed}: {sql}\n{cause:.900}");
    let mut session = in_tables(deployment.sql_port(UTC), DATABASE);
    ok(session.execute(&format!(
        "CREATE TABLE t{seed} (name STRING TAG, figure DOUBLE FIELD)"
    )));
    match session.execute(&sql) {
        Err(refusal)
            if ["This works", "whole GROUP BY bucket"]
                .iter()
                .any(|words| refusal.to_string().contains(words)) =>
        {
            return Ok(None);
        }
        created => created.map_err(|refusal| fault(refusal.to_string()))?,
    };
    let cq = Definition::from_sql(&sql, UTC, Precision::Ms)
        .unwrap()
        .to_cq(Precision::Ms)
        .unwrap();
    let [from, to] = dates.map(|date| {
        cq.schedule()
            .zone()
            .parse_time(date, Precision::Ms)
            .unwrap()
    });
    let windows = cq.windows_within(from, to).unwrap();
    let (id, mut compared) = (format!("t{seed}"), 0);
    for command in ["backfill", "verify"] {
        let done = deployment
            .shim
            .run(&[command, &id, "--from", dates[0], "--to", dates[1]]);
        done.map_err(|error| fault(error.to_string()))?;
    }

    let stored = figures(
        &mut session,
        &format!("SELECT name, time, figure FROM t{seed}"),
    );
    let (mut start, end) = (
        windows.iter().next().unwrap().start,
        windows.last().unwrap().end,
    );
    let mut periods = Vec::new();
    while start < end {
        let next = if form.contains("PERIOD") {
            cq.period_of(start).end.min(end)
        } else {
            end
        };
        periods.push(std::mem::replace(&mut start, next).0..next.0);
    }
    rng.shuffle(&mut periods);
    for period in periods.into_iter().take(PERIODS_MAX) {
        let (start, end) = (period.start, period.end);
        let select = (form
            .replace("PERIOD", &format!("date_bin(1000d, time, {start})"))
            .replace("PRICES", "prices"))
        .replace(
            "POINTS",
            &format!("(SELECT * FROM points WHERE time >= {start} AND time < {end})"),
        );
        let right = figures(
            &mut session,
            &format!("SELECT name, t, figure FROM ({select}) AS q (t, name, figure)"),
        );
        let ours = stored.keys().filter(|(_, time)| period.contains(time));
        for key in right.keys().chain(ours) {
            let [stored, right] =
                [&stored, &right].map(|all| all.get(key).copied().map(Value::Float));
            if !is_same(stored.as_ref(), right.as_ref()) {
                return Err(fault(format!(
                    "{key:?} is {stored:?}, and should be {right:?}"
                )));
            }
        }
        compared += right.len();
    }
    ok(session.execute(&format!("DROP CQ t{seed}")));
    Ok(Some(compared))
}
