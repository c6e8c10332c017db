//! The one way from a createCQ request, legacy, structured or wrapped, to a definition.

use std::time::Duration;

use super::{TCQDuration, TCreateCQReq, TSStatus, code};
use crate::calendar::{Precision, Span, Timestamp};
use crate::cq::{Definition, Model, Policy};
use crate::sql::{self, Creation, ReadError, STATEMENT_BYTES_MAX, Statement, wrapper};

const ENCODING_VERSION: i16 = 1;

/// What to do with months that a DataNode has flattened to 30 days before sending them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LegacyCalendar {
    /// Read them from the statement's text and run by the calendar
    Upgrade,
    /// Refuse statements with months or years
    Reject,
    /// Run them as 30 days, as stock IoTDB does
    Fixed,
}

/// What a request is judged by.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub legacy_calendar: LegacyCalendar,
    pub precision: Precision,
    /// For requests whose EVERY no DataNode is known to have checked.
    pub min_every: Duration,
    pub now: Timestamp,
    /// Whether every DataNode counts the months of GROUP BY in the zone that it is sent.
    pub counts_months_in_request_zone: bool,
}

impl Rules {
    pub fn creation<'a>(&self, zone: &'a str, user: &'a str) -> Creation<'a> {
        Creation {
            zone,
            user,
            precision: self.precision,
            now: self.now,
            min_every: Some(self.min_every),
        }
    }
}

/// Why a request makes no CQ. Asking again won't help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("cq-shim can't read the statement: {0}")]
    Unreadable(#[from] ReadError),
    #[error(transparent)]
    Invalid(#[from] sql::Error),
    #[error("malformed createCQ request: {0}")]
    Malformed(String),
    #[error("the statement is longer than the limit of {} KiB", STATEMENT_BYTES_MAX / 1024)]
    TooLong,
    #[error(
        "months and years are refused, as this cq-shim is set to reject them: use fixed \
         durations, or ask its operator"
    )]
    MonthsRejected,
    #[error(
        "the statement came through a SQL port, but the cq-shim that received it is set not to \
         run CQs by the calendar: an operator must give every shim the same setting"
    )]
    NotUpgrading,
    #[error(
        "FILL(PREVIOUS), FILL(LINEAR), functions such as DIFF and any function that cq-shim \
         doesn't know need the whole window in one query, but a DataNode before IoTDB 1.3.4 would \
         count its months in the server's time zone: upgrade IoTDB, or leave them out, or fill \
         with a constant"
    )]
    MonthsInServerZone,
}

impl Refusal {
    /// The user's answer. Never a redirection, which would make the DataNode ask again.
    pub fn status(&self) -> TSStatus {
        let code = match self {
            Self::Unreadable(_) | Self::Invalid(sql::Error::Unreadable(_)) => code::SQL_PARSE_ERROR,
            _ => code::SEMANTIC_ERROR,
        };
        TSStatus::of(code, self.to_string())
    }
}

/// Where a request's schedule is to be found.
enum Source {
    /// In the statement inside a wrapper, of which the DataNode has checked only the body.
    Wrapper(Statement),
    /// In the structured fields. The statement, if it can be read, gives the body.
    Fields(Fields, Option<Statement>),
    /// In the statement, as the DataNode has flattened its months.
    Text(Statement),
    /// In the legacy numbers. The statement, if it is to be read, gives the body.
    Numbers(Option<Statement>),
}

impl Source {
    fn of(request: &TCreateCQReq, mode: LegacyCalendar) -> Result<Self, Refusal> {
        // First, since any structured fields would describe the wrapper.
        if wrapper::is_wrapped_id(&request.cq_id) {
            let statement = wrapper::unwrap(&request.cq_id, &request.sql)?;
            return match statement.is_calendar() && mode != LegacyCalendar::Upgrade {
                true => Err(Refusal::NotUpgrading),
                false => Ok(Self::Wrapper(statement)),
            };
        }
        if let Some(fields) = Fields::of(request)? {
            return Ok(Self::Fields(
                fields,
                Statement::read_stock(&request.sql).ok(),
            ));
        }
        if mode == LegacyCalendar::Fixed {
            return Ok(Self::Numbers(None));
        }
        let statement = Statement::read_stock(&request.sql)?;
        match (statement.is_calendar(), mode) {
            (false, _) => Ok(Self::Numbers(Some(statement))),
            (true, LegacyCalendar::Upgrade) => Ok(Self::Text(statement)),
            (true, _) => Err(Refusal::MonthsRejected),
        }
    }
}

