//! What a query reads and writes.

use crate::cq::Pattern;
use crate::sql::{PATTERNS_MAX, footprint, pattern};

fn listed(patterns: &[Pattern]) -> String {
    Vec::from_iter(patterns.iter().map(Pattern::as_str)).join(" ")
}

/// The sources of a query on `root.d`, without that prefix.
fn sources(select: &str, tail: &str) -> String {
    let found = footprint(&format!(
        "SELECT {select} INTO root.o.d(t) FROM root.d {tail}"
    ));
    assert_eq!(listed(&found.targets), "root.o.d.t", "{select} {tail}");
    listed(&found.sources).replace("root.d.", "")
}

#[test]
fn every_path_in_select_is_a_source() {
    for (select, expected) in [
        ("sum(s), avg(s) AS mean, e.`f` AS 'a b'", "s e.f"),
        ("a*b + c * 2 - 1.5e-3*d / .5 % 1e3 * (e)", "a b c d e"),
        ("2 * -a, 1. + b * .5", "a b"),
        ("count_time(*)", "*"),
        ("**", "**"),
        (
            "a*, *b, *c*.s, 1*, d . * . s, e *",
            "a* *b *c*.s 1* d.*.s e*",
        ),
        ("s * -1", "s*"),
        (
            "`1`, 1a, 1d, `a.b`, `a``b`, 电",
            "`1` 1a `1d` `a.b` `a``b` 电",
        ),
        (
            "from, into, select, last, end, a * offset",
            "from into select last end a offset",
        ),
        (
            "not, case, true.s, `null`, d.time1",
            "not case true.s null d.time1",
        ),
        ("CASE WHEN a > 1 THEN b ELSE -c END + d", "a b c d"),
        ("CASE a WHEN 1 THEN CASE WHEN NOT b THEN c END END", "a b c"),
        ("cast(a AS INT32), substring(b FROM 1 FOR 2)", "a b"),
        (
            "count_if(a > 0 && !b, KEEP >= 2, 'ignoreNull'='false')",
            "a b",
        ),
        ("`my udf`(a, keep, 'k'='FROM root.x')", "a keep"),
        ("__endTime, max_by(a, b)", "a b"),
    ] {
        assert_eq!(sources(select, ""), expected, "{select}");
    }
}

#[test]
fn every_path_in_a_later_clause_is_a_source() {
    for (tail, expected) in [
        (
            "WHERE root.x.y.on = true AND a IS NOT NULL",
            "s a root.x.y.on",
        ),
        ("WHERE `root`.x.on", "s root.x.on root.x.on"),
        (
            "WHERE a NOT IN (1, -2) OR b LIKE 'x' ESCAPE '!' OR c <> X'0A'",
            "s a b c",
        ),
        ("WHERE a NOT BETWEEN b AND c || d REGEXP 'x'", "s a b c d"),
        (
            "WHERE a >= 2024-01-31T06:00:00.5+08:00 & b != 2024/01/31 06:00:00",
            "s a b",
        ),
        (
            "GROUP BY(1mo, 1d), LEVEL = 1, 2 HAVING sum(a) > 1 FILL(PREVIOUS, 1d)",
            "s a",
        ),
        ("GROUP BY TAGS(city) FILL(-1.5)", "s"),
        ("GROUP BY VARIATION(a, 0.5, ignoreNull=false)", "s a"),
        ("GROUP BY CONDITION(a > b, KEEP >= 2)", "s a b"),
        ("GROUP BY COUNT(root.x.a, 5)", "s root.x.a"),
        ("GROUP BY SESSION(1d) SLIMIT 1", "s"),
        (
            "ORDER BY DEVICE, a DESC NULLS LAST, time ALIGN BY DEVICE",
            "s a",
        ),
        (", root.e.* WHERE NOT a", "s a root.e.*.s root.e.*.a"),
    ] {
        assert_eq!(sources("s", tail), expected, "{tail}");
    }
}

#[test]
fn a_doubt_widens_the_sources_and_keeps_the_targets() {
    let deep = format!("{}s{}", "(".repeat(50_000), ")".repeat(50_000));
    for select in [
        "a * * b",
        "d.* and or and -x",
        "not * x",
        "s ? 1",
        "sum(s",
        &deep,
    ] {
        assert_eq!(sources(select, ""), "**");
    }
    assert_eq!(sources("s", "WHERE a = 'unclosed"), "**");
    assert_eq!(
        sources("s ?", ", root.e.f* WHERE root.g.h.k > 0"),
        "** root.e.** root.g.h.k root.g.h.k.**"
    );
    assert_eq!(footprint("").targets, []);
}

