//! Finding a CQ, a date and the truth on the status page, in a real browser.

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::wire::TCreateCQReq;

use crate::assert_says;
use crate::page_periods::cells;
use crate::support::browser::Browser;
use crate::support::stand_in::*;
use crate::support::wait_until;

fn go_to(browser: &Browser, date: &str) -> Vec<String> {
    browser.fill("[name=until]", date);
    browser.submit("form button");
    cells(browser)
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_typed_date_shows_all_of_its_periods() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(TCreateCQReq {
        zone_id: "Europe/Berlin".into(),
        ..hourly("hour")
    });
    shim.create(between(
        "root.plant.m1",
        "root.rollup.days",
        fixed("day", "1d", 24 * HOUR_MS),
    ));
    shim.create(between(
        "root.plant.m1",
        "root.rollup.quarters",
        fixed("quarter", "3mo", 90 * 24 * HOUR_MS),
    ));
    shim.succeeds(&[
        "backfill",
        "hour",
        "--from",
        "2024-01-03",
        "--to",
        "2024-01-03 01:00",
    ]);
    rig.clock.set(at("2025-01-15T00:10:00"));
    rig.settled_windows("day", &shim);
    let browser = Browser::start();
    browser.emulate(1280, "light");
    browser.open(&shim.url("/cq?id=hour"));
    for spelling in ["2024-01-03", "03.01.2024", "3 jan 2024", "January 3, 2024"] {
        let shown = go_to(&browser, spelling);
        assert_eq!(
            (shown.len(), &*shown[0], &*shown[23]),
            (24, "3 Jan 2024 00:00 ran", "3 Jan 2024 23:00 not run")
        );
    }
    browser.submit("#later");
    assert!(cells(&browser).contains(&"4 Jan 2024 00:00 not run".to_owned()));
    assert_eq!(go_to(&browser, "Oct 2024").len(), 745);
    go_to(&browser, "27.10.2024");
    assert_eq!(
        browser.texts(".name")[2..4],
        ["27 Oct 2024 02:00 +02:00", "27 Oct 2024 02:00 +01:00"]
    );
    assert_eq!(go_to(&browser, "soon").len(), 400);
    assert_says(&browser.texts("#unreadable")[0], "Write 2025, 2025-03");

    browser.open(&shim.url("/cq?id=quarter&until=2024"));
    assert_eq!(
        browser.texts(".name"),
        ["Q1 2024", "Q2 2024", "Q3 2024", "Q4 2024"]
    );
    browser.emulate(390, "light");
    browser.open(&shim.url("/cq?id=day&until=2024"));
    assert_eq!(
        (cells(&browser).len(), &*browser.texts(".weekday")[0]),
        (366, "Mon")
    );
    let edges: Vec<f64> = browser.each(".cells:last-of-type", "e.getBoundingClientRect().bottom");
    assert!(edges[0] < 4_000.0, "{edges:?}");
    browser.value::<Option<()>>("scrollTo(0, 800) && null");
    browser.screenshot("page-390-days");
    assert!(
        browser.each::<f64>("#later", "e.getBoundingClientRect().bottom - innerHeight")[0] <= 0.0
    );
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn among_600_cqs_a_search_and_a_filter_combine_and_the_focus_stays() {
    let (rig, shim) = Rig::solo(&[]);
    for number in 0..600 {
        let (source, target) = (format!("root.p.s{number}.*"), format!("root.q.t{number}"));
        // Only one falls due, so that the others keep their places.
        let schedule = if number == 300 { hourly } else { monthly };
        shim.create(between(&source, &target, schedule(&format!("cq-{number}"))));
    }
    let browser = Browser::start();
    let found = |search: &str| {
        browser.fill("[type=search]", search);
        browser.submit("[role=search] button");
        browser.texts(".cq h3")
    };
    browser.open(&shim.url("/"));
    assert_eq!(
        browser.texts(".cq h3")[8..12],
        ["cq-8", "cq-9", "cq-10", "cq-11"]
    );
    assert_eq!(found("root.p.s77.meter"), ["cq-77"]);
    assert_eq!(found("`cq-59`")[0], "cq-59");

    browser.open(&shim.url("/"));
    browser.value::<Option<()>>("document.querySelectorAll('.cq h3 a')[2].focus() || null");
    rig.data_nodes.script(|_| Reply::Fail(803));
    rig.clock.set(at("2024-01-15T01:10:00"));
    wait_until("the failure on the page", || {
        browser.texts(".cq h3")[0] == "cq-300"
    });
    assert_eq!(
        browser.value::<String>("document.activeElement.textContent"),
        "cq-2"
    );
    assert_eq!(
        browser.value::<String>("document.title"),
        "1 failing · cq-shim status"
    );
    assert_eq!(found("803"), ["cq-300"]);
    found("cq-30");
    browser.submit(".tally .bad");
    assert_eq!(browser.texts("#count"), ["1 of 600"]);
    assert_eq!(
        browser.each::<String>("[type=search]", "e.value"),
        ["cq-30"]
    );
    assert!(found("cq-4").is_empty());

    rig.data_nodes.script(|_| Reply::Succeed);
    wait_until("the recovery", || {
        browser.texts(".tally [aria-current]") == ["0 failing"]
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_paused_cq_shows_in_its_reader_and_so_does_its_backfill() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(between("root.plant.m1", "root.month.m1", monthly("source")));
    shim.create(reading("root.month.m1", "root.again.m1", monthly("reader")));
    shim.create(between("root.plant.m2", "root.other.m1", monthly("other")));
    shim.succeeds(&["set", "other", "--after", "source", "--delay", "1m"]);
    shim.succeeds(&["pause", "source"]);
    rig.clock.set(at("2024-02-01T00:10:00"));
    shim.wait_for_health("reader", Health::Waiting);
    let browser = Browser::start();
    browser.open(&shim.url("/cq?id=other"));
    assert_eq!(
        browser.texts("#neighbours dd"),
        ["no CQ", "source ", "no CQ"]
    );
    assert_says(
        &browser.texts(".notice")[1],
        "waits for CQ source, which is paused",
    );
    assert_says(&browser.texts("pre")[0], "delay = 1m");

    shim.succeeds(&["set", "reader", "--no-after"]);
    browser.open(&shim.url("/cq?id=reader"));
    assert_eq!(
        browser.texts("#neighbours dd"),
        ["source ", "no CQ", "no CQ"]
    );

    rig.data_nodes.script(|_| Reply::Hold);
    let _backfill = shim.spawn(&["backfill", "source", "--from", "2023-11", "--to", "2024-01"]);
    wait_until("the backfill", || !shim.cq("source").backfills.is_empty());
    browser.open(&shim.url("/"));
    browser.submit(".tally .info");
    assert_eq!(browser.texts(".cq h3"), ["source"]);
    assert_eq!(
        cells(&browser)[..3],
        [
            "Nov 2023 backfilling",
            "Dec 2023 backfilling",
            "Jan 2024 paused"
        ]
    );
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_page_says_when_no_calendar_cq_can_be_made_or_run() {
    let browser = Browser::start();
    for (mode, truth) in [
        ("reject", "Calendar CQs are refused"),
        ("fixed", "30-day months"),
    ] {
        let (_rig, shim) = Rig::solo(&["--legacy-calendar", mode]);
        browser.open(&shim.url("/"));
        assert_says(&browser.texts(".tile")[0], truth);
    }
    let (rig, shim) = Rig::solo(&[]);
    browser.open(&shim.url("/"));
    rig.config_nodes.stop(0);
    wait_until("the outage on the page", || {
        browser
            .value::<String>("document.title")
            .starts_with("no cluster")
    });
    assert_says(&browser.texts(".tile")[0], "Calendar CQs are refused");
}
