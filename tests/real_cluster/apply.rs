//! `apply` and `dump`.

use std::fs;
use std::path::Path;
use std::process::Command;

use iotdb_cq_shim::internals::lab::ClusterOptions;

use crate::fixture::{Deployment, SHANGHAI, UTC, create, hour, ok, room_for_a_cluster};
use crate::operator::Rewound;
use crate::readings::await_rows;
use crate::support::stand_in::{HOUR_MS, Running};
use crate::support::{BINARY, wait_until};

const MONTHS: [&str; 4] = ["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"];

/// Standard output and standard error of a command that must end with `status`.
#[track_caller]
pub fn run(deployment: &Deployment, args: &[&str], status: i32) -> (String, String) {
    let login = deployment.cluster.root(UTC);
    let password = tempfile::NamedTempFile::new().unwrap();
    fs::write(&password, format!("{}\r\n", login.password)).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(args)
        .args(["--user", &login.user, "--password-file"]);
    let endpoint = deployment.shim.sql_endpoint().to_string();
    Running::spawn(command.arg(password.path()).args(["--connect", &endpoint])).output(status)
}

/// Readers come before their sources, so that the order of the files would fail.
fn thirty() -> Vec<String> {
    let since = "since = 2024-01-01";
    let quarter = format!(
        "CREATE CQ quarter RESAMPLE EVERY 3mo WITH (after = (m0), {since}) BEGIN SELECT \
         max_value(high), min_value(low) INTO root.out.quarter(high, low) FROM root.out.m0 GROUP BY(3mo) END"
    );
    let others = (0..29).map(|number| {
        let (clauses, grouping) = match number % 6 {
            0 => (format!("EVERY 1mo WITH ({since})"), "1mo"),
            1 => (
                "EVERY 1day WITH (zone = 'Europe/Berlin', delay = 6h)".to_owned(),
                "1day",
            ),
            2 => (
                "EVERY 1week RANGE 2week TIMEOUT POLICY DISCARD".to_owned(),
                "1day",
            ),
            3 => ("EVERY 10d BOUNDARY now()".to_owned(), "1d"),
            4 => (
                "EVERY 1y BOUNDARY 2024-04-01 WITH (after = NONE)".to_owned(),
                "1y",
            ),
            _ => ("EVERY 1mo WITH (refresh = 12h)".to_owned(), "1mo"),
        };
        create(
            &format!("m{number}"),
            &format!("RESAMPLE {clauses}"),
            &format!("GROUP BY({grouping})"),
        )
    });
    [quarter].into_iter().chain(others).collect()
}

fn check_rows(deployment: &Deployment) {
    let months = deployment.expected(SHANGHAI, &MONTHS);
    let quarter = deployment.expected(SHANGHAI, &[MONTHS[0], MONTHS[3]]);
    wait_until("the history", || {
        deployment.rows_of("m24").starts_with(&months)
            && deployment.rows_of("quarter").starts_with(&quarter)
    });
}

fn ours(dump: &str) -> Vec<&str> {
    let statements = dump.split_inclusive(";\n\n");
    statements.filter(|one| !one.starts_with("--")).collect()
}

#[test]
fn thirty_cqs_are_applied_dumped_and_applied_to_a_second_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    let save = |name: &str, text: &str| fs::write(Path::new(path).join(name), text).unwrap();
    let apply = ["apply", path, "--zone", SHANGHAI];
    let with = |flag| [&apply[..], &[flag]].concat();
    let statements = thirty();
    save("a.sql", &statements[..20].join(";\n"));
    save("notes.txt", "not SQL");

    let dump = {
        let first = Rewound::to("2024-04-10T00:10:00Z");
        let wrong = statements[20].replace(", low)", ")");
        for (second, cause) in [
            (&*wrong, "number of source columns"),
            ("CREATE CQ", "line 1, column 10"),
        ] {
            save("b.SQL", second);
            let (_, error) = run(&first, &apply, 1);
            assert!(
                error.contains("b.SQL: line 1") && error.contains(cause),
                "{error}"
            );
        }
        save("b.SQL", &statements[20..].join(";\n"));
        assert!(run(&first, &apply[..2], 1).1.contains("need a time zone"));
        assert!(
            run(&first, &with("--dry-run"), 3)
                .0
                .contains("30 to create")
        );
        assert!(!first.lists("m0"));
        run(&first, &apply, 0);
        check_rows(&first);

        let respelt = statements[..20]
            .join("; -- next\r\n")
            .replace("BEGIN SELECT", "begin /* */\r\n\tselect");
        save("a.sql", &format!("\u{feff}{respelt};\r\n"));
        assert!(
            run(&first, &with("--dry-run"), 0)
                .0
                .contains("30 unchanged")
        );
        run(&first, &["dump"], 0).0
    };

    let _room = room_for_a_cluster();
    let second = Deployment::start(ClusterOptions::default(), &[]);
    second.load_meter("2023-12-30", "2024-04-03");
    let dumped = tempfile::NamedTempFile::new().unwrap();
    fs::write(&dumped, ours(&dump).concat()).unwrap();
    run(&second, &["apply", dumped.path().to_str().unwrap()], 0);
    assert_eq!(ours(&run(&second, &["dump"], 0).0), ours(&dump));
    assert_eq!(ours(&dump).len(), 30);
    check_rows(&second);

    save(
        "b.SQL",
        &statements[21..]
            .join(";\n")
            .replace(" WITH (refresh = 12h)", ""),
    );
    let (plan, _) = run(&second, &with("--prune"), 0);
    assert!(
        plan.contains("refresh: 12h -> none") && plan.contains("drop       m19"),
        "{plan}"
    );
    assert!(
        run(&second, &with("--dry-run"), 0)
            .0
            .contains("29 unchanged")
    );
    assert_eq!(second.show_cqs().len(), 29);
}

