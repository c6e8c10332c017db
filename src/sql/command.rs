//! Every statement about CQs, and how it is told from all other SQL.

use super::comments::{blank, skip_blank};
use super::lexer::{Kind, Lexer, is_word_char};
use super::only::{ONLY_MAX, OnlyError};
use super::options::{Clause, read_text, read_time};
use super::statement::{check_length, expect_cq, expect_end};
use super::{Options, ReadError, Statement, id};
use crate::cq::check_reason;

/// A statement about CQs. Times are text, since only the CQ's zone gives them a value.
#[derive(Clone, Debug)]
pub enum Command {
    Create(Box<Statement>),
    /// `EXPLAIN CREATE CQ`. Its statement's text and positions include the word EXPLAIN.
    Explain(Box<Statement>),
    /// `SET` or `RESET`. It never has a zone.
    Alter {
        id: String,
        options: Options,
    },
    /// `ALTER CQ id RENAME TO to`.
    Rename {
        id: String,
        to: String,
    },
    Drop {
        id: String,
        if_exists: bool,
        has_comments: bool,
    },
    Pause {
        id: String,
    },
    Resume {
        id: String,
        from: Option<String>,
        force: bool,
    },
    Backfill {
        id: String,
        periods: Periods,
        only: Vec<String>,
        force: bool,
        reason: Option<String>,
    },
    Verify {
        id: String,
        from: Option<String>,
        to: Option<String>,
        only: Vec<String>,
        shallow: bool,
        quick: bool,
        repair: bool,
        dry_run: bool,
        reason: Option<String>,
    },
    Close {
        id: String,
        to: String,
        force: bool,
        reason: Option<String>,
    },
    Reopen {
        id: String,
        from: String,
        reason: String,
    },
    Acknowledge {
        id: String,
        from: Option<String>,
        to: Option<String>,
        reason: Option<String>,
    },
    /// Plain `SHOW CQS`.
    Show {
        has_comments: bool,
    },
    ShowDetails {
        like: Option<String>,
        health: Option<String>,
    },
    ShowHistory {
        id: String,
    },
    /// `CHANGES`, or `ADJUSTMENTS`.
    ShowChanges {
        id: String,
        from: Option<String>,
        to: Option<String>,
        adjustments: bool,
    },
    /// `SHOW CQ id FINAL TO to`.
    ShowFinal {
        id: String,
        to: String,
    },
}

/// What a backfill runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Periods {
    Between { from: String, to: String },
    Last(u64),
    Touching(String),
}

impl Command {
    /// `None` for any other text, of which only the comments before it and its first words are
    /// read, with no allocation.
    pub fn read(text: &str) -> Option<Result<Self, ReadError>> {
        is_about_cqs(text).then(|| Self::read_whole(text))
    }

    /// Whether a DataNode doesn't know the statement, a clause of it, or its comments.
    pub fn is_extended(&self) -> bool {
        match self {
            Self::Create(statement) => statement.is_extended(),
            Self::Drop {
                if_exists,
                has_comments,
                ..
            } => *if_exists || *has_comments,
            Self::Show { has_comments } => *has_comments,
            _ => true,
        }
    }

    /// The same with `database` in front of each table that has none.
    pub fn in_database(self, database: &str) -> Result<Self, ReadError> {
        Ok(match self {
            Self::Create(one) => Self::Create(Box::new(one.in_database(database)?)),
            Self::Explain(one) => Self::Explain(Box::new(one.in_database(database)?)),
            other => other,
        })
    }

    fn read_whole(text: &str) -> Result<Self, ReadError> {
        check_length(text)?;
        match Words(text).verb() {
            verb if verb.eq_ignore_ascii_case("CREATE") => {
                Ok(Self::Create(Box::new(Statement::read(text)?)))
            }
            verb if verb.eq_ignore_ascii_case("EXPLAIN") => {
                Ok(Self::Explain(Box::new(Statement::read_explained(text)?)))
            }
            _ => {
                let sql = blank(text)?;
                let mut lexer = Lexer::new(&sql, 0..sql.len());
                let command = Self::read_short(&mut lexer, sql != text);
                let whole = command.and_then(|command| expect_end(lexer).map(|()| command));
                whole.map_err(|error| error.moved(&sql, text, 0))
            }
        }
    }

