//! Managing CQs with the statements of the SQL port.

use iotdb_cq_shim::calendar::{Index, Precision};
use iotdb_cq_shim::internals::admin::Client;
use iotdb_cq_shim::internals::cq::{Definition, Entry, Progress, State, Steering, Token};
use iotdb_cq_shim::internals::lab::{Session, Value};
use iotdb_cq_shim::internals::snapshot::{self, Format};

use crate::fixture::{
    Deployment, NEW_YORK, SHANGHAI, STOCK_KEPT, UTC, create, ok, refusal, shared,
};
use crate::java_clients::through_jdbc;
use crate::support::wait_until;

const EDGES: [&str; 3] = ["2024-01-01", "2024-02-01", "2024-03-01"];

/// A monthly CQ in New York, whose statement begins with `verb`.
pub fn monthly(verb: &str, id: &str, more_options: &str) -> String {
    let clauses = format!("RESAMPLE EVERY 1mo WITH (zone = '{NEW_YORK}'{more_options})");
    create(id, &clauses, "GROUP BY(1mo)").replacen("CREATE CQ", verb, 1)
}

/// A result's rows, as the clients' test programs print them.
#[track_caller]
pub fn lines(session: &mut Session, sql: &str) -> Vec<String> {
    let cell = |value: &Value| match value {
        Value::Text(text) => text.clone(),
        Value::Int(number) => number.to_string(),
        other => format!("{other:?}").to_lowercase(),
    };
    let rows = ok(session.execute(sql)).into_iter();
    let cells = rows.map(|row| Vec::from_iter(row.values.iter().map(cell)).join("|"));
    cells.map(|cells| format!("|{cells}|")).collect()
}

/// A CQ's row in SHOW CQS DETAILS.
#[track_caller]
pub fn details(session: &mut Session, id: &str) -> String {
    let mut rows = lines(session, "SHOW CQS DETAILS").into_iter();
    rows.find(|row| row.starts_with(&format!("|{id}|")))
        .unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in\n{text}");
    }
}

/// Gives each kind of statement to `client`, whose session is in Shanghai, and checks its output
/// and the rows.
pub fn check_client(deployment: &Deployment, id: &str, client: impl FnOnce(&[&str]) -> String) {
    let (old, plain) = (format!("{id}_old"), format!("{id}_plain"));
    ok(deployment
        .sql_port(UTC)
        .execute(&monthly("CREATE CQ", &old, "")));
    deployment.backfill(&old, EDGES[0], EDGES[1]);

    let plain_create = create(&plain, "RESAMPLE EVERY 1month", "GROUP BY(1mo)");
    let wrong = monthly("CREATE CQ IF NOT EXISTS", id, "").replace("max_value", "count");
    let right = monthly("CREATE OR REPLACE CQ", id, ", refresh = 30d");
    let output = client(&[
        &plain_create,
        &format!("EXPLAIN {plain_create}"),
        &format!("/* The first try. */ {wrong}"),
        &wrong,
        &right.replace(" INTO", " -- both ends\n INTO"),
        &format!("ALTER CQ {id} SET (delay = 6h, after = ({plain}), refresh = DEFAULT)"),
        &format!("PAUSE CQ {id}"),
        "SHOW CQS DETAILS",
        &format!("ALTER CQ {id} RESET (after)"),
        &format!("RESUME CQ {id}"),
        &format!("BACKFILL CQ {id} FROM {} TO '{}'", EDGES[0], EDGES[2]),
        &format!("SHOW CQ {plain} HISTORY"),
        &format!("SHOW CQ {old} HISTORY"),
        &format!("DROP CQ IF EXISTS {old}"),
        &format!("DROP CQ IF EXISTS {old}"),
        "ALTER CQ x SET (dely = 6h)",
        "SHOW CQS",
    ]);
    // The CLI pads its cells.
    let output = Vec::from_iter(output.split('|').map(|cell| cell.trim_matches(' '))).join("|");
    assert_eq!(output.matches("Exception: ").count(), 1, "{output}");
    assert_has(
        &output,
        &[
            &format!("|Zone|{SHANGHAI}|"),
            &format!("|Writes|root.out.{plain}.high, root.out.{plain}.low|"),
            &format!("|{id}|cq-shim|calendar|root|{NEW_YORK}|paused|"),
            &format!("|null|6h|null|null|({plain})|null|CREATE CQ {id} RESAMPLE EVERY 1mo WITH ("),
            &format!(
                "|stock_kept|ConfigNode|fixed|{}{STOCK_KEPT}|",
                "null|".repeat(13)
            ),
            "|2024-01-01 00:00:00 -05:00|2024-02-01 00:00:00 -05:00|backfill|succeeded|1|",
            "700: line 1, column 17: expected delay, refresh, recheck, after, since or close_after",
            &format!("|{plain}|{plain_create}|ACTIVE|"),
        ],
    );
    assert!(!deployment.lists(&old));
    wait_until("the backfill's rows", || deployment.rows_of(id).len() == 2);
    assert_eq!(
        deployment.rows_of(id),
        deployment.expected(NEW_YORK, &EDGES)
    );
    deployment.backfill(&plain, EDGES[0], EDGES[2]);
    assert_eq!(
        deployment.rows_of(&plain),
        deployment.expected(SHANGHAI, &EDGES)
    );
}

