//! What the SQL port refuses, and in which words.

use crate::fixture::{UTC, create, refusal, shared};
use crate::way::has_only_a_login;

#[test]
fn a_data_nodes_error_reads_as_if_nothing_had_been_wrapped() {
    let deployment = shared();
    let statements = [
        "CREATE CQ typo RESAMPLE EVERY 1mo BEGIN SELECT count(s),, INTO root.out.x(v) FROM root.db.device END",
        "CREATE CQ typo\nRESAMPLE EVERY 12mo\nBEGIN\n  SELECT count(s)\n  INTO root.out.x(v)\n  \
         FROM root.db.device\n  GROUP BY(12mo) HAVING > 1\nEND",
        "CREATE CQ typo RESAMPLE EVERY 1mo BEGIN SELECT count(s) FROM root.db.device END",
        "CREATE CQ typo RESAMPLE EVERY 1mo BEGIN SELECT count(s) INTO root.out.x(v, w) FROM root.db.device END",
        "CREATE CQ typo RESAMPLE EVERY 1mo BEGIN SELECT s INTO root.out.x(v) FROM root.db.device WHERE time > 1 END",
        "CREATE CQ typo RESAMPLE EVERY 1mo BEGIN SELECT count(s) INTO root.out.x(v) FROM root.db.device GROUP BY(0d) END",
    ];
    for statement in statements {
        let direct = refusal(&mut deployment.data_node(UTC), statement);
        let ours = refusal(&mut deployment.sql_port(UTC), statement);
        // As a client, the shim has its own words for all but syntax errors.
        let may_differ = has_only_a_login() && !direct.1.contains("parsing SQL");
        assert!(
            ours == direct || may_differ,
            "{statement}\n{ours:?}\n{direct:?}"
        );
    }
    assert!(!deployment.lists("typo"));
}

#[test]
fn the_shims_own_refusals_name_the_cause() {
    let deployment = shared();
    let cases = [
        ("RESAMPLE EVERY 1mo RANGE 30d", "GROUP BY(1d)", "30d"),
        ("RESAMPLE EVERY 1y RANGE 365d", "GROUP BY(1d)", "365d"),
        ("RESAMPLE EVERY 1mo", "GROUP BY(1mo, 0d)", "slidingStep"),
        ("RESAMPLE EVERY 1mo", "GROUP BY(1mo) LIMIT 1", "LIMIT"),
        ("RESAMPLE EVERY 1mo RANGE 1week", "", "1week"),
    ];
    for (resample, grouping, cause) in cases {
        let statement = create("refused", resample, grouping);
        let (code, message) = refusal(&mut deployment.sql_port(UTC), &statement);
        assert!(matches!(code, 700 | 701), "{statement}\n{code}: {message}");
        assert!(
            message.contains(cause) && !message.contains("cq-shim:"),
            "{statement}\n{message}"
        );
    }
    assert!(!deployment.lists("refused"));
}

#[test]
fn an_id_that_iotdb_refuses_does_not_slip_through_in_the_wrapper() {
    let deployment = shared();
    let statement = create("hyphen", "RESAMPLE EVERY 1mo", "").replacen("hyphen", "a-b", 1);
    assert_eq!(refusal(&mut deployment.sql_port(UTC), &statement).0, 700);
    assert!(!deployment.lists("a-b"));
}
