use crate::cq::{Ttl, shortest_ttl};
use crate::sql::footprint;

#[test]
fn the_closest_ttl_on_what_is_read_counts() {
    let ttls = [
        ("root.**", i64::MAX),
        ("root.db", 50),
        ("root.db.**", 50),
        ("root.db.kept", i64::MAX),
        ("root.db.kept.debug", 5),
        ("root.db.long.`**`", 90),
        ("root.db.`a-b`", 7),
        ("root.out.**", 1),
    ];
    let ttls = ttls.map(|(pattern, ms)| Ttl {
        pattern: pattern.to_owned(),
        ms,
    });
    for (select, from, expected) in [
        ("s", "root.db.d", Some(50)),
        ("s", "ROOT . db . `d`", Some(50)),
        ("s * 1.5, count(*)", "root.db.kept", None),
        ("s", "root.elsewhere.d, root.db.long.d", Some(90)),
        ("s", "root.db.long", Some(50)),
        ("s", "root.db.long.**", Some(90)),
        ("s", "root.db.`a-b`", Some(7)),
        ("s", "root.db.*", Some(7)),
        ("s", "root.db.meter*", Some(50)),
        ("s", "root.*.d", Some(1)),
        ("a.s*debug.s", "root.db.kept", Some(5)),
        ("sum(**)", "root.db.kept", Some(5)),
        ("s", "root.db.kept WHERE root.db.d.on = true", Some(50)),
        ("s", "root.db.kept WHERE t = 'FROM root.db.d'", None),
    ] {
        let body = format!("select {select} into root.out.d(s) from {from} GROUP BY(1mo)");
        let found = shortest_ttl(&footprint(&body).sources, &ttls).map(|ttl| ttl.ms);
        assert_eq!(found, expected, "{body}");
    }
}
