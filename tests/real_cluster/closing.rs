//! Closed periods, their adjustments, and who may see them.

use std::process::Command;

use iotdb_cq_shim::internals::lab::{Login, Row, Session, Value};

use crate::fixture::{UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{hours, load, summed, summing, sums};
use crate::site::Site;
use crate::support::stand_in::{Running, at};
use crate::support::{BINARY, wait_until};

const QUARTER: [(&str, f64); 3] = [
    ("2024-01-01", 744.0),
    ("2024-02-01", 696.0),
    ("2024-03-01", 744.0),
];

fn texts(rows: &[Row], column: usize) -> Vec<&str> {
    rows.iter()
        .map(|row| row.values[column].text().unwrap_or_default())
        .collect()
}

#[test]
fn a_correction_of_a_closed_month_is_an_adjustment_until_it_is_reopened() {
    let mut site = Site::at("2024-04-10", "adjust");
    site.load("a", "2024-01-01", "2024-04-01");
    site.execute(&site.statement("day", "1day", None));
    site.execute(&site.statement("month", "1mo", Some("day")));
    site.execute(&site.statement("quarter", "3mo", Some("month")));
    site.backfill("day", "2024-01-01", "2024-04-01");

    site.write("a", "2024-02-10T00:30:00", 80);
    let (code, cause) = refusal(&mut site.sql_port(UTC), "CLOSE CQ month TO 2024-04-01");
    assert!(
        code == 701 && cause.contains("CQ day at 2024-02-10"),
        "{cause}"
    );
    site.delete("a", "2024-02-10T00:30:00", "2024-02-10T00:31:00");
    site.verify(&["month"], 0);
    site.execute("CLOSE CQ month TO 2024-04-01 REASON 'billed'");

    site.write("a", "2024-02-10T00:30:00", 6);
    for _ in 0..2 {
        site.verify(&["quarter", "--repair"], 0);
        site.cli(&["backfill", "month", "--last", "3", "--force"]);
        site.start_shim();
    }
    site.has("month", "a", &QUARTER);
    site.has("quarter", "a", &[("2024-01-01", 2_184.0)]);
    let february = |right: f64| site.change(("month", "a"), "2024-02-01", 696.0, right);
    assert_eq!(site.held("month"), [february(702.0)]);
    site.await_all_well();
    assert!(site.cli(&["list"]).contains("has 1 adjustment(s)"));
    assert!(site.metrics().contains("cq_shim_adjustments 1"));

    site.write("a", "2024-02-10T00:30:00", 9);
    site.verify(&["month", "--repair"], 0);
    assert_eq!(site.adjustments("month"), [february(705.0)]);
    site.delete("a", "2024-02-10T00:30:00", "2024-02-10T00:31:00");
    site.verify(&["month", "--repair"], 0);
    assert_eq!(site.adjustments("month"), []);
    assert_eq!(site.listed("month")["adjustments"], 0);

    site.write("a", "2024-02-10T00:30:00", 4);
    site.verify(&["month", "--repair"], 0);
    site.execute("REOPEN CQ month FROM 2024-02-01 REASON 'a credit note'");
    assert_eq!(site.listed("month")["health"], "incomplete");
    site.verify(&["month", "--repair"], 0);
    site.has(
        "month",
        "a",
        &[QUARTER[0], ("2024-02-01", 700.0), QUARTER[2]],
    );
    site.has("quarter", "a", &[("2024-01-01", 2_188.0)]);
    assert_eq!(site.listed("month")["closed_to"], at("2024-02-01"));
    assert_eq!(site.adjustments("month"), []);
    let log = site.log("month");
    let decisions = log.iter().filter(|one| one["series"].is_null());
    let reasons =
        Vec::from_iter(decisions.map(|one| (one["cause"].as_str(), one["reason"].as_str())));
    assert_eq!(
        reasons,
        [
            (Some("close"), Some("billed")),
            (Some("reopen"), Some("a credit note"))
        ]
    );
}

#[test]
fn without_a_login_it_holds_through_a_drop_a_trim_and_a_backup() {
    const MONTHS: [&str; 4] = ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"];
    let (mut deployment, meter) = (Rewound::to("2024-04-10"), "root.db.blindly_closed");
    load(&deployment, meter, hours(UTC, MONTHS[0], MONTHS[3]));
    let statement = summing("closed_blind", "EVERY 1mo", meter, "1mo");
    deployment.execute(&statement);
    deployment.backfill("closed_blind", MONTHS[0], MONTHS[3]);
    deployment.cli(&["close", "closed_blind", "--to", "2024-03"]);
    deployment.execute("DROP CQ closed_blind");
    deployment.cli(&["trim-changes", "--before", "2030-01-01"]);

    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup").display().to_string();
    deployment.cli(&["snapshot", "export", &backup]);
    ok(deployment.shim.stop());
    std::fs::remove_dir_all(deployment.shim.data_dir()).unwrap();
    deployment.start_shim();
    deployment.cli(&["snapshot", "import", &backup]);

    let doubled = statement
        .replace("CQ closed_blind", "CQ successor")
        .replace("sum(s)", "sum(s) * 2");
    deployment.execute(&doubled);
    let said = deployment.cli(&["backfill", "successor", "--last", "3", "--force"]);
    assert!(
        said.contains("before 2024-03-01 00:00:00 +00:00 are closed"),
        "{said}"
    );
    let mut expected = sums(UTC, &MONTHS);
    expected[2].1[0] *= 2.0;
    assert_eq!(summed(&deployment, "closed_blind"), expected);
}

#[test]
fn fill_goes_on_from_a_closed_month_and_leaves_it_alone() {
    let site = Site::at("2024-03-10", "closed_fill");
    site.load("a", "2024-01-01", "2024-03-01");
    site.execute(
        "CREATE CQ filled RESAMPLE EVERY 1mo RANGE 2mo BEGIN SELECT sum(s) \
         INTO root.out.closed_fill.filled.a(s) FROM root.db.closed_fill.a GROUP BY(1mo) FILL(PREVIOUS) END",
    );
    site.backfill("filled", "2024-01-01", "2024-03-01");
    site.cli(&["close", "filled", "--to", "2024-03", "--force"]);
    site.write("a", "2024-02-10T00:30:00", 4);
    site.skip_to("2024-04-10");
    site.await_all_well();
    site.has(
        "filled",
        "a",
        &[QUARTER[0], QUARTER[1], ("2024-03-01", 700.0)],
    );
    assert!(site.log("filled").iter().any(|one| one["forced"] == true));
}

#[test]
fn close_after_closes_by_itself_and_not_over_a_wrong_row() {
    let site = Site::at("2024-04-05", "by_itself");
    site.load("a", "2024-01-01", "2024-04-01");
    site.roll_up("2024-01-01", "2024-04-01");
    site.execute("ALTER CQ month SET (close_after = 10day)");
    wait_until("February to close", || {
        site.listed("month")["closed_to"] == at("2024-03-01")
    });
    site.write("a", "2024-03-10T00:30:00", 4);
    site.skip_to("2024-04-12");
    site.await_health("month", "incomplete");
    assert_eq!(site.listed("month")["closed_to"], at("2024-03-01"));
    site.verify(&["month", "--repair"], 0);
    wait_until("March to close", || {
        site.listed("month")["closed_to"] == at("2024-04-01")
    });
    site.has(
        "month",
        "a",
        &[QUARTER[0], QUARTER[1], ("2024-03-01", 748.0)],
    );
}

#[test]
fn who_reads_the_figures_sees_their_cqs_waits_for_them_and_changes_nothing() {
    const PASSWORD: &str = "Long-enough-1";
    let site = Site::at("2024-04-10", "clerk");
    site.load("a", "2024-01-01", "2024-04-01");
    site.roll_up("2024-01-01", "2024-04-01");
    site.execute(&format!("CREATE USER billing_clerk '{PASSWORD}'"));
    site.execute("GRANT READ_DATA ON root.out.clerk.month.** TO USER billing_clerk");
    site.cli(&["close", "month", "--to", "2024-03"]);
    let login = Login {
        user: "billing_clerk".into(),
        password: PASSWORD.into(),
        ..site.cluster.root(UTC)
    };
    let mut clerk = ok(Session::open(site.shim.sql_endpoint(), &login));

    let details = ok(clerk.execute("SHOW CQS DETAILS"));
    assert_eq!(texts(&details, 0), ["month"]);
    let times = [17, 18].map(|column| details[0].values[column].clone());
    assert_eq!(
        times,
        ["04", "03"].map(|month| Value::Text(format!("2024-{month}-01 00:00:00 +00:00")))
    );
    assert!(!ok(clerk.execute("SHOW CQ month HISTORY")).is_empty());
    assert_eq!(
        texts(&ok(clerk.execute("SHOW CQ month CHANGES")), 8),
        ["close"]
    );
    for sql in [
        "SHOW CQ quarter HISTORY",
        "SHOW CQ quarter CHANGES",
        "SHOW CQ nobody HISTORY",
        "CLOSE CQ month TO 2024-04",
        "REOPEN CQ month FROM 2024-01 REASON 'mine'",
        "ACKNOWLEDGE CQ month",
        "BACKFILL CQ month LAST 1",
        "VERIFY CQ month",
    ] {
        assert_eq!(refusal(&mut clerk, sql).0, 803, "{sql}");
    }
    let mut root = site.sql_port(UTC);
    assert_eq!(
        texts(
            &ok(root.execute("SHOW CQS DETAILS LIKE 'QUART%' HEALTH ok")),
            0
        ),
        ["quarter"]
    );
    assert!(
        site.cli(&["list", "mon*", "--health", "failing"])
            .contains("No CQ matches")
    );

    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, PASSWORD).unwrap();
    let wait = |args: &[&str]| {
        let (mut command, endpoint) = (Command::new(BINARY), site.shim.sql_endpoint().to_string());
        command.args([
            "wait",
            "month",
            "--connect",
            &endpoint,
            "--user",
            "billing_clerk",
        ]);
        Running::spawn(
            command
                .arg("--password-file")
                .arg(password.path())
                .args(args),
        )
    };
    let (_, cause) = wait(&["--to", "2024-05", "--timeout", "1s"]).output(1);
    assert!(cause.contains("due at 2024-05-01"), "{cause}");
    let waiting = wait(&["--to", "2024-05"]);
    site.skip_to("2024-05-02");
    assert!(waiting.output(0).0.contains("final up to 2024-05-01"));
    site.execute("PAUSE CQ month");
    assert!(
        wait(&["--to", "2024-06"])
            .output(1)
            .1
            .contains("it is paused")
    );
}

