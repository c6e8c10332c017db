//! Targets that are named after a level, a tag or a field.

use iotdb_cq_shim::internals::lab::{Login, Session};

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{await_rows, hours, rows};
use crate::site::Site;
use crate::support::stand_in::at;

const NOW: &str = "2024-03-15T00:10:00";
/// The hours of January, February and March 2024.
const HOURS: [f64; 3] = [744.0, 696.0, 744.0];

/// The monthly sums of so many meters, from January on. With none, a month has no row.
fn months(meters: &[u8]) -> Vec<(i64, Vec<f64>)> {
    let row = |(month, &count): (usize, &u8)| {
        let time = at(&format!("2024-{:02}-01", month + 1));
        (count > 0).then(|| (time, vec![HOURS[month] * f64::from(count)]))
    };
    meters.iter().enumerate().filter_map(row).collect()
}

fn monthly(id: &str, into: &str, from: &str, groups: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO {into} FROM {from} GROUP BY(1mo), {groups} END"
    )
}

#[test]
fn each_level_gets_its_total_and_a_new_one_is_picked_up() {
    let site = Site::at(NOW, "lines");
    for meter in ["north.a", "north.b", "south.a", "`1st-row`.a"] {
        site.load(meter, "2024-01-01", "2024-04-01");
    }
    site.execute(&monthly(
        "lines",
        "root.out.lines.${3}(s)",
        "root.db.lines.*.*",
        "LEVEL = 3",
    ));
    site.backfill("lines", "2024-01-01", "2024-03-01");
    site.load("east.a", "2024-03-01", "2024-04-01");
    site.skip_to("2024-04-01T00:10:00");
    for (feeder, meters) in [
        ("north", [2, 2, 2]),
        ("south", [1, 1, 1]),
        ("`1st-row`", [1, 1, 1]),
        ("east", [0, 0, 1]),
    ] {
        await_rows(
            &site,
            &format!("root.out.lines.{feeder}.s"),
            &months(&meters),
        );
    }

    site.write("south.a", "2024-01-10T00:30:00", 100);
    site.cli(&["verify", "lines", "--repair"]);
    let south = "root.out.lines.south.s";
    assert_eq!(
        site.replaced("lines"),
        [(at("2024-01-01"), south.to_owned(), Some(744.0), Some(844.0))]
    );

    // A purge takes the points, and not the figures.
    site.delete("north.*", "2023-01-01", "2024-02-10");
    site.shim
        .command(&["verify", "lines", "--repair"])
        .output()
        .unwrap();
    assert_eq!(rows(&site, "root.out.lines.north.s"), months(&[2, 2, 2]));
}

#[test]
fn a_tag_names_one_level_and_a_meter_that_moves_leaves_the_past_alone() {
    let site = Site::at(NOW, "tariffs");
    let tag = |meter: &str, tariff: &str| {
        let meter = site.meter(meter);
        site.execute(&format!(
            "ALTER TIMESERIES {meter}.s UPSERT TAGS(tariff = '{tariff}')"
        ));
    };
    for (meter, tariff) in [("a", "day"), ("b", "day"), ("c", "night.v2 *`"), ("d", "")] {
        site.load(meter, "2024-01-01", "2024-04-01");
        if !tariff.is_empty() {
            tag(meter, tariff);
        }
    }
    site.execute(&monthly(
        "tariffs",
        "root.out.tariffs.${tariff}(s)",
        "root.db.tariffs.**",
        "TAGS(tariff)",
    ));
    site.execute("ALTER CQ tariffs SET (recheck = 3mo)");
    site.backfill("tariffs", "2024-01-01", "2024-03-01");
    let (day, night) = (
        "root.out.tariffs.day.s",
        "root.out.tariffs.`night.v2 %2A```.s",
    );
    assert_eq!(
        [day, night].map(|one| rows(&site, one)),
        [months(&[2, 2]), months(&[1, 1])]
    );
    assert_eq!(
        site.select("COUNT TIMESERIES root.out.tariffs.**")[0].1,
        [2.0]
    );
    crate::support::wait_until("the meter without a tag to be named", || {
        site.listed("tariffs")
            .to_string()
            .contains("root.db.tariffs.d.s")
    });

    tag("b", "night.v2 *`");
    site.skip_to("2024-04-01T00:10:00");
    await_rows(&site, day, &months(&[2, 2, 1]));
    site.skip_to("2024-04-03T00:10:00");
    crate::support::wait_until("the recheck to hold its changes", || {
        !site.held("tariffs").is_empty()
    });
    assert_eq!(
        [day, night].map(|one| rows(&site, one)),
        [months(&[2, 2, 1]), months(&[1, 1, 2])]
    );
}