/// Whether a request asks for a calendar CQ. It loads no zone and validates nothing else.
pub fn is_calendar(request: &TCreateCQReq, mode: LegacyCalendar) -> Result<bool, Refusal> {
    Ok(match Source::of(request, mode)? {
        Source::Wrapper(statement) => statement.is_calendar(),
        Source::Text(_) => true,
        Source::Numbers(_) => false,
        Source::Fields(fields, statement) => {
            fields.spans.iter().any(|span| span.is_calendar())
                || sql::groups_by_calendar(body_of(request, statement.as_ref()))?
        }
    })
}

/// The valid CQ that a request asks for.
pub fn normalize(request: &TCreateCQReq, rules: &Rules) -> Result<Definition, Refusal> {
    match define(request, rules)? {
        cq if cq.model() == Model::Table => {
            Err(Refusal::Malformed("its query is no SELECT".into()))
        }
        cq => require_release(cq, rules),
    }
}

/// The same for a statement that no DataNode has seen.
pub fn normalize_typed(
    typed: &Statement,
    (zone, user): (&str, &str),
    rules: &Rules,
) -> Result<Definition, Refusal> {
    typed.check_id()?;
    let definition = typed.define(&rules.creation(zone, user))?;
    typed.check_body()?;
    require_release(definition, rules)
}

fn require_release(definition: Definition, rules: &Rules) -> Result<Definition, Refusal> {
    let mut sent_whole = definition
        .grouping
        .iter()
        .filter(|grouping| grouping.one_call);
    let sends_months = sent_whole.any(|one| one.interval.months != 0 || one.step.months != 0);
    if sends_months && !rules.counts_months_in_request_zone {
        return Err(Refusal::MonthsInServerZone);
    }
    Ok(definition)
}

fn define(request: &TCreateCQReq, rules: &Rules) -> Result<Definition, Refusal> {
    let unchecked = rules.creation(&request.zone_id, &request.username);
    // The DataNode has applied its own minimum, which may be lower than ours.
    let checked = Creation {
        min_every: None,
        ..unchecked
    };
    let draft = |fields, statement: Option<&Statement>| {
        let query_body = body_of(request, statement);
        let texts = [&request.cq_id, &request.sql, query_body, &request.username];
        if texts.iter().any(|text| text.len() > STATEMENT_BYTES_MAX) {
            return Err(Refusal::TooLong);
        }
        definition_of(request, fields, query_body)
    };

    Ok(match Source::of(request, rules.legacy_calendar)? {
        Source::Wrapper(statement) => statement.define(&unchecked)?,
        Source::Text(statement) => Definition {
            id: request.cq_id.clone(),
            policy: policy_of(request)?,
            ..statement.define(&checked)?
        },
        Source::Fields(fields, statement) => {
            let mut definition = draft(fields, statement.as_ref())?;
            if !definition.boundary_explicit {
                definition.boundary = Timestamp(0);
            }
            definition.admit(&unchecked)?
        }
        Source::Numbers(Some(statement)) => {
            let fields = Fields::legacy(request, statement.has_boundary());
            draft(fields, Some(&statement))?.admit(&checked)?
        }
        Source::Numbers(None) => {
            let definition = draft(Fields::legacy(request, request.boundary_time != 0), None)?;
            definition.check_schedule(&checked)?;
            definition
        }
    })
}

/// The user's own text where there is one, since the DataNode's rendering can be silently wrong.
fn body_of<'a>(request: &'a TCreateCQReq, statement: Option<&'a Statement>) -> &'a str {
    statement.map_or(&request.query_body, Statement::query_body)
}