/// The three listings, in the form of the methods without V2.
pub fn check_listings(deployment: &Deployment) {
    let mut session = deployment.sql_port(SHANGHAI);
    let statement = monthly("CREATE CQ", "listed", ", delay = 6h");
    let explained = lines(&mut session, &format!("EXPLAIN {statement}"));
    assert!(!deployment.lists("listed"));
    ok(session.execute(&statement));
    assert_eq!(lines(&mut session, "SHOW CQ listed HISTORY"), [""; 0]);

    let row = details(&mut session, "listed");
    let next_run = row.split('|').nth(7).unwrap();
    assert_has(next_run, &["-01 06:00:00 -0"]);
    assert_has(&explained.concat(), &[&format!("|Run|{next_run} for [")]);
    assert_has(
        &row,
        &[&format!("|cq-shim|calendar|root|{NEW_YORK}|"), "|6h|"],
    );

    deployment.backfill("listed", EDGES[1], EDGES[2]);
    let history = lines(&mut session, "SHOW CQ listed HISTORY");
    let window = "|2024-02-01 00:00:00 -05:00|2024-03-01 00:00:00 -05:00|backfill|succeeded|";
    assert_has(&history.concat(), &[window]);
}

/// It leaves the CQs, so it is for a cluster that the test has to itself.
pub fn check_a_long_listing(deployment: &Deployment) {
    let ids = Vec::from_iter((0..10_000).map(|number| format!("many_{number:05}")));
    let entry = |id: &String| {
        let sql = create(
            id,
            "RESAMPLE EVERY 1mo BOUNDARY 2200-01-01",
            "GROUP BY(1mo)",
        );
        Entry {
            definition: Definition::from_sql(&sql, UTC, Precision::Ms).unwrap(),
            token: Token::fresh(),
            state: State::Active,
            progress: Progress::at(Index(0)),
            steering: Steering::default(),
        }
    };
    let entries = Vec::from_iter(ids.iter().map(entry));
    let file = snapshot::write(Format::V3, "", Precision::Ms, &entries).unwrap();
    let admin = Client::open(&deployment.shim.data_dir()).unwrap();
    admin.import(&file).unwrap();

    let old_form = lines(&mut deployment.sql_port(UTC), "SHOW CQS DETAILS").join("\n");
    for listing in [
        old_form,
        through_jdbc(deployment, "tree", &["SHOW CQS DETAILS"]),
    ] {
        let rows = Vec::from_iter(listing.split("|many_").skip(1));
        assert_eq!(rows.len(), ids.len());
        for (row, id) in rows.iter().zip(&ids) {
            assert_has(row, &[&format!("INTO root.out.{id}(high, low)"), " END|"]);
        }
    }
}

#[test]
fn the_listings_have_the_older_form_too() {
    check_listings(&shared());
}

#[test]
fn a_fixed_cq_takes_a_zone_and_loads_its_history() {
    let deployment = shared();
    let mut session = deployment.sql_port(UTC);
    let clauses = format!(
        "RESAMPLE EVERY 100d BOUNDARY 2024-01-01 WITH (zone = '{SHANGHAI}', since = 2024-01-01)"
    );
    let statement = create("fixed_options", &clauses, "GROUP BY(100d)");
    ok(session.execute(&statement.replacen("CREATE", "CREATE OR REPLACE", 1)));
    let expected = deployment.expected(SHANGHAI, &["2024-01-01", "2024-04-10", "2024-07-19"]);
    wait_until("the history", || {
        deployment.rows_of("fixed_options").len() >= 2
    });
    assert_eq!(deployment.rows_of("fixed_options")[..2], expected);

    // The definition, sent as it is listed, gives the same CQ.
    let definition = |row: String| row.split('|').nth(17).unwrap().to_owned();
    let listed = definition(details(&mut session, "fixed_options"));
    assert_has(&listed, &["since = '2024-01-01 00:00:00 +08:00'"]);
    ok(session.execute(&listed.replacen("CREATE", "CREATE OR REPLACE", 1)));
    assert_eq!(definition(details(&mut session, "fixed_options")), listed);
}

#[test]
fn a_cq_of_the_config_node_is_kept_and_its_steering_is_refused_with_advice() {
    let deployment = shared();
    let mut session = deployment.sql_port(UTC);
    for sql in ["PAUSE CQ stock_kept", "SHOW CQ stock_kept HISTORY"] {
        let (code, message) = refusal(&mut session, sql);
        assert_eq!(code, 701, "{message}");
        assert_has(&message, &["CREATE OR REPLACE CQ"]);
    }
    ok(session.execute(&monthly("CREATE CQ IF NOT EXISTS", "stock_kept", "")));
    assert_has(&details(&mut session, "stock_kept"), &["|ConfigNode|"]);
    let taken = refusal(&mut session, &monthly("CREATE CQ", "stock_kept", ""));
    assert_eq!(taken.0, 1402);
    assert_eq!(refusal(&mut session, "PAUSE CQ missing").0, 1400);
}

#[test]
fn the_data_node_checks_the_body_of_a_replacement() {
    let deployment = shared();
    let mut session = deployment.sql_port(UTC);
    ok(session.execute(&monthly("CREATE CQ", "checked", "")));
    let before = details(&mut session, "checked");
    let replacement = monthly("CREATE OR REPLACE CQ", "checked", "");
    let (code, message) = refusal(&mut session, &replacement.replace(", low)", ")"));
    // 2.0.1 gives 305.
    assert!([701, 305].contains(&code), "{code}: {message}");
    assert_has(&message, &["number of source columns"]);

    let typo = replacement.replace(" FROM", " /* 月 */\n  FORM");
    let (code, message) = refusal(&mut session, &typo);
    assert_eq!(code, 700, "{message}");
    assert_has(&message, &["line 2", "FORM"]);
    assert_eq!(details(&mut session, "checked"), before);
}
