//! The statement reader, and validation.

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::{Definition, Ttl, shortest_ttl};
use iotdb_cq_shim::internals::sql::{Creation, Error, Statement, footprint, quote_id};

use super::{PRECISIONS, assert_brief, definition, now, pick};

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
    a_ttl_on_everything_is_never_lengthened(read.query_body());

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

    let capitals = Statement::read(&sql.to_ascii_uppercase()).unwrap();
    let same = define(&capitals, zone, precision).unwrap();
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

fn a_ttl_on_everything_is_never_lengthened(query_body: &str) {
    let ttl = |pattern: &str, ms| Ttl {
        pattern: pattern.to_owned(),
        ms,
    };
    let ttls = [ttl("root.**", 2), ttl("root.db.device", 1)];
    let sources = footprint(query_body).sources;
    let of_everything = shortest_ttl(&sources, &ttls[..1]);
    let shortest = shortest_ttl(&sources, &ttls);
    assert!(shortest.is_some() || of_everything.is_none());
}
