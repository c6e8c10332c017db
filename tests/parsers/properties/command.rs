//! The statements that manage CQs, and files of statements.

use iotdb_cq_shim::internals::cq::REASON_BYTES_MAX;
use iotdb_cq_shim::internals::sql::{
    Command, IfExists, Options, ReadError, Statement, is_same_query, read_statements,
};

use super::assert_brief;

pub fn command(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    let statements = read_statements(text);
    match &statements {
        Ok(all) => (all.iter()).for_each(|placed| survives_a_dump(&placed.statement)),
        Err(error) => is_inside(error, text),
    }
    match Command::read(text) {
        Some(Ok(Command::Alter { options, .. })) => can_be_written_again(&options),
        Some(Ok(Command::Explain(statement))) => survives_a_dump(&statement),
        Some(Ok(Command::Backfill { reason, .. } | Command::Verify { reason, .. })) => {
            (reason.iter()).for_each(|reason| can_be_quoted_again(reason));
        }
        Some(Ok(_)) => {}
        Some(Err(error)) => {
            is_inside(&error, text);
            return statements.is_ok();
        }
        None => return false,
    }
    true
}

fn is_inside(error: &ReadError, text: &str) {
    let line = text.split('\n').nth(error.line - 1).unwrap();
    assert!(error.column <= line.chars().count() + 1);
    assert_brief(error);
}

/// A reason is kept as it was typed, whatever it holds.
fn can_be_quoted_again(reason: &str) {
    assert!(reason.len() <= REASON_BYTES_MAX);
    let sql = format!("VERIFY CQ c REPAIR REASON '{}'", reason.replace('\'', "''"));
    let Some(Ok(Command::Verify { reason: again, .. })) = Command::read(&sql) else {
        panic!("{sql}");
    };
    assert_eq!(again.as_deref(), Some(reason));
}

fn can_be_written_again(options: &Options) {
    let sql = format!("CREATE CQ c {} BEGIN SELECT s END", options.in_full());
    let again = Statement::read(&sql).unwrap();
    assert_eq!(again.options().written(), options.written());
}

/// What `apply` sends and `dump` prints is the statement that was typed.
fn survives_a_dump(statement: &Statement) {
    if let Some(mistake) = statement.mistake_in_body() {
        is_inside(&mistake, statement.sql());
    }
    can_be_written_again(statement.options());
    let sent = statement.rewritten(IfExists::Replace, statement.options());
    let again = Statement::read(&sent).unwrap();
    assert_eq!(again.id(), statement.id());
    assert!(is_same_query(again.query_body(), statement.query_body()));
    let differences = statement.differences(statement.options(), &again);
    // A value that no precision holds is equal to nothing.
    let is_unknown = |line: &String| line.starts_with("BOUNDARY") || line.starts_with("since");
    assert!(differences.iter().all(is_unknown), "{differences:?}");
}
