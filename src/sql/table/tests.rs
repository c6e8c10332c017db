use super::*;
use crate::calendar::Timestamp;
use crate::cq::{Shape, TableName};
use crate::sql::{
    Statement, footprint, grouping, is_same_query, read_only, read_statements, restricted,
};

const MONTHLY: &str = "INSERT INTO monthly (time, meter, kwh) SELECT date_bin(1mo, time), meter, sum(kwh) FROM readings GROUP BY 1, meter";

/// A column is a tag if it begins with `#`, and an attribute if with `@`.
fn schemas() -> Schemas {
    let column = |name: &str| {
        let (category, data_type) = match name.as_bytes()[0] {
            b'#' => (Category::Tag, "STRING"),
            b'@' => (Category::Attribute, "STRING"),
            _ if matches!(name, "time" | "ts") => (Category::Time, "TIMESTAMP"),
            _ => (Category::Field, "DOUBLE"),
        };
        Column {
            name: name.trim_start_matches(['#', '@']).into(),
            data_type: data_type.into(),
            category,
        }
    };
    let tables = [
        ("readings", "time #meter #site @model kwh"),
        ("single", "time #meter kwh"),
        ("renamed", "ts #meter kwh"),
        ("tariffs", "time #meter price"),
        ("monthly", "time #meter #band kwh cost"),
    ];
    Schemas::from(tables.map(|(table, columns)| {
        let name = TableName {
            database: Some("e".into()),
            table: table.into(),
        };
        (
            name,
            Schema {
                columns: columns.split(' ').map(column).collect(),
                beneath: None,
            },
        )
    }))
}

fn statement(clauses: &str, body: &str) -> Result<Statement, String> {
    let read = Statement::read(&format!("CREATE CQ c {clauses} BEGIN {body} END"));
    read.and_then(|one| one.in_database("E"))
        .map_err(|error| error.to_string())
}

/// The stored body. Each column is taken to have the type that its name suggests.
fn bound(body: &str) -> Result<String, String> {
    let statement = statement("", body)?;
    let query = TableQuery::read(statement.query_body()).unwrap();
    let types = query.columns.iter().map(|name| match &**name {
        "time" => "TIMESTAMP",
        "meter" | "band" | "site" => "STRING",
        _ => "DOUBLE",
    });
    let binding = query.bind(&schemas(), &Vec::from_iter(types));
    Ok(format!(
        "{}{}",
        statement.query_body(),
        binding.map_err(|error| error.to_string())?
    ))
}

fn monthly(select: &str) -> String {
    format!("INSERT INTO monthly (time, meter, kwh) {select}")
}

fn sent(query_body: &str) -> String {
    let query = TableQuery::read(query_body).unwrap();
    let sql = query.insert(
        query.binding.as_ref().unwrap(),
        &(Timestamp(-5)..Timestamp(7)),
    );
    Vec::from_iter(sql.split_whitespace()).join(" ")
}

#[test]
fn a_stored_body_of_this_release_is_sent_with_a_window_and_an_origin() {
    let stored = "INSERT INTO e.monthly (time, meter, kwh) SELECT date_bin(1h30m, ts), meter, sum(kwh * price) FROM e.renamed \
        JOIN lookup(e.tariffs) USING (meter) GROUP BY date_bin(1h30m, ts), meter\n/* cq-shim {\"time\":\"time\",\"tags\":\
        {\"band\":\"null\",\"meter\":\"varying\"},\"sources\":[{\"time\":\"ts\",\"tags\":{\"meter\":\"meter\"}},\
        {\"time\":\"time\"}],\"has_no_history\":true} */";
    assert_eq!(bound(typed(stored)).unwrap(), stored);
    assert_eq!(
        sent(stored),
        "INSERT INTO e.monthly (time, meter, kwh) SELECT date_bin(1h 30m, ts, -5), meter, sum(kwh * price) FROM \
         (SELECT * FROM e.renamed WHERE \"ts\" >= -5 AND \"ts\" < 7) \"renamed\" JOIN e.tariffs USING (meter) \
         GROUP BY date_bin(1h 30m, ts, -5), meter"
    );
}

