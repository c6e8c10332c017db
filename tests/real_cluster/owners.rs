//! A CQ may do only what its owner may, and follows that user's grants and name.

use iotdb_cq_shim::internals::lab::{Login, Session};

use crate::fixture::{Deployment, UTC, create, hour, ok, refusal, shared};
use crate::operator::Rewound;
use crate::support::wait_until;

const MONTHS: [&str; 4] = ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"];

/// The session of a new user who may create CQs and write their rows, but not read the meter.
fn new_writer(deployment: &Deployment, user: &str) -> Session {
    let mut root = deployment.data_node(UTC);
    ok(root.execute(&format!("CREATE USER {user} 'owner_pw'")));
    for privilege in [deployment.cq_privilege(), "READ_SCHEMA"] {
        ok(root.execute(&format!("GRANT {privilege} ON root.** TO USER {user}")));
    }
    ok(root.execute(&format!("GRANT WRITE ON root.out.** TO USER {user}")));
    let login = Login {
        user: user.into(),
        password: "owner_pw".into(),
        ..deployment.cluster.root(UTC)
    };
    ok(Session::open(deployment.shim.sql_endpoint(), &login))
}

fn new_owner(deployment: &Deployment, user: &str) -> Session {
    let session = new_writer(deployment, user);
    deployment.execute(&format!("GRANT READ_DATA ON root.db.** TO USER {user}"));
    session
}

fn monthly(id: &str) -> String {
    create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)")
}

/// `grant` gives `user` READ_DATA on the meter, and `revoke` takes it.
fn check_reading(deployment: &Rewound, user: &str, grant: &str, revoke: &str) {
    let (id, months) = (user, deployment.expected(UTC, &MONTHS));
    let mut owner = new_writer(deployment, user);
    let (code, message) = refusal(&mut owner, &monthly(id));
    assert!(
        code == 803 && message.contains("READ_DATA"),
        "{code}: {message}"
    );
    assert!(!deployment.lists(id));

    deployment.execute(grant);
    ok(owner.execute(&monthly(id)));
    deployment.skip_to("2024-02-01T00:10:00");
    deployment.await_all_well();

    deployment.execute(revoke);
    deployment.skip_to("2024-04-01T00:10:00");
    let failing = deployment.await_trouble(id, "failing", "READ_DATA");
    let denial = deployment.refuses(&["backfill", id, "--last", "1"]);
    assert!(denial.contains("READ_DATA"), "{denial}");
    assert_eq!(failing["due"], 2);
    assert_eq!(deployment.runs(id, "scheduled").len(), 1);
    assert_eq!(deployment.rows_of(id), months[..1]);

    deployment.execute(grant);
    deployment.await_all_well();
    assert_eq!(deployment.rows_of(id), months);
}

#[test]
fn nothing_runs_for_an_owner_who_may_not_read_the_source() {
    check_reading(
        &Rewound::to("2024-01-15T00:10:00"),
        "curious",
        "GRANT READ_DATA ON root.db.** TO USER curious",
        "REVOKE READ_DATA ON root.db.** FROM USER curious",
    );
}

#[test]
fn an_owner_may_read_through_a_role() {
    let deployment = Rewound::to("2024-01-15T00:10:00");
    deployment.execute("CREATE ROLE clerks");
    deployment.execute("GRANT READ_DATA ON root.db.device.s TO ROLE clerks");
    check_reading(
        &deployment,
        "clerk",
        "GRANT ROLE clerks TO clerk",
        "REVOKE ROLE clerks FROM clerk",
    );
}

#[test]
fn a_renamed_owner_keeps_the_cq_and_a_namesake_does_not_get_it() {
    let mut deployment = Rewound::to("2024-01-15T00:10:00");
    let (id, rename) = ("renamed", "ALTER USER maiden RENAME TO married");
    ok(new_owner(&deployment, "maiden").execute(&monthly(id)));
    // The releases that have SYSTEM are those that rename users.
    let owner = if deployment.cq_privilege() == "SYSTEM" {
        // The namesake may do nothing, so no run would succeed as that user.
        deployment.execute(rename);
        deployment.execute("CREATE USER maiden 'other_pw'");
        "married"
    } else {
        assert_eq!(refusal(&mut deployment.sql_port(UTC), rename).0, 700);
        "maiden"
    };
    deployment.skip_to("2024-04-01T00:10:00");
    deployment.await_all_well();
    assert_eq!(deployment.rows_of(id), deployment.expected(UTC, &MONTHS));
    assert_eq!(deployment.listed(id)["user"], owner);

    ok(deployment.shim.stop());
    deployment.start_shim();
    assert_eq!(deployment.listed(id)["user"], owner);
}

#[test]
fn a_denied_cq_shows_why_and_catches_up_once_its_owner_may_write_again() {
    let deployment = Rewound::to("2024-01-15T00:10:00");
    let id = "denied";
    let mut owner = new_owner(&deployment, "demoted");
    ok(owner.execute(&create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)")));
    let months = deployment.expected(
        UTC,
        &["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"],
    );
    let has_reached =
        |date| deployment.listed(id)["next_execution"] == deployment.ticks(hour(UTC, date));
    deployment.skip_to("2024-02-01T00:10:00");
    wait_until("January's run", || has_reached("2024-03-01"));

    let mut root = deployment.data_node(UTC);
    ok(root.execute("REVOKE WRITE ON root.out.** FROM USER demoted"));
    deployment.skip_to("2024-04-01T00:10:00");
    let failing = deployment.await_health(id, "failing");
    let denial = "WRITE_DATA";
    assert!(failing["error"].to_string().contains(denial), "{failing}");
    assert_eq!(failing["due"], 2);
    for args in [&["list"][..], &["history", id]] {
        let shown = ok(deployment.shim.run(args));
        assert!(shown.contains(denial), "{shown}");
    }
    assert_eq!(deployment.rows_of(id), months[..1]);

    ok(root.execute("GRANT WRITE ON root.out.** TO USER demoted"));
    wait_until("the runs that were denied", || has_reached("2024-05-01"));
    assert_eq!(deployment.rows_of(id), months);
    assert!(deployment.await_health(id, "ok")["error"].is_null());
}

#[test]
fn a_dropped_owners_cq_is_paused_with_the_cause() {
    let deployment = shared();
    for (id, user) in [("orphan", "leaver"), ("no_orphan", "stayer")] {
        let statement = create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)");
        ok(new_owner(&deployment, user).execute(&statement));
    }
    ok(deployment.data_node(UTC).execute("DROP USER leaver"));

    let paused = deployment.await_health("orphan", "paused");
    let cause = paused["pause_cause"].as_str().unwrap();
    assert!(cause.contains("leaver"), "{cause}");
    let table = ok(deployment.shim.run(&["list"]));
    assert!(table.contains(cause), "{table}");
    assert_eq!(deployment.listed("no_orphan")["state"], "ACTIVE");
}
