//! Inputs on which a property has failed, cut down to their cause.

use crate::properties;

#[test]
fn field_ids_at_both_ends_of_their_range_are_read() {
    let header = b"\0\0\0\x0d\x82\x21\x01\x00";
    let (lowest, highest) = (b"\x01\xff\xff\x03", b"\x01\xfe\xff\x03");
    assert!(properties::frame(
        &[&header[..], lowest, highest, b"\0"].concat()
    ));
}

#[test]
fn a_date_that_touches_the_next_keyword_survives_a_dump() {
    for next in ["WITH (zone = 'UTC') BEGIN", "BEGIN", "RANGE 1mo BEGIN"] {
        let sql = format!(
            "CREATE CQ q RESAMPLE EVERY 1mo BOUNDARY 2024-01-01{next} SELECT s INTO root.b(s) FROM root.a END"
        );
        assert!(properties::command(sql.as_bytes()), "{next}");
    }
}