#[test]
fn queries_whose_rows_stay_in_their_period_are_accepted() {
    for select in [
        "SELECT time, meter, kwh * 2 FROM single",
        "SELECT * FROM single",
        "WITH single AS (SELECT * FROM single) SELECT * FROM single",
        "SELECT time, meter, kwh FROM readings WHERE site = 'a'",
        "SELECT time, site, sum(kwh) FROM readings GROUP BY time, site",
        "select DATE_BIN(1day, \"TIME\") p, upper(meter), max(kwh) from Readings group by p, upper(meter) having count(*) > 1",
        "SELECT date_bin(1mo, time), meter, sum(x) FROM (SELECT time, meter, kwh + 1 AS x FROM readings) GROUP BY 1, 2",
        "WITH m AS (SELECT date_bin(1mo, time) AS p, meter, sum(kwh) AS s FROM readings GROUP BY 1, 2) \
         SELECT p, meter, s / sum(s) OVER (PARTITION BY p) FROM m",
        "SELECT a.time, a.meter, a.kwh - b.kwh FROM single a LEFT JOIN renamed b ON a.time = b.ts AND a.meter = b.meter",
        "SELECT time, meter, a.kwh FROM single a FULL JOIN tariffs b USING (time, meter)",
        "SELECT a.time, a.meter, price FROM single a, tariffs b WHERE a.time = b.time AND b.meter = a.meter",
        "SELECT date_bin(1mo, r.time), r.meter, sum(price) FROM readings r JOIN lookup(tariffs) t ON r.time >= t.time GROUP BY 1, 2",
        "SELECT time, meter, kwh FROM single WHERE meter IN (SELECT meter FROM lookup(tariffs) t WHERE t.time > 5 LIMIT 1)",
        "SELECT date_bin(1mo, time), meter, sum(kwh) FROM (SELECT * FROM single UNION ALL SELECT * FROM renamed) GROUP BY 1, 2",
        "SELECT time, meter, CASE WHEN time < 2024-07-01T00:00:00+02:00 THEN kwh END FROM single -- it's old\n",
    ] {
        assert_eq!(bound(&monthly(select)).err(), None, "{select}");
        assert_eq!(
            statement("", &monthly(select)).unwrap().check_body(),
            Ok(()),
            "{select}"
        );
    }
}

