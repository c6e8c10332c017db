//! `verify`, `--repair` and `recheck` after late, corrected and deleted points.

use std::collections::{BTreeMap, BTreeSet};

use crate::days::dates;
use crate::fixture::{NEW_YORK, SHANGHAI, UTC, hour, ok};
use crate::operator::Rewound;
use crate::readings::{firsts, rows};
use crate::recipe_page::BERLIN;
use crate::support::stand_in::HOUR_MS;
use crate::support::{wait_for, wait_until};

const SITES: [(&str, &str, i64); 3] = [
    ("ber", BERLIN, 70),
    ("nyc", NEW_YORK, 65),
    ("sha", SHANGHAI, 65),
];
/// Each reads the one before.
const LEVELS: [(&str, &str); 4] = [
    ("day", "1day"),
    ("month", "1mo"),
    ("quarter", "3mo"),
    ("year", "1y"),
];
const READING_HOURS: usize = 8;

/// 200 meters in three zones, and a copy of their readings by site, meter and hour.
struct Plant {
    deployment: Rewound,
    readings: BTreeMap<(&'static str, i64), BTreeMap<i64, i64>>,
}

fn edges(level: usize) -> Vec<String> {
    match level {
        0 => dates(["2024-01-01", "2025-01-01"], 1),
        _ => firsts(2024, [1, 3, 12][level - 1], [12, 4, 1][level - 1]),
    }
}

impl Plant {
    fn start() -> Self {
        let (deployment, mut readings) =
            (Rewound::with_login("2025-01-10T12:10:00"), BTreeMap::new());
        for (site, zone, meters) in SITES {
            let hours = (hour(zone, "2024-01-01")..hour(zone, "2025-01-01")).step_by(READING_HOURS);
            let reading = |meter, hour: i64| hour * hour % 1_009 + meter;
            let first = hours.clone().map(|hour| (hour * HOUR_MS, reading(0, hour)));
            ok(deployment
                .data_node(UTC)
                .insert(&format!("root.db.{site}.m0"), first));
            let list =
                |item: &dyn Fn(i64) -> String| Vec::from_iter((1..meters).map(item)).join(", ");
            let (columns, series) = (
                list(&|n| format!("s + {n}")),
                list(&|n| format!("root.db.{site}.m{n}(s)")),
            );
            deployment.execute(&format!(
                "SELECT {columns} INTO {series} FROM root.db.{site}.m0"
            ));
            for meter in 0..meters {
                readings.insert(
                    (site, meter),
                    hours
                        .clone()
                        .map(|hour| (hour, reading(meter, hour)))
                        .collect(),
                );
            }
            let mut source = ("db", "s");
            for (level, period) in LEVELS {
                deployment.execute(&format!(
                    "CREATE CQ {site}_{level} WITH (zone = '{zone}') BEGIN SELECT sum({}) \
                     INTO root.out.{site}.${{3}}(per_{level}) FROM root.{}.{site}.* GROUP BY({period}) ALIGN BY DEVICE END",
                    if source.0 == "db" { "s".to_owned() } else { format!("per_{}", source.1) },
                    source.0
                ));
                source = ("out", level);
            }
            deployment.cli(&[
                "backfill",
                &format!("{site}_day"),
                "--from",
                "2024-01",
                "--to",
                "2025-01",
            ]);
        }
        Self {
            deployment,
            readings,
        }
    }

    fn write(&mut self, site: &'static str, meter: i64, hour: i64, value: i64) {
        let device = format!("root.db.{site}.m{meter}");
        ok(self
            .deployment
            .data_node(UTC)
            .insert(&device, [(hour * HOUR_MS, value)]));
        self.readings
            .get_mut(&(site, meter))
            .unwrap()
            .insert(hour, value);
    }

