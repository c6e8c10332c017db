//! Where each fuzz target starts: the recorded fixtures, and what can be made of them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::Definition;
use iotdb_cq_shim::internals::sql::Statement;
use iotdb_cq_shim::internals::sql::wrapper::wrap;
use iotdb_cq_shim::internals::wire::{
    ConfigNodeCreateCQArgs, Fields, Message, Protocol, TCreateCQReq, Value, legacy_request,
};

use crate::fixtures;

/// Between them they have the words that the reader looks for.
const BODIES: [&str; 8] = [
    "SELECT max_value(s) INTO root.db.device(m) FROM root.db.device GROUP BY(1mo)",
    "SELECT avg(s) INTO root.o.::(a) FROM root.x.**, root.`a``b`.d* GROUP BY TIME(3month, 1mo) FILL(LINEAR)",
    "SELECT DIFF(sum(s)) INTO root.a.end(s) FROM root.a GROUP BY(1year), LEVEL = 1, 2 SLIMIT 1",
    "SELECT CASE WHEN s > 1. THEN 'a''b' END INTO root.a(t) FROM root.a WHERE time > 1 LIMIT 5",
    "SELECT count(s) INTO root.a(c) FROM root.a GROUP BY([1, 9), 1d), TAGS(k) HAVING s OFFSET 1",
    "INSERT INTO e.m (time, meter, kwh) SELECT date_bin(1mo, time), meter, sum(kwh) FROM e.r GROUP BY 1, meter",
    "INSERT INTO m (time, \"a b\") WITH w AS (SELECT * FROM r) SELECT w.time, 'it''s' FROM w LEFT JOIN lookup(t) u ON w.k = u.k",
    "insert into m(time, v) select p, max(x) over (partition by p) from (select date_bin(1day, time) p, count(*) x from r, s where r.time = s.time group by p)",
];

const TIMES: [&str; 5] = [
    "1707955200000",
    "2024-03",
    "2024/03/31 02:30",
    "2024-01-31T06:00:00.5+08:00",
    "1y1mo1w1d1h1m1s1ms",
];

pub fn frame() -> Vec<Vec<u8>> {
    let recorded = files("frames").filter(|path| path.extension().is_some_and(|e| e == "bin"));
    let mut seeds: Vec<_> = recorded.map(|path| fs::read(path).unwrap()).collect();
    let statement = Fields(vec![(1, Value::I64(7)), (2, BODIES[0].into())]);
    let args = Fields(vec![(1, Value::Struct(statement))]);
    for protocol in [Protocol::Binary, Protocol::Compact] {
        seeds.push(protocol.call("executeStatementV2", 1, &args).unwrap());
    }
    seeds
}

/// The recorded calls, and those that no DataNode was there to send: structured and wrapped.
pub fn request() -> Vec<Vec<u8>> {
    let mut seeds = frame();
    let definitions = statements().into_iter().step_by(7);
    for cq in definitions.filter_map(|sql| Definition::from_sql(&sql, "Z", Precision::Ms).ok()) {
        let wrapped = wrap(&cq.sql).map(|wrapped| TCreateCQReq {
            cq_id: Statement::read(wrapped.sql()).unwrap().id().to_owned(),
            sql: wrapped.sql().to_owned(),
            ..legacy_request(&cq)
        });
        for req in wrapped.into_iter().chain([legacy_request(&cq)]) {
            let call = Protocol::Binary.call("createCQ", 1, &ConfigNodeCreateCQArgs { req });
            seeds.push(call.unwrap());
        }
    }
    seeds
}

pub fn statement() -> Vec<Vec<u8>> {
    statements().into_iter().map(String::into_bytes).collect()
}

