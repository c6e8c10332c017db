//! The statement reader, and validation.

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::Definition;
use iotdb_cq_shim::internals::sql::{Creation, Error, Statement, quote_id};

use super::{PRECISIONS, assert_brief, definition, now, pick, query};

/// With no clock changes, with a gap at midnight, with half-hour changes, and with a lost day.
const ZONES: [&str; 4] = [
    "+08:00",
    "America/Havana",
    "Australia/Lord_Howe",
    "Pacific/Apia",
];

pub fn statement(input: &[u8]) -> bool {
    let Ok(sql) = str::from_utf8(input) else {
        return false;
    };
    query::any_text_is_read(sql);
    let read = match Statement::read(sql) {
        Ok(read) => read,
        Err(error) => {
            let line = sql.split('\n').nth(error.line - 1).unwrap();
            assert!(error.column <= line.chars().count() + 1);
            assert_brief(&error);
            return false;
        }
    };
    id_and_body_stand_alone(&read);
    query::any_text_is_read(read.query_body());

    let (zone, precision) = (pick(&ZONES, input), pick(&PRECISIONS, input));
    let accepted = match define(&read, zone, precision) {
        Ok(accepted) => accepted,
        Err(invalid) => {
            assert_brief(&invalid);
            return false;
        }
    };
    assert_eq!(accepted.is_calendar(), read.is_calendar());
    if !accepted.is_calendar() {
        assert_eq!(read.stock_every(precision), Some(accepted.every.ticks));
    }
    definition::can_be_stored_and_passed_on(&accepted);
    definition::can_be_run(&accepted, precision);
    query::shape_agrees_with_creation(&accepted, precision);

    let capitals = Statement::read(&sql.to_ascii_uppercase()).unwrap();
    let same = match define(&capitals, zone, precision) {
        // Names that differed in case have become one.
        Err(Error::WritesSource(_)) => return true,
        same => same.unwrap(),
    };
    let schedule = |cq: Definition| (cq.every, cq.start_offset, cq.boundary, cq.grouping);
    assert_eq!(schedule(same), schedule(accepted));
    true
}

fn define(read: &Statement, zone: &str, precision: Precision) -> Result<Definition, Error> {
    read.define(&Creation {
        zone,
        user: "root",
        precision,
        now: now(precision),
        min_every: None,
    })
}

fn id_and_body_stand_alone(read: &Statement) {
    let (id, body) = (read.id(), read.query_body());
    let again = Statement::read(&format!("CREATE CQ {} BEGIN {body} END", quote_id(id))).unwrap();
    assert_eq!((again.id(), again.query_body()), (id, body));
}
