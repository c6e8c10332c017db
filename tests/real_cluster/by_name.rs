//! Targets that are named after a level, a tag or a field.

use iotdb_cq_shim::internals::lab::{Login, Session};

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{await_rows, hours, rows};
use crate::site::Site;
use crate::support::stand_in::at;
use crate::support::wait_until;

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

/// Meters with these tariffs, and the CQ `name` with January and February of each tariff.
fn tariffs(name: &'static str, meters: &[(&str, &str)]) -> Site {
    let site = Site::at(NOW, name);
    for (meter, tariff) in meters {
        site.load(meter, "2024-01-01", "2024-04-01");
        tag(&site, meter, tariff);
    }
    let (into, from) = (
        format!("root.out.{name}.${{tariff}}(s)"),
        format!("root.db.{name}.**"),
    );
    site.execute(&monthly(name, &into, &from, "TAGS(tariff)"));
    site.backfill(name, "2024-01-01", "2024-03-01");
    site
}

fn tag(site: &Site, meter: &str, tariff: &str) {
    let meter = site.meter(meter);
    site.execute(&format!(
        "ALTER TIMESERIES {meter}.s UPSERT TAGS(tariff = '{tariff}')"
    ));
}

#[test]
fn any_value_of_a_tag_is_one_level() {
    let values = [
        "night.v2 *`",
        "Time",
        "root",
        "T(1",
        "[x",
        "${x}",
        "a)",
        "A+++",
        "a::b",
        "12",
        "峰",
    ];
    let meters = Vec::from_iter((0..values.len()).map(|number| format!("m{number}")));
    let site = tariffs(
        "odd",
        &Vec::from_iter(meters.iter().map(|one| &**one).zip(values)),
    );
    let each = |hours| vec![hours; values.len()];
    let expected = [
        (at("2024-01-01"), each(744.0)),
        (at("2024-02-01"), each(696.0)),
    ];
    assert_eq!(site.select("SELECT s FROM root.out.odd.*"), expected);
    assert_eq!(
        rows(&site, "root.out.odd.`night.v2 %2A```.s"),
        months(&[1, 1])
    );
    site.require_no_finding();
}

#[test]
fn a_meter_that_moves_leaves_the_past_alone() {
    let site = tariffs("moving", &[("a", "day"), ("b", "day"), ("c", "night")]);
    let both = || ["day", "night"].map(|one| rows(&site, &format!("root.out.moving.{one}.s")));
    let refresh = "ALTER CQ moving SET (refresh = 1h)";
    assert_says(&refusal(&mut site.sql_port(UTC), refresh).1, "TAGS");
    site.execute("ALTER CQ moving SET (recheck = 3mo)");
    tag(&site, "b", "night");
    site.skip_to("2024-04-01T00:10:00");
    await_rows(&site, "root.out.moving.day.s", &months(&[2, 2, 1]));
    site.skip_to("2024-04-03T00:10:00");
    wait_until("the recheck to hold its changes", || {
        !site.held("moving").is_empty()
    });
    assert_eq!(both(), [months(&[2, 2, 1]), months(&[1, 1, 2])]);
    site.backfill("moving", "2024-01-01", "2024-03-01");
    assert_eq!(both(), [months(&[1, 1, 1]), months(&[2, 2, 2])]);
}

#[test]
fn no_meter_counts_twice_when_the_last_of_a_tariff_leaves() {
    let site = tariffs("leaving", &[("a", "day"), ("b", "night"), ("c", "old")]);
    let all =
        || ["day", "night", "old"].map(|one| rows(&site, &format!("root.out.leaving.{one}.s")));
    let backfill = ["backfill", "leaving", "--last", "2"];
    site.execute(&format!("DELETE TIMESERIES {}.s", site.meter("c")));
    site.cli(&backfill);
    assert_eq!(all(), [(); 3].map(|()| months(&[1, 1])));

    tag(&site, "b", "day");
    assert_says(&site.refuses(&backfill), "held");
    assert_eq!(all(), [(); 3].map(|()| months(&[1, 1])));
    site.cli(&[&backfill[..], &["--force"]].concat());
    assert_eq!(all(), [months(&[2, 2]), months(&[]), months(&[])]);
}

#[test]
fn a_move_changes_no_period_in_which_a_purge_keeps_a_value() {
    let site = tariffs("halves", &[("a", "day"), ("b", "day")]);
    site.delete("*", "2023-01-01", "2024-02-15");
    tag(&site, "b", "night");
    site.refuses(&["backfill", "halves", "--last", "2"]);
    assert_eq!(
        site.select("SELECT s FROM root.out.halves.*"),
        months(&[2, 2])
    );
}

#[test]
fn a_month_that_left_out_a_meter_without_a_tag_is_a_gap() {
    let site = tariffs("untagged", &[("a", "day")]);
    site.load("new", "2024-03-01", "2024-04-01");
    site.skip_to("2024-04-01T00:10:00");
    site.await_trouble("untagged", "at_risk", "root.db.untagged.new.s has no tag");
    await_rows(&site, "root.out.untagged.day.s", &months(&[1, 1, 1]));
    wait_until("the gap", || {
        site.cli(&["list"]).contains("a series had no tag")
    });
    tag(&site, "new", "day");
    site.await_health("untagged", "incomplete");
    // The meter may have come before the tags were checked for the earlier months.
    site.backfill("untagged", "2024-01-01", "2024-04-01");
    assert_eq!(rows(&site, "root.out.untagged.day.s"), months(&[1, 1, 2]));
    site.await_all_well();
}

#[test]
fn only_force_takes_a_deleted_meter_out_of_past_totals() {
    let site = Site::at(NOW, "retired");
    for meter in ["north.a", "north.b"] {
        site.load(meter, "2024-01-01", "2024-03-01");
    }
    site.execute(&monthly(
        "retired",
        "root.out.retired.${3}(s)",
        "root.db.retired.*.*",
        "LEVEL = 3",
    ));
    site.backfill("retired", "2024-01-01", "2024-03-01");
    site.execute(&format!("DELETE TIMESERIES {}.s", site.meter("north.b")));
    site.execute("ALTER CQ retired SET (recheck = 3mo)");
    wait_until("the recheck to hold its changes", || {
        !site.held("retired").is_empty()
    });
    site.refuses(&["verify", "retired", "--repair"]);
    site.refuses(&["backfill", "retired", "--last", "2"]);
    assert_eq!(rows(&site, "root.out.retired.north.s"), months(&[2, 2]));
    site.cli(&["backfill", "retired", "--last", "2", "--force"]);
    assert_eq!(rows(&site, "root.out.retired.north.s"), months(&[1, 1]));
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
