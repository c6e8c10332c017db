//! What a query reads and writes, and its shape.

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::{
    Definition, Model, Pattern, Shape, TableName, Ttl, shortest_ttl,
};
use iotdb_cq_shim::internals::sql::{PATTERNS_MAX, footprint, pattern};

use super::assert_brief;

/// A snapshot or a peer can bring any text as a body.
pub fn any_text_is_read(text: &str) {
    if let Ok(read) = pattern(text).inspect_err(assert_brief) {
        is_well_formed(&read);
    }
    if Model::of(text) == Model::Table {
        return super::table::any_text_is_read(text);
    }
    let found = footprint(text);
    for patterns in [&found.sources, &found.targets] {
        assert!(patterns.len() <= PATTERNS_MAX);
        assert!(patterns.iter().all(|one| one.as_str().len() < 2_048));
        patterns.iter().for_each(is_well_formed);
        a_ttl_on_everything_is_never_lengthened(patterns);
    }
    let sql = "CREATE CQ c RESAMPLE EVERY 1d BEGIN SELECT s INTO root.a(t) FROM root.a END";
    let stored = Definition {
        query_body: text.to_owned(),
        ..Definition::from_sql(sql, "Z", Precision::Ms).unwrap()
    };
    // Loading checks the buckets.
    let loaded = stored.load(Precision::Ms).unwrap();
    assert_eq!(loaded.footprint.sources, found.sources);
    loaded
        .flaw
        .iter()
        .for_each(|flaw| assert_brief(&flaw.cause));
}

pub fn shape_agrees_with_creation(accepted: &Definition, precision: Precision) {
    let loaded = accepted.load(precision).unwrap();
    assert_eq!(loaded.flaw, None);
    if let Some(grouping) = &accepted.grouping {
        let Shape::Buckets {
            needs_neighbours, ..
        } = *loaded.cq.shape()
        else {
            panic!("monthly buckets have another shape");
        };
        assert_eq!(needs_neighbours, grouping.one_call);
    }
}

fn is_well_formed(read: &Pattern) {
    assert_eq!(pattern(read.as_str()).as_ref(), Ok(read));
    assert!(read.covers(read) && read.overlaps(read));
    assert_eq!(
        read.levels().next() == Some("root"),
        TableName::of(read.as_str()).is_none()
    );
}

fn a_ttl_on_everything_is_never_lengthened(patterns: &[Pattern]) {
    let ttl = |pattern: &str, ms| Ttl {
        pattern: pattern.to_owned(),
        ms,
    };
    let ttls = [ttl("root.**", 2), ttl("root.db.device", 1)];
    let of_everything = shortest_ttl(patterns, &ttls[..1]);
    assert!(shortest_ttl(patterns, &ttls).is_some() || of_everything.is_none());
}
