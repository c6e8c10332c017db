//! Comments, and the arithmetic that looks like them.

use super::assert_refused;
use crate::sql::Statement;

fn statement(columns: &str) -> String {
    format!("CREATE CQ c BEGIN SELECT {columns} INTO root.a(t) FROM root.b END")
}

fn columns_of(text: &str) -> String {
    let statement = Statement::read(text).expect(text);
    let columns = statement.query_body()["SELECT".len()..]
        .split("INTO")
        .next();
    columns.unwrap().split_whitespace().collect()
}

#[test]
fn a_comment_can_stand_between_any_two_words() {
    let words = "CREATE OR REPLACE CQ c RESAMPLE EVERY 1mo RANGE 2mo , 1mo WITH ( zone = 'UTC' , \
                 after = ( a ) ) BEGIN SELECT sum ( s ) * 2 , count ( * ) INTO root.a ( t , u ) \
                 FROM root.b.* WHERE s > 0 GROUP BY ( 1mo ) END ;";
    let bare = |statement: &Statement| {
        let stored: String = statement.stored_sql().split_whitespace().collect();
        (stored, statement.options().clone())
    };
    let expected = bare(&Statement::read(words).unwrap());
    for comment in [
        "/**/",
        "/* it's; `月` END */",
        " /* a\r\n -- b */ ",
        " -- total\n",
        " --total\r\n",
        "--it's the /* END;\n",
        "\n-- + 1\n",
        "\n--------\n",
    ] {
        let text = format!("{comment}{}{comment}", words.replace(' ', comment));
        let read = Statement::read(&text).expect(&text);
        assert_eq!(bare(&read), expected, "{text}");
        assert!(read.is_extended() && read.sql() == text);
    }
}

#[test]
fn arithmetic_and_quoted_text_are_not_comments() {
    for columns in [
        "s--1",
        "s --1.5",
        "a--b",
        "(--s)",
        "a--(b)",
        "*/*",
        "d.*/*, e.*/*",
        "s/*",
        "s /**",
        "`a--b`, `/*`, `*/`",
        "f(s, 'k'='-- /* */')",
    ] {
        let expected: String = columns.split_whitespace().collect();
        let plain = statement(&format!("{columns}\n"));
        assert!(!Statement::read(&plain).unwrap().is_extended(), "{plain}");
        assert_eq!(columns_of(&format!("/* a */ {plain} /* b */")), expected);
    }
    // These are whole statements only as stock reads them.
    for columns in ["a -- b", "s -- 1", "s/*, t*/2"] {
        assert!(!Statement::read(&statement(columns)).unwrap().is_extended());
    }
}

#[test]
fn a_number_after_two_hyphens_is_never_dropped_or_added_by_chance() {
    let text = statement("s -- 1\n");
    assert_eq!(columns_of(&text), "s--1");
    let with_comment = format!("-- bills\n{text}");
    assert_refused(Statement::read(&with_comment), "two minus signs");
    assert_eq!(columns_of(&statement("s -- 1 kWh each\n")), "s");
}

#[test]
fn what_a_data_node_accepted_has_no_comments() {
    let text = statement("a -- b\n");
    assert_eq!(columns_of(&text), "a");
    let stock = Statement::read_stock(&text).unwrap();
    assert!(stock.query_body().contains("a -- b"));
}
