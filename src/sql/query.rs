//! Reads the clauses of a query body, as a user types it or as a DataNode prints it.

use std::ops::Range;

use super::expression::{Expressions, accept_literal};
use super::into::Target;
use super::lexer::Kind;
use super::path::Path;
use super::tokens::Tokens;

#[derive(Debug, Default)]
pub(super) struct Query<'a> {
    pub expressions: Expressions<'a>,
    /// How many of the relative paths, which come first, are in SELECT.
    pub selected: usize,
    /// Whether every column is a series as it is stored.
    pub only_copies: bool,
    pub has_alias: bool,
    pub targets: Vec<Target<'a>>,
    pub prefixes: Vec<Path>,
    pub has_group_by: bool,
    /// Whether it has a GROUP BY key other than LEVEL and TAGS.
    pub splits_window: bool,
    pub has_fill: bool,
    pub fills_from_neighbours: bool,
    /// LIMIT or OFFSET.
    pub limits_rows: bool,
    /// SLIMIT or SOFFSET.
    pub limits_series: bool,
    pub aligns_by_device: bool,
    pub has_having: bool,
    pub has_order_by: bool,
    /// These three are in bytes: the INTO clause, the end of FROM's list, and WHERE's condition.
    pub into_at: Range<usize>,
    pub from_end: usize,
    pub filter_at: Option<Range<usize>>,
}

impl<'a> Query<'a> {
    /// `None` if any of it can't be read.
    pub fn read(query_body: &'a str) -> Option<Self> {
        let (mut query, tokens) = (Self::default(), &mut Tokens::new(query_body));
        tokens.expect("SELECT")?;
        query.only_copies = true;
        query.list(tokens, Self::column)?;
        query.selected = query.expressions.relative.len();
        let columns_end = tokens.offset();
        if tokens.accept("INTO") {
            query.targets = Target::read_all(tokens)?;
        }
        query.into_at = columns_end..tokens.offset();
        tokens.expect("FROM")?;
        query.list(tokens, Self::prefix)?;
        query.from_end = tokens.offset();
        while query.later_clause(tokens)? {}
        tokens.accept(";");
        tokens.expect_end().map(|()| query)
    }

    /// Whether a row may depend on rows at other times.
    pub fn needs_neighbours(&self) -> bool {
        self.fills_from_neighbours || self.expressions.over_rows.is_some()
    }

    /// Whether each row comes from the points of one instant.
    pub fn is_pointwise(&self) -> bool {
        !(self.has_group_by
            || self.expressions.has_aggregate
            || self.needs_neighbours()
            || self.limits_rows)
    }

    fn list(
        &mut self,
        tokens: &mut Tokens<'a>,
        item: fn(&mut Self, &mut Tokens<'a>) -> Option<()>,
    ) -> Option<()> {
        item(self, tokens)?;
        while tokens.accept(",") {
            item(self, tokens)?;
        }
        Some(())
    }

    fn column(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        let is_alone = tokens.peek(1).is_any(&[",", "INTO", "FROM"]);
        if is_alone && tokens.peek(0).text == "__endTime" {
            tokens.take();
            return Some(());
        }
        self.only_copies &= is_alone;
        self.expressions.read(tokens)?;
        if tokens.accept("AS") {
            self.has_alias = true;
            if !accept_literal(tokens) {
                tokens.take_if(|next| matches!(next.kind, Kind::Word | Kind::QuotedName))?;
            }
        } else if tokens.accept("(") {
            // An alias, as a DataNode prints it.
            self.has_alias = true;
            tokens.close_bracket()?;
        }
        Some(())
    }

    fn prefix(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        let mut prefix = Path::read(tokens)?;
        prefix.levels[0].make_ascii_lowercase();
        (prefix.levels[0] == "root").then(|| self.prefixes.push(prefix))
    }

    /// Reads a clause that comes after FROM, and tells whether there was one.
    fn later_clause(&mut self, tokens: &mut Tokens<'a>) -> Option<bool> {
        if tokens.accept("WHERE") {
            let start = tokens.offset();
            self.expressions.read(tokens)?;
            self.filter_at = Some(start..tokens.offset());
        } else if tokens.accept("HAVING") {
            self.has_having = true;
            self.expressions.read(tokens)?;
        } else if tokens.accept("GROUP") {
            self.has_group_by = true;
            tokens.expect("BY")?;
            self.list(tokens, Self::grouping_key)?;
        } else if tokens.accept("ORDER") {
            self.has_order_by = true;
            tokens.expect("BY")?;
            self.list(tokens, Self::sort_key)?;
        } else if tokens.accept("FILL") {
            self.fill(tokens)?;
        } else if tokens.accept_any(&["LIMIT", "OFFSET"]) {
            self.limits_rows = true;
            tokens.take_if(|next| next.is_integer())?;
        } else if tokens.accept_any(&["SLIMIT", "SOFFSET"]) {
            self.limits_series = true;
            tokens.take_if(|next| next.is_integer())?;
        } else if tokens.accept("ALIGN") {
            tokens.expect("BY")?;
            self.aligns_by_device = tokens.take().is("DEVICE");
        } else {
            return Some(false);
        }
        Some(true)
    }

    fn grouping_key(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        if tokens.accept("LEVEL") {
            while tokens.accept("=") {}
        }
        if tokens.take_if(|next| next.is_integer()).is_some() {
            return Some(());
        }
        self.splits_window |= !tokens.peek(0).is("TAGS");
        let has_expression = tokens.accept_any(&["VARIATION", "CONDITION", "COUNT"]);
        tokens.accept_any(&["TIME", "TAGS", "SESSION"]);
        tokens.expect("(")?;
        if has_expression {
            self.expressions.read(tokens)?;
            // What follows are settings, such as `KEEP >= 2`.
            tokens.peek(0).is_any(&[",", ")"]).then_some(())?;
        }
        tokens.close_bracket()
    }

    fn sort_key(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        let next = tokens.peek(1);
        let is_alone = next.kind == Kind::End
            || next.is_any(&[",", ";", "ASC", "DESC", "FILL", "LIMIT", "OFFSET", "ALIGN"]);
        if !(is_alone && tokens.accept_any(&["DEVICE", "TIMESERIES"])) {
            self.expressions.read(tokens)?;
        }
        tokens.accept_any(&["ASC", "DESC"]);
        tokens.accept("NULLS");
        tokens.accept_any(&["FIRST", "LAST"]);
        Some(())
    }

    fn fill(&mut self, tokens: &mut Tokens<'a>) -> Option<()> {
        self.has_fill = true;
        tokens.expect("(")?;
        if tokens.accept_any(&["PREVIOUS", "PREVIOUSUNTILLAST", "LINEAR"]) {
            self.fills_from_neighbours = true;
            tokens.peek(0).is_any(&[",", ")"]).then_some(())?;
            return tokens.close_bracket();
        }
        self.expressions.read(tokens)?;
        tokens.expect(")")
    }
}
