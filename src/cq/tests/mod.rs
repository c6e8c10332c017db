mod calls;
mod merging;
mod reruns;
mod schedules;
mod steering;

use super::Definition;
use crate::calendar::Precision;

/// A statement with this RESAMPLE clause, whose body ends in `tail`.
pub(crate) fn sql(clause: &str, tail: &str) -> String {
    format!("CREATE CQ c RESAMPLE {clause} BEGIN {} END", body(tail))
}

pub(crate) fn body(tail: &str) -> String {
    let body = format!("SELECT avg(s) INTO root.a.b(t) FROM root.a.c {tail}");
    body.trim_end().to_owned()
}

pub(crate) fn define(zone: &str, clause: &str, tail: &str) -> Result<Definition, String> {
    Definition::from_sql(&sql(clause, tail), zone, Precision::Ms).map_err(|error| error.to_string())
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, impl std::fmt::Display>,
    cause: &str,
) {
    match result {
        Ok(value) => panic!("expected {cause:?}, got {value:?}"),
        Err(error) => assert!(
            error.to_string().contains(cause),
            "no {cause:?} in: {error}"
        ),
    }
}
