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
    let body =
        "SELECT sum(s) INTO root.b.::(s) FROM root.a.*, root.typo WHERE ok > 0 ALIGN BY DEVICE";
    let series = ["root.a.d1.s", "root.a.d1.ok", "root.a.d2.s", "root.a.d3.ok"]
        .map(|one| pattern(one).unwrap());
    let mapping = Mapping::read(body).unwrap();
    let devices = [
        ("root.a.d1".to_owned(), true),
        ("root.a.d2".to_owned(), false),
    ];
    assert_eq!(mapping.devices(&series), devices.into());
    assert_eq!(
        mapping.unmatched(&series).concat(),
        ["root.typo.s", "root.typo.ok"].map(|one| pattern(one).unwrap())
    );
}