    /// The statements without a query.
    fn read_short(lexer: &mut Lexer<'_>, has_comments: bool) -> Result<Self, ReadError> {
        lexer.accept("DEBUG")?;
        let verb = lexer.take()?;
        if verb.is("SHOW")
            && (lexer.accept("CQS")? || lexer.accept_all(&["CONTINUOUS", "QUERIES"])?)
        {
            return Ok(match lexer.accept("DETAILS")? {
                true => Self::ShowDetails {
                    like: word_after(lexer, "LIKE", "a pattern in quotes")?,
                    health: word_after(lexer, "HEALTH", "a health such as ok")?,
                },
                false if is_at_end(lexer)? => Self::Show { has_comments },
                false => return Err(lexer.expected("DETAILS or nothing")),
            });
        }
        expect_cq(lexer)?;
        let if_exists = verb.is("DROP") && lexer.accept_all(&["IF", "EXISTS"])?;
        let (id, _) = id::read(lexer)?;
        Ok(match &*verb.text.to_ascii_uppercase() {
            "SHOW" if lexer.accept("HISTORY")? => Self::ShowHistory { id },
            "SHOW" if lexer.peek()?.is_any(&["CHANGES", "ADJUSTMENTS"]) => Self::ShowChanges {
                id,
                adjustments: lexer.take()?.is("ADJUSTMENTS"),
                from: time_after(lexer, "FROM")?,
                to: time_after(lexer, "TO")?,
            },
            "SHOW" if lexer.accept("FINAL")? => Self::ShowFinal {
                id,
                to: lexer.expect("TO").and_then(|()| read_time(lexer))?,
            },
            "SHOW" => return Err(lexer.expected("HISTORY, CHANGES, ADJUSTMENTS or FINAL")),
            "CLOSE" => {
                let to = lexer.expect("TO").and_then(|()| read_time(lexer))?;
                let (force, reason) = read_force_and_reason(lexer)?;
                Self::Close {
                    id,
                    to,
                    force,
                    reason,
                }
            }
            "REOPEN" => Self::Reopen {
                id,
                from: lexer.expect("FROM").and_then(|()| read_time(lexer))?,
                reason: read_reason(lexer)?.ok_or_else(|| lexer.expected("REASON"))?,
            },
            "ACKNOWLEDGE" => Self::Acknowledge {
                id,
                from: time_after(lexer, "FROM")?,
                to: time_after(lexer, "TO")?,
                reason: read_reason(lexer)?,
            },
            "ALTER" if lexer.accept("RENAME")? => {
                lexer.expect("TO")?;
                let (to, _) = id::read(lexer)?;
                Self::Rename { id, to }
            }
            "ALTER" => {
                let options = if lexer.accept("RESET")? {
                    Options::read(lexer, Clause::Reset)?
                } else if lexer.accept("SET")? {
                    Options::read(lexer, Clause::Set)?
                } else {
                    return Err(lexer.expected(
                        "RENAME, SET or RESET (CREATE OR REPLACE CQ changes the schedule or the query)",
                    ));
                };
                Self::Alter { id, options }
            }
            "DROP" => Self::Drop {
                id,
                if_exists,
                has_comments,
            },
            "PAUSE" => Self::Pause { id },
            "RESUME" => Self::Resume {
                id,
                from: time_after(lexer, "FROM")?,
                force: lexer.accept("FORCE")?,
            },
            "VERIFY" => Self::read_verify(lexer, id)?,
            _ => {
                let (periods, mut only) = (Periods::read(lexer)?, read_only(lexer)?);
                let (force, reason) = read_force_and_reason(lexer)?;
                if only.is_empty() {
                    only = read_only(lexer)?;
                }
                Self::Backfill {
                    id,
                    periods,
                    only,
                    force,
                    reason,
                }
            }
        })
    }

    /// What follows the range may come in any order.
    fn read_verify(lexer: &mut Lexer<'_>, id: String) -> Result<Self, ReadError> {
        let (from, to) = (time_after(lexer, "FROM")?, time_after(lexer, "TO")?);
        let (mut only, mut shallow, mut repair, mut dry_run, mut reason) =
            (Vec::new(), false, false, false, None);
        let mut quick = false;
        loop {
            if only.is_empty() && lexer.peek()?.is("ONLY") {
                only = read_only(lexer)?;
            } else if lexer.accept("SHALLOW")? {
                shallow = true;
            } else if lexer.accept("QUICK")? {
                quick = true;
            } else if lexer.accept("REPAIR")? {
                repair = true;
            } else if !repair && lexer.peek()?.is_any(&["REASON", "DRY"]) {
                let word = lexer.peek()?.text.to_ascii_uppercase();
                return Err(lexer.expected(&format!("REPAIR in front of {word}")));
            } else if lexer.accept("DRY")? {
                lexer.expect("RUN")?;
                dry_run = true;
            } else if reason.is_none() && lexer.peek()?.is("REASON") {
                reason = read_reason(lexer)?;
            } else {
                return Ok(Self::Verify {
                    id,
                    from,
                    to,
                    only,
                    shallow,
                    quick,
                    repair,
                    dry_run,
                    reason,
                });
            }
        }
    }
}

impl Periods {
    fn read(lexer: &mut Lexer<'_>) -> Result<Self, ReadError> {
        if lexer.accept("FROM")? {
            let from = read_time(lexer)?;
            lexer.expect("TO")?;
            let to = read_time(lexer)?;
            Ok(Self::Between { from, to })
        } else if lexer.accept("TOUCHING")? {
            Ok(Self::Touching(read_time(lexer)?))
        } else if lexer.accept("LAST")? {
            let Ok(count @ 1..) = lexer.peek()?.text.parse() else {
                return Err(lexer.expected("a number of windows, 1 or more"));
            };
            lexer.take()?;
            Ok(Self::Last(count))
        } else {
            Err(lexer.expected("FROM, LAST or TOUCHING"))
        }
    }
}

