//! CQs that read other CQs' rows keep in step with no `--after`.

use serde_json::json;

use crate::fixture::{Numbers, UTC, hour, ok};
use crate::operator::Rewound;
use crate::readings::{firsts, hours, load, summed, summing, sums};

/// The CQs `{name}_month`, `{name}_quarter` and `{name}_year`, each of which sums the one before.
struct Chain {
    deployment: Rewound,
    source: String,
    ids: [String; 3],
}

impl Chain {
    fn created_at(time: &str, name: &str) -> Self {
        let chain = Self {
            deployment: Rewound::to(time),
            source: format!("root.db.{name}"),
            ids: ["month", "quarter", "year"].map(|period| format!("{name}_{period}")),
        };
        let hours = hours(UTC, "2024-01-01", "2025-01-03");
        load(&chain.deployment, &chain.source, hours);
        // From the top, so that their order is no help.
        (0..3).rev().for_each(|level| chain.create(level));
        // With a login, a source that no CQ wrote yet was reported until the next look.
        for id in &chain.ids {
            chain.deployment.await_health(id, "ok");
        }
        chain
    }

    fn create(&self, level: usize) {
        let period = ["1mo", "3mo", "1y"][level];
        let source = match level {
            0 => self.source.clone(),
            _ => format!("root.out.{}", self.ids[level - 1]),
        };
        let every = format!("EVERY {period}");
        (self.deployment).execute(&summing(&self.ids[level], &every, &source, period));
    }

    fn rows(&self) -> [Vec<Numbers>; 3] {
        self.ids.each_ref().map(|id| summed(&self.deployment, id))
    }
}

/// The rows of each level, once this many months of 2024 have ended.
fn expected(months: usize) -> [Vec<Numbers>; 3] {
    [1, 3, 12].map(|length| sums(UTC, &firsts(2024, length, months / length)))
}

#[test]
fn a_quarter_runs_after_its_last_month() {
    let chain = Chain::created_at("2024-01-15T00:10:00", "ordered");
    let (deployment, [month, quarter, year]) = (&chain.deployment, &chain.ids);
    assert_eq!(deployment.listed(quarter)["reads_from"], json!([month]));
    assert_eq!(deployment.listed(year)["reads_from"], json!([quarter]));
    let table = deployment.cli(&["list"]);
    assert!(table.contains(&format!("runs after {month}")), "{table}");
    let half = summing("half", "EVERY 6mo", &format!("root.out.{quarter}"), "6mo");
    let explained = deployment.cli(&["explain", &half]);
    let dependency = format!("runs after CQ {quarter}.");
    assert!(explained.contains(&dependency), "{explained}");

    deployment.skip_to("2025-01-01T00:10:00");
    deployment.await_all_well();
    assert_eq!(chain.rows(), expected(12));
    // Their first figures were right, and not put right later.
    for id in [quarter, year] {
        assert_eq!(deployment.runs(id, "rerun"), [json!(null); 0], "{id}");
    }
}

#[test]
fn a_backfill_of_the_bottom_loads_the_history_and_a_late_point_goes_all_the_way_up() {
    let chain = Chain::created_at("2025-01-15T00:10:00", "corrected");
    let (deployment, [month, quarter, year]) = (&chain.deployment, &chain.ids);
    let followed = format!("These have followed: {quarter}, {year}.");
    let said = deployment.cli(&["backfill", month, "--from", "2024-01", "--to", "2025-01"]);
    assert_eq!(chain.rows(), expected(12));
    assert!(said.contains(&followed), "{said}");

    let late = deployment.ticks(hour(UTC, "2024-01-20")) + 1;
    ok(deployment
        .data_node(UTC)
        .insert(&chain.source, [(late, 100)]));
    let said = deployment.cli(&["backfill", month, "--touching", "2024-01-20"]);
    let mut corrected = expected(12);
    corrected.iter_mut().for_each(|rows| rows[0].1[0] += 100.0);
    assert_eq!(chain.rows(), corrected);
    assert!(
        said.contains("Ran 1 ") && said.contains(&followed),
        "{said}"
    );
    deployment.await_all_well();
}

#[test]
fn a_quarter_waits_for_a_month_that_a_dropped_cq_never_wrote() {
    let chain = Chain::created_at("2024-01-15T00:10:00", "owed");
    let (deployment, [month, quarter, _]) = (&chain.deployment, &chain.ids);
    deployment.skip_to("2024-03-01T00:10:00");
    deployment.await_all_well();
    deployment.cli(&["pause", month]);
    deployment.skip_to("2024-04-02T00:10:00");
    deployment.await_trouble(quarter, "waiting", &format!("CQ {month}"));

    deployment.execute(&format!("DROP CQ {month}"));
    deployment.await_trouble(quarter, "waiting", &format!("CQ {month} is gone"));

    chain.create(0);
    let waiting = deployment.await_trouble(quarter, "waiting", "[2024-03-01");
    let [start, end] = ["2024-03-01", "2024-04-01"].map(|date| deployment.ticks(hour(UTC, date)));
    let march = json!({"start": start, "end": end, "state": "skipped"});
    assert_eq!(waiting["waits_for_gap"], march);
    assert_eq!(chain.rows(), expected(2));

    deployment.cli(&["backfill", month, "--touching", "2024-03"]);
    deployment.await_all_well();
    assert_eq!(chain.rows(), expected(3));
}
