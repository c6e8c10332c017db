//! A statement written out again: as it is stored, and with a CQ's options of today.

use std::fmt::Display;

use super::comments::{one_line, tidy};
use super::{Error, IfExists, Options, Statement, wrapper};
use crate::calendar::{Precision, Timestamp, Zone};
use crate::cq::Definition;

impl IfExists {
    /// The words before a statement's id.
    pub(super) fn create(self) -> &'static str {
        match self {
            Self::Refuse => "CREATE CQ",
            Self::Keep => "CREATE CQ IF NOT EXISTS",
            Self::Replace => "CREATE OR REPLACE CQ",
        }
    }
}

impl Statement {
    /// What a definition keeps for SHOW CQS and for a ConfigNode: the text as typed, or, where
    /// that has more than a DataNode knows, the text without those clauses and comments.
    pub fn stored_sql(&self) -> String {
        match self.is_extended() {
            true => tidy(&self.blanked, &self.extensions_at),
            false => self.sql().to_owned(),
        }
    }

    /// The same CQ with these options in place of its own, with no comments and no final `;`.
    pub fn rewritten(&self, if_exists: IfExists, options: &impl Display) -> String {
        self.rewritten_as(self.id(), if_exists, options)
    }

    /// The same with another id.
    pub fn rewritten_as(&self, id: &str, if_exists: IfExists, options: &impl Display) -> String {
        let part = |start: usize, end: usize| {
            let outside = [0..start, end..usize::MAX];
            tidy(&self.blanked, &[&outside[..], &self.extensions_at].concat())
        };
        let mut lines = vec![
            format!("{} {}", if_exists.create(), super::quote_id(id)),
            part(self.schedule_at.start, self.schedule_at.end),
            options.to_string(),
            "BEGIN".to_owned(),
            format!("  {}", part(self.body_at.start, self.body_at.end)),
            "END".to_owned(),
        ];
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }
}

impl Definition {
    /// The same CQ under another id.
    pub fn renamed(&self, id: &str) -> Result<Self, Error> {
        if wrapper::is_wrapped_id(id) {
            return Err(Error::ReservedId);
        }
        let mut sql = self.sql.clone();
        let id_at = Statement::read_stock(&sql)?.id_at;
        let touches_next = !sql[id_at.end..].starts_with(char::is_whitespace);
        let touches_last = !sql[..id_at.start].ends_with(char::is_whitespace);
        let [before, after] = [touches_last, touches_next].map(|is| if is { " " } else { "" });
        sql.replace_range(id_at, &format!("{before}{}{after}", super::quote_id(id)));
        // Only for the limit on its length.
        Statement::read_stock(&sql)?;
        let id = id.to_owned();
        Ok(Self {
            id,
            sql,
            ..self.clone()
        })
    }
}

/// A CQ as it now is: its stored statement as `CREATE CQ … WITH (…)`, on one line. One that can't be
/// read, which only another program can have stored, comes back as it is.
pub fn full_statement(
    stored_sql: &str,
    options: &Options,
    boundary: Option<(Timestamp, Precision)>,
) -> String {
    let Ok(statement) = Statement::read_stock(stored_sql) else {
        return stored_sql.to_owned();
    };
    // `now()`, or a date that a DataNode has read in its own way, would give another schedule.
    let pinned = || {
        let (typed, (time, precision)) = (statement.resample.boundary.as_ref()?, boundary?);
        let zone = Zone::load(options.zone.as_deref()?).ok()?;
        let mut sql = stored_sql.to_owned();
        sql.replace_range(
            typed.at.clone(),
            &format!("{} ", zone.literal(time, precision)),
        );
        (typed.value(&zone, precision) != Some(time)).then(|| Statement::read_stock(&sql).ok())?
    };
    one_line(&(pinned().as_ref().unwrap_or(&statement)).rewritten(IfExists::Refuse, options))
}
