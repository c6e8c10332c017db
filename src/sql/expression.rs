//! Finds the paths and functions of expressions. Precedence doesn't matter for that.
//!
//! Nearly every keyword is a legal name, so a word is told by its place: a name where an operand
//! is due, and a keyword after one.

use std::ops::Range;

use super::functions::Function;
use super::lexer::{Kind, Lexeme};
use super::path::{Path, unquoted};
use super::tokens::Tokens;

/// Deeper brackets make a query unreadable, which protects the stack.
const DEPTH_MAX: usize = 200;

/// What has been found in the expressions of a query.
#[derive(Debug, Default)]
pub(super) struct Expressions<'a> {
    /// Those that are joined to the prefixes of FROM.
    pub relative: Vec<Path>,
    pub full: Vec<Path>,
    /// The numbers of the relative ones that are tested for NULL.
    pub optional: Vec<usize>,
    /// The first function that may need other rows.
    pub over_rows: Option<&'a str>,
    /// Whether a DataNode may find other paths in the same text.
    pub is_ambiguous: bool,
    /// Whether a function over rows takes an aggregate, as in `diff(sum(s))`.
    pub is_over_aggregates: bool,
    /// The bytes of the first path.
    pub first_path_at: Option<Range<usize>>,
    /// How many calls, operators and tests have been read.
    pub operations: usize,
    /// The names of the aggregates, in order.
    pub aggregates: Vec<&'a str>,
    /// One for each expression that has been read, or is being read.
    needs: Vec<Need>,
    depth: usize,
}

/// The series that a device must have for an expression to have a meaning there.
#[derive(Debug)]
pub(super) enum Need {
    /// One that matches the relative path with this number.
    Series(usize),
    All(Vec<Need>),
    /// A DataNode drops the sides of an OR that a device lacks.
    Any(Vec<Need>),
}

impl Need {
    pub fn is_met(&self, has_path: &[bool]) -> bool {
        match self {
            Self::Series(number) => has_path[*number],
            Self::All(needs) => needs.iter().all(|need| need.is_met(has_path)),
            Self::Any(needs) => needs.iter().any(|need| need.is_met(has_path)),
        }
    }
}