#[test]
fn each_field_keeps_its_name_and_a_new_one_is_picked_up() {
    let site = Site::at("2024-01-03T00:10:00", "fields");
    let insert = |meter: &str, field: &str, from, to, factor: i64| {
        let values = hours(UTC, from, to)
            .map(|hour| format!("({}, {})", site.ticks(hour), hour % 24 * factor));
        let (meter, values) = (site.meter(meter), Vec::from_iter(values).join(", "));
        site.execute(&format!(
            "INSERT INTO {meter}(time, {field}) VALUES {values}"
        ));
    };
    insert("a", "volts", "2024-01-01", "2024-01-04", 2);
    insert("b", "amps", "2024-01-01", "2024-01-04", 4);
    site.execute(
        "CREATE CQ fields RESAMPLE EVERY 1day BEGIN SELECT avg(*) INTO root.out.fields.${3}(::) \
         FROM root.db.fields.* GROUP BY(1day) ALIGN BY DEVICE END",
    );
    site.backfill("fields", "2024-01-01", "2024-01-03");
    insert("a", "amps", "2024-01-03", "2024-01-04", 6);
    site.skip_to("2024-01-04T00:10:00");
    for (series, days, mean) in [
        ("a.volts", 1..4, 23.0),
        ("b.amps", 1..4, 46.0),
        ("a.amps", 3..4, 69.0),
    ] {
        let expected = Vec::from_iter(days.map(|day| (at(&format!("2024-01-0{day}")), vec![mean])));
        await_rows(&site, &format!("root.out.fields.{series}"), &expected);
    }
    assert_eq!(
        site.select("COUNT TIMESERIES root.out.fields.**")[0].1,
        [3.0]
    );
    site.require_no_finding();
}

#[test]
fn the_login_writes_nothing_that_the_owner_may_not() {
    let site = Site::at(NOW, "lent");
    site.load("north.a", "2024-01-01", "2024-04-01");
    site.execute("CREATE USER lender 'Long-enough-1'");
    site.execute(&format!(
        "GRANT {} ON root.** TO USER lender",
        site.cq_privilege()
    ));
    site.execute("GRANT READ ON root.db.** TO USER lender");
    let login = Login {
        user: "lender".into(),
        password: "Long-enough-1".into(),
        ..site.cluster.root(UTC)
    };
    let mut owner = ok(Session::open(site.shim.sql_endpoint(), &login));
    let create = monthly(
        "lent",
        "root.out.lent.${3}(s)",
        "root.db.lent.*.*",
        "LEVEL = 3",
    );
    let (code, message) = refusal(&mut owner, &create);
    assert_eq!(code, 803);
    assert_says(
        &message,
        "GRANT WRITE_DATA ON root.out.lent.** TO USER lender",
    );

    site.execute("GRANT WRITE ON root.out.lent.** TO USER lender");
    ok(owner.execute(&create));
    site.backfill("lent", "2024-01-01", "2024-03-01");
    site.execute("REVOKE WRITE_DATA ON root.out.lent.** FROM USER lender");
    site.skip_to("2024-04-01T00:10:00");
    site.await_trouble("lent", "failing", "WRITE_DATA");
    assert_eq!(rows(&site, "root.out.lent.north.s"), months(&[1, 1]));
    site.execute("GRANT WRITE_DATA ON root.out.lent.** TO USER lender");
    await_rows(&site, "root.out.lent.north.s", &months(&[1, 1, 1]));
}

#[test]
fn a_shim_without_a_login_refuses_them() {
    let deployment = Rewound::to(NOW);
    let create = monthly("none", "root.out.none.${2}(s)", "root.db.*", "LEVEL = 2");
    assert_says(
        &refusal(&mut deployment.sql_port(UTC), &create).1,
        "no IoTDB login",
    );
    assert!(!deployment.lists("none"));
}