/// What the structured fields hold.
struct Fields {
    /// EVERY, the start offset and the end offset.
    spans: [Span; 3],
    boundary_explicit: bool,
}

impl Fields {
    fn of(request: &TCreateCQReq) -> Result<Option<Self>, Refusal> {
        let version = request.duration_encoding_version;
        if let Some(unknown) = version.filter(|version| *version != ENCODING_VERSION) {
            let problem = format!("durationEncodingVersion is {unknown}, and only 1 is known");
            return Err(Refusal::Malformed(problem));
        }
        match (
            &request.every_duration,
            &request.start_offset_duration,
            &request.end_offset_duration,
            request.boundary_explicit,
        ) {
            (Some(every), Some(start), Some(end), Some(boundary_explicit)) => Ok(Some(Self {
                spans: [span_of(every)?, span_of(start)?, span_of(end)?],
                boundary_explicit,
            })),
            (None, None, None, None) if version.is_none() => Ok(None),
            _ => Err(Self::incomplete()),
        }
    }

    fn legacy(request: &TCreateCQReq, boundary_explicit: bool) -> Self {
        let (start, end) = (request.start_time_offset, request.end_time_offset);
        Self {
            spans: [request.every_interval, start, end].map(Span::fixed),
            boundary_explicit,
        }
    }

    fn incomplete() -> Refusal {
        let names = "everyDuration, startOffsetDuration, endOffsetDuration and boundaryExplicit";
        Refusal::Malformed(format!("{names} must all be set"))
    }
}

fn span_of(duration: &TCQDuration) -> Result<Span, Refusal> {
    let span = Span::new(duration.month_part, 0, duration.non_month_duration);
    if span.has_negative_part() {
        return Err(Refusal::Malformed("a duration has a negative part".into()));
    }
    Ok(span)
}

fn duration_of(span: Span) -> TCQDuration {
    TCQDuration::new(span.months, span.ticks)
}

fn policy_of(request: &TCreateCQReq) -> Result<Policy, Refusal> {
    match request.timeout_policy {
        0 => Ok(Policy::Blocked),
        1 => Ok(Policy::Discard),
        other => Err(Refusal::Malformed(format!(
            "timeoutPolicy is {other}, not 0 (BLOCKED) or 1 (DISCARD)"
        ))),
    }
}

fn definition_of(
    request: &TCreateCQReq,
    fields: Fields,
    query_body: &str,
) -> Result<Definition, Refusal> {
    let [every, start_offset, end_offset] = fields.spans;
    Ok(Definition {
        id: request.cq_id.clone(),
        sql: request.sql.clone(),
        query_body: query_body.to_owned(),
        zone: request.zone_id.clone(),
        user: request.username.clone(),
        policy: policy_of(request)?,
        every,
        start_offset,
        end_offset,
        boundary: Timestamp(request.boundary_time),
        boundary_explicit: fields.boundary_explicit,
        grouping: None,
        crosses_grid: false,
        time_of_use: None,
        earlier: Vec::new(),
    })
}

/// The request that makes a fixed CQ on a ConfigNode. A stock one skips the structured fields,
/// and one that knows calendar CQs requires them.
pub fn legacy_request(definition: &Definition) -> TCreateCQReq {
    TCreateCQReq {
        cq_id: definition.id.clone(),
        every_interval: definition.every.ticks,
        boundary_time: definition.boundary.0,
        start_time_offset: definition.start_offset.ticks,
        end_time_offset: definition.end_offset.ticks,
        timeout_policy: match definition.policy {
            Policy::Blocked => 0,
            Policy::Discard => 1,
        },
        query_body: definition.query_body.clone(),
        sql: definition.sql.clone(),
        zone_id: definition.zone.clone(),
        username: definition.user.clone(),
        duration_encoding_version: Some(ENCODING_VERSION),
        every_duration: Some(duration_of(definition.every)),
        start_offset_duration: Some(duration_of(definition.start_offset)),
        end_offset_duration: Some(duration_of(definition.end_offset)),
        boundary_explicit: Some(definition.boundary_explicit),
    }
}

#[cfg(test)]
mod tests;