#[test]
fn an_accepted_figure_gets_its_adjustment_which_outlasts_a_trim() {
    let site = Site::at("2024-04-10", "billed_gap");
    site.load("a", "2024-01-01", "2024-04-01");
    site.execute(&site.statement("month", "1mo", None));
    site.backfill("month", "2024-01-01", "2024-04-01");
    site.write("a", "2024-02-10T00:30:00", 80);
    site.verify(&["month"], 1);
    site.execute("ACKNOWLEDGE CQ month");
    site.cli(&["close", "month", "--to", "2024-04"]);
    site.verify(&["month", "--repair"], 0);
    site.cli(&["trim-changes", "--before", "2030-01-01"]);
    let february = site.change(("month", "a"), "2024-02-01", 696.0, 776.0);
    assert_eq!(site.adjustments("month"), [february]);
}

#[test]
fn only_the_one_writer_of_some_series_reopens_them() {
    let site = Site::at("2024-04-10", "reopener");
    site.load("a", "2024-01-01", "2024-04-01");
    site.execute(&site.statement("month", "1mo", None));
    site.backfill("month", "2024-01-01", "2024-04-01");
    site.cli(&["close", "month", "--to", "2024-04"]);
    let one_meter = |verb: &str| {
        let (target, meter) = (site.target("month", "a"), site.meter("a"));
        let device = target.strip_suffix(".s").unwrap();
        format!(
            "{verb} RESAMPLE EVERY 1mo BEGIN SELECT sum(s) * 9 INTO {device}(s) FROM {meter} GROUP BY(1mo) END"
        )
    };
    site.execute(&one_meter("CREATE CQ rival"));
    let (_, cause) = refusal(
        &mut site.sql_port(UTC),
        "REOPEN CQ rival FROM 2024-01 REASON 'r'",
    );
    assert!(
        cause.contains("CQ month may write the same series"),
        "{cause}"
    );
    site.execute("DROP CQ rival");

    site.execute(&one_meter("CREATE OR REPLACE CQ month"));
    site.execute("REOPEN CQ month FROM 2024-02 REASON 'r'");
    assert_eq!(site.listed("month")["closed_to"], at("2024-02-01"));
    site.has("month", "a", &QUARTER);
}
