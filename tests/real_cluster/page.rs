//! The status page in a real browser, held against the rows in IoTDB.

use std::fs;

use iotdb_cq_shim::internals::admin::Contact;

use crate::assert_says;
use crate::readings::{await_rows, rows};
use crate::site::Site;
use crate::support::browser::Browser;
use crate::support::stand_in::at;

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn cells_the_chart_and_the_changes_tell_what_is_stored() {
    let site = Site::at("2024-07-02T12:01:00", "shown");
    for meter in ["a", "b", "c", "d", "e", "f"] {
        site.load(meter, "2024-01-01", "2024-04-01");
    }
    // April has no reading, and only the last meter has one in May.
    site.load("f", "2024-05-01", "2024-05-02");
    site.load("a", "2024-06-01", "2024-07-01");
    site.roll_up("2024-01-01", "2024-07-01");
    site.cli(&["close", "month", "--to", "2024-03"]);
    site.write("a", "2024-02-10T00:30:00", 5);
    site.write("a", "2024-03-10T00:30:00", 1_000);
    site.cli(&[
        "verify",
        "month",
        "--repair",
        "--reason",
        "<b>read again</b>",
    ]);

    let (browser, data_dir) = (Browser::start(), site.shim.data_dir());
    let admin = Contact::read(&data_dir).unwrap().admin;
    browser.emulate(1280, "light");
    browser.open(&format!("http://{admin}/cq?id=month"));
    let words = [
        "closed", "adjusted", "revised", "no rows", "final", "final", "coming", "coming",
    ];
    assert_eq!(browser.texts(".cell .result"), words);
    assert_eq!(browser.texts("#chain a"), ["month", "quarter"]);
    assert!(!browser.texts("body")[0].contains("1744"));
    for path in ["figures", "changes"] {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        let refused = agent.get(format!("http://{admin}/{path}?id=month")).call();
        assert!(
            matches!(refused, Err(ureq::Error::StatusCode(401))),
            "{path}"
        );
    }

    let token = fs::read_to_string(data_dir.join("admin.token")).unwrap();
    browser.open(&format!(
        "http://me:{}@{admin}/figures?id=month",
        token.trim()
    ));
    browser.screenshot("page-figures");
    let stored = rows(&site, &site.target("month", "a"));
    assert_eq!(
        Vec::from_iter(stored.iter().map(|row| row.1[0])),
        [744.0, 696.0, 1744.0, 720.0]
    );
    let captions = browser.texts("figcaption");
    assert_eq!(captions.len(), 4);
    assert_eq!(
        captions[0],
        "root.out.shown.month.a.s 4 value(s) from 696 to 1744"
    );
    assert_eq!(
        browser.each::<String>(".chart:first-child rect", "e.getAttribute('class')"),
        ["idle", "info", "info"]
    );

    browser.submit(".cell.revised a");
    let changes = browser.texts("#changes tbody tr");
    assert_eq!(changes.len(), 1);
    assert_says(&changes[0], "744.01744.0changed");
    assert_says(&changes[0], "<b>read again</b>");
    assert_eq!(browser.console(), serde_json::json!([]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_new_billing_day_shows_the_periods_that_ran() {
    let site = Site::at("2024-04-02T12:01:00", "moved");
    site.load("a", "2024-01-01", "2024-06-01");
    for (id, target) in [("day", "day"), ("both", "other")] {
        site.execute(&site.statement(id, "1mo", None));
        site.backfill(id, "2024-01-01", "2024-04-01");
        let statement = (site.statement(id, "1mo", None))
            .replace("CREATE", "CREATE OR REPLACE")
            .replace(" BEGIN", " BOUNDARY 2022-01-15 BEGIN")
            .replace(&format!(".{id}."), &format!(".{target}."));
        site.execute(&statement);
    }
    site.skip_to("2024-05-20T12:01:00");
    let stored = |rows: &[(&str, f64)]| {
        Vec::from_iter(rows.iter().map(|(date, sum)| (at(date), vec![*sum])))
    };
    let months = [
        ("2024-01-01", 744.0),
        ("2024-02-01", 696.0),
        ("2024-03-01", 744.0),
        ("2024-04-01", 336.0),
        ("2024-04-15", 720.0),
    ];
    await_rows(&site, &site.target("day", "a"), &stored(&months));
    let moved = [("2024-03-15", 744.0), ("2024-04-15", 720.0)];
    await_rows(&site, &site.target("other", "a"), &stored(&moved));

    let browser = Browser::start();
    let admin = Contact::read(&site.shim.data_dir()).unwrap().admin;
    browser.open(&format!("http://{admin}/cq?id=day"));
    assert_eq!(browser.texts("h4"), ["2024"]);
    let names = [
        "Jan 2024",
        "Feb 2024",
        "Mar 2024",
        "1 Apr 2024",
        "15 Apr 2024",
    ];
    assert_eq!(browser.texts(".cell:not(.coming) .name"), names);
    assert_eq!(browser.texts(".cell .length")[3], "14d, new schedule");
    browser.open(&format!("http://{admin}/cq?id=both"));
    let names = ["15 Mar 2024", "15 Apr 2024"];
    assert_eq!(browser.texts(".cell:not(.coming) .name"), names);
}
