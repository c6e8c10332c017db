//! A new formula from a period that its statement names.

use std::fs;

use crate::apply::run;
use crate::fixture::{UTC, refusal};
use crate::site::Site;

const MONTHS: [(&str, f64); 5] = [
    ("2024-01-01", 744.0),
    ("2024-02-01", 696.0),
    ("2024-03-01", 744.0),
    ("2024-04-01", 720.0),
    ("2024-05-01", 744.0),
];

fn priced(site: &Site, price: u8, options: &str) -> String {
    (site.statement("month", "1mo", None))
        .replace("CREATE CQ", "CREATE OR REPLACE CQ")
        .replace(
            "BEGIN SELECT sum(s)",
            &format!("WITH ({options}) BEGIN SELECT sum(s) * {price}"),
        )
}

#[track_caller]
fn has_prices(site: &Site, meter: &str, prices: &[f64]) {
    let rows = MONTHS
        .iter()
        .zip(prices)
        .map(|((month, hours), price)| (*month, hours * price));
    site.has("month", meter, &Vec::from_iter(rows));
}

#[test]
fn each_month_keeps_the_price_that_is_effective_for_it() {
    let site = Site::at("2024-04-10", "effective");
    site.load("a", "2024-01-01", "2024-06-01");
    site.roll_up("2024-01-01", "2024-04-01");
    site.cli(&["close", "month", "--to", "2024-02"]);
    let (_, cause) = refusal(
        &mut site.sql_port(UTC),
        &priced(&site, 2, "effective = 2024-01-01"),
    );
    assert!(cause.contains("are closed; run REOPEN CQ"), "{cause}");

    site.execute(&priced(&site, 2, "effective = 2024-03-01"));
    site.await_all_well();
    has_prices(&site, "a", &[1.0, 1.0, 2.0]);
    site.has("quarter", "a", &[("2024-01-01", 2_928.0)]);
    assert_eq!(site.log("month").last().unwrap()["cause"], "effective");

    site.execute(&priced(&site, 3, "effective = 2024-05-01"));
    let folder = tempfile::tempdir().unwrap();
    let (dump, file) = (run(&site, &["dump"], 0).0, folder.path().join("all.sql"));
    assert!(
        dump.contains("effective = '2024-05-01 00:00:00 +00:00'"),
        "{dump}"
    );
    fs::write(&file, dump).unwrap();
    run(&site, &["apply", "--dry-run", file.to_str().unwrap()], 0);

    site.skip_to("2024-06-10");
    site.await_all_well();
    site.load("new", "2024-02-01", "2024-06-01");
    site.cli(&["backfill", "month", "--last", "5", "--force"]);
    has_prices(&site, "a", &[1.0, 1.0, 2.0, 2.0, 3.0]);
    let new = [
        ("2024-02-01", 696.0),
        ("2024-03-01", 1_488.0),
        ("2024-04-01", 1_440.0),
        ("2024-05-01", 2_232.0),
    ];
    site.has("month", "new", &new);
    site.verify(&["month"], 0);

    // The new CQ doesn't know the earlier prices.
    site.execute("DROP CQ month");
    site.execute(&priced(
        &site,
        3,
        "effective = 2024-05-01, since = 2024-01-01",
    ));
    assert!(
        site.refuses(&["backfill", "month", "--last", "3"])
            .contains("has no query for")
    );
    site.cli(&["wait", "month", "--to", "2024-06"]);
    has_prices(&site, "a", &[1.0, 1.0, 2.0, 2.0, 3.0]);
}
