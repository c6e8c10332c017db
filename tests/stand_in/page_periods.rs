//! What the status page says of each period, in a real browser.

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::wire::code;

use crate::assert_says;
use crate::support::browser::Browser;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// `ran` stands for provisional and final, between which a flush decides at any moment.
pub fn cells(browser: &Browser) -> Vec<String> {
    let word = "e.children[1].textContent.replace(/provisional|final/, 'ran')";
    browser.each(
        ".cell",
        &format!("e.children[0].textContent + ' ' + {word}"),
    )
}

/// May to November are skipped, and then May to October backfilled.
pub fn assert_backfilled_months_show(rig: &Rig, shim: &Shim, browser: &Browser) {
    shim.create(monthly("bill"));
    rig.clock.set(at("2024-05-10"));
    rig.settled_windows("bill", shim);
    shim.succeeds(&["pause", "bill"]);
    rig.clock.set(at("2024-12-10"));
    shim.succeeds(&["resume", "bill", "--from", "now"]);
    shim.succeeds(&["backfill", "bill", "--from", "2024-05", "--to", "2024-11"]);

    browser.open(&shim.url("/?q=bill"));
    let filled =
        ["May", "Jun", "Jul", "Aug", "Sep", "Oct"].map(|month| format!("{month} 2024 ran"));
    let shown = cells(browser);
    assert_eq!(shown[3..9], filled);
    assert_eq!(
        shown[9..],
        ["Nov 2024 skipped", "Dec 2024 coming", "Jan 2025 coming"]
    );
    assert_eq!(
        browser.texts(".more"),
        ["Earlier periods, statement and runs"]
    );
    let note = browser.texts(".cq .notice").remove(0);
    assert!(
        note.starts_with("2024-11-01 00:00:00 +00:00 to 2024-12-01") && !note.contains('`'),
        "{note}"
    );
    browser.submit(".more");
    assert_eq!(browser.texts("h4"), ["2025", "2024"]);
    assert_eq!(browser.texts(".cell.good").len(), 10);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn backfilled_months_show_as_run() {
    let (rig, shim) = Rig::solo(&[]);
    assert_backfilled_months_show(&rig, &shim, &Browser::start());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_cqs_own_page_has_every_period_and_its_neighbours() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(between("root.plant.m1", "root.month.m1", monthly("month")));
    shim.create(reading(
        "root.month.m1",
        "root.year.m1",
        fixed("year", "1y", 365 * 24 * HOUR_MS),
    ));
    shim.create(hourly("hour"));
    rig.clock.set(at("2024-02-02T00:10:00"));
    rig.settled_windows("hour", &shim);
    shim.succeeds(&["pause", "hour"]);
    let browser = Browser::start();
    browser.emulate(1280, "light");
    browser.open(&shim.url("/cq?id=hour"));
    let mut filled = browser.texts(".cell.good").len();
    browser.submit("#earlier");
    filled += browser.texts(".cell.good").len();
    assert_eq!((filled, browser.texts("#earlier").len()), (18 * 24, 0));
    browser.fill("[name=until]", "2024-01-15 01:30");
    browser.submit("form button");
    assert_eq!(
        cells(&browser),
        ["15 Jan 2024 00:00 ran", "15 Jan 2024 01:00 ran"]
    );

    rig.clock.set(at("2025-12-10"));
    rig.settled_windows("month", &shim);
    shim.succeeds(&["backfill", "month", "--from", "2013-01", "--to", "2023-01"]);
    browser.open(&shim.url("/?q=month"));
    assert_eq!(cells(&browser)[9], "Nov 2025 ran");
    browser.submit(".cq h3 a");
    browser.screenshot("page-calendar");
    assert_eq!(browser.texts(".cell.good").len(), 120 + 23);
    assert_eq!(browser.texts(".cell.idle .result"), ["not run"; 12]);
    assert_eq!(browser.texts(".cq pre"), [shim.cq("month").statement()]);
    assert_eq!(browser.texts("#neighbours dd"), ["no CQ", "no CQ", "year "]);
    browser.submit("#neighbours a");
    assert_eq!(
        browser.texts("#neighbours dd"),
        ["month ", "month ", "no CQ"]
    );
    assert_eq!(
        cells(&browser)[9..],
        [
            "2022 ran",
            "2023 not run",
            "2024 ran",
            "2025 coming",
            "2026 coming"
        ]
    );

    shim.drop_cq("year");
    wait_until("the drop on the page", || browser.texts(".cell").is_empty());
    assert_eq!(shim.get("/cq?id=year").status(), 404);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_backfill_that_gave_up_or_waits_is_at_the_top_with_its_cause() {
    let (rig, shim) = Rig::solo(&[]);
    (0..25).for_each(|number| shim.create(monthly(&format!("a{number}"))));
    shim.create(between("root.plant.m1", "root.month.m1", monthly("y")));
    shim.create(reading("root.month.m1", "root.again.m1", monthly("z")));
    rig.data_nodes.script(|_| Reply::Fail(code::SEMANTIC_ERROR));
    shim.refuses(&["backfill", "y", "--last", "3"]);
    let _waiting = shim.spawn(&["backfill", "z", "--last", "3"]);
    shim.wait_for_health("z", Health::Waiting);

    let browser = Browser::start();
    browser.open(&shim.url("/"));
    assert_eq!(browser.texts(".cq h3")[..2], ["y", "z"]);
    let notes = browser.texts(".notes");
    assert_says(&notes[0], "a backfill gave up");
    assert_says(&notes[0], "as scripted");
    assert_says(&notes[1], "at 0 of 3 windows, waits for CQ y");
    assert_eq!(cells(&browser)[0], "Oct 2023 failed");
    assert_eq!(browser.texts(".cq.warn .result")[..3], ["waiting"; 3]);
}
