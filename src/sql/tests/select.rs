use crate::calendar::Timestamp;
use crate::sql::{Mapping, pattern, select_of};

#[test]
fn a_select_has_the_range_in_place_of_into() {
    for (body, expected) in [
        (
            "SELECT s INTO root.b.d(s) FROM root.a.d;",
            "SELECT s FROM root.a.d WHERE time >= -5 AND time < 7 ;",
        ),
        (
            "select sum(s)into root.b.d(s)from root.a.d where s>1 or t='where' group by(2h,1h) fill(0)",
            "select sum(s) from root.a.d where ( s>1 or t='where') AND time >= -5 AND time < 7 group by([-5, 7), 2h,1h) fill(0)",
        ),
        (
            "SELECT sum(s)\n\tINTO root.b.::(s)\n\tFROM root.a.*\n\tGROUP BY TIME (1mo)\n\tALIGN BY DEVICE\n;",
            "SELECT sum(s) FROM root.a.* WHERE time >= -5 AND time < 7 GROUP BY TIME ([-5, 7), 1mo) ALIGN BY DEVICE ;",
        ),
        (
            "SELECT s INTO root.b.d(s) FROM root.a.d WHERE s > 0 ORDER BY time DESC LIMIT 1",
            "SELECT s FROM root.a.d WHERE ( s > 0) AND time >= -5 AND time < 7 LIMIT 1",
        ),
        (
            "SELECT s INTO root.b.::(s) FROM root.a.* ORDER BY s, device DESC LIMIT 1 ALIGN BY DEVICE",
            "SELECT s FROM root.a.* WHERE time >= -5 AND time < 7 ORDER BY DEVICE DESC LIMIT 1 ALIGN BY DEVICE",
        ),
    ] {
        let select = select_of(body, &(Timestamp(-5)..Timestamp(7))).unwrap();
        assert_eq!(
            Vec::from_iter(select.split_whitespace()).join(" "),
            expected
        );
    }
}

#[test]
fn a_target_that_could_be_read_as_a_wildcard_is_unknown() {
    let mapping = Mapping::read("SELECT s INTO root.b.${2}(::) FROM root.a.*").unwrap();
    assert_eq!(
        mapping.targets(&["root.a.d.s"]),
        Ok(vec![pattern("root.b.d.s").unwrap()])
    );
    assert!(mapping.targets(&["root.a.`*`.s"]).is_err());
}

#[test]
fn a_device_that_lacks_a_series_of_the_query_is_not_whole() {
    let body = "SELECT sum(s) INTO root.b.::(s) FROM root.a.*, root.typo WHERE ok > 0 OR time > 0 ALIGN BY DEVICE";
    let series = ["root.a.d1.s", "root.a.d1.ok", "root.a.d2.s", "root.a.d3.ok"]
        .map(|one| pattern(one).unwrap());
    let mapping = Mapping::read(body).unwrap();
    let devices = [
        ("root.a.d1".to_owned(), true),
        ("root.a.d2".to_owned(), false),
    ];
    assert_eq!(mapping.devices(&series), devices.into());
    let ruled_out = body.replace("OR", "AND");
    let kept = Mapping::read(&ruled_out).unwrap().devices(&series);
    assert_eq!(Vec::from_iter(kept.keys()), ["root.a.d1"]);
    assert_eq!(
        mapping.unmatched(&series).concat(),
        ["root.typo.s", "root.typo.ok"].map(|one| pattern(one).unwrap())
    );
}

#[test]
fn a_list_whose_names_no_longer_line_up_maps_nothing() {
    let lines_up = |into: &str, devices: &[&str]| {
        let body = format!("SELECT sum(s) INTO {into} FROM root.x.**");
        let columns = Vec::from_iter(devices.iter().map(|one| format!("sum(root.x.{one}.s)")));
        let columns = Vec::from_iter(columns.iter().map(String::as_str));
        Mapping::read(&body).unwrap().targets(&columns).is_ok()
    };
    for into in [
        "root.o.a(m), root.o.b(m), root.o.c(m)",
        "root.o(A_sum, B_sum, C_sum)",
    ] {
        assert!(lines_up(into, &["a", "b", "c"]));
        assert!(!lines_up(into, &["b", "c", "d"]));
        assert!(!lines_up(into, &["a", "b", "d"]));
    }
    assert!(lines_up("root.o(first, second)", &["b", "a"]));
    assert!(lines_up("root.o(a_sum, rest)", &["a", "b"]));
    assert!(lines_up("root.o(line, line_2)", &["line", "line_2"]));
    let guide = "root.o.f2.t2(m), root.o.f2.t1(m), root.o.f1.t2(m), root.o.f1.t1(m)";
    assert!(lines_up(guide, &["f2.t2", "f2.t1", "f1.t2", "f1.t1"]));
    assert!(!lines_up(guide, &["f2.t2", "f1.t2", "f2.t1", "f1.t1"]));
}
