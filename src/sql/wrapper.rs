//! The SQL port's wrapper, which carries a CREATE past a DataNode that would refuse it.
//!
//! The statement travels in the id of a harmless fixed one with the same body. The DataNode checks
//! the login, the privilege and the body, and sends createCQ; the shim unwraps it and checks the
//! rest. On a stock ConfigNode the wrapper's boundary keeps it from ever running.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use super::body::GroupByTime;
use super::error::line_and_indent;
use super::{Error, STATEMENT_BYTES_MAX, Statement};

const ID_PREFIX: &str = "cq-shim:";
/// No wrapper's id begins like this, since its encoding has no colon.
const PROBE_PREFIX: &str = "cq-shim:probe:";
const SCHEDULE: &str = "RESAMPLE EVERY 1d BOUNDARY 9000000000000000000";
const STAND_IN: &str = "1d";
const TAIL: &str = " END";

/// A statement in its wrapper.
#[derive(Clone, Debug)]
pub struct Wrapped {
    typed: Statement,
    id: String,
    sql: String,
    body_start: usize,
}

/// Wraps the CREATE of a calendar CQ, or one with clauses or comments that no DataNode knows.
/// `None` for any other text.
pub fn wrap(sql: &str) -> Option<Wrapped> {
    let typed = Statement::read(sql).or_else(|_| Statement::read_explained(sql));
    let typed = typed.ok()?;
    (typed.is_calendar() || typed.is_extended()).then(|| Wrapped::new(typed))
}

/// An id that no CQ has. The SQL port drops it, to have a DataNode check a user's privilege.
pub fn probe_id(nonce: Uuid) -> String {
    format!("{PROBE_PREFIX}{}", nonce.simple())
}

pub fn is_probe_id(id: &str) -> bool {
    id.starts_with(PROBE_PREFIX)
}

/// The GROUP BY whose durations a wrapper hides. A DataNode can check those of a fixed CQ.
fn hidden_clause(typed: &Statement) -> Option<&GroupByTime> {
    (typed.body.group_by_time.as_ref()).filter(|_| typed.is_calendar())
}

/// Whether an id is in the space that wrappers use, and that users' own ids must keep out of.
pub fn is_wrapped_id(id: &str) -> bool {
    id.starts_with(ID_PREFIX)
}

/// The statement inside the `id` and `sql` of a createCQ request.
///
/// Anyone can type a wrapper. Only if wrapping its content gives `sql` again has the DataNode
/// checked the body that will run.
pub fn unwrap(id: &str, sql: &str) -> Result<Statement, Error> {
    let wrapped = typed_sql(id).and_then(|typed| wrap(&typed));
    let genuine = wrapped.filter(|wrapped| wrapped.id == id && wrapped.sql == sql);
    let statement = genuine.ok_or(Error::ReservedId)?.typed;
    statement.check_id()?;
    Ok(statement)
}

/// The text that a wrapper's id carries, unchecked: for showing a stray to its owner.
pub fn typed_sql(id: &str) -> Option<String> {
    let encoded = id.strip_prefix(ID_PREFIX)?;
    let fits = encoded.len() / 4 * 3 <= STATEMENT_BYTES_MAX;
    String::from_utf8(fits.then(|| URL_SAFE_NO_PAD.decode(encoded).ok())??).ok()
}

impl Wrapped {
    /// The statement may be invalid: the normalizer judges it once the DataNode has checked who asks.
    pub fn new(typed: Statement) -> Self {
        let id = format!("{ID_PREFIX}{}", URL_SAFE_NO_PAD.encode(typed.sql()));
        let mut body = typed.query_body().to_owned();
        if let Some(clause) = hidden_clause(&typed) {
            body.replace_range(clause.durations_at.clone(), STAND_IN);
        }
        let head = format!("CREATE CQ `{id}`\n{SCHEDULE}\nBEGIN ");
        Self {
            sql: format!("{head}{body}{TAIL}"),
            body_start: head.len(),
            typed,
            id,
        }
    }

    pub fn typed(&self) -> &Statement {
        &self.typed
    }

    /// The query, in a form that a DataNode can check.
    pub fn body(&self) -> &str {
        &self.sql[self.body_start..self.sql.len() - TAIL.len()]
    }

