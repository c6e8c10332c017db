//! The SQL port's wrapper.

use super::{body, sql};
use crate::sql::wrapper::{Wrapped, typed_sql, unwrap, wrap};
use crate::sql::{Error, Statement};

const TYPED: &str = "create cq 月 resample every 1month begin\n  select avg(s) into root.a(b)\n  \
                     from root.a group by(3month,\n 1mo) oops end";

fn id_of(wrapped: &Wrapped) -> String {
    Statement::read(wrapped.sql()).unwrap().id().to_owned()
}

#[test]
fn a_calendar_statement_comes_back_as_typed() {
    let typed = sql("EVERY 1year", "GROUP BY(3mo, 1mo), LEVEL=1") + " ;\r\n";
    let wrapped = wrap(&typed).unwrap();
    let (id, body) = (id_of(&wrapped), body("GROUP BY(1d), LEVEL=1"));
    let schedule = "RESAMPLE EVERY 1d BOUNDARY 9000000000000000000";
    assert_eq!(
        wrapped.sql(),
        format!("CREATE CQ `{id}`\n{schedule}\nBEGIN {body} END")
    );
    assert_eq!(unwrap(&id, wrapped.sql()).unwrap().sql(), typed);
    assert_eq!(typed_sql(&id), Some(typed));
}

#[test]
fn nothing_else_is_wrapped() {
    let wrapper = wrap(TYPED).unwrap();
    for other in [
        "SELECT avg(s) FROM root.a GROUP BY([0, 9), 1mo)",
        &sql("EVERY 30d BOUNDARY now() - 1mo", ""),
        &sql("EVERY 1mo", "GROUP BY(2weeks)"),
        wrapper.sql(),
    ] {
        assert!(wrap(other).is_none(), "{other}");
    }
}

#[test]
fn a_wrapper_whose_body_was_not_the_one_checked_is_refused() {
    let wrapped = wrap(TYPED).unwrap();
    let other_body = wrapped.sql().replace("root.a(b)", "root.mine(b)");
    let refusal = |id: &str, sql| unwrap(id, sql).err();
    assert_eq!(
        refusal(&id_of(&wrapped), &other_body),
        Some(Error::ReservedId)
    );
    assert_eq!(
        refusal("cq-shim:mine", wrapped.sql()),
        Some(Error::ReservedId)
    );
}

#[test]
fn positions_are_those_of_the_typed_statement() {
    let wrapped = wrap(TYPED).unwrap();
    let prefix = "Error occurred while parsing SQL to physical plan: line";
    for (sent, typed) in [
        ("3:13 mismatched 'avg'", "2:9 mismatched 'avg'"),
        ("4:2 mismatched 'from'", "3:2 mismatched 'from'"),
        ("4:23 mismatched '1d'", "3:23 mismatched '3month,\n 1mo'"),
        ("4:27 extraneous 'oops'", "4:6 extraneous 'oops'"),
        ("4:32 mismatched 'END'", "4:11 mismatched 'END'"),
        ("4:35 missing END", "4:14 missing END"),
    ] {
        let restated = wrapped.restate(&format!("{prefix} {sent}"));
        assert_eq!(restated, format!("{prefix} {typed}"));
    }
}

#[test]
fn quotations_are_those_of_the_typed_statement() {
    let wrapped = wrap(TYPED).unwrap();
    let quoted = |sql: &str| {
        let up_to_fault = &sql[..sql.find("oops").unwrap()];
        format!(
            "no viable alternative at '{}'",
            up_to_fault.replace('\n', "\\n")
        )
    };
    assert_eq!(wrapped.restate(&quoted(wrapped.sql())), quoted(TYPED));
    let failed = |sql: &str| format!("Exception occurred: \"{sql}\". executeStatement failed.");
    assert_eq!(wrapped.restate(&failed(wrapped.sql())), failed(TYPED));
    let cut_short = format!("CQ {}... failed", &id_of(&wrapped)[..40]);
    assert_eq!(wrapped.restate(&cut_short), "CQ 月... failed");
    let untouched = "ids that begin with `cq-shim:` are reserved; RANGE 1d is short";
    assert_eq!(wrapped.restate(untouched), untouched);
    let daily = "CREATE CQ a RESAMPLE EVERY 1d BEGIN SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1day) END";
    let advice = daily.replace("EVERY 1d", "EVERY 1day");
    assert_eq!(wrap(daily).unwrap().restate(&advice), advice);
}
