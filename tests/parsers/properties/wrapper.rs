//! Wrapping and unwrapping. The input is a statement and, after a NUL, a DataNode's message.

use iotdb_cq_shim::internals::sql::Statement;
use iotdb_cq_shim::internals::sql::wrapper::{is_wrapped_id, typed_sql, unwrap, wrap};

pub fn wrapper(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else {
        return false;
    };
    let (sql, message) = text.split_once('\0').unwrap_or((text, ""));
    let Ok(typed) = Statement::read(sql) else {
        assert!(wrap(sql).is_none());
        return false;
    };
    // Anyone can type a wrapper, and it opens only if it is the one that the shim would make.
    if let Ok(inner) = unwrap(typed.id(), sql) {
        assert_eq!(wrap(inner.sql()).unwrap().sql(), sql);
    }
    let Some(wrapped) = wrap(sql) else {
        assert!(!typed.is_calendar());
        return false;
    };

    let outer = Statement::read(wrapped.sql()).unwrap();
    assert!(is_wrapped_id(outer.id()) && !outer.is_calendar());
    assert_eq!(typed_sql(outer.id()).unwrap(), sql);
    let opened = unwrap(outer.id(), wrapped.sql()).map(|inner| inner.sql().to_owned());
    assert_eq!(opened, typed.check_id().map(|()| sql.to_owned()));
    let other_body = wrapped.sql().replacen("BEGIN ", "BEGIN  ", 1);
    assert!(unwrap(outer.id(), &other_body).is_err());

    assert_eq!(wrapped.restate(wrapped.sql()), sql);
    let restated = wrapped.restate(&format!("{message} {}", outer.id()));
    assert!(!restated.contains(outer.id()));
    true
}
