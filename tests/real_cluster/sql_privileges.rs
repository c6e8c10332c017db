//! Who may use the statements of the SQL port.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use iotdb_cq_shim::internals::lab::{Login, Session};
use iotdb_cq_shim::internals::wire::*;
use thrift::protocol::TSerializable;

use crate::fixture::{Deployment, UTC, create, ok, refusal, shared};
use crate::sql_statements::{details, monthly};
use crate::support::{PATIENCE, wait_until};

/// A connection to the SQL port that sends whatever ids it is given.
struct Connection(TcpStream);

impl Connection {
    fn open(deployment: &Deployment) -> Self {
        let stream = TcpStream::connect(deployment.shim.sql_endpoint().to_string()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn call<R: TSerializable>(&mut self, method: &str, args: &impl TSerializable) -> R {
        let call = Protocol::Binary.call(method, 1, args).unwrap();
        self.0.write_all(&call).unwrap();
        let mut length = [0; LENGTH_BYTES];
        self.0.read_exact(&mut length).unwrap();
        let mut reply = length.to_vec();
        reply.resize(frame_bytes(length).unwrap(), 0);
        self.0.read_exact(&mut reply[LENGTH_BYTES..]).unwrap();
        Message::read(&reply).unwrap().decode().unwrap()
    }

    /// The ids of the session and of a statement in it, if the login is accepted.
    fn log_in(&mut self, login: &Login, dialect: &str) -> Option<[i64; 2]> {
        let configuration = [("sql_dialect", dialect), ("version", "V_1_0")];
        let configuration = BTreeMap::from(configuration.map(|(a, b)| (a.into(), b.into())));
        let (user, password) = (login.user.clone(), login.password.clone());
        let req = TSOpenSessionReq::new(2, UTC.into(), user, password, configuration);
        let opened: SqlOpenSessionResult = self.call("openSession", &SqlOpenSessionArgs { req });
        let opened = opened.result_value.unwrap();
        let session_id = opened.session_id.filter(|_| opened.status.is_success())?;
        let args = SqlRequestStatementIdArgs { session_id };
        let statement: SqlRequestStatementIdResult = self.call("requestStatementId", &args);
        Some([session_id, statement.result_value.unwrap()])
    }

    fn execute(&mut self, [session, statement]: [i64; 2], sql: &str) -> TSExecuteStatementResp {
        let req =
            TSExecuteStatementReq::new(session, sql.into(), statement, None, None, None, None);
        let args = SqlExecuteStatementArgs { req };
        let result: SqlExecuteStatementResult = self.call("executeStatementV2", &args);
        result.result_value.unwrap()
    }

    /// Each of `statements` gets `code`, and nothing but that status.
    #[track_caller]
    fn is_refused(&mut self, ids: [i64; 2], statements: &[String], code: i32, cause: &str) {
        for sql in statements {
            let reply = self.execute(ids, sql);
            let status = reply.status.to_string();
            assert_eq!(reply.status.code, code, "{sql}\n{status}");
            assert!(status.contains(cause), "{sql}\n{status}");
            assert_eq!((reply.columns, reply.query_result), (None, None), "{sql}");
        }
    }
}

/// Each statement that only the SQL port knows.
fn statements_on(id: &str) -> Vec<String> {
    vec![
        monthly("CREATE OR REPLACE CQ", id, ", delay = 1h"),
        monthly("CREATE CQ IF NOT EXISTS", id, ""),
        monthly("EXPLAIN CREATE CQ", id, ""),
        format!("ALTER CQ {id} SET (delay = 2h)"),
        format!("PAUSE CQ {id}"),
        format!("RESUME CQ {id}"),
        format!("BACKFILL CQ {id} TOUCHING 2024-01-15"),
        format!("SHOW CQ {id} HISTORY"),
        "SHOW CQS DETAILS".to_owned(),
        "SHOW CQS -- all of them".to_owned(),
        format!("DROP CQ IF EXISTS {id}"),
    ]
}

/// A user who may read and write all data.
fn new_user(deployment: &Deployment, name: &str) -> Login {
    let (mut root, password) = (deployment.data_node(UTC), format!("{name}_pw"));
    ok(root.execute(&format!("CREATE USER {name} '{password}'")));
    ok(root.execute(&format!("GRANT READ, WRITE ON root.** TO USER {name}")));
    Login {
        user: name.into(),
        password,
        ..deployment.cluster.root(UTC)
    }
}

#[test]
fn without_the_privilege_or_an_open_session_nothing_is_changed_or_seen() {
    let deployment = shared();
    let (mut root, root_login) = (deployment.sql_port(UTC), deployment.cluster.root(UTC));
    ok(root.execute(&monthly("CREATE CQ", "guarded", "")));
    let (before, all) = (details(&mut root, "guarded"), statements_on("guarded"));
    let visitor = new_user(&deployment, "visitor");
    let mut roots = Connection::open(&deployment);
    let roots_ids = roots.log_in(&root_login, "tree").unwrap();

    let mut other = Connection::open(&deployment);
    other.is_refused(roots_ids, &all, 802, "log in");
    let wrong = Login {
        password: "a wrong one".into(),
        ..visitor.clone()
    };
    assert_eq!(other.log_in(&wrong, "tree"), None);
    other.is_refused(roots_ids, &all, 802, "log in");
    let own_ids = other.log_in(&visitor, "tree").unwrap();
    // Whoever may read a CQ's targets may see its details and its history.
    let mut forbidden = all.clone();
    forbidden.retain(|sql| !sql.ends_with("HISTORY") && !sql.ends_with("DETAILS"));
    other.is_refused(own_ids, &forbidden, 803, deployment.cq_privilege());
    other.is_refused(roots_ids, &all, 802, "log in");

    // A later login on the same connection takes the place of root's.
    let mut twice = Connection::open(&deployment);
    let first_ids = twice.log_in(&root_login, "tree").unwrap();
    let second_ids = twice.log_in(&visitor, "tree").unwrap();
    twice.is_refused(first_ids, &all, 802, "log in");
    twice.is_refused(second_ids, &forbidden, 803, "");

    roots.is_refused(own_ids, &all, 802, "log in");
    assert!(
        roots
            .execute(roots_ids, "SHOW CQS DETAILS")
            .columns
            .is_some()
    );
    let req = TSCloseSessionReq::new(roots_ids[0]);
    let _: SqlCloseSessionResult = roots.call("closeSession", &SqlCloseSessionArgs { req });
    roots.is_refused(roots_ids, &all, 802, "log in");

    assert_eq!(details(&mut root, "guarded"), before);
    assert_eq!(ok(root.execute("SHOW CQ guarded HISTORY")), []);
    assert_eq!(deployment.rows_of("guarded"), []);
}

#[test]
fn a_replacement_belongs_to_its_sender_whom_the_log_names() {
    let deployment = shared();
    let (mut root, privilege) = (deployment.sql_port(UTC), deployment.cq_privilege());
    ok(root.execute(&monthly("CREATE CQ", "handed_over", "")));
    let login = new_user(&deployment, "steward");
    ok(root.execute(&format!("GRANT {privilege} ON root.** TO USER steward")));
    let mut steward = ok(Session::open(deployment.shim.sql_endpoint(), &login));

    let all = statements_on("handed_over");
    let (drop, others) = all.split_last().unwrap();
    for sql in others {
        ok(steward.execute(sql));
    }
    let row = details(&mut root, "handed_over");
    assert!(
        row.starts_with("|handed_over|cq-shim|calendar|steward|"),
        "{row}"
    );

    // An open session loses the privilege at once.
    ok(root.execute(&format!("REVOKE {privilege} ON root.** FROM USER steward")));
    assert_eq!(refusal(&mut steward, "RESUME CQ handed_over").0, 803);
    assert_eq!(refusal(&mut steward, drop).0, 803);

    let entry = |statement: &str, code: i32| {
        format!(r#"user="steward" statement="{statement}" cq="handed_over" status={code}"#)
    };
    wait_until("the log", || {
        deployment.shim.log().contains(&entry("DROP CQ", 803))
    });
    let log = deployment.shim.log();
    for statement in [
        "CREATE OR REPLACE CQ",
        "ALTER CQ",
        "PAUSE CQ",
        "BACKFILL CQ",
    ] {
        assert!(log.contains(&entry(statement, 200)), "{statement}\n{log}");
    }
    assert!(!log.contains(&login.password));
}

#[test]
fn a_table_model_session_manages_the_same_cqs_or_is_told_which_release_it_needs() {
    let deployment = shared();
    let mut connection = Connection::open(&deployment);
    let ids = connection
        .log_in(&deployment.cluster.root(UTC), "table")
        .unwrap();
    let statements = ["SHOW CQS", "PAUSE CQ of_tables", "DROP CQ of_tables"].map(String::from);
    if !deployment.has_table_cqs() {
        return connection.is_refused(ids, &statements, 701, "2.0.6 or later");
    }
    deployment.execute(&create("of_tables", "RESAMPLE EVERY 1mo", "GROUP BY(1mo)"));
    for sql in statements {
        let status = connection.execute(ids, &sql).status;
        assert!(status.is_success(), "{sql}: {status}");
    }
    assert!(!deployment.lists("of_tables"));
    connection.is_refused(ids, &["PAUSE CQ".to_owned()], 700, "line 1, column 9");
}
