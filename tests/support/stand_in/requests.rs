//! createCQ requests as a released DataNode sends them.

use iotdb_cq_shim::internals::wire::TCreateCQReq;

use super::HOUR_MS;

/// An id with markup, quotes, a line break and terminal escapes.
pub const AWKWARD: &str = "<script>alert(\"x\")</script> 'a' \\ \r\n\x1b[31m\u{9b}2J";

/// One row for each window.
const BODY: &str = "SELECT avg(kwh) INTO root.rollup.m1(mean) FROM root.plant.m1 GROUP BY(400d)";

/// `every` is the text, and `every_ms` what the DataNode makes of it.
pub fn fixed(id: &str, every: &str, every_ms: i64) -> TCreateCQReq {
    TCreateCQReq {
        cq_id: id.to_owned(),
        every_interval: every_ms,
        boundary_time: 0,
        start_time_offset: every_ms,
        end_time_offset: 0,
        timeout_policy: 0,
        query_body: format!("{BODY}\n;"),
        sql: format!("CREATE CQ `{id}` RESAMPLE EVERY {every} BEGIN {BODY} END"),
        zone_id: "UTC".to_owned(),
        username: "root".to_owned(),
        duration_encoding_version: None,
        every_duration: None,
        start_offset_duration: None,
        end_offset_duration: None,
        boundary_explicit: None,
    }
}

pub fn hourly(id: &str) -> TCreateCQReq {
    fixed(id, "1h", HOUR_MS)
}

/// Its month is flattened to 30 days.
pub fn monthly(id: &str) -> TCreateCQReq {
    fixed(id, "1mo", 30 * 24 * HOUR_MS)
}

pub fn discarding(request: TCreateCQReq) -> TCreateCQReq {
    TCreateCQReq {
        timeout_policy: 1,
        sql: request.sql.replace("BEGIN", "TIMEOUT POLICY DISCARD BEGIN"),
        ..request
    }
}

/// The same CQ from another device into another.
pub fn between(source: &str, target: &str, mut request: TCreateCQReq) -> TCreateCQReq {
    for text in [&mut request.sql, &mut request.query_body] {
        *text = (text.replace("root.plant.m1", source)).replace("root.rollup.m1", target);
    }
    request
}

/// The same CQ over the rows that another has written to `source`.
pub fn reading(source: &str, target: &str, request: TCreateCQReq) -> TCreateCQReq {
    let mut request = between(source, target, request);
    for text in [&mut request.sql, &mut request.query_body] {
        *text = text.replace("avg(kwh)", "avg(mean)");
    }
    request
}
