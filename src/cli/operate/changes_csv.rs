//! The change log as CSV, in which a spreadsheet finds numbers as numbers and texts as texts.

use serde_json::Value;

use crate::admin::words::LocalTime;
use crate::engine::{ChangeOutcome, LoggedChange};

/// The keys of the JSON.
pub const HEADER: [&str; 15] = [
    "revision",
    "period_start",
    "period_end",
    "time",
    "series",
    "old",
    "new",
    "outcome",
    "cause",
    "user",
    "reason",
    "at",
    "undoes",
    "adjustment",
    "forced",
];

/// Without the last line's end.
pub fn lines(changes: &[LoggedChange], local: &LocalTime) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for change in changes {
        writer.write_record(record(change, local))?;
    }
    let mut lines = String::from_utf8(writer.into_inner()?)?;
    lines.pop();
    Ok(lines)
}

fn record(change: &LoggedChange, local: &LocalTime) -> [String; HEADER.len()] {
    let optional = |cell: &Option<String>| cell.as_deref().map(text).unwrap_or_default();
    let value = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(value) => text(value),
        value => value.to_string(),
    };
    let outcome = match change.outcome {
        ChangeOutcome::Made => "made",
        ChangeOutcome::Held => "held",
    };
    [
        change.revision.to_string(),
        local.full(change.period_start),
        local.full(change.period_end),
        change.time.map(|time| local.full(time)).unwrap_or_default(),
        optional(&change.series),
        value(&change.old),
        value(&change.new),
        outcome.to_owned(),
        change.cause.name().to_owned(),
        optional(&change.user),
        optional(&change.reason),
        local.full(change.at),
        change.undoes.map(|one| one.to_string()).unwrap_or_default(),
        change.adjustment.to_string(),
        change.forced.to_string(),
    ]
}

/// Quotes don't keep a spreadsheet from running `=…`, or from reading `007` as 7. An apostrophe does.
fn text(text: &str) -> String {
    let is_boolean = ["true", "false"].map(|word| text.eq_ignore_ascii_case(word));
    match text.starts_with(char::is_alphabetic) && !is_boolean.contains(&true) {
        true => text.to_owned(),
        false => format!("'{text}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::calendar::{Precision, Timestamp};
    use crate::cq::Cause;

    fn line(old: Value, new: Value, reason: &str) -> String {
        let change = LoggedChange {
            adjustment: false,
            forced: false,
            of_earlier_cq: false,
            revision: 7,
            period_start: Timestamp(0),
            period_end: Timestamp(1_000),
            time: Some(Timestamp(0)),
            series: Some("root.a.s".to_owned()),
            old,
            new,
            outcome: ChangeOutcome::Held,
            cause: Cause::CatchUp,
            user: None,
            reason: Some(reason.to_owned()),
            at: Timestamp(2_000),
            undoes: None,
        };
        lines(&[change], &LocalTime::or_utc("+08:00", Precision::Ms)).unwrap()
    }

    #[test]
    fn numbers_stay_numbers_and_texts_stay_texts() {
        assert_eq!(
            line(json!(-1.5), json!("-1.5"), "late, \"again\"\n"),
            "7,1970-01-01 08:00:00 +08:00,1970-01-01 08:00:01 +08:00,1970-01-01 08:00:00 +08:00,\
             root.a.s,-1.5,'-1.5,held,catch_up,,\"late, \"\"again\"\"\n\",1970-01-01 08:00:02 +08:00,,false,false"
        );
        assert!(line(Value::Null, json!(""), "迟到").contains(",,',held,catch_up,,迟到,"));
        assert!(line(json!(true), json!("TRUE"), "x").contains(",true,'TRUE,"));
        for risky in [
            "=1+1", "+1", "-1", "@x", "\t=1", "\r=1", " =1", "＝1", "007", "'",
        ] {
            assert_eq!(text(risky), format!("'{risky}"));
        }
    }
}
