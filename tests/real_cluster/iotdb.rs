//! The calls with which the shim learns of users and TTLs, and keeps rows through a crash.

use iotdb_cq_shim::internals::cq::Ttl;
use iotdb_cq_shim::internals::iotdb::{Outcome, Readable};
use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Login, Session};
use iotdb_cq_shim::internals::wire::TExecuteCQ;

use crate::fixture::{UTC, hour, ok, room_for_a_cluster};
use crate::support::asker::{Asker, paths};

const PASSWORD: &str = "Long-enough-1";

fn start() -> (Cluster, Asker) {
    let cluster = ok(Cluster::start(&ClusterOptions::default()));
    let asker = Asker::start(cluster.config_nodes[0].endpoint());
    (cluster, asker)
}

fn session(cluster: &Cluster, login: &Login) -> Session {
    ok(Session::open(cluster.data_nodes[0].endpoint(), login))
}

#[test]
fn a_survey_tells_users_privileges_and_ttls_as_iotdb_judges_them() {
    let _room = room_for_a_cluster();
    let (mut cluster, asker) = start();
    let mut root = session(&cluster, &cluster.root(UTC));
    for user in ["reader", "writer", "nobody", "latest"] {
        ok(root.execute(&format!("CREATE USER {user} '{PASSWORD}'")));
    }
    for sql in [
        "INSERT INTO root.db.d(time, s) VALUES (1, 1.0)",
        "CREATE ROLE clerks",
        "GRANT READ_DATA ON root.db.`a.b`.** TO ROLE clerks",
        "GRANT ROLE clerks TO reader",
        "GRANT READ_DATA ON root.db.d.s TO USER reader",
        "GRANT WRITE_DATA ON root.db.** TO USER writer",
        "GRANT READ_SCHEMA ON root.** TO USER nobody",
        "SET TTL TO root.db.old.** 86400000",
    ] {
        ok(root.execute(sql));
    }
    assert_eq!(asker.readable("root"), Readable::All);
    for (user, patterns) in [
        ("reader", &["root.db.`a.b`.**", "root.db.d.s"][..]),
        ("writer", &["root.db.**"]),
        ("nobody", &[]),
    ] {
        assert_eq!(asker.readable(user), paths(patterns));
        let login = Login {
            user: user.into(),
            password: PASSWORD.into(),
            ..cluster.root(UTC)
        };
        let rows = ok(session(&cluster, &login).execute("SELECT s FROM root.db.d"));
        assert_eq!(rows.is_empty(), patterns.is_empty(), "{user}");
    }
    let ttl = Ttl {
        pattern: "root.db.old.**".into(),
        ms: 86_400_000,
    };
    let ttls = asker.survey(&[]).ttls.unwrap();
    assert!(ttls.contains(&ttl), "{ttls:?}");

    // The ConfigNode logs other things now and then, but not a line for each survey.
    let logged_lines = || cluster.config_nodes[0].log().lines().count();
    let before = logged_lines();
    for _ in 0..200 {
        asker.survey(&[("reader", None)]);
    }
    assert!(logged_lines() - before < 100);

    let id_of = |name| asker.user(name, (name, None)).unwrap().id;
    let (readers, latest) = (id_of("reader"), id_of("latest"));
    ok(root.execute("REVOKE ROLE clerks FROM reader"));
    ok(root.execute("DROP USER latest"));
    assert_eq!(asker.readable("reader"), paths(&["root.db.d.s"]));
    assert_eq!(asker.user("latest", ("latest", latest)), None);
    // The release that can't rename users is the one that gives them no ids.
    let renamed = root.execute("ALTER USER reader RENAME TO renamed");
    assert_eq!(renamed.is_ok(), readers.is_some());
    if renamed.is_ok() {
        let user = asker.user("renamed", ("reader", readers)).unwrap();
        assert_eq!(
            (user.id, user.readable),
            (readers, Some(paths(&["root.db.d.s"])))
        );

        ok(cluster.config_nodes[0].stop());
        ok(cluster.config_nodes[0].start());
        ok(cluster.wait_until_running());
        ok(root.execute(&format!("CREATE USER latest '{PASSWORD}'")));
        assert!(id_of("latest") > latest, "an id was used again");
        ok(root.execute("ALTER USER root RENAME TO boss"));
        assert_eq!(asker.readable("boss"), Readable::All);
    }
}

#[test]
fn flushed_rows_outlive_a_crash_and_the_crash_is_counted() {
    let _room = room_for_a_cluster();
    let (mut cluster, asker) = start();
    let mut root = session(&cluster, &cluster.root(UTC));
    let ms = |date| hour(UTC, date) * 3_600_000;
    for (meter, dates) in [
        ("a", &["2019-01-05", "2024-01-05", "2024-02-05"][..]),
        ("b", &["2019-01-05", "2024-01-05", "2024-02-05"]),
        ("silent", &["2023-06-05"]),
    ] {
        let points = dates.iter().map(|date| (ms(date), 7));
        ok(root.insert(&format!("root.db.{meter}"), points));
    }
    let node = cluster.data_nodes[0].registered().clone();
    let run = |from, to| {
        let body =
            "SELECT sum(s) INTO root.out.${2}(total) FROM root.db.* GROUP BY(1mo) ALIGN BY DEVICE";
        let request = TExecuteCQ::new(
            body.into(),
            ms(from),
            ms(to),
            0,
            UTC.into(),
            "cq".into(),
            "root".into(),
        );
        let outcome = asker
            .runtime
            .block_on(asker.cluster.execute(&node, request));
        assert_eq!(outcome, Outcome::Succeeded);
    };
    ok(root.execute("CREATE DATABASE root.empty"));
    run("2024-02-01", "2024-03-01");
    asker
        .flush(&["root.out.a.total", "root.empty", "root.none"])
        .unwrap();
    // An earlier row goes to an unsequence file, and a much earlier one to another partition.
    run("2024-01-01", "2024-02-01");
    run("2019-01-01", "2019-02-01");
    asker.flush(&["root.out"]).unwrap();
    assert_eq!(asker.restarts(), 0);

    cluster.data_nodes[0].kill();
    asker.wait_for_restarts(1);
    // Without its write-ahead log the node has only what was flushed.
    std::fs::remove_dir_all(cluster.data_nodes[0].home().join("data/datanode/wal")).unwrap();
    ok(cluster.data_nodes[0].start());
    ok(cluster.wait_until_running());
    asker.wait_for_restarts(2);
    let mut root = session(&cluster, &cluster.root(UTC));
    let rows = ok(root.execute("SELECT a.total, b.total FROM root.out")).into_iter();
    let rows =
        Vec::from_iter(rows.map(|row| (row.time, row.values[0].number(), row.values[1].number())));
    let months = ["2019-01-01", "2024-01-01", "2024-02-01"];
    assert_eq!(rows, months.map(|month| (ms(month), Some(7.0), Some(7.0))));
    assert_eq!(
        ok(root.execute("SELECT s FROM root.db.a")),
        [],
        "a source was flushed too"
    );
    asker.flush(&["root"]).unwrap();
}
