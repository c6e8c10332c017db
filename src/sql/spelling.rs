//! A statement written out again: as it is stored, and with a CQ's options of today.

use super::comments::tidy;
use super::{IfExists, Options, Statement};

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
    pub fn rewritten(&self, if_exists: IfExists, options: &Options) -> String {
        let part = |start: usize, end: usize| {
            let outside = [0..start, end..usize::MAX];
            tidy(&self.blanked, &[&outside[..], &self.extensions_at].concat())
        };
        let create = match if_exists {
            IfExists::Refuse => "CREATE CQ",
            IfExists::Keep => "CREATE CQ IF NOT EXISTS",
            IfExists::Replace => "CREATE OR REPLACE CQ",
        };
        let mut lines = vec![
            format!("{create} {}", super::quote_id(self.id())),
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

/// A CQ as it now is: its stored statement as `CREATE CQ … WITH (…)`. A statement that can't be
/// read, which only another program can have stored, comes back as it is.
pub fn full_statement(stored_sql: &str, options: &Options) -> String {
    Statement::read_stock(stored_sql).map_or_else(
        |_| stored_sql.to_owned(),
        |statement| statement.rewritten(IfExists::Refuse, options),
    )
}