pub fn command() -> Vec<Vec<u8>> {
    const COMMANDS: [&str; 14] = [
        "ALTER CQ `a``b` SET (delay = 6h, refresh = DEFAULT, after = ONLY (a, 'b'), since = '2024-01')",
        "/* why */ ALTER CONTINUOUS QUERY a RESET (after, since);",
        "DROP CQ IF EXISTS a -- gone",
        "PAUSE CQ a",
        "RESUME CQ a FROM 2024-03-01 06:00 FORCE",
        "BACKFILL CQ a FROM 2024-01 TO now() FORCE",
        "BACKFILL CQ a LAST 3",
        "VERIFY CQ a FROM 2024-01 TO now REPAIR",
        "ALTER CQ a SET (recheck = 3mo)",
        "SHOW CQS DETAILS",
        "SHOW CQ a HISTORY",
        "SHOW CQ a CHANGES FROM 2024-01 TO '2024-02'",
        "BACKFILL CQ a TOUCHING 2024-03 REASON 'it''s -- late'",
        "VERIFY CQ a REPAIR REASON \"迟到\"",
    ];
    let clauses = "RESAMPLE EVERY 1week BOUNDARY 2024-01-01 + 1day RANGE 14day, 1h \
                   WITH (zone = 'Europe/Berlin', after = (a, b), since = 2024-01-01)";
    let creates = BODIES.into_iter().flat_map(|body| {
        let create = format!("CREATE OR REPLACE CQ q {clauses} BEGIN {body} -- c\r\nEND;");
        let second = format!("/* 月 */ create cq if not exists r begin {body} end");
        [
            format!("EXPLAIN {create}"),
            format!("\u{feff}{create}\n{second}"),
            create,
        ]
    });
    let all = COMMANDS.map(String::from).into_iter().chain(creates);
    all.map(String::into_bytes).collect()
}

/// Query bodies with one piece left out or replaced by another, in every way.
pub fn damaged_bodies() -> impl Iterator<Item = String> {
    const PIECES: [&str; 9] = ["", "*", "**", "::", "`${9}.`", "a${1}", "1", "not", "("];
    BODIES.into_iter().flat_map(|body| {
        let pieces = Vec::from_iter(body.split_inclusive([' ', '.', '(', ')']));
        (0..pieces.len()).flat_map(move |n| {
            let (before, after) = (pieces[..n].concat(), pieces[n + 1..].concat());
            let separator = &pieces[n][pieces[n].len() - 1..];
            PIECES.map(|piece| format!("{before}{piece}{separator}{after}"))
        })
    })
}

pub fn wrapper() -> Vec<Vec<u8>> {
    let message = "Error occurred while parsing SQL to physical plan: line 3:17 at input '1d'";
    let seeds = statements().into_iter().flat_map(|sql| {
        let typed_wrapper = wrap(&sql).map(|wrapped| wrapped.sql().to_owned());
        typed_wrapper
            .into_iter()
            .chain([format!("{sql}\0{message}")])
    });
    seeds.map(String::into_bytes).collect()
}

pub fn zone() -> Vec<Vec<u8>> {
    let mut ids = of_schedules("zone");
    ids.extend(["UTC+8", "-01:02:03", "SystemV/EST5EDT"].map(String::from));
    let seeds = (ids.iter()).flat_map(|id| TIMES.map(|time| format!("{id}\n{time}")));
    seeds.map(String::into_bytes).collect()
}

pub fn snapshot() -> Vec<Vec<u8>> {
    let folders = files("snapshots").filter(|path| path.is_dir());
    let seeds = folders.map(|folder| fs::read(folder.join("cq_info.snapshot")).unwrap());
    seeds.collect()
}

fn statements() -> BTreeSet<String> {
    let recorded = frame().into_iter().filter_map(|frame| {
        let sql = Message::read(&frame).ok()?.text_field(&[-1, 8])?;
        Some(sql.text)
    });
    let clauses = of_schedules("clause")
        .into_iter()
        .chain(["RESAMPLE EVERY 1mo BOUNDARY now() - 1mo + 6h TIMEOUT POLICY DISCARD".to_owned()]);
    let composed = (clauses.zip(BODIES.iter().cycle()))
        .map(|(clause, body)| format!("CREATE CQ q {clause} BEGIN {body} END;"));
    recorded.chain(composed).collect()
}

/// The values that one field takes in `calendar.jsonl`.
fn of_schedules(field: &str) -> BTreeSet<String> {
    let lines = fs::read_to_string(fixtures().join("calendar.jsonl")).unwrap();
    let value = |line| {
        let schedule: serde_json::Value = serde_json::from_str(line).unwrap();
        schedule[field].as_str().unwrap().to_owned()
    };
    lines.lines().map(value).collect()
}

fn files(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(fixtures().join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}
