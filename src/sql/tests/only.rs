//! Queries for some of their devices.

use crate::cq::Pattern;
use crate::sql::{Command, OnlyError, devices_behind, pattern, read_only, restricted};

const SUM: &str =
    "SELECT sum(s) INTO root.bill.${3}(s) FROM root.grid.*.* GROUP BY(1d) ALIGN BY DEVICE";

fn from(query: &str, paths: &[&str]) -> Result<String, OnlyError> {
    let only = read_only(&Vec::from_iter(paths.iter().map(|path| path.to_string())))?;
    let text = restricted(query, &only)?.replace('`', "");
    let list = text.split_once("FROM").unwrap().1.split(" GROUP").next();
    Ok(list.unwrap().trim().to_owned())
}

#[test]
fn from_keeps_only_the_devices_that_both_have() {
    for (only, left) in [
        (&["ROOT.grid.a.m1"][..], "root.grid.a.m1"),
        (&["root.grid.a.m1.s"], "root.grid.a.m1"),
        (&["root.grid.a.**"], "root.grid.a.*"),
        (&["root.*.*.m1", "root.grid.a.m1"], "root.grid.*.m1"),
        (&["root.**"], "root.grid.*.*"),
    ] {
        assert_eq!(from(SUM, only).as_deref(), Ok(left), "{only:?}");
    }
    assert!(matches!(
        from(SUM, &["root.other.a.m1"]),
        Err(OnlyError::NoMatch(_))
    ));
    assert!(matches!(from(SUM, &["m1; DROP"]), Err(OnlyError::Path(_))));
}

#[test]
fn a_total_is_taken_whole_or_not_at_all() {
    let total = "SELECT sum(s) INTO root.bill.all(s) FROM root.grid.* GROUP BY(1d), LEVEL = 1";
    assert_eq!(from(total, &["root.grid.m1"]), Err(OnlyError::Inseparable));
    assert_eq!(from(total, &["root.grid.*"]).as_deref(), Ok("root.grid.*"));
}

#[test]
fn a_target_tells_its_source() {
    let behind = |query, device| {
        let devices = devices_behind(query, &pattern(device).unwrap());
        Vec::from_iter(devices.iter().map(Pattern::to_string))
    };
    assert_eq!(behind(SUM, "root.bill.m1"), ["root.grid.*.m1"]);
    assert_eq!(behind(SUM, "root.other.m1"), [""; 0]);
    let copy = "SELECT s INTO root.copy.::(::) FROM root.grid.**";
    assert_eq!(behind(copy, "root.copy.a.m1"), ["root.grid.a.m1"]);
}

#[test]
fn paths_end_at_a_space_or_a_comma() {
    let sql = "backfill cq c last 2 only root.g.`a b`,root.g.m*, 'root.g.force' force";
    let Some(Ok(Command::Backfill { only, force, .. })) = Command::read(sql) else {
        panic!("{:?}", Command::read(sql));
    };
    assert_eq!(only, ["root.g.`a b`", "root.g.m*", "root.g.force"]);
    assert!(force);
    assert!(Command::read("VERIFY CQ c ONLY m1").unwrap().is_err());
}