impl<'a> Expressions<'a> {
    pub fn read(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return None;
        }
        let (start, mut sides) = (self.needs.len(), Vec::new());
        loop {
            let first = self.relative.len();
            self.operand(tokens)?;
            if tokens.peek(0).is("IS") && self.relative.len() == first + 1 {
                self.optional.push(first);
            }
            while self.test(tokens)? {
                self.operations += 1;
            }
            let is_or = tokens.peek(0).is_any(&["OR", "|"]);
            let goes_on = accept_operator(tokens);
            if is_or || !goes_on {
                sides.push(Need::All(self.needs.split_off(start)));
            }
            if !goes_on {
                self.needs.push(Need::Any(sides));
                self.depth -= 1;
                return Some(());
            }
            self.operations += 1;
        }
    }

    /// Reads an expression of its own, and tells what it needs.
    pub fn read_need(&mut self, tokens: &mut Tokens<'a>) -> Option<Need> {
        self.read(tokens)?;
        self.needs.pop()
    }

    pub fn has_aggregate(&self) -> bool {
        !self.aggregates.is_empty()
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        while tokens.accept_any(&["+", "-", "!"]) || self.accept_prefix(tokens, "NOT") {}
        let (first, second) = (tokens.peek(0), tokens.peek(1));
        if tokens.accept("(") {
            self.read(tokens)?;
            tokens.expect(")")
        } else if self.accept_prefix(tokens, "CASE") {
            self.case(tokens)
        } else if accept_literal(tokens) {
            Some(())
        } else if matches!(first.kind, Kind::Word | Kind::QuotedName) && second.is("(") {
            self.call(tokens)
        } else {
            self.path(tokens)
        }
    }

    /// Takes NOT or CASE, unless it is a name.
    fn accept_prefix(&mut self, tokens: &mut Tokens<'a>, keyword: &str) -> bool {
        if !tokens.peek(0).is(keyword) {
            return false;
        }
        let next = tokens.peek(1);
        if tokens.begins_operand(1) || (keyword == "CASE" && next.is("WHEN")) {
            return tokens.accept(keyword);
        }
        self.is_ambiguous |=
            next.is("*") || (tokens.follows_operand(1) && tokens.follows_operand(2));
        false
    }

    fn case(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        if !tokens.peek(0).is("WHEN") {
            self.read(tokens)?;
        }
        while tokens.accept_any(&["WHEN", "THEN", "ELSE"]) {
            self.read(tokens)?;
        }
        tokens.expect("END")
    }

    fn call(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        let name = unquoted(tokens.take().text);
        let (function, aggregates) = (Function::named(name), self.aggregates.len());
        self.operations += 1;
        match function {
            Function::Scalar => {}
            Function::Aggregate => self.aggregates.push(name),
            Function::OverRows | Function::Other => self.over_rows = self.over_rows.or(Some(name)),
        }
        tokens.expect("(")?;
        if tokens.accept(")") {
            return Some(());
        }
        self.read(tokens)?;
        // SUBSTRING has FROM and FOR.
        while tokens.accept_any(&[",", "FROM", "FOR"]) {
            let is_keep = name.eq_ignore_ascii_case("COUNT_IF") && tokens.accept("KEEP");
            if !is_keep || accept_operator(tokens) {
                self.read(tokens)?;
            }
        }
        self.is_over_aggregates |=
            function == Function::OverRows && self.aggregates.len() > aggregates;
        // The type of CAST.
        if tokens.accept("AS") {
            tokens.take();
        }
        tokens.expect(")")
    }

    fn path(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        let first = tokens.peek(0);
        let mut path = Path::read(tokens)?;
        self.is_ambiguous |= path.is_ambiguous;
        let is_word = path.levels == [first.text];
        if is_word && first.is_any(&["TRUE", "FALSE", "NULL", "NAN", "TIME", "TIMESTAMP"]) {
            return Some(());
        }
        (self.first_path_at).get_or_insert(first.start..tokens.offset());
        if path.levels.len() > 1 && path.levels[0].eq_ignore_ascii_case("root") {
            // In capitals or back quotes, it depends on the clause whether a path is a full one.
            if first.text != "root" {
                path.is_exact = false;
                self.relative.push(path.clone());
            }
            path.levels[0].make_ascii_lowercase();
            self.full.push(path);
        } else {
            self.needs.push(Need::Series(self.relative.len()));
            self.relative.push(path);
        }
        Some(())
    }

    /// Takes IS NULL, IN, LIKE or REGEXP, and tells whether there was one.
    fn test(&mut self, tokens: &mut Tokens<'a>) -> Option<bool> {
        if tokens.accept("IS") {
            tokens.accept_any(&["NOT", "!"]);
            return tokens.expect("NULL").map(|()| true);
        }
        if (tokens.peek(1)).is_any(&["IN", "CONTAINS", "LIKE", "REGEXP", "BETWEEN"]) {
            tokens.accept_any(&["NOT", "!"]);
        }
        if tokens.accept_any(&["IN", "CONTAINS"]) {
            tokens.expect("(")?;
            self.read(tokens)?;
            while tokens.accept(",") {
                self.read(tokens)?;
            }
            tokens.expect(")")?;
        } else if tokens.accept_any(&["LIKE", "REGEXP", "ESCAPE"]) {
            // A DataNode prints `LIKE pattern = 'a' escape = 'b'`.
            tokens.accept("PATTERN");
            tokens.accept("=");
            tokens.take_if(|next| next.kind == Kind::Text)?;
        } else {
            return Some(false);
        }
        Some(true)
    }
}

fn accept_operator(tokens: &mut Tokens<'_>) -> bool {
    if tokens.accept_any(&["<", ">", "=", "!", "&", "|"]) {
        tokens.accept_any(&["=", ">", "&", "|"]);
        return true;
    }
    tokens.accept_any(&["+", "-", "*", "/", "%", "AND", "OR", "BETWEEN"])
}

/// Takes a string or a number. A date-time passes as numbers with operators between them.
pub(super) fn accept_literal(tokens: &mut Tokens<'_>) -> bool {
    let (first, second, third) = (tokens.peek(0), tokens.peek(1), tokens.peek(2));
    if first.is("X") && second.kind == Kind::Text {
        tokens.take();
    }
    if tokens.take_if(|next| next.kind == Kind::Text).is_some() {
        return true;
    }
    // The `1e` of `1e-3`, whose rest passes as a subtraction.
    let is_mantissa = |word: Lexeme<'_>, sign: Lexeme<'_>, exponent: Lexeme<'_>| {
        (word.text.strip_suffix(['e', 'E'])).is_some_and(is_digits)
            && sign.is_any(&["+", "-"])
            && exponent.is_integer()
            && exponent.start == word.end() + 1
    };
    let is_wildcard = first.is_integer()
        && second.is("*")
        && !tokens.begins_operand(2)
        && !third.is_any(&["+", "-", "!"]);
    if is_wildcard {
        return false;
    }
    let start = tokens.position();
    loop {
        let next = tokens.peek(0);
        if !next.is(".") && !is_number(next) && !is_mantissa(next, tokens.peek(1), tokens.peek(2)) {
            break;
        }
        tokens.take();
    }
    tokens.position() > start
}

/// `12`, `1e3`, or the `01T06:00:00` of a date-time.
fn is_number(word: Lexeme<'_>) -> bool {
    word.kind == Kind::Word
        && (word.text.splitn(2, ['e', 'E']).all(is_digits)
            || (word.text.contains(':') && word.text.split([':', 'T', 't']).all(is_digits)))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
