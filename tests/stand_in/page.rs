//! The status page, in a real browser. The screenshots are left in `target/tmp`.

use std::fs;

use iotdb_cq_shim::internals::lab::Signal;
use iotdb_cq_shim::internals::wire::TCreateCQReq;
use serde_json::json;

use crate::assert_says;
use crate::support::browser::Browser;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// June 2024, with a CQ in each state that has a look of its own.
fn eventful_spring() -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(&[]);
    rig.data_nodes
        .script(|call| match call.request.cq_id.as_str() {
            "water" if call.request.start_time >= at("2024-04-01") => Reply::Fail(803),
            _ => Reply::Succeed,
        });
    for request in [
        monthly("energy"),
        monthly("water"),
        monthly("gas"),
        discarding(hourly("load")),
    ] {
        shim.create(request);
    }
    shim.succeeds(&["pause", "gas"]);
    rig.clock.set(at("2024-06-10T12:10:00"));
    wait_until("the runs", || {
        shim.cq("energy").due + shim.cq("load").due == 0 && shim.cq("water").failures > 0
    });
    (rig, shim)
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn failing_cqs_come_first_and_months_have_their_real_lengths() {
    let (_rig, shim) = eventful_spring();
    let browser = Browser::start();
    browser.emulate(1280, "light");
    browser.open(&shim.url("/"));
    assert_eq!(
        browser.texts(".tile .value"),
        ["Open", "This shim", "1 of 1", "1 of 1"]
    );
    assert_eq!(browser.texts(".cq h3"), ["water", "gas", "energy", "load"]);
    assert_says(&browser.texts(".cq.bad .notice")[0], "as scripted");

    let of = |card: usize, part: &str| format!(".cq:nth-of-type({card}) .cell{part}");
    let word = "e.textContent.replace(/provisional|final/, 'ran')";
    let results = |card| browser.each::<String>(&of(card, " .result"), word);
    assert_eq!(
        results(1),
        ["ran", "ran", "ran", "failed", "due", "coming", "coming"]
    );
    assert_eq!(results(4)[9..], ["accepted gap", "coming", "coming"]);
    assert_eq!(results(2), ["paused"; 7]);
    assert_eq!(
        browser.texts(&of(4, "[aria-current] .name")),
        ["10 Jun 2024 12:00"]
    );
    let mut fills: Vec<String> = browser.each(&of(1, ""), "getComputedStyle(e).backgroundColor");
    fills.dedup();
    assert_eq!(fills.len(), 4, "{fills:?}");

    let months = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul"];
    assert_eq!(
        browser.texts(&of(3, " .name")),
        months.map(|month| format!("{month} 2024"))
    );
    let days = [31, 29, 31, 30, 31, 30, 31];
    assert_eq!(
        browser.texts(&of(3, " .length")),
        days.map(|days| format!("{days} days"))
    );

    let fetched: Vec<String> =
        browser.value("performance.getEntriesByType('resource').map(e => e.name)");
    assert!(fetched.contains(&shim.url("/style.css")));
    assert!(
        fetched.iter().all(|url| url.starts_with(&shim.url("/"))),
        "{fetched:?}"
    );
    assert_eq!(browser.console(), json!([]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn it_follows_the_colour_scheme_and_fits_a_phone() {
    let (_rig, shim) = eventful_spring();
    let browser = Browser::start();
    for (width, scheme) in [
        (1280, "light"),
        (1280, "dark"),
        (390, "light"),
        (390, "dark"),
    ] {
        browser.emulate(width, scheme);
        browser.open(&shim.url("/"));
        browser.screenshot(&format!("page-{width}-{scheme}"));
        let red: u8 =
            browser.value("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]");
        assert_eq!(red < 128, scheme == "dark");
        let assert_fits = || {
            let edges: Vec<f64> = browser.each(
                ".card, .cell *, .notice, .runs *",
                "e.getBoundingClientRect().right",
            );
            assert!(edges.iter().all(|right| *right <= width.into()));
            let is_cut: Vec<bool> =
                browser.each("html, .cell, .runs li", "e.scrollWidth > e.clientWidth");
            assert!(!is_cut.contains(&true));
        };
        browser.click(".cluster summary");
        assert_fits();
        browser.submit(".cq h3 a");
        browser.screenshot(&format!("page-{width}-{scheme}-cq"));
        assert_fits();
        assert_eq!(
            browser.texts(".runs .bad .period"),
            ["2024-04-01 to 2024-05-01"]
        );
        assert_says(&browser.texts(".runs .error")[0], "as scripted");
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_search_lasts_from_page_to_page() {
    let (_rig, shim) = Rig::solo(&[]);
    let browser = Browser::start();
    browser.open(&shim.url("/"));
    assert_says(&browser.texts(".empty")[0], "no CQ yet");
    let meter = |number| format!("r&d #{number:02}");
    (0..25).for_each(|number| shim.create(hourly(&meter(number))));
    shim.create(monthly("other"));

    browser.fill("[type=search]", " R&D # ");
    browser.submit("[role=search] button");
    assert_eq!(browser.texts("#count"), ["25 of 26"]);
    assert_eq!(browser.texts(".cq h3"), Vec::from_iter((0..20).map(meter)));
    browser.submit("#next");
    assert_eq!(browser.texts(".cq h3"), Vec::from_iter((20..25).map(meter)));
    assert_eq!(browser.texts(".pager a"), ["Previous"]);
    browser.submit("#previous");
    assert_eq!(browser.texts(".cq h3").len(), 20);

    browser.fill("[type=search]", "every 1mo");
    browser.submit("[role=search] button");
    assert_eq!(browser.texts(".cq h3"), ["other"]);
    browser.open(&shim.url(&format!("/?page={}", u64::MAX)));
    assert_eq!(browser.texts(".pager span"), ["Page 2 of 2"]);
    browser.open(&shim.url("/?page=abc&page=-1&state=%ff"));
    assert_eq!(browser.texts(".pager span"), ["Page 1 of 2"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_tally_filters_an_exact_id_comes_first_and_a_pause_hides_nothing() {
    let (_rig, shim) = eventful_spring();
    shim.create(monthly("wat"));
    let browser = Browser::start();
    browser.open(&shim.url("/?q=wat"));
    assert_eq!(browser.texts(".cq h3"), ["wat", "water"]);

    shim.succeeds(&["pause", "water"]);
    browser.open(&shim.url("/"));
    assert_eq!(browser.texts(".tally a"), ["2 paused", "3 ok"]);
    browser.submit(".tally .idle");
    assert_eq!(browser.texts(".cq h3"), ["gas", "water"]);
    assert!(browser.texts(".next").is_empty());
    assert_says(&browser.texts(".notes")[1], "as scripted");
    browser.submit("#all");
    assert_eq!(browser.texts("#count"), ["5"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_open_tab_renews_itself_in_place_and_says_when_it_cannot() {
    let (rig, mut shim) = Rig::solo(&[]);
    (0..12).for_each(|number| shim.create(monthly(&format!("cq{number:02}"))));
    let browser = Browser::start();
    browser.emulate(1280, "light");
    browser.open(&shim.url("/"));
    browser.click(".cluster summary");
    browser.fill("[type=search]", "half a wo");
    let place = || {
        browser.value::<(f64, bool, String)>(
            "[scrollY, document.querySelector('details').open, document.activeElement.value]",
        )
    };
    browser.value::<Option<()>>("scrollTo(0, 500) && null");
    let (before, made) = (place(), browser.texts("#made"));
    assert_eq!(before, (500.0, true, "half a wo".to_owned()));

    rig.clock.set(at("2024-02-01T00:10:00"));
    wait_until("January on the page", || {
        browser.texts(".cell.good").len() == 12
    });
    assert_eq!(place(), before);
    assert_ne!(browser.texts("#made"), made);

    let is_stale = || browser.value::<bool>("document.getElementById('stale').checkVisibility()");
    assert!(!is_stale());
    shim.process.signal(Signal::STOP);
    wait_until("the page to doubt itself", is_stale);
    shim.process.signal(Signal::CONT);
    wait_until("the page to recover", || !is_stale());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn markup_in_an_id_a_statement_or_a_search_stays_text() {
    let (_rig, shim) = Rig::solo(&[]);
    let (request, markup) = (monthly(AWKWARD), r#""></pre><img src=x onerror=alert(1)>"#);
    let with_filter =
        |text: &str| text.replace("plant.m1", &format!("plant.m1 WHERE note = '{markup}'"));
    shim.create(TCreateCQReq {
        sql: with_filter(&request.sql),
        query_body: with_filter(&request.query_body),
        ..request
    });
    let browser = Browser::start();
    browser.open(&shim.url("/"));
    browser.fill("[type=search]", markup);
    browser.submit("[role=search] button");

    let shown = "<script>alert(\"x\")</script> 'a' \\ \n\\u{1b}[31m\\u{9b}2J";
    assert_eq!(browser.texts(".cq h3"), [shown]);
    assert_eq!(browser.each::<String>("[type=search]", "e.value"), [markup]);
    assert!(browser.texts("body script, main img").is_empty());
    browser.submit(".cq h3 a");
    assert_eq!(browser.texts(".cq h3"), [shown]);
    assert_says(&browser.texts(".cq pre")[0], markup);
    assert!(browser.texts("body script, main img").is_empty());
    assert_eq!(browser.console(), json!([]));

    // Had markup got through, the page's policy would still not run it.
    let has_run: bool = browser.value(
        "(document.body.append(Object.assign(document.createElement('script'), \
         {text: 'window.hasRun = true'})), 'hasRun' in window)",
    );
    assert!(!has_run);
    assert_says(browser.console(), "Content Security Policy");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn off_loopback_a_browser_gets_in_with_the_token_as_its_password() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("private"));
    let _serving = crate::http::serve_off_loopback(&rig, &mut shim);
    let token = fs::read_to_string(shim.process.data_dir().join("admin.token")).unwrap();
    let browser = Browser::start();
    browser.open(
        &shim
            .url("/")
            .replace("//", &format!("//me:{}@", token.trim())),
    );
    browser.fill("[type=search]", "priv");
    browser.submit("[role=search] button");
    assert_eq!(browser.texts(".cq h3"), ["private"]);
    assert_eq!(
        browser.each::<String>(".tiles", "getComputedStyle(e).display"),
        ["grid"]
    );
    let made = browser.texts("#made");
    wait_until("a renewal", || browser.texts("#made") != made);
}