#[test]
fn a_body_is_read_as_a_data_node_prints_it() {
    let found = footprint(
        "SELECT sum(a)(total), CAST(max_value(b) AS INT32)\n\tINTO root.o.d(x, y)\n\t\
         FROM root.d\n\tWHERE c LIKE pattern = 'x%' & !(e = \"on\") | f > 1.0E10\n\t\
         GROUP BY TIME (1d)\n\t, LEVEL = 1\n\t\
         FILL(PREVIOUS, TimeDuration{monthDuration=0, nonMonthDuration=60000})\n\t\
         ORDER BY TIME ASC LAST\n;",
    );
    assert_eq!(listed(&found.sources).replace("root.d.", ""), "a b c e f");
    assert_eq!(listed(&found.targets), "root.o.d.x root.o.d.y");
}

#[test]
fn targets_are_as_narrow_as_the_sources_allow() {
    for (select, into, from, expected) in [
        (
            "a, b",
            "ALIGNED root.o.`d`(x), ROOT.o.`e-1`(`1`)",
            "root.db.d",
            "root.o.d.x root.o.`e-1`.`1`",
        ),
        ("a, b", "root.o.d(::)", "root.db.d", "root.o.d.a root.o.d.b"),
        ("a", "::(copy_${3})", "root.db.d", "root.db.d.copy_a"),
        ("a", "root.o.::(::)", "root.db.x.*", "root.o.x.*.a"),
        (
            "a",
            "root.${1}_copy.${2}(${2}${3})",
            "root.db.m*",
            "root.db_copy.m*.m*a",
        ),
        ("a", "root.o.`${2}-x`(${2})", "root.db.d", "root.o.`d-x`.d"),
        ("a", "root.o.`${2}-x`(t)", "root.db.*", "root.o.*.t"),
        ("a", "root.o.${2}(t)", "root.db.`a-b`", "root.o.`a-b`.t"),
        ("a", "root.o.${2}${3}(t)", "root.db.**", "root.o.*.t"),
        ("a", "root.o.::(t)", "root.db.**", "root.o.**.t"),
        ("a", "root.o.p.::(t)", "root.**", "root.o.p.t root.o.p.**.t"),
        ("**", "root.o.::(::)", "root.db", "root.o.**.* root.o.*"),
        ("a AS b", "root.o.d(::)", "root.db.d", "root.o.d.*"),
        (
            "sum(a) AS b",
            "root.o.::(t)",
            "root.db.* ALIGN BY DEVICE",
            "root.o.*.t",
        ),
        (
            "sum(a)",
            "::(t)",
            "root.db.d, root.db.e WHERE b ALIGN BY DEVICE",
            "root.db.d.t root.db.e.t",
        ),
    ] {
        let found = footprint(&format!("SELECT {select} INTO {into} FROM {from}"));
        assert_eq!(listed(&found.targets), expected, "{into} {from}");
    }
}

#[test]
fn long_lists_are_widened_and_lose_nothing() {
    let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..500).map(item)).join(", ");
    let (meters, columns) = (
        list(&|n| format!("root.db.m{n}")),
        list(&|n| format!("s{n}")),
    );
    let found = footprint(&format!("SELECT s INTO root.o.d({columns}) FROM {meters}"));
    assert_eq!(listed(&found.sources), "root.db.*.s");
    assert_eq!(listed(&found.targets), "root.o.d.*");

    let device = |n: usize| format!("root.db{}{}.m{n}", n % 70, ".x".repeat(n % 40));
    let found = footprint(&format!("SELECT a, b.c INTO ::(t) FROM {}", list(&device)));
    assert!(found.sources.len().max(found.targets.len()) <= PATTERNS_MAX);
    for n in 0..500 {
        for (patterns, name) in [(&found.sources, "b.c"), (&found.targets, "b.t")] {
            let series = pattern(&format!("{}.{name}", device(n))).unwrap();
            assert!(patterns.iter().any(|p| p.covers(&series)), "{series}");
        }
    }
}
