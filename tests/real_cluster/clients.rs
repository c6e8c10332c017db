//! Ordinary clients and their permissions.

use std::env;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Login, Row, Session, Value};

use crate::fixture::{Deployment, SHANGHAI, UTC, create, ok, refusal, shared};
use crate::sql_statements::check_client;
use crate::support::stand_in::Running;

#[test]
fn a_user_needs_the_privilege_for_cqs() {
    let deployment = shared();
    let mut root = deployment.sql_port(UTC);
    ok(root.execute("CREATE USER analyst 'analyst_pw'"));
    ok(root.execute("GRANT READ, WRITE ON root.** TO USER analyst"));
    let login = Login {
        user: "analyst".into(),
        password: "analyst_pw".into(),
        ..deployment.cluster.root(UTC)
    };
    let mut analyst = ok(Session::open(deployment.shim.sql_endpoint(), &login));

    let statement = create("allowed", "RESAMPLE EVERY 1mo", "GROUP BY(1mo)");
    for sql in [&statement, "SHOW CQS", "DROP CQ allowed"] {
        let (code, message) = refusal(&mut analyst, sql);
        assert_eq!(code, 803, "{sql}: {message}");
    }
    assert!(!deployment.lists("allowed"));

    let privilege = deployment.cq_privilege();
    ok(root.execute(&format!("GRANT {privilege} ON root.** TO USER analyst")));
    ok(analyst.execute(&statement));
    let edges = ["2024-02-01", "2024-03-01"];
    deployment.backfill("allowed", edges[0], edges[1]);
    assert_eq!(
        deployment.rows_of("allowed"),
        deployment.expected(UTC, &edges)
    );
}

#[test]
fn roots_default_password_is_refused() {
    let deployment = shared();
    let login = Login {
        password: "root".into(),
        ..deployment.cluster.root(UTC)
    };
    let error = Session::open(deployment.shim.sql_endpoint(), &login).unwrap_err();
    assert!(error.to_string().starts_with("801: "), "{error}");
}

#[test]
fn inserts_queries_and_ddl_work_as_before() {
    let deployment = shared();
    let ports = [
        ("root.plain_shim", deployment.sql_port(UTC)),
        ("root.plain_own", deployment.data_node(UTC)),
    ];
    for (database, mut session) in ports {
        let mut run = |sql: &str| ok(session.execute(&sql.replace("DB", database)));
        run("CREATE DATABASE DB");
        run("CREATE ALIGNED TIMESERIES DB.d(b BOOLEAN, i INT32, l INT64, f FLOAT, t TEXT)");
        // Text that looks like a calendar CQ stays text.
        let text = "CREATE CQ x RESAMPLE EVERY 1mo BEGIN 月 END";
        run(&format!(
            "INSERT INTO DB.d(time, b, i, l, f, t) ALIGNED VALUES (1, true, -2, 3, 0.5, '{text}')"
        ));
        run("INSERT INTO DB.d(time, i) ALIGNED VALUES (2, 7)");
        let first = vec![
            Value::Text(text.into()),
            Value::Bool(true),
            Value::Int(-2),
            Value::Int(3),
            Value::Float(0.5),
        ];
        let second = vec![
            Value::Null,
            Value::Null,
            Value::Int(7),
            Value::Null,
            Value::Null,
        ];
        assert_eq!(
            run("SELECT t, b, i, l, f FROM DB.d"),
            [
                Row {
                    time: 1,
                    values: first
                },
                Row {
                    time: 2,
                    values: second
                }
            ]
        );
        run("DELETE TIMESERIES DB.d.t");
        assert_eq!(run("SHOW TIMESERIES DB.**").len(), 4);
        run("DROP DATABASE DB");
        assert_eq!(run("SHOW DATABASES DB"), []);
    }
}

#[test]
#[ignore = "needs Python with apache-iotdb; CQ_SHIM_TEST_PYTHON names the interpreter"]
fn apaches_python_client_works_on_the_sql_port() {
    let deployment = shared();
    check_client(&deployment, "from_python", |statements| {
        through_python(&deployment, "tree", statements)
    });
}

pub fn through_python(deployment: &Deployment, dialect: &str, statements: &[&str]) -> String {
    let (endpoint, login) = (
        deployment.shim.sql_endpoint(),
        deployment.cluster.root(SHANGHAI),
    );
    let mut command = Command::new(env::var_os("CQ_SHIM_TEST_PYTHON").unwrap_or("python3".into()));
    command
        .args(["-c", include_str!("python_client.py")])
        .args([
            &endpoint.host,
            &endpoint.port.to_string(),
            &login.zone,
            dialect,
        ])
        .args(statements)
        .env("IOTDB_PASSWORD", &login.password);
    Running::spawn(&mut command).output(0).0
}