    /// What to send to the DataNode.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Rewrites a DataNode's message about the wrapper to speak of the statement as typed.
    pub fn restate(&self, message: &str) -> String {
        let pieces = message.split(&self.sql);
        let pieces: Vec<_> = pieces.map(|piece| self.restate_piece(piece)).collect();
        pieces.join(self.typed.sql())
    }

    fn restate_piece(&self, piece: &str) -> String {
        let typed = self.typed.sql();
        let mut text = self.restate_position(piece);
        let head = &self.sql[..self.body_start];
        let mut quotations = vec![(head, &typed[..self.typed.body_at.start])];
        if let Some(clause) = hidden_clause(&self.typed) {
            let durations = &clause.durations_at;
            let sent = clause.clause_start..durations.start + STAND_IN.len();
            quotations.push((
                &self.sql[self.body_start..][sent],
                &self.typed.query_body()[clause.clause_start..durations.end],
            ));
        }
        for (sent, typed) in quotations {
            // The parser quotes its input with line ends and tabs escaped.
            let (sent_escaped, typed_escaped) = (escape(sent), escape(typed));
            // The shim's own advice may have `1day` where the stand-in is `1d`.
            let is_advice = sent.ends_with(STAND_IN) && text.contains(&format!("{sent}ay"));
            text = if is_advice {
                text
            } else if text.contains(&sent_escaped) {
                text.replace(&sent_escaped, &typed_escaped)
            } else {
                text.replace(sent, typed)
            };
        }
        self.restate_id(&text)
    }

    /// Moves the parser's `line 3:17` to the same place in the statement as typed.
    fn restate_position(&self, text: &str) -> String {
        let Some((at, offset)) = self.find_position(text) else {
            return text.to_owned();
        };
        let (line, indent) = line_and_indent(self.typed.sql(), self.typed_offset(offset));
        let mut rest = text[at.end..].to_owned();
        if let Some(clause) = hidden_clause(&self.typed)
            && offset == self.body_start + clause.durations_at.start
        {
            let typed = &self.typed.query_body()[clause.durations_at.clone()];
            rest = rest.replacen(&format!("'{STAND_IN}'"), &format!("'{typed}'"), 1);
        }
        format!("{}{line}:{indent}{rest}", &text[..at.start])
    }

    /// Where `text` gives a position, and the offset in the wrapper that it stands for.
    fn find_position(&self, text: &str) -> Option<(Range<usize>, usize)> {
        let start = match text.strip_prefix("line ") {
            Some(rest) => text.len() - rest.len(),
            None => text.find(": line ")? + ": line ".len(),
        };
        let position = text[start..].split(' ').next()?;
        let (line, indent) = position.split_once(':')?;
        let lines_before = line.parse::<usize>().ok()?.checked_sub(1)?;
        let lines = self.sql.split_inclusive('\n').take(lines_before);
        let line_start: usize = lines.map(str::len).sum();
        let before = self.sql[line_start..].chars().take(indent.parse().ok()?);
        let offset = line_start + before.map(char::len_utf8).sum::<usize>();
        Some((start..start + position.len(), offset))
    }

    fn typed_offset(&self, offset: usize) -> usize {
        let body_end = self.sql.len() - TAIL.len();
        let typed = &self.typed;
        let clause = hidden_clause(typed);
        let replaced_at = clause.map(|clause| self.body_start + clause.durations_at.start);
        if offset < self.body_start {
            0
        } else if offset == self.sql.len() {
            typed.end_at + "END".len()
        } else if offset >= body_end {
            typed.end_at
        } else if replaced_at.is_some_and(|start| offset > start) {
            typed.body_at.end - (body_end - offset)
        } else {
            typed.body_at.start + (offset - self.body_start)
        }
    }

    /// Puts the user's id for the wrapper's, also where a message has cut that short.
    fn restate_id(&self, text: &str) -> String {
        let encoded = &self.id.as_bytes()[ID_PREFIX.len()..];
        let mut pieces = text.split(ID_PREFIX);
        let mut restated = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let pairs = piece.bytes().zip(encoded);
            let shared = pairs.take_while(|(a, b)| a == *b).count();
            // Fewer could be chance, in the user's own text.
            if shared >= 8 {
                restated.extend([self.typed.id(), &piece[shared..]]);
            } else {
                restated.extend([ID_PREFIX, piece]);
            }
        }
        restated
    }
}

fn escape(text: &str) -> String {
    (text.replace('\n', "\\n").replace('\r', "\\r")).replace('\t', "\\t")
}