fn time_after(lexer: &mut Lexer<'_>, keyword: &str) -> Result<Option<String>, ReadError> {
    lexer.accept(keyword)?.then(|| read_time(lexer)).transpose()
}

fn word_after(
    lexer: &mut Lexer<'_>,
    keyword: &str,
    what: &str,
) -> Result<Option<String>, ReadError> {
    if !lexer.accept(keyword)? {
        return Ok(None);
    }
    lexer.accept("=")?;
    match lexer.peek()?.kind {
        Kind::Word => Ok(Some(lexer.take()?.text.to_owned())),
        Kind::Text => read_text(lexer, what).map(Some),
        _ => Err(lexer.expected(what)),
    }
}

/// In either order.
fn read_force_and_reason(lexer: &mut Lexer<'_>) -> Result<(bool, Option<String>), ReadError> {
    let (force, reason) = (lexer.accept("FORCE")?, read_reason(lexer)?);
    Ok((force || lexer.accept("FORCE")?, reason))
}

/// A path ends at the first space, unless that is beside the `=` of a tag.
fn read_only(lexer: &mut Lexer<'_>) -> Result<Vec<String>, ReadError> {
    let (mut paths, is_given) = (Vec::new(), lexer.accept("ONLY")?);
    while is_given && (paths.is_empty() || lexer.accept(",")?) {
        let first = lexer.peek()?;
        let mut path = match first.kind {
            Kind::Text => read_text(lexer, "a path")?,
            _ => String::new(),
        };
        while first.kind != Kind::Text
            && !is_at_end(lexer)?
            && !lexer.peek()?.is(",")
            && (path.is_empty()
                || path.ends_with('=')
                || lexer.peek()?.is("=")
                || lexer.peek()?.start == lexer.offset())
        {
            path.push_str(lexer.take()?.text);
        }
        paths.push(path);
        let problem = match paths.len() > ONLY_MAX {
            true => Some(OnlyError::TooMany),
            false => super::read_only(&paths[paths.len() - 1..]).err(),
        };
        if let Some(problem) = problem {
            return Err(lexer.error_at(first.start, problem.to_string()));
        }
    }
    Ok(paths)
}

fn read_reason(lexer: &mut Lexer<'_>) -> Result<Option<String>, ReadError> {
    const WHAT: &str = "the reason in quotes";
    if !lexer.accept("REASON")? {
        return Ok(None);
    }
    let quoted = lexer.peek()?;
    if quoted.kind != Kind::Text {
        return Err(lexer.expected(WHAT));
    }
    let reason = read_text(lexer, WHAT)?;
    check_reason(&reason).map_err(|problem| lexer.error_at(quoted.start, problem))?;
    Ok(Some(reason))
}

fn is_at_end(lexer: &Lexer<'_>) -> Result<bool, ReadError> {
    let next = lexer.peek()?;
    Ok(next.kind == Kind::End || next.is(";"))
}

/// The words that a text begins with. Anything else gives an empty word.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn take(&mut self) -> &'a str {
        let text = skip_blank(self.0);
        let ends_word = |c: char| !is_word_char(c) || c.is_whitespace();
        let word;
        (word, self.0) = text.split_at(text.find(ends_word).unwrap_or(text.len()));
        word
    }

    fn verb(&mut self) -> &'a str {
        match self.take() {
            word if word.eq_ignore_ascii_case("DEBUG") => self.take(),
            word => word,
        }
    }
}

/// Whether it is `USE` or `SET SQL_DIALECT`.
pub fn may_change_model(text: &str) -> bool {
    let mut words = Words(text);
    let verb = words.take();
    verb.eq_ignore_ascii_case("USE")
        || (verb.eq_ignore_ascii_case("SET") && words.take().eq_ignore_ascii_case("SQL_DIALECT"))
}

fn is_about_cqs(text: &str) -> bool {
    const VERBS: [&str; 11] = [
        "CREATE",
        "SHOW",
        "DROP",
        "ALTER",
        "PAUSE",
        "RESUME",
        "BACKFILL",
        "VERIFY",
        "CLOSE",
        "REOPEN",
        "ACKNOWLEDGE",
    ];
    let is = |word: &str, any: &[&str]| any.iter().any(|one| word.eq_ignore_ascii_case(one));
    let mut words = Words(text);
    let verb = words.verb();
    let is_verb = match is(verb, &["EXPLAIN"]) {
        true => is(words.take(), &["CREATE"]),
        false => is(verb, &VERBS),
    };
    if !is_verb {
        return false;
    }
    let mut noun = words.take();
    if is(noun, &["OR"]) && is(words.take(), &["REPLACE"]) {
        noun = words.take();
    }
    is(noun, &["CQ", "CQS", "CONTINUOUS"])
}