#[test]
fn the_state_that_results_is_judged_and_a_rename_keeps_all() {
    let mut deployment = Rewound::with_login("2024-03-10T12:10:00Z");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_str().unwrap();
    // The other tests need the ConfigNode's CQs.
    fs::write(
        folder.path().join("stock.sql"),
        run(&deployment, &["dump"], 0).0,
    )
    .unwrap();
    let chain = |id: &str, column: &str| {
        let sql = format!(
            "CREATE CQ {id} RESAMPLE EVERY 1day BEGIN SELECT {column} INTO root.out.moved(day) \
             FROM root.db.moved GROUP BY(1day) END;\n\
             CREATE CQ months RESAMPLE EVERY 1mo WITH (after = ({id})) BEGIN SELECT sum(day) \
             INTO root.out.moved(month) FROM root.out.moved GROUP BY(1mo) END;\n"
        );
        fs::write(folder.path().join("a.sql"), &sql).unwrap();
        sql
    };
    let apply = |deployment: &Deployment, zone, status| {
        run(
            deployment,
            &["apply", path, "--prune", "--zone", zone],
            status,
        )
    };
    let (first, march) = (
        hour(UTC, "2024-02-01") * HOUR_MS,
        hour(UTC, "2024-03-01") * HOUR_MS,
    );
    let insert = |time, value| {
        ok(deployment
            .data_node(UTC)
            .insert("root.db.moved", [(time, value)]))
    };
    insert(first, 1);
    chain("days", "sum(s)");
    apply(&deployment, UTC, 0);
    let shifted = chain("moved_on", "sum(s)")
        + "CREATE CQ days RESAMPLE EVERY 1day BEGIN SELECT count(s) INTO root.out.moved(points) \
           FROM root.db.moved GROUP BY(1day) END;";
    fs::write(folder.path().join("a.sql"), shifted).unwrap();
    let (_, error) = apply(&deployment, UTC, 1);
    assert!(error.contains("CQ days runs its query now"), "{error}");
    chain("days", "sum(s)");
    deployment.backfill("days", "2024-02-01", "2024-03-10");
    insert(first, 2);
    deployment.backfill("days", "2024-02-01", "2024-02-02");
    let past = |deployment: &Deployment, id| {
        (
            deployment.runs(id, "backfill"),
            deployment.listed(id)["next_index"].clone(),
            deployment.cli(&["changes", id, "--csv"]),
        )
    };
    let before = past(&deployment, "days");
    assert!(before.2.contains("root.out.moved.day"), "{}", before.2);

    chain("daily", "sum(s)");
    assert!(apply(&deployment, UTC, 0).0.contains("rename     daily"));
    ok(deployment.shim.stop());
    deployment.start_shim();
    assert_eq!(past(&deployment, "daily"), before);
    assert!(
        apply(&deployment, UTC, 0)
            .0
            .contains("0 to create, 0 to replace")
    );
    ok(deployment
        .data_node(UTC)
        .insert("root.db.moved", [(march + 20 * 24 * HOUR_MS, 5)]));
    deployment.skip_to("2024-04-01T00:10:00Z");
    await_rows(
        &deployment,
        "root.out.moved.month",
        &[(first, vec![2.0]), (march, vec![5.0])],
    );

    // Each of these changes alone would be refused.
    let sql = chain("by_day", "sum(s * 1)");
    let (plan, _) = apply(&deployment, SHANGHAI, 0);
    assert!(
        plan.contains("2 to replace") && plan.contains("0 to drop, 1 to rename"),
        "{plan}"
    );
    assert!(
        apply(&deployment, SHANGHAI, 0)
            .0
            .contains("0 to create, 0 to replace")
    );

    let (days, months) = sql.split_once('\n').unwrap();
    let save = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    save(
        "a.sql",
        &format!(
            "{}\n{}",
            days.replace("1day BEGIN", "1day WITH (zone = UTC) BEGIN"),
            months
        ),
    );
    let never = "CREATE CQ never RESAMPLE EVERY 1h BEGIN SELECT sum(s) INTO root.out.${4}(m) FROM root.db.no.such.* GROUP BY(1h), LEVEL = 3 END;";
    save(
        "b.sql",
        &format!(
            "{};\n{never}",
            create("short", "RESAMPLE EVERY 1mo RANGE 30d", "")
        ),
    );
    let (_, errors) = apply(&deployment, SHANGHAI, 1);
    let expected = [
        ["a.sql: line 1", "don't nest"],
        ["b.sql: line 1", "RANGE 30d"],
        ["b.sql: line 2", "LEVEL doesn't keep"],
        ["nothing was changed", "3 mistake"],
    ];
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    for (line, parts) in errors.lines().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{errors}");
    }

    fs::remove_file(folder.path().join("b.sql")).unwrap();
    save("a.sql", &months.replace(" WITH (after = (by_day))", ""));
    assert!(
        apply(&deployment, SHANGHAI, 0)
            .0
            .contains("waits until `cq-shim acknowledge months`")
    );
    assert_eq!(deployment.listed("months")["gone"][0], "by_day");
}

