//! Each change of a figure is logged with who made it and why, and can be undone.

use iotdb_cq_shim::internals::lab::{Login, Row, Session, Value};

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::site::Site;
use crate::support::stand_in::{Running, at};
use crate::support::wait_until;

const NOW: &str = "2024-04-10T12:10:00";

fn first_quarter(name: &'static str) -> Site {
    let site = Site::at(NOW, name);
    for meter in ["a", "b"] {
        site.load(meter, "2024-01-01", "2024-04-01");
    }
    site.roll_up("2024-01-01", "2024-04-01");
    site
}

fn months(february: f64, march: f64) -> [(&'static str, f64); 3] {
    [
        ("2024-01", 744.0),
        ("2024-02", february),
        ("2024-03", march),
    ]
}

#[test]
fn every_cq_of_a_chain_logs_its_change_with_the_user_and_the_reason() {
    const REASON: &str = "=1+1, \"late\"; it's 迟到";
    let site = first_quarter("logged");
    site.write("a", "2024-02-10T00:00:00", -999);
    let backfill = ["backfill", "month", "--last", "3", "--reason", REASON];
    let mut command = site.shim.command(&backfill);
    let (said, _) = Running::spawn(command.env("SUDO_USER", "ada")).output(0);
    assert_says(&said, "changed 1 value(s), deleted 0, kept 0 and held 0");

    let february = site.change(("month", "a"), "2024-02", 696.0, -304.0);
    assert_eq!(site.replaced("month"), [february]);
    let quarter = site.change(("quarter", "a"), "2024-01", 2_184.0, 1_184.0);
    assert_eq!(site.replaced("quarter"), [quarter]);
    let [own, reader] = ["month", "quarter"].map(|id| site.log(id).pop().unwrap());
    for (entry, cause) in [(&own, "backfill"), (&reader, "upstream")] {
        assert_eq!(entry["cause"], cause);
        assert_eq!(entry["user"], "ada");
        assert_eq!(entry["reason"], REASON);
        assert_eq!(entry["revision"], own["revision"]);
        let age_ms = entry["at"].as_i64().unwrap() - at(NOW);
        assert!((0..3_600_000).contains(&age_ms), "{entry}");
    }
    assert_eq!(own["period_start"], at("2024-02"));
    assert_eq!(own["period_end"], at("2024-03"));
    let revision = own["revision"].to_string();
    assert_says(&said, &format!("Revision {revision} "));

    let csv = site.cli(&["changes", "month", "--revision", &revision, "--csv"]);
    let records = Vec::from_iter(csv::Reader::from_reader(csv.as_bytes()).into_records());
    let [Ok(record)] = &records[..] else {
        panic!("{csv}");
    };
    for cell in ["696.0", "-304.0", "ada", &format!("'{REASON}")] {
        assert!(record.iter().any(|one| one == cell), "{cell} in {csv}");
    }
    let table = site.cli(&["changes", "month", "--from", "2024-02", "--to", "2024-03"]);
    for part in ["2024-02-01 to 2024-03-01", "696.0", "-304.0", REASON] {
        assert_says(&table, part);
    }
    let later = site.cli(&["changes", "month", "--from", "2024-03"]);
    assert!(!later.contains("-304.0"), "{later}");

    site.execute("DROP CQ quarter");
    assert_eq!(site.log("quarter").pop(), Some(reader));
    site.cli(&["trim-changes", "quarter", "--before", "now"]);
    assert_eq!(site.log("month").pop(), Some(own));
    assert_says(&site.refuses(&["changes", "quarter"]), "doesn't exist");
}

#[test]
fn sql_logs_its_login_and_shows_values_only_to_those_who_may_read_them() {
    const PASSWORD: &str = "Long-enough-1";
    let site = first_quarter("audited");
    let privilege = site.cq_privilege();
    site.execute(&format!("CREATE USER auditor '{PASSWORD}'"));
    site.execute(&format!("GRANT {privilege} ON root.** TO USER auditor"));
    site.write("a", "2024-02-10T00:30:00", 5);
    site.execute("BACKFILL CQ month TOUCHING 2024-02 REASON 'it''s late'");
    wait_until("the backfill", || !site.replaced("quarter").is_empty());
    site.write("b", "2024-03-10T00:30:00", 7);
    let texts = |rows: Vec<Row>| {
        let texts = |row: Row| Vec::from_iter(row.values.iter().filter_map(Value::text)).join("|");
        Vec::from_iter(rows.into_iter().map(texts))
    };
    let repair = "VERIFY CQ month REPAIR REASON 'audit'";
    let said = texts(ok(site.sql_port(UTC).execute(repair)));
    assert_says(&said[1], "changed 1 value(s), deleted 0, kept 0 and held 0");
    wait_until("the repair", || site.replaced("month").len() == 2);

    let login = Login {
        user: "auditor".into(),
        password: PASSWORD.into(),
        ..site.cluster.root(UTC)
    };
    let mut auditor = ok(Session::open(site.shim.sql_endpoint(), &login));
    let show = "SHOW CQ month CHANGES FROM 2024-02 TO 2024-04";
    assert_eq!(refusal(&mut auditor, show).0, 803);
    site.execute("GRANT READ_DATA ON root.** TO USER auditor");
    let mut shown = texts(ok(auditor.execute(show)));
    shown.retain(|row| row.contains("|root|"));
    assert_eq!(shown.len(), 2, "{shown:#?}");
    assert_says(
        &shown[0],
        "month.a.s|696.0|701.0|made|backfill|root|it's late",
    );
    assert_says(&shown[1], "month.b.s|744.0|751.0|made|repair|root|audit");
    site.execute("DROP USER auditor");
}

#[test]
fn undo_puts_back_what_has_not_changed_since_and_the_readers_follow() {
    let site = first_quarter("undone");
    let backfill = || site.backfill("month", "2024-01-01", "2024-04-01");
    site.write("a", "2024-02-10T00:30:00", 5);
    site.write("a", "2024-03-10T00:30:00", 7);
    site.delete("b", "2024-02-01", "2024-03-01");
    backfill();
    let first = site.log("month").pop().unwrap()["revision"].to_string();
    site.write("a", "2024-03-10T00:30:00", 9);
    backfill();

    let said = site.cli(&["undo", "month", &first, "--reason", "billed"]);
    assert_says(&said, "changed 2 value(s), deleted 0, kept 1 and held 0");
    site.has("month", "a", &months(696.0, 753.0));
    site.has("month", "b", &months(696.0, 744.0));
    site.has("quarter", "a", &[("2024-01", 2_193.0)]);
    site.has("quarter", "b", &[("2024-01", 2_184.0)]);
    let entry = site.log("month").pop().unwrap();
    assert_eq!(entry["cause"], "undo");
    assert_eq!(entry["reason"], "billed");
    assert_eq!(entry["undoes"].to_string(), first);
    site.await_all_well();

    // An undo is a revision like any other.
    site.cli(&["undo", "month"]);
    site.has("month", "a", &months(701.0, 753.0));
    site.has("quarter", "b", &[("2024-01", 1_488.0)]);
    assert_says(&site.refuses(&["undo", "month", "999"]), "999");
}

/// Four values of each type, as literals and as they must be read back.
fn samples() -> [(&'static str, [(&'static str, Value); 4]); 6] {
    let single = |literal: &'static str| {
        let value = literal.parse::<f32>().unwrap();
        (literal, Value::Float(value.into()))
    };
    let double = |literal: &'static str| (literal, Value::Float(literal.parse().unwrap()));
    let int = |literal: &'static str| (literal, Value::Int(literal.parse().unwrap()));
    let flag = |literal: &'static str| (literal, Value::Bool(literal == "true"));
    let text = |(literal, text): (&'static str, &str)| (literal, Value::Text(text.to_owned()));
    let texts = [
        ("'null'", "null"),
        (r#"'it''s "so", \ -- 月'"#, r#"it's "so", \ -- 月"#),
        ("''", ""),
        ("'''1'''", "'1'"),
    ];
    #[rustfmt::skip]
    let samples = [
        ("FLOAT", ["1.1", "0.1", "3.4028235E38", "-16777215.0"].map(single)),
        ("DOUBLE", ["1.5", "0.30000000000000004", "1.0E-300", "-1.7976931348623157E308"].map(double)),
        ("INT32", ["1", "-2147483648", "2147483647", "0"].map(int)),
        ("INT64", ["1", "9007199254740993", "-9223372036854775807", "9007199254740992"].map(int)),
        ("BOOLEAN", ["true", "true", "false", "false"].map(flag)),
        ("TEXT", texts.map(text)),
    ];
    samples
}

#[test]
fn a_value_of_every_type_comes_through_a_revision_and_back() {
    let site = Site::at("2024-02-10T12:10:00", "typed_values");
    let (source, samples) = (site.meter("a"), samples());
    let names = Vec::from_iter(samples.iter().map(|(kind, _)| format!("v_{kind}"))).join(", ");
    for (kind, _) in &samples {
        site.execute(&format!(
            "CREATE TIMESERIES {source}.v_{kind} WITH DATATYPE={kind}, ENCODING=PLAIN"
        ));
    }
    let time = |day: i64| at("2024-01") + day * 86_400_000;
    let write = |day, sample: usize| {
        let literals = Vec::from_iter(samples.iter().map(|(_, values)| values[sample].0));
        let (time, literals) = (time(day), literals.join(", "));
        site.execute(&format!(
            "INSERT INTO {source}(time, {names}) VALUES ({time}, {literals})"
        ));
    };
    // 2.0.1 can't read an aligned device after it has flushed only empty rows of it.
    let forms = [("plain", ""), ("lined", "ALIGNED")];
    let forms = &forms[..if site.cq_privilege() == "SYSTEM" {
        2
    } else {
        1
    }];
    let require = |days: [(i64, usize); 3]| {
        let expected = days.map(|(day, sample)| Row {
            time: time(day),
            values: Vec::from_iter(samples.iter().map(|(_, values)| values[sample].1.clone())),
        });
        for (id, _) in forms {
            let select = format!("SELECT {names} FROM root.out.typed_values.{id}");
            assert_eq!(ok(site.data_node(UTC).execute(&select)), expected, "{id}");
        }
    };
    let before = [(0, 0), (1, 1), (2, 2)];
    before.iter().for_each(|&(day, sample)| write(day, sample));
    for (id, aligned) in forms {
        site.execute(&format!(
            "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN SELECT {names} \
             INTO {aligned} root.out.typed_values.{id}({names}) FROM {source} END"
        ));
        site.backfill(id, "2024-01-01", "2024-02-01");
    }
    require(before);

    write(1, 3);
    site.execute(&format!("DELETE FROM {source}.* WHERE time = {}", time(2)));
    write(3, 1);
    site.cli(&["verify", "--repair"]);
    require([(0, 0), (1, 3), (3, 1)]);
    let log = site.log("plain");
    let is_exact = |entry: &serde_json::Value| {
        entry["old"] == 9_007_199_254_740_993_i64 && entry["new"] == 9_007_199_254_740_992_i64
    };
    assert!(log.iter().any(is_exact), "{log:#?}");

    for (id, _) in forms {
        site.cli(&["undo", id]);
    }
    require(before);
}

#[test]
fn a_revision_creates_and_changes_series_of_every_type_and_name() {
    let site = Site::at("2024-02-10T12:10:00", "odd_values");
    #[rustfmt::skip]
    let samples = [
        ("f", "FLOAT", ["NaN", "1.0E-40"]),
        ("`a.b`", "DOUBLE", ["NaN", "-0.0"]),
        ("`1`", "DOUBLE", ["-1.7976931348623157E308", "NaN"]),
        ("`type`", "INT32", ["-2147483648", "7"]),
        ("`x``y`", "INT64", ["9223372036854775807", "-1"]),
        ("月", "BOOLEAN", ["false", "true"]),
        ("t", "TEXT", ["'NaN'", r#"'"quoted"'"#]),
        ("u", "STRING", ["'null'", "'''a'''"]),
        ("day", "DATE", ["'2024-02-29'", "'1000-01-01'"]),
        ("stamp", "TIMESTAMP", ["1704067200123", "-5"]),
        ("b", "BLOB", ["X'00ff27'", "X'cafe'"]),
    ];
    let names = samples.map(|(name, ..)| name).join(", ");
    let write = |meter: &str, day: i64, sample: usize| {
        let (meter, time) = (site.meter(meter), at("2024-01") + day * 86_400_000);
        let literals = samples.map(|(.., literals)| literals[sample]).join(", ");
        site.execute(&format!(
            "INSERT INTO {meter}(time, {names}) VALUES ({time}, {literals})"
        ));
    };
    let add = |meter: &str| {
        for (name, kind, _) in samples {
            let meter = site.meter(meter);
            site.execute(&format!(
                "CREATE TIMESERIES {meter}.{name} WITH DATATYPE={kind}, ENCODING=PLAIN"
            ));
        }
        write(meter, 0, 0);
        write(meter, 1, 1);
    };
    // As text, since NaN equals nothing.
    let read = |device: String| {
        let select = format!("SELECT {names} FROM {device}");
        format!("{:?}", ok(site.data_node(UTC).execute(&select)))
    };
    let copy = |meter| read(format!("root.out.odd_values.{meter}"));
    add("old");
    site.execute(&format!(
        "CREATE CQ copied RESAMPLE EVERY 1mo BEGIN SELECT {names} \
         INTO root.out.odd_values.${{3}}(::) FROM root.db.odd_values.* ALIGN BY DEVICE END"
    ));
    site.backfill("copied", "2024-01-01", "2024-02-01");
    let before = copy("old");
    assert_eq!(before, read(site.meter("old")));

    add("`new-1`");
    write("old", 0, 1);
    write("old", 1, 0);
    let said = site.cli(&["backfill", "copied", "--last", "1"]);
    assert_says(&said, "changed 44 value(s)");
    for meter in ["old", "`new-1`"] {
        assert_eq!(copy(meter), read(site.meter(meter)), "{meter}");
    }
    site.require_no_finding();

    site.cli(&["undo", "copied"]);
    assert_eq!((copy("old"), copy("`new-1`")), (before, "[]".to_owned()));
}

#[test]
fn an_infinite_ratio_comes_through_a_revision_and_back() {
    let site = Site::at("2024-03-10T12:10:00", "infinite");
    let write = |january, february| {
        site.write("a", "2024-01-10T00:00:00", january);
        site.write("a", "2024-02-10T00:00:00", february);
    };
    write(0, 1);
    site.execute(&(site.statement("ratio", "1mo", None)).replace("sum(s)", "(0 - 1) / sum(s)"));
    let backfill = || site.backfill("ratio", "2024-01-01", "2024-03-01");
    let has = |january, february| {
        site.has("ratio", "a", &[("2024-01", january), ("2024-02", february)]);
    };
    backfill();
    has(f64::NEG_INFINITY, -1.0);

    write(2, 0);
    backfill();
    has(-0.5, f64::NEG_INFINITY);
    site.cli(&["undo", "ratio"]);
    has(f64::NEG_INFINITY, -1.0);
}
