//! The sources: devices of each kind, with series of each type, and points with holes.

use fastrand::Rng;

use crate::fixture::{Deployment, UTC, hour, ok};
use crate::support::stand_in::HOUR_MS;

/// Each has the same devices.
pub const FAMILIES: [&str; 4] = ["plain", "packed", "templated", "rounded"];
/// Below a site, in the order of their names.
pub const DEVICES: [&str; 5] = ["n.`a.b`", "n.m1", "s.m1", "s.`region`", "s.温度"];
pub const NUMBERS: [&str; 5] = ["s1", "s2", "k", "big", "`type`"];

const SERIES: [(&str, &str); 7] = [
    ("s1", "DOUBLE"),
    ("s2", "FLOAT"),
    ("k", "INT32"),
    ("big", "INT64"),
    ("`type`", "DOUBLE"),
    ("ok", "BOOLEAN"),
    ("note", "TEXT"),
];

pub fn load(deployment: &Deployment) {
    let (mut session, mut rng) = (deployment.data_node(UTC), Rng::with_seed(0));
    let mut execute = |sql: String| drop(ok(session.execute(&sql)));
    let declared = |series: &[(&str, &str)]| {
        Vec::from_iter(series.iter().map(|(name, kind)| format!("{name} {kind}"))).join(", ")
    };
    execute("CREATE DATABASE root.db".to_owned());
    execute(format!(
        "CREATE DEVICE TEMPLATE meter ({})",
        declared(&SERIES)
    ));
    execute("SET DEVICE TEMPLATE meter TO root.db.templated".to_owned());
    for family in FAMILIES {
        for (number, device) in DEVICES.iter().enumerate() {
            let device = format!("root.db.{family}.{device}");
            // One device lacks two series, so that WHERE can rule it out.
            let has = |(name, _): &(&str, &str)| number != 1 || !["k", "ok"].contains(name);
            let series = Vec::from_iter(SERIES.into_iter().filter(has));
            if family == "packed" {
                execute(format!(
                    "CREATE ALIGNED TIMESERIES {device}({})",
                    declared(&series)
                ));
            }
            for (name, kind) in series
                .iter()
                .filter(|_| ["plain", "rounded"].contains(&family))
            {
                let encoding = match (family, *name) {
                    ("rounded", "s1" | "k") => "RLE",
                    ("rounded", "s2" | "big") => "TS_2DIFF",
                    (_, "`type`") => "GORILLA",
                    _ => "PLAIN",
                };
                execute(format!(
                    "CREATE TIMESERIES {device}.{name} WITH DATATYPE={kind}, ENCODING={encoding}"
                ));
            }
            let silent = hour(UTC, "2024-10-24") + 30 * number as i64;
            let hours = hour(UTC, "2024-10-19")..hour(UTC, "2024-11-08");
            let hours = hours.filter(|hour| !(silent..silent + 40).contains(hour));
            let rows = hours.step_by(2 + number % 2).map(|hour| {
                let time = hour * HOUR_MS + rng.i64(0..2) * rng.i64(0..HOUR_MS);
                let values = series
                    .iter()
                    .enumerate()
                    .map(|(place, (_, kind))| match *kind {
                        _ if place > 0 && rng.u8(..8) == 0 => "null".to_owned(),
                        "DOUBLE" | "FLOAT" => format!("{:.5}", rng.f64() * 100.0 - 20.0),
                        "INT32" => rng.i32(-3..20).to_string(),
                        "INT64" => rng.i64(0..1 << 40).to_string(),
                        "BOOLEAN" => rng.bool().to_string(),
                        _ => ["'on'", "'it''s'", "'停'"][rng.usize(..3)].to_owned(),
                    });
                format!("({time}, {})", Vec::from_iter(values).join(", "))
            });
            let names = Vec::from_iter(series.iter().map(|(name, _)| *name)).join(", ");
            let aligned = if family == "packed" { "ALIGNED" } else { "" };
            let rows = Vec::from_iter(rows).join(", ");
            execute(format!(
                "INSERT INTO {device}(time, {names}) {aligned} VALUES {rows}"
            ));
        }
    }
}
