//! With a login: what a run deletes, what it never does, and what a wrong login stops.

use std::fs;

use crate::assert_says;
use crate::fixture::{UTC, hour, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{firsts, hours, load, rows, sum, summed, summing, sums};
use crate::support::stand_in::HOUR_MS;
use crate::support::wait_until;
use iotdb_cq_shim::internals::lab::{Login, Session};

const PASSWORD: &str = "Long-enough-1";

/// A CQ that has summed January to March 2024 of `root.db.{id}`.
fn quarter_of(deployment: &Rewound, id: &str) {
    load(
        deployment,
        &format!("root.db.{id}"),
        hours(UTC, "2024-01-01", "2024-04-01"),
    );
    deployment.execute(&summing(id, "EVERY 1mo", &format!("root.db.{id}"), "1mo"));
    deployment.backfill(id, "2024-01-01", "2024-04-01");
}

fn delete_february(deployment: &Rewound, series: &str) {
    let [start, end] = ["2024-02-01", "2024-03-01"].map(|date| hour(UTC, date) * HOUR_MS);
    deployment.execute(&format!(
        "DELETE FROM {series} WHERE time >= {start} AND time < {end}"
    ));
}

#[test]
fn a_rerun_deletes_what_the_query_no_longer_gives_and_a_first_run_deletes_nothing() {
    let deployment = Rewound::with_login("2024-04-10T12:10:00");
    let imported = hour(UTC, "2023-12-01") * HOUR_MS;
    ok(deployment
        .data_node(UTC)
        .insert("root.out.swept", [(imported, 5)]));
    deployment.execute(&summing(
        "swept_quarter",
        "EVERY 3mo",
        "root.out.swept",
        "3mo",
    ));
    quarter_of(&deployment, "swept");
    deployment.backfill("swept", "2023-12-01", "2024-01-01");
    let mut expected = [vec![(imported, vec![5.0])], sums(UTC, &firsts(2024, 1, 3))].concat();
    assert_eq!(summed(&deployment, "swept"), expected);

    delete_february(&deployment, "root.db.swept.s");
    // After a row without points, January may have been sent again into a purge.
    assert_says(
        &deployment.refuses(&["backfill", "swept", "--last", "3"]),
        "held",
    );
    assert_eq!(summed(&deployment, "swept"), expected);

    deployment.execute(&format!(
        "DELETE FROM root.out.swept.* WHERE time = {imported}"
    ));
    deployment.backfill("swept", "2024-01-01", "2024-04-01");
    expected.remove(2);
    expected.remove(0);
    assert_eq!(summed(&deployment, "swept"), expected);
    let quarter = (expected[0].0, vec![expected[0].1[0] + expected[1].1[0]]);
    assert_eq!(summed(&deployment, "swept_quarter"), [quarter]);
}

#[test]
fn an_expired_or_renamed_source_a_shared_target_and_an_earlier_statement_lose_no_row() {
    let deployment = Rewound::with_login("2024-04-10T12:10:00");
    let ids = ["aged", "renamed", "doubled", "earlier"];
    ids.iter().for_each(|id| quarter_of(&deployment, id));
    let right = sums(UTC, &firsts(2024, 1, 3));

    // By the DataNode's clock all has expired, and by the shim's nothing has.
    deployment.execute("SET TTL TO root.db.aged 31536000000");
    assert_says(
        &deployment.cli(&["verify", "aged", "--repair"]),
        "2024-01-01 to 2024-02-01 was not compared, because a TTL has removed some of its points",
    );
    deployment.execute("DELETE TIMESERIES root.db.renamed.s");
    load(
        &deployment,
        "root.db.renamed_anew",
        hours(UTC, "2024-01-01", "2024-01-02"),
    );
    assert_says(
        &deployment.refuses(&["verify", "renamed", "--repair"]),
        "matches no series",
    );
    deployment.execute(
        &summing("twin", "EVERY 1mo", "root.db.doubled", "1mo").replace("out.twin", "out.doubled"),
    );
    delete_february(&deployment, "root.db.doubled.s");
    assert_says(
        &deployment.cli(&["verify", "doubled", "--repair"]),
        "another CQ may write root.out.doubled.s too",
    );
    let other_query = summing("earlier", "EVERY 1mo", "root.db.earlier WHERE s < 0", "1mo");
    deployment.execute(&other_query.replace("CREATE", "CREATE OR REPLACE"));
    assert_says(
        &deployment.cli(&["verify", "earlier", "--repair"]),
        "the rows of 2024-01-01 to 2024-04-01 are right",
    );

    let february = |id| ["backfill", id, "--touching", "2024-02"];
    assert_says(&deployment.cli(&february("aged")), "kept 1");
    assert_says(
        &deployment.refuses(&february("renamed")),
        "matches no series",
    );
    deployment.cli(&february("doubled"));
    for id in ids {
        assert_eq!(summed(&deployment, id), right, "{id}");
    }
    deployment.execute("UNSET TTL FROM root.db.aged");
}

#[test]
fn points_that_a_ttl_has_removed_stay_out_of_a_repair_once_the_ttl_is_gone() {
    let deployment = Rewound::with_login("2024-04-10T12:10:00");
    load(
        &deployment,
        "root.db.archived",
        hours(UTC, "2024-01-01", "2024-04-01"),
    );
    deployment.execute("CREATE CQ archived RESAMPLE EVERY 1mo BEGIN SELECT s INTO root.out.archived(s) FROM root.db.archived END");
    deployment.backfill("archived", "2024-01-01", "2024-04-01");
    let copy = summed(&deployment, "archived");
    deployment.execute("SET TTL TO root.db.archived 86400000");
    for lift in [None, Some("UNSET TTL FROM root.db.archived")] {
        // As a compaction would.
        deployment.execute("DELETE FROM root.db.archived.s");
        lift.into_iter().for_each(|sql| deployment.execute(sql));
        assert_says(
            &deployment.cli(&["verify", "--repair"]),
            "a TTL has removed some of its points",
        );
        deployment.backfill("archived", "2024-01-01", "2024-04-01");
        assert_eq!(summed(&deployment, "archived"), copy);
    }
}

#[test]
fn a_login_that_is_wrong_or_lacks_a_privilege_stops_only_its_own_work() {
    let mut deployment = Rewound::with_login("2024-04-10T12:10:00");
    let privilege = deployment.cq_privilege();
    for user in ["checker", "onlooker"] {
        deployment.execute(&format!("CREATE USER {user} '{PASSWORD}'"));
    }
    deployment.execute(&format!("GRANT {privilege} ON root.** TO USER onlooker"));
    quarter_of(&deployment, "guarded");
    let password_file = deployment.log_in_as("checker", "Not-the-right-1");
    let mut right = sums(UTC, &firsts(2024, 1, 3));
    delete_february(&deployment, "root.db.guarded.s");
    let backfill = ["backfill", "guarded", "--touching", "2024-02"];
    assert_says(&deployment.refuses(&backfill), "its rows can't be compared");
    let april = hours(UTC, "2024-04-01", "2024-05-01");
    load(&deployment, "root.db.guarded", april.clone());
    deployment.skip_to("2024-05-01T00:10:00");
    right.push(sum(april));
    wait_until("the live run", || summed(&deployment, "guarded") == right);
    let (verdict, finding) = deployment.diagnosis_of("login");
    assert!(
        verdict == "fail" && finding.contains("refuses the login of checker"),
        "{finding}"
    );
    assert!(!deployment.shim.log().contains("Not-the-right-1"));

    fs::write(password_file, format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    for (grant, lack) in [
        ("READ ON root.out.**", "READ_DATA on root.db.guarded.s"),
        (
            "READ_DATA ON root.db.**",
            "READ_SCHEMA on root.db.guarded.s",
        ),
    ] {
        deployment.execute(&format!("GRANT {grant} TO USER checker"));
        assert_says(&deployment.refuses(&["verify", "--repair"]), lack);
    }
    wait_until("doctor's warning", || {
        deployment
            .diagnosis_of("login")
            .1
            .contains("checker lacks the privilege")
    });
    deployment.execute("GRANT READ_SCHEMA ON root.db.** TO USER checker");
    let lack = "can't be changed: the user checker lacks the privilege WRITE_DATA";
    assert_says(&deployment.refuses(&backfill), lack);
    deployment.await_trouble("guarded", "incomplete", lack);
    assert_eq!(summed(&deployment, "guarded"), right);

    let onlooker = Login {
        user: "onlooker".into(),
        password: PASSWORD.into(),
        ..deployment.cluster.root(UTC)
    };
    let mut onlooker = ok(Session::open(deployment.shim.sql_endpoint(), &onlooker));
    assert_eq!(refusal(&mut onlooker, "VERIFY CQ guarded").0, 803);

    deployment.execute("GRANT WRITE_DATA ON root.out.** TO USER checker");
    deployment.cli(&backfill);
    deployment.await_health("guarded", "ok");
    right.remove(1);
    assert_eq!(summed(&deployment, "guarded"), right);
}

#[test]
fn nothing_is_deleted_while_a_data_node_is_down_or_for_an_owner_who_may_not_write() {
    let mut deployment = Rewound::with_login("2024-04-10T12:10:00");
    deployment.execute(&format!("CREATE USER clerk2 '{PASSWORD}'"));
    for grant in [
        &format!("{} ON root.**", deployment.cq_privilege()),
        "READ ON root.**",
        "WRITE ON root.out.**",
    ] {
        deployment.execute(&format!("GRANT {grant} TO USER clerk2"));
    }
    load(
        &deployment,
        "root.db.owned",
        hours(UTC, "2024-01-01", "2024-04-01"),
    );
    let clerk = Login {
        user: "clerk2".into(),
        password: PASSWORD.into(),
        ..deployment.cluster.root(UTC)
    };
    let create = summing("owned", "EVERY 1mo", "root.db.owned", "1mo")
        .replace("EVERY 1mo", "EVERY 1mo WITH (recheck = 1y)");
    ok(ok(Session::open(deployment.shim.sql_endpoint(), &clerk)).execute(&create));
    deployment.backfill("owned", "2024-01-01", "2024-04-01");
    let right = summed(&deployment, "owned");

    ok(deployment.cluster.data_nodes[0].stop());
    assert_says(
        &deployment.refuses(&["verify", "--repair"]),
        "can't verify CQ owned",
    );
    assert_eq!(deployment.diagnosis_of("login").0, "fail");
    ok(deployment.cluster.data_nodes[0].start());
    ok(deployment.cluster.wait_until_running());
    wait_until("a verify", || deployment.shim.run(&["verify"]).is_ok());
    assert_eq!(summed(&deployment, "owned"), right);

    deployment.execute("REVOKE WRITE ON root.out.** FROM USER clerk2");
    delete_february(&deployment, "root.db.owned.s");
    assert_says(&deployment.refuses(&["verify", "--repair"]), "not right");
    assert_ne!(deployment.listed("owned")["health"], "ok");
    assert_eq!(summed(&deployment, "owned"), right);
    deployment.execute("DROP USER clerk2");
}

#[test]
fn a_source_without_series_and_a_wrong_type_show_long_before_the_first_run() {
    let deployment = Rewound::with_login("2024-04-10T12:10:00");
    let by_device = |id: &str, source: &str| {
        format!(
            "CREATE CQ {id} BEGIN SELECT sum(s) INTO root.out.{id}.${{3}}(s) FROM {source} GROUP BY(1mo) ALIGN BY DEVICE END"
        )
    };
    let drop = |id: &str| deployment.execute(&format!("DROP CQ {id}"));
    for device in ["a", "b", "c"] {
        load(&deployment, &format!("root.db.typed.{device}"), 0..1);
    }
    deployment.execute(&summing("early", "EVERY 1mo", "root.db.yet_to_come", "1mo"));
    deployment.execute(&summing(
        "above_early",
        "EVERY 3mo",
        "root.out.early",
        "3mo",
    ));
    deployment.await_trouble(
        "early",
        "at_risk",
        "root.db.yet_to_come.s matches no series",
    );
    load(&deployment, "root.db.yet_to_come", 0..1);
    deployment.await_health("early", "ok");
    deployment.await_all_well();

    // The history that a mistyped path could not load comes with the right path.
    let january = hours(UTC, "2024-01-01", "2024-02-01");
    load(&deployment, "root.db.spelt", january.clone());
    let spelt = |source| {
        summing(
            "spelt",
            "EVERY 1mo WITH (since = 2024-01-01)",
            source,
            "1mo",
        )
    };
    deployment.execute(&spelt("root.db.splet"));
    deployment.await_trouble("spelt", "at_risk", "matches no series");
    wait_until("the empty load", || {
        deployment.listed("spelt")["backfill"]["done"] == 3
    });
    deployment.execute(&spelt("root.db.spelt").replace("CREATE", "CREATE OR REPLACE"));
    wait_until("January", || {
        summed(&deployment, "spelt") == [sum(january.clone())]
    });
    deployment.await_all_well();

    deployment.execute(&summing(
        "filtered",
        "EVERY 1mo",
        "root.db.typed.a WHERE typo > 0",
        "1mo",
    ));
    deployment.await_trouble(
        "filtered",
        "at_risk",
        "root.db.typed.a.typo matches no series",
    );
    drop("filtered");

    // Some releases refuse these at CREATE, so the series come after it.
    deployment.execute(&by_device("misfit", "root.db.typed.*"));
    deployment.execute(&by_device("spoilt", "root.db.typed.*"));
    deployment.execute("CREATE TIMESERIES root.out.misfit.b.s WITH DATATYPE=INT64");
    let mut deployment = deployment;
    deployment.start_shim();
    deployment.await_trouble(
        "misfit",
        "at_risk",
        "its target root.out.misfit.b.s is INT64",
    );
    deployment.execute("DROP CQ misfit");
    deployment.execute("CREATE TIMESERIES root.db.typed.odd.s WITH DATATYPE=TEXT");
    deployment.execute("BACKFILL CQ spoilt LAST 1");
    deployment.await_trouble("spoilt", "at_risk", "root.db.typed.odd.s is TEXT");
    assert_eq!(rows(&deployment, "root.out.spoilt.a.s"), []);
}

#[test]
fn without_a_login_it_says_what_is_missed() {
    let deployment = Rewound::to("2024-04-10T12:10:00");
    quarter_of(&deployment, "blind");
    for args in [&["verify"][..], &["set", "blind", "--recheck", "3mo"]] {
        assert_says(&deployment.refuses(args), "--iotdb-user");
    }
    let (verdict, finding) = deployment.diagnosis_of("login");
    assert!(
        verdict == "skip" && finding.contains("no verify or recheck"),
        "{finding}"
    );
}