#[test]
fn what_cannot_be_proved_right_is_refused_with_what_to_type() {
    let sum = "SELECT date_bin(1mo, time), meter, sum(kwh) FROM single";
    for (select, advice) in [
        (
            &*format!("{sum} WHERE time >= 2024-01-01 GROUP BY 1, 2"),
            "since",
        ),
        (
            &format!("{sum} WHERE (5 < time OR kwh > 0) GROUP BY 1, 2"),
            "leave the time filter out",
        ),
        (
            &format!("{sum} WHERE time > now() - 1d GROUP BY 1, 2"),
            "leave the clock out",
        ),
        (&format!("{sum} GROUP BY 1, 2 LIMIT 3"), "last(x)"),
        (&format!("{sum} GROUP BY ALL"), "name the keys"),
        (
            &format!("{sum} GROUP BY 1, 2 FILL METHOD PREVIOUS"),
            "fill when you read",
        ),
        (
            &format!("{sum} GROUP BY 1, 2, date_bin(1h, time)"),
            "one length of period",
        ),
        (
            &format!("{sum} WHERE kwh > (SELECT avg(kwh) FROM single) GROUP BY 1, 2"),
            "subquery",
        ),
        (
            &format!("{sum} JOIN tariffs USING (meter) GROUP BY 1, 2"),
            "lookup(tariffs)",
        ),
        (
            &format!("{sum} RIGHT JOIN lookup(tariffs) USING (meter) GROUP BY 1, 2"),
            "LEFT JOIN lookup",
        ),
        (
            &format!("{sum} GROUP BY 1, 2 UNION ALL {sum} GROUP BY 1, 2"),
            "the side of UNION",
        ),
        (
            "SELECT date_bin(1mo, time, 5), meter, sum(kwh) FROM single GROUP BY 1, 2",
            "BOUNDARY",
        ),
        (
            "SELECT date_bin(1mo, time) AS time, meter, sum(kwh) FROM single GROUP BY time, meter",
            "GROUP BY 1, meter",
        ),
        (
            "SELECT date_bin(1mo, time), meter, kwh FROM single",
            "group by the period",
        ),
        (
            "SELECT date_bin(1mo, time), meter, sum(kwh) FROM readings GROUP BY 1, 2, site",
            "differ only in site",
        ),
        (
            "SELECT max(time), meter, sum(kwh) FROM single GROUP BY meter",
            "add date_bin",
        ),
        (
            "SELECT max(time), meter, sum(kwh) FROM single GROUP BY date_bin(1mo, time), meter",
            "a period's start",
        ),
        (
            "SELECT time + 1h, meter, kwh FROM single",
            "a point's own time",
        ),
        (
            "SELECT time, meter, kwh FROM readings",
            "differ only in site",
        ),
        (
            "SELECT time, meter, diff(kwh) FROM single",
            "the row before",
        ),
        (
            "SELECT time, meter, lag(kwh) OVER (PARTITION BY meter ORDER BY time) FROM single",
            "PARTITION BY date_bin",
        ),
        (
            "SELECT time, meter, kwh / total FROM single, (SELECT sum(kwh) AS total FROM single)",
            "Join on equal times",
        ),
        (
            "SELECT b.time, a.meter, kwh FROM single a LEFT JOIN tariffs b ON a.time = b.time",
            "a point's own time",
        ),
        (
            "SELECT a.time, a.meter, kwh FROM single a JOIN tariffs b ON a.time = a.time",
            "Join on equal times",
        ),
        (
            "SELECT a.time, a.meter, kwh FROM single a JOIN tariffs b ON a.time = b.time OR true",
            "Join on equal times",
        ),
        (
            "SELECT date_bin(1mo, t.time), t.meter, sum(kwh) FROM single, lookup(tariffs) t GROUP BY 1, 2",
            "time column of a source",
        ),
        (
            "SELECT time, meter, price FROM lookup(tariffs)",
            "needs a source",
        ),
        (
            "SELECT time, meter, kwh FROM tumble(single)",
            "table function",
        ),
        (
            "SELECT time, meter, kwh FROM monthly",
            "differ only in band",
        ),
        (
            "SELECT time, meter, sum(kwh) FROM monthly GROUP BY 1, 2",
            "reads what it writes",
        ),
        ("SELECT time, meter FROM single", "names 3 column(s)"),
        (
            "SELECT time, meter, kwh FROM nowhere",
            "e.nowhere doesn't exist",
        ),
        ("SELECT time, meter, `kwh` FROM single", "double quotes"),
        (
            "SELECT time, meter, $$ FROM e.secret $$ FROM single",
            "double quotes",
        ),
        (
            "SELECT time, meter, kwh FROM single WHERE (",
            "line 1, column",
        ),
    ] {
        let refusal = bound(&monthly(select)).expect_err(select);
        assert!(refusal.contains(advice), "{select}\n{refusal}");
    }
}

#[test]
fn a_target_that_is_missing_comes_with_its_statement() {
    let body = "INSERT INTO \"Order\" (time, band, site, kwh) SELECT date_bin(1mo, time), 'peak', site, sum(kwh) FROM readings GROUP BY 1, 3";
    assert_eq!(
        bound(body).unwrap_err(),
        "the table e.order doesn't exist: CREATE TABLE e.\"order\" (time TIMESTAMP TIME, band STRING TAG, site STRING TAG, kwh DOUBLE FIELD)"
    );
}

#[test]
fn its_footprint_has_its_fields_and_the_tags_that_it_fixes() {
    let names = |body: &str| {
        let found = footprint(&bound(body).unwrap());
        [found.sources, found.targets]
            .map(|all| Vec::from_iter(all.iter().map(Pattern::as_str)).join(" "))
    };
    assert_eq!(names(MONTHLY), ["e.readings.*.*", "e.monthly.{band,*}.kwh"]);
    let into = "INSERT INTO monthly (time, meter, band, cost) SELECT time, meter,";
    assert_eq!(
        names(&format!("{into} band, kwh * 2 FROM monthly")),
        ["e.monthly.*.kwh", "e.monthly.*.cost"]
    );
    assert_eq!(
        names(&format!("{into} 'a.*/', kwh FROM single"))[1],
        "e.monthly.{band=a%2E%2A/,*}.cost"
    );
    assert_eq!(
        names(&format!("{into} site, kwh FROM readings WHERE site = 'x'")),
        ["e.readings.{site=x,*}.*", "e.monthly.{band=x,*}.cost"]
    );
    // The WHERE holds for only one use of it.
    let twice = "INSERT INTO monthly (time, meter, cost) WITH s AS (SELECT * FROM single) SELECT b.time, b.meter, sum(b.kwh) \
        FROM (SELECT * FROM s WHERE meter = 'x') a JOIN s b ON a.time = b.time GROUP BY 1, 2";
    assert_eq!(names(twice), ["e.single.*.*", "e.monthly.{band,*}.cost"]);
}

