//! Every statement about CQs, and how it is told from all other SQL.

use super::comments::{blank, skip_blank};
use super::lexer::{Kind, Lexer, is_word_char};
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
        force: bool,
        reason: Option<String>,
    },
    Verify {
        id: String,
        from: Option<String>,
        to: Option<String>,
        repair: bool,
        reason: Option<String>,
    },
    /// Plain `SHOW CQS`.
    Show {
        has_comments: bool,
    },
    ShowDetails,
    ShowHistory {
        id: String,
    },
    ShowChanges {
        id: String,
        from: Option<String>,
        to: Option<String>,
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
                true => Self::ShowDetails,
                false if is_at_end(lexer)? => Self::Show { has_comments },
                false => return Err(lexer.expected("DETAILS or nothing")),
            });
        }
        expect_cq(lexer)?;
        let if_exists = verb.is("DROP") && lexer.accept_all(&["IF", "EXISTS"])?;
        let (id, _) = id::read(lexer)?;
        Ok(match &*verb.text.to_ascii_uppercase() {
            "SHOW" if lexer.accept("HISTORY")? => Self::ShowHistory { id },
            "SHOW" if lexer.accept("CHANGES")? => Self::ShowChanges {
                id,
                from: time_after(lexer, "FROM")?,
                to: time_after(lexer, "TO")?,
            },
            "SHOW" => return Err(lexer.expected("HISTORY or CHANGES")),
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
            "VERIFY" => {
                let (from, to) = (time_after(lexer, "FROM")?, time_after(lexer, "TO")?);
                let repair = lexer.accept("REPAIR")?;
                if !repair && lexer.peek()?.is("REASON") {
                    return Err(lexer.expected("REPAIR in front of REASON"));
                }
                Self::Verify {
                    id,
                    from,
                    to,
                    repair,
                    reason: read_reason(lexer)?,
                }
            }
            _ => Self::Backfill {
                id,
                periods: Periods::read(lexer)?,
                force: lexer.accept("FORCE")?,
                reason: read_reason(lexer)?,
            },
        })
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

fn is_about_cqs(text: &str) -> bool {
    const VERBS: [&str; 8] = [
        "CREATE", "SHOW", "DROP", "ALTER", "PAUSE", "RESUME", "BACKFILL", "VERIFY",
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
