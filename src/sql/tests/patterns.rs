//! Patterns, against a plain matcher over a small world of series.

use crate::cq::Pattern;
use crate::sql::pattern;

fn paths(levels: &[&'static str], depth_max: usize) -> Vec<Vec<&'static str>> {
    let mut paths = vec![vec![]];
    for depth in 0..depth_max {
        let parents = Vec::from_iter(paths.iter().filter(|path| path.len() == depth).cloned());
        for parent in parents {
            paths.extend(levels.iter().map(|&level| [&parent[..], &[level]].concat()));
        }
    }
    paths.split_off(1)
}

fn matches(pattern: &[&str], series: &[&str]) -> bool {
    match (pattern, series) {
        ([], []) => true,
        (["**", rest @ ..], [_, deeper @ ..]) => matches(rest, deeper) || matches(pattern, deeper),
        ([level, rest @ ..], [name, deeper @ ..]) => {
            (*level == "*" || level == name) && matches(rest, deeper)
        }
        _ => false,
    }
}

#[test]
fn overlaps_is_exact_and_covers_never_claims_too_much() {
    let series = paths(&["a", "b"], 6);
    let patterns = paths(&["a", "b", "*", "**"], 3).into_iter().map(|levels| {
        let matched = Vec::from_iter(series.iter().map(|series| matches(&levels, series)));
        (
            pattern(&format!("root.{}", levels.join("."))).unwrap(),
            matched,
        )
    });
    let patterns = Vec::from_iter(patterns);
    for (a, in_a) in &patterns {
        for (b, in_b) in &patterns {
            let pairs = || in_a.iter().zip(in_b);
            assert_eq!(a.overlaps(b), pairs().any(|(a, b)| *a && *b), "{a} {b}");
            assert!(!a.covers(b) || pairs().all(|(a, b)| *a || !*b), "{a} {b}");
        }
        assert!(a.covers(a) && Pattern::everything().covers(a), "{a}");
    }
}

#[test]
fn wildcards_within_a_level_and_back_quotes() {
    for (a, b, overlaps, covers) in [
        ("root.db.**", "root.db.*.s*", true, true),
        ("root.db.**", "root.db", false, false),
        ("root.db.**", "root.db2.s", false, false),
        ("root.db.**", "root.d*.s", true, false),
        ("root.m*", "root.meter", true, true),
        ("root.m*", "root.me*", true, true),
        ("root.m*", "root.*r", true, false),
        ("root.m*", "root.n*", false, false),
        ("root.*t*", "root.meter", true, true),
        ("root.a*a", "root.a", false, false),
        ("root.*", "root.`a.b`", true, true),
        ("root.`d`.s", "ROOT.d.`s`", true, true),
        ("root.D", "root.d", false, false),
        ("root.`**`", "root.a", false, false),
        ("root.`a*`", "root.a*", true, false),
        ("root.`a``.b`.s", "root.*.s", true, false),
    ] {
        let (a, b) = (pattern(a).unwrap(), pattern(b).unwrap());
        let found = [a.overlaps(&b), b.overlaps(&a), a.covers(&b)];
        assert_eq!(found, [overlaps, overlaps, covers], "{a} {b}");
    }
}

#[test]
fn a_pattern_is_spelled_as_iotdb_prints_it() {
    for (text, spelling, prefix) in [
        (
            "root.`db`.`1`.`a.*`",
            "root.db.`1`.`a.*`",
            "root.db.`1`.`a.*`",
        ),
        ("root.电表.d*.s", "root.电表.d*.s", "root.电表"),
        ("root.**", "root.**", "root"),
    ] {
        let read = pattern(text).unwrap();
        assert_eq!(
            (&*read.to_string(), read.literal_prefix()),
            (spelling, prefix)
        );
    }
    for text in [
        "", "db.d", "root.", "root..a", "root.a b", "root.a-b", "root.`a",
    ] {
        assert!(pattern(text).is_err(), "{text}");
    }
}
