//! What a table CQ's owner may do, and its way through files and backups.

use std::fs;

use iotdb_cq_shim::internals::lab::{Login, Scratch, Session};

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::support::BINARY;
use crate::support::stand_in::Running;
use crate::table_rows::{MONTHLY, monthly};
use crate::tables::Database;

#[test]
fn a_cq_does_no_more_than_its_owner_may() {
    let Some(database) = Database::at("2024-03-02T12:01:00", "sold") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-03-01");
    database.run(MONTHLY);
    database.run("CREATE USER tabler 'Long-enough-1'");
    database.run("GRANT INSERT ON sold.monthly TO USER tabler");
    let login = Login {
        user: "tabler".into(),
        password: "Long-enough-1".into(),
        ..database.cluster.root(UTC)
    };
    let mut session = ok(Session::open(database.shim.sql_endpoint(), &login));
    ok(session.execute("SET SQL_DIALECT = TABLE"));
    ok(session.execute("USE sold"));
    let create = monthly("kwh", "sum(kwh)");
    for sql in [&create, "SHOW CQS", "DROP CQ kwh", "SHOW CQS DETAILS"] {
        assert_eq!(refusal(&mut session, sql).0, 803, "{sql}");
    }
    database.run("GRANT SYSTEM TO USER tabler");
    let (code, message) = refusal(&mut session, &create);
    assert_eq!(code, 803);
    database.run(message.split_once("needs: ").expect(&message).1);
    ok(session.execute(&create));
    database.backfill("kwh", "2024-01-01", "2024-02-01");
    assert_says(
        &refusal(&mut session, "VERIFY CQ kwh").1,
        "GRANT SELECT ON sold.monthly",
    );

    database.run("REVOKE SELECT ON sold.readings FROM USER tabler");
    let backfill = ["backfill", "kwh", "--from", "2024-02", "--to", "2024-03"];
    assert_says(
        &database.refuses(&backfill),
        "GRANT SELECT ON sold.readings",
    );
    database.has("kwh", &[("a", "2024-01", 744.0)]);
    database.run("GRANT SELECT ON sold.readings TO USER tabler");
    database.cli(&backfill);
    database.delete("a", "2024-02", "2024-03");
    database.run("INSERT INTO readings (time, meter, kwh) VALUES (2024-03-02T00:00:00, 'a', 1)");
    assert_says(&database.refuses(&backfill), "GRANT DELETE ON sold.monthly");
    database.has("kwh", &[("a", "2024-01", 744.0), ("a", "2024-02", 696.0)]);
    database.run("GRANT DELETE ON sold.monthly TO USER tabler");
    database.cli(&backfill);
    assert_says(
        &refusal(&mut session, "SHOW CQ kwh CHANGES").1,
        "SELECT ON sold.monthly",
    );
}

#[test]
fn mistakes_show_at_create_with_what_to_type_and_a_changed_table_shows_later() {
    let Some(mut database) = Database::at("2024-02-02T12:01:00", "mistakes") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-02-01");
    let refused = |sql: &str| refusal(&mut database.session(), sql).1;
    let create = monthly("kwh", "sum(kwh)");
    assert_says(
        &refusal(&mut database.sql_port(UTC), &create).1,
        "needs a database",
    );
    assert_says(
        &refused(&monthly("kwh", "sum(kw)")),
        "'kw' cannot be resolved",
    );
    database.run(refused(&create).split_once("exist: ").unwrap().1);
    assert_says(&refused(&monthly("kwh", "count(kwh)")), "CAST(… AS DOUBLE)");
    database.run(
        refused(&monthly("top", "max(kwh)"))
            .split_once("top: ")
            .unwrap()
            .1,
    );
    database.run("CREATE CQ top RESAMPLE EVERY 1mo BEGIN INSERT INTO monthly (time, meter, top) SELECT * FROM readings END");
    database.await_all_well();

    database.run("ALTER TABLE readings ADD COLUMN phase STRING TAG");
    database.start_shim();
    database.await_trouble("top", "at_risk", "column(s)");
}

#[test]
fn a_table_cq_goes_through_apply_dump_and_a_backup() {
    let Some(database) = Database::at("2024-02-02T12:01:00", "filed") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-02-01");
    database.run(MONTHLY);
    let folder = Scratch::new().unwrap();
    let [file, backup, password] = ["cqs.sql", "backup", "password"]
        .map(|name| folder.path().join(name).display().to_string());
    fs::write(&password, database.cluster.root(UTC).password).unwrap();
    let through_port = |args: &[&str], code| {
        let mut command = std::process::Command::new(BINARY);
        command.args(args).args([
            "--connect",
            &database.shim.sql_endpoint().to_string(),
            "--user",
            "root",
        ]);
        Running::spawn(command.args(["--password-file", &password])).output(code)
    };
    let create = monthly("kwh", "sum(kwh)");
    fs::write(&file, &create).unwrap();
    assert_says(
        &through_port(&["apply", &file, "--zone", "UTC"], 1).1,
        "USE energy",
    );
    fs::write(&file, format!("USE filed;\r\n{create};")).unwrap();
    assert_says(
        &through_port(&["apply", &file, "--zone", "UTC"], 0).0,
        "1 to create",
    );
    assert_says(
        &through_port(&["apply", &file, "--zone", "UTC"], 0).0,
        "1 unchanged",
    );
    fs::write(&file, through_port(&["dump"], 0).0).unwrap();
    assert_says(&through_port(&["apply", &file], 0).0, "unchanged  kwh");
    assert_says(
        &ok(database
            .shim
            .run(&["explain", &format!("USE filed; {create}")])),
        "It reads filed.readings.*.*",
    );

    database.cli(&["snapshot", "export", &backup]);
    database.run("DROP CQ kwh");
    database.cli(&["snapshot", "import", &backup]);
    database.backfill("kwh", "2024-01-01", "2024-02-01");
    database.has("kwh", &[("a", "2024-01", 744.0)]);
}