#[test]
fn cqs_are_merged_and_split_under_their_reader() {
    let deployment = Rewound::with_login("2024-02-10T12:10:00Z");
    let (file, stock) = (
        tempfile::NamedTempFile::new().unwrap(),
        run(&deployment, &["dump"], 0).0,
    );
    let apply = |writers: &[(&str, &str, &str)]| {
        let cq = |id, every, query| {
            format!(
                "CREATE CQ {id} RESAMPLE EVERY {every} BEGIN SELECT {query} GROUP BY({every}) END;\n"
            )
        };
        let writers = writers.iter().map(|(id, columns, names)| {
            cq(
                *id,
                "1day",
                format!("{columns} INTO root.out.parts({names}) FROM root.db.parts"),
            )
        });
        let readers = [("totals", "d"), ("months", "c")].map(|(id, name)| {
            cq(
                id,
                "1mo",
                format!("sum({name}) INTO root.out.parts(m{name}) FROM root.out.parts"),
            )
        });
        let ours = String::from_iter(writers.chain(readers));
        fs::write(&file, stock.clone() + &ours).unwrap();
        let path = file.path().to_str().unwrap();
        let (plan, _) = run(&deployment, &["apply", path, "--prune", "--zone", UTC], 0);
        let is_stopped = deployment.listed("months")["gone"][0].is_string();
        assert_eq!(plan.contains("stop       months"), is_stopped, "{plan}");
        is_stopped
    };
    let january = hour(UTC, "2024-01-01") * HOUR_MS;
    let add_late_reading = |number: i64| {
        ok(deployment
            .data_node(UTC)
            .insert("root.db.parts", [(january + number, 50)]));
    };
    let repair = |id, number: i64| {
        add_late_reading(number);
        deployment.cli(&["verify", id, "--repair"]);
        for (series, value) in [("md", 50 * number), ("mc", number)] {
            let series = format!("root.out.parts.{series}");
            await_rows(&deployment, &series, &[(january, vec![value as f64])]);
        }
    };
    let two = [("sums", "sum(s)", "d"), ("counts", "count(s)", "c")];
    add_late_reading(1);
    apply(&two);
    for id in ["sums", "counts"] {
        deployment.backfill(id, "2024-01-01", "2024-02-10");
    }
    assert!(!apply(&[("both", "sum(s), count(s)", "d, c")]));
    repair("both", 2);
    assert!(!apply(&two));
    // It has the old periods of both targets.
    repair("sums", 3);
    deployment.await_health("months", "ok");
    // But not once the other has run them.
    for (column, figure) in [("CAST(max_value(s) AS INT64)", 50.0), ("count(s)", 3.0)] {
        assert!(!apply(&[two[0], ("counts", column, "c")]));
        let range = ["--from", "2024-01-01", "--to", "2024-02-10"];
        deployment.cli(&[&["backfill", "counts", "--force"], &range[..]].concat());
        deployment.cli(&["verify", "sums", "--repair"]);
        deployment.cli(&["verify", "counts"]);
        await_rows(&deployment, "root.out.parts.mc", &[(january, vec![figure])]);
    }
    assert!(apply(&two[..1]));
    deployment.cli(&["acknowledge", "months"]);

    // The old periods keep a query without the new column.
    apply(&[("sums", "sum(s * 1), max_value(s)", "d, top")]);
    let said = deployment.cli(&["verify", "sums"]);
    assert!(
        said.contains("not compared for root.out.parts.top"),
        "{said}"
    );
}