    fn delete(
        &mut self,
        (site, zone): (&'static str, &str),
        meter: Option<i64>,
        [from, to]: [&str; 2],
    ) {
        let (hours, device) = (
            hour(zone, from)..hour(zone, to),
            meter.map_or("*".to_owned(), |n| format!("m{n}")),
        );
        let (start, end) = (hours.start * HOUR_MS, hours.end * HOUR_MS);
        (self.deployment).execute(&format!(
            "DELETE FROM root.db.{site}.{device}.s WHERE time >= {start} AND time < {end}"
        ));
        for (_, readings) in (self.readings.iter_mut())
            .filter(|((of, n), _)| *of == site && meter.is_none_or(|meter| meter == *n))
        {
            readings.retain(|hour, _| !hours.contains(hour));
        }
    }

    /// The first CQ whose rows are not the sums of the readings.
    fn wrong_cq(&self) -> Option<String> {
        let mut all = SITES
            .iter()
            .flat_map(|site| (0..LEVELS.len()).map(move |level| (site, level)));
        all.find_map(|(&(site, zone, meters), level)| {
            let (name, edges) = (
                LEVELS[level].0,
                Vec::from_iter(edges(level).iter().map(|date| hour(zone, date))),
            );
            let columns =
                Vec::from_iter((0..meters).map(|meter| format!("m{meter}.per_{name}"))).join(", ");
            // The DataNode may not have freed the memory of the queries before.
            let select = format!("SELECT {columns} FROM root.out.{site}");
            let rows = wait_for("the rows", || {
                self.deployment.data_node(UTC).execute(&select).ok()
            });
            let rows = rows.iter().map(|row| {
                (
                    row.time,
                    Vec::from_iter(row.values.iter().map(|value| value.number())),
                )
            });
            let expected = edges.windows(2).filter_map(|pair| {
                let sum = |meter| {
                    self.readings[&(site, meter)]
                        .range(pair[0]..pair[1])
                        .map(|(_, kwh)| *kwh as f64)
                        .reduce(|a, b| a + b)
                };
                let sums = Vec::from_iter((0..meters).map(sum));
                sums.iter()
                    .any(Option::is_some)
                    .then_some((pair[0] * HOUR_MS, sums))
            });
            (!rows.eq(expected)).then(|| format!("{site}_{name}"))
        })
    }
}

#[test]
fn verify_finds_exactly_the_changed_periods_and_a_repair_or_a_recheck_puts_every_level_right() {
    let mut plant = Plant::start();
    assert_eq!(plant.wrong_cq(), None);
    plant.deployment.require_no_finding();

    // A point half a year late, a corrected value, a deleted day and a deleted month.
    let corrected = hour(NEW_YORK, "2024-03-10") + READING_HOURS as i64;
    let old = plant.readings[&("nyc", 7)][&corrected];
    plant.write("ber", 3, hour(BERLIN, "2024-07-04") + 1, 100);
    plant.write("nyc", 7, corrected, old + 1);
    plant.delete(("ber", BERLIN), None, ["2024-10-27", "2024-10-28"]);
    plant.delete(("sha", SHANGHAI), Some(5), ["2024-06-01", "2024-07-01"]);
    let finding = |cq: &str, zone, date: &str, series: String, kind: &str| {
        (
            cq.to_owned(),
            hour(zone, date) * HOUR_MS,
            format!("root.out.{series}.per_day"),
            kind.to_owned(),
        )
    };
    let mut expected = BTreeSet::from([
        finding("ber_day", BERLIN, "2024-07-04", "ber.m3".into(), "differs"),
        finding(
            "nyc_day",
            NEW_YORK,
            "2024-03-10",
            "nyc.m7".into(),
            "differs",
        ),
    ]);
    expected.extend((0..70).map(|meter| {
        finding(
            "ber_day",
            BERLIN,
            "2024-10-27",
            format!("ber.m{meter}"),
            "extra",
        )
    }));
    let june = dates(["2024-06-01", "2024-06-30"], 1);
    expected.extend(
        june.iter()
            .map(|day| finding("sha_day", SHANGHAI, day, "sha.m5".into(), "extra")),
    );
    for _ in 0..2 {
        let cqs = plant.deployment.verify(&[], 1);
        let found = cqs.iter().flat_map(|cq| {
            let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
            let findings = cq["findings"].as_array().unwrap().iter();
            findings.map(move |one| {
                (
                    text(&cq["cq"]),
                    one["start"].as_i64().unwrap(),
                    text(&one["series"]),
                    text(&one["kind"]),
                )
            })
        });
        assert_eq!(BTreeSet::from_iter(found), expected);
    }
    let rows = ok(plant
        .deployment
        .sql_port(UTC)
        .execute("VERIFY CQ nyc_day FROM 2024-03 TO '2024-04'"));
    let cells = Vec::from_iter(
        rows.iter()
            .flat_map(|row| &row.values)
            .filter_map(|value| value.text()),
    );
    let day = hour(NEW_YORK, "2024-03-10")..hour(NEW_YORK, "2024-03-11");
    let right: i64 = plant.readings[&("nyc", 7)]
        .range(day)
        .map(|(_, kwh)| kwh)
        .sum();
    let (stored, right) = (format!("{}.0", right - 1), format!("{right}.0"));
    let period = ["2024-03-10 00:00:00 -05:00", "2024-03-11 00:00:00 -04:00"];
    assert_eq!(
        cells,
        [
            period[0],
            period[1],
            "differs",
            "root.out.nyc.m7.per_day",
            &stored,
            &right,
            "nyc_day"
        ]
    );

    let said = plant.deployment.cli(&["verify", "--repair"]);
    assert_eq!(plant.wrong_cq(), None, "{said}");
    assert!(
        said.contains(
            "sha_day: repaired, and these have followed: sha_month, sha_quarter, sha_year."
        ),
        "{said}"
    );
    let history = plant.deployment.cli(&["history", "sha_month"]);
    assert!(
        history.contains("2024-06-01 to 2024-07-01: deleted 1 row(s) of root.out.sha.m5.per_month"),
        "{history}"
    );
    let changes = plant.deployment.cli(&["changes", "sha_day", "--csv"]);
    assert_eq!(changes.matches("root.out.sha.m5.per_day").count(), 30);

    plant.write("ber", 9, hour(BERLIN, "2024-07-09") + 1, 100);
    plant.write(
        "ber",
        7,
        hour(BERLIN, "2024-12-31") + READING_HOURS as i64,
        5_000,
    );
    plant.delete(("ber", BERLIN), Some(1), ["2024-08-02", "2024-08-03"]);
    plant.delete(("ber", BERLIN), Some(2), ["2024-11-01", "2024-12-01"]);
    plant
        .deployment
        .execute("ALTER CQ ber_day SET (recheck = 7mo)");
    wait_until("the recheck's deletion", || {
        plant
            .deployment
            .select("SELECT per_month FROM root.out.ber.m2")
            .len()
            == 11
    });
    wait_until("every level", || plant.wrong_cq().is_none());
    let history = plant.deployment.cli(&["history", "ber_day"]);
    assert!(
        history.contains(
            "2024-07-09 to 2024-07-10: recheck found 1 wrong row(s) in root.out.ber.m9.per_day"
        ),
        "{history}"
    );
    plant.deployment.await_all_well();
    (plant.deployment).execute("DELETE TIMESERIES root.*.ber.**, root.*.nyc.**, root.*.sha.**");
}

#[test]
fn every_form_of_into_is_followed_to_its_series() {
    let deployment = Rewound::with_login("2024-03-10T12:10:00");
    let january = hour(UTC, "2024-01-05") * HOUR_MS;
    let fill = |time: i64, value: i64| {
        for (device, more) in [("a", 0), ("`b.c`", 10)] {
            let (s, t) = (value + more, value + more + 100);
            deployment.execute(&format!(
                "INSERT INTO root.db.forms.{device}(time, s, `t t`) VALUES ({time}, {s}, {t})"
            ));
        }
    };
    fill(january, 1);
    deployment.execute("CREATE TIMESERIES root.out.f7.rounded WITH DATATYPE=DOUBLE, ENCODING=RLE");
    let (from, by_device) = ("FROM root.db.forms", "GROUP BY(1mo) ALIGN BY DEVICE");
    // 2.0.1 can't read an aligned device after it has flushed only empty rows of it.
    let aligned = if deployment.cq_privilege() == "SYSTEM" {
        "ALIGNED"
    } else {
        ""
    };
    let forms: [(String, &[&str]); 8] = [
        (
            format!(
                "sum(s), max_value(`t t`) AS top INTO root.out.f0(x), {aligned} root.out.`f 0`(`1`) {from}.a GROUP BY(1mo)"
            ),
            &["`f 0`.`1`", "f0.x"],
        ),
        (
            format!("s, `t t` INTO root.out.f1.${{3}}(::) {from}.*"),
            &["f1.`b.c`.`t t`", "f1.`b.c`.s", "f1.a.`t t`", "f1.a.s"],
        ),
        (
            format!("s INTO root.out.f2(copy_${{3}}_${{4}}) {from}.a WHERE s > 0 OR s < 0"),
            &["f2.copy_a_s"],
        ),
        (
            format!("sum(s) INTO root.out.f3.::(count) {from}.* {by_device}"),
            &["f3.`b.c`.count", "f3.a.count"],
        ),
        (
            format!(
                "sum(s) INTO root.out.f4(p), root.out.f4(q) {from}.`b.c`, root.db.forms.a {by_device}"
            ),
            &["f4.p", "f4.q"],
        ),
        (
            format!("* INTO root.out.f5.${{3}}(::) {from}.a ALIGN BY DEVICE"),
            &["f5.a.`t t`", "f5.a.s"],
        ),
        (
            format!(
                "sum(s), __endTime INTO root.out.f6(x) {from}.* GROUP BY(1mo), LEVEL = 2 HAVING count(s) > 0"
            ),
            &["f6.x"],
        ),
        (
            format!("sum(s) / 7 INTO root.out.f7(rounded) {from}.a GROUP BY(1mo)"),
            &["f7.rounded"],
        ),
    ];
    for (number, (body, _)) in forms.iter().enumerate() {
        deployment.execute(&format!(
            "CREATE CQ f{number} RESAMPLE EVERY 1mo BEGIN SELECT {body} END"
        ));
        deployment.backfill(&format!("f{number}"), "2024-01-01", "2024-03-01");
    }
    deployment.require_no_finding();
    let require_findings = |kind: &str| {
        for (cq, (_, series)) in deployment.verify(&["--repair"], 0).iter().zip(&forms) {
            let findings = cq["findings"]
                .as_array()
                .unwrap()
                .iter()
                .inspect(|one| assert_eq!(one["kind"], kind));
            let found =
                BTreeSet::from_iter(findings.map(|one| one["series"].as_str().unwrap().to_owned()));
            assert_eq!(
                found,
                BTreeSet::from_iter(series.iter().map(|name| format!("root.out.{name}")))
            );
        }
    };
    fill(january, 2);
    require_findings("differs");
    deployment.execute("DELETE FROM root.db.forms.**");
    for (cq, (_, series)) in deployment.verify(&["--repair"], 0).iter().zip(&forms) {
        assert_eq!(cq["tally"]["kept"], series.len(), "{cq}");
    }
    // With an earlier history, the deletion is no purge.
    for day in ["2023-09-05", "2023-10-05", "2023-11-05", "2023-12-05"] {
        fill(hour(UTC, day) * HOUR_MS, 1);
    }
    require_findings("extra");
    assert_eq!(
        deployment.select("SELECT ** FROM root.out.f1, root.out.f4, root.out.f6"),
        []
    );
    fill(january, 3);
    require_findings("missing");
    deployment.await_all_well();

    // Without GROUP BY, the last window's figure is at time 0.
    deployment.execute(&format!(
        "CREATE CQ total RESAMPLE EVERY 1mo BEGIN SELECT count(s) INTO root.out.f8(n) {from}.a END"
    ));
    deployment.cli(&["backfill", "total", "--last", "1"]);
    deployment.require_no_finding();
    ok(deployment
        .data_node(UTC)
        .insert("root.db.forms.a", [(hour(UTC, "2024-02-05") * HOUR_MS, 1)]));
    assert!(
        deployment
            .cli(&["verify", "total", "--repair"])
            .contains("stored 0, right 1")
    );
    assert_eq!(
        deployment.select("SELECT n FROM root.out.f8"),
        [(0, vec![1.0])]
    );

    deployment.execute(&format!("CREATE CQ vague RESAMPLE EVERY 1mo BEGIN SELECT s AS t INTO root.out.f9(::) {from}.a ALIGN BY DEVICE END"));
    deployment.backfill("vague", "2024-01-01", "2024-02-01");
    let said = deployment.refuses(&["verify", "vague"]);
    assert!(said.contains("can't tell which series it writes"), "{said}");
}

#[test]
fn one_repair_of_two_writers_succeeds_once_their_reader_has_followed_both() {
    let deployment = Rewound::with_login("2024-02-10T12:10:00Z");
    let january = hour(UTC, "2024-01-01") * HOUR_MS;
    let write = |time, value: i64| {
        for name in ["a", "b"] {
            ok(deployment
                .data_node(UTC)
                .insert(&format!("root.db.pair.{name}"), [(time, value)]));
        }
    };
    write(january, 1);
    for (id, every, query) in [
        (
            "a",
            "1day",
            "sum(s) INTO root.out.pair(a) FROM root.db.pair.a",
        ),
        (
            "b",
            "1day",
            "sum(s) INTO root.out.pair(b) FROM root.db.pair.b",
        ),
        (
            "both",
            "1mo",
            "sum(a) + sum(b) INTO root.out.pair(total) FROM root.out.pair",
        ),
    ] {
        let sql = format!(
            "CREATE CQ pair_{id} RESAMPLE EVERY {every} BEGIN SELECT {query} GROUP BY({every}) END"
        );
        ok(deployment.sql_port(UTC).execute(&sql));
        deployment.backfill(&format!("pair_{id}"), "2024-01-01", "2024-02-01");
    }
    write(january + 1, 10);
    deployment.verify(&["pair_a", "pair_b"], 1);
    deployment.cli(&["verify", "pair_a", "pair_b", "--repair"]);
    assert_eq!(
        rows(&deployment, "root.out.pair.total"),
        [(january, vec![22.0])]
    );
}