#[test]
fn what_has_no_history_is_known() {
    let of = |select: &str| {
        let found = grouping(
            &bound(&monthly(&format!(
                "SELECT date_bin(1mo, time), {select} GROUP BY 1, 2"
            )))
            .unwrap(),
        );
        [found.has_groups, found.has_no_history, found.may_regroup]
    };
    assert_eq!(of("meter, sum(kwh) FROM single"), [false; 3]);
    assert_eq!(of("meter, sum(kwh) FROM readings"), [true, false, false]);
    assert_eq!(of("model, sum(kwh) FROM readings"), [true; 3]);
    assert_eq!(
        of("meter, sum(price) FROM single JOIN lookup(tariffs) USING (meter)"),
        [false, true, false]
    );
}

#[test]
fn a_call_has_its_length_its_time_of_use_and_its_tags() {
    let mut statement = statement("WITH (during = 'Mon 07:00-08:00')", MONTHLY).unwrap();
    statement.bind(Binding::split(&bound(MONTHLY).unwrap()).unwrap().1);
    let creation = crate::sql::Creation {
        zone: "UTC",
        user: "",
        precision: Precision::Ms,
        now: Timestamp(1),
        min_every: None,
    };
    let cq = statement
        .define(&creation)
        .unwrap()
        .to_cq(Precision::Ms)
        .unwrap();
    assert!(matches!(cq.shape(), Shape::Buckets { .. }) && cq.may_merge() && !cq.writes_zeros());
    let call = cq
        .calls(&cq.schedule().occurrence(crate::calendar::Index(1)).unwrap())
        .remove(0);
    let only = read_only(&["METER = 'it''s'".into(), "meter=b".into()]).unwrap();
    let sql = sent(&restricted(&call.query_body, &only).unwrap());
    for part in [
        "date_bin(2678400000ms, time, -5)",
        "\"time\" < 7 AND (\"time\" >= 370800000 AND",
        "AS written (\"time\", \"meter\", \"kwh\") WHERE \"meter\" = 'it''s' OR \"meter\" = 'b'",
    ] {
        assert!(sql.contains(part), "{sql}");
    }
    let site = read_only(&["site=a".into()]).unwrap();
    assert_eq!(
        restricted(&call.query_body, &site),
        Err(OnlyError::NoTag("site".into()))
    );
}

#[test]
fn spelling_and_the_way_of_naming_the_database_make_no_other_query() {
    let other = MONTHLY
        .to_uppercase()
        .replace("READINGS", "\"e\" . readings");
    let file = format!("use \"e\";\r\nCREATE CQ c BEGIN {other} --1\r\nEND;");
    let read = read_statements(&file).unwrap().remove(0).statement;
    assert!(is_same_query(read.query_body(), &bound(MONTHLY).unwrap()));
    assert!(!is_same_query(
        &monthly("SELECT 'a'"),
        &monthly("SELECT 'A'")
    ));
}

#[test]
fn a_long_chain_of_operators_is_read_or_refused_on_a_small_stack() {
    let chain = |length: usize| {
        monthly(&format!(
            "SELECT time, meter, kwh{} FROM single",
            " + 1".repeat(length)
        ))
    };
    assert_eq!(bound(&chain(3_900)).err(), None);
    assert!(bound(&chain(50_000)).unwrap_err().contains("limit of 4000"));
}

#[test]
fn a_view_tells_its_series() {
    let view = "CREATE VIEW \"v\" (\"time\" TIMESTAMP TIME) WITH (ttl='INF') AS root.\"db\".\"`a.b`\".\"1\".**";
    assert_eq!(beneath(view).unwrap(), "root.db.`a.b`.`1`.**");
    assert_eq!(
        beneath("CREATE TABLE \"t\" (\"time\" TIMESTAMP TIME) COMMENT ' AS root.x'"),
        None
    );
}
