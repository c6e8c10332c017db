//! Targets that are named after a level, a tag or a field.

use crate::sql::{Mapping, NO_TAG, parts_by_name};

fn target(body: &str, keys: &[&str], column: &str) -> Option<String> {
    let targets = Mapping::read(body)
        .unwrap()
        .targets_for(keys, (0, 1), &[column]);
    targets.unwrap().remove(0).map(|target| target.to_string())
}

#[test]
fn each_column_is_computed_alone_unless_a_data_node_can_write_them() {
    let parts = parts_by_name(
        "SELECT sum(a), avg(b) INTO root.o.${2}(x, y) FROM root.d.* GROUP BY LEVEL = 2",
    );
    let part = |column, name| {
        format!("SELECT {column} INTO root.o.${{2}}({name}) FROM root.d.* GROUP BY LEVEL = 2")
    };
    assert_eq!(parts.unwrap(), [part("sum(a)", "x"), part("avg(b)", "y")]);
    for body in [
        "SELECT sum(a) INTO root.o.${2}(x) FROM root.d.* ALIGN BY DEVICE",
        "SELECT * INTO root.o.::(::) FROM root.d.*",
    ] {
        assert_eq!(parts_by_name(body), None);
    }
}

#[test]
fn a_value_of_a_tag_is_one_level_that_no_other_value_has() {
    let body = "SELECT sum(s) INTO root.o.${k}(x) FROM root.d.** GROUP BY TAGS(k)";
    for (value, level) in [
        ("day", "day"),
        ("a.b", "`a.b`"),
        ("12", "`12`"),
        ("**", "`%2A%2A`"),
        ("%2A", "`%252A`"),
        ("Time", "`%54ime`"),
        ("T(1", "`T%281`"),
        ("${x}", "`$%7Bx}`"),
        ("A+++", "`A+%2B%2B`"),
        ("::", "`%3A%3A`"),
        ("x`.y", "`x``.y`"),
    ] {
        assert_eq!(
            target(body, &[value], "sum(s)").unwrap(),
            format!("root.o.{level}.x")
        );
    }
    assert_eq!(target(body, &[NO_TAG], "sum(s)"), None);
}

#[test]
fn a_column_that_mixes_two_groups_has_no_target() {
    let body = "SELECT sum(a) + sum(b) INTO root.o.${2}(x) FROM root.d.* GROUP BY LEVEL = 2";
    assert_eq!(
        target(body, &[""], "sum(root.*.m.a) + sum(root.*.m.b)").unwrap(),
        "root.o.m.x"
    );
    assert_eq!(
        target(body, &[""], "sum(root.*.m.a) + sum(root.*.n.b)"),
        None
    );
}
