//! Reads the clauses of a query body, as a user types it or as a DataNode prints it.

use std::ops::Range;

use super::expression::{Expressions, Need, accept_literal};
use super::into::Target;
use super::lexer::Kind;
use super::path::{Path, unquoted};
use super::tokens::Tokens;

#[derive(Debug, Default)]
pub(super) struct Query<'a> {
    pub expressions: Expressions<'a>,
    /// How many of the relative paths, which come first, are in SELECT.
    pub selected: usize,
    pub columns: Vec<Column>,
    /// Whether every column is a series as it is stored.
    pub only_copies: bool,
    pub has_alias: bool,
    pub targets: Vec<Target<'a>>,
    pub prefixes: Vec<Path>,
    pub has_group_by: bool,
    /// Whether it has a GROUP BY key other than LEVEL and TAGS.
    pub splits_window: bool,
    /// Those of GROUP BY LEVEL.
    pub levels: Vec<usize>,
    /// The keys of GROUP BY TAGS.
    pub tags: Vec<&'a str>,
    /// VARIATION, CONDITION, SESSION or COUNT: a GROUP BY key whose groups the points decide.
    pub key_by_data: Option<&'a str>,
    pub has_fill: bool,
    pub fills_from_neighbours: bool,
    /// LIMIT or OFFSET.
    pub limits_rows: bool,
    /// SLIMIT or SOFFSET.
    pub limits_series: bool,
    pub aligns_by_device: bool,
    pub has_having: bool,
    /// What WHERE and HAVING need. ALIGN BY DEVICE leaves out a device that lacks it.
    pub conditions: Vec<Need>,
    pub order: Option<Order>,
    /// These three are in bytes: the INTO clause, FROM's list, and WHERE's condition.
    pub into_at: Range<usize>,
    pub from_at: Range<usize>,
    pub filter_at: Option<Range<usize>>,
}

/// An item of SELECT. Its wildcards and the prefixes of FROM can make several columns of it.
#[derive(Debug)]
pub(super) struct Column {
    /// In bytes, without its alias.
    pub at: Range<usize>,
    /// The numbers of its relative paths.
    pub paths: Range<usize>,
    /// Whether it has a function or an operator.
    pub is_computed: bool,
}

/// ORDER BY. Of all that it says, INTO respects only the direction of the devices.
#[derive(Debug, Default)]
pub(super) struct Order {
    /// The clause, in bytes.
    pub at: Range<usize>,
    pub reverses_devices: bool,
    /// Whether it sorts by values, or by falling times.
    pub moves_rows: bool,
    pub begins_with_time: bool,
}

impl<'a> Query<'a> {
    /// `None` if any of it can't be read.
    pub fn read(query_body: &'a str) -> Option<Self> {
        Self::read_tokens(&mut Tokens::new(query_body))
    }

    /// The byte at which reading fails, if it does.
    pub fn unreadable_at(query_body: &'a str) -> Option<usize> {
        let mut tokens = Tokens::new(query_body);
        Self::read_tokens(&mut tokens)
            .is_none()
            .then(|| match tokens.peek(0) {
                end if end.kind == Kind::End => query_body.len(),
                next => next.start,
            })
    }

    fn read_tokens(tokens: &mut Tokens<'a>) -> Option<Self> {
        let mut query = Self::default();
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
        let from_start = tokens.offset();
        query.list(tokens, Self::prefix)?;
        query.from_at = from_start..tokens.offset();
        while query.later_clause(tokens)? {}
        tokens.accept(";");
        tokens.expect_end().map(|()| query)
    }

    /// Whether FROM may stand for more than one device.
    pub fn has_several_devices(&self) -> bool {
        self.prefixes.len() > 1 || self.prefixes.iter().any(Path::has_wildcard)
    }

    /// The paths of SELECT that are joined to the prefixes.
    pub fn selected_paths(&self) -> &[Path] {
        &self.expressions.relative[..self.selected]
    }

    pub fn reverses_devices(&self) -> bool {
        self.aligns_by_device && self.order.iter().any(|order| order.reverses_devices)
    }

    /// Whether a row may depend on rows at other times.
    pub fn needs_neighbours(&self) -> bool {
        self.fills_from_neighbours || self.expressions.over_rows.is_some()
    }

    /// Whether each row comes from the points of one instant.
    pub fn is_pointwise(&self) -> bool {
        !(self.has_group_by
            || self.expressions.has_aggregate()
            || self.needs_neighbours()
            || self.limits_rows)
    }

    /// Whether it is an aggregate over the whole window.
    pub fn is_total(&self) -> bool {
        !self.splits_window && (self.has_group_by || self.expressions.has_aggregate())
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
        let (paths, operations) = (self.expressions.relative.len(), self.expressions.operations);
        let start = tokens.peek(0).start;
        self.expressions.read(tokens)?;
        self.columns.push(Column {
            at: start..tokens.offset(),
            paths: paths..self.expressions.relative.len(),
            is_computed: self.expressions.operations > operations,
        });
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
        let clause_start = tokens.offset();
        if tokens.accept("WHERE") {
            let start = tokens.offset();
            self.conditions.push(self.expressions.read_need(tokens)?);
            self.filter_at = Some(start..tokens.offset());
        } else if tokens.accept("HAVING") {
            self.has_having = true;
            self.conditions.push(self.expressions.read_need(tokens)?);
        } else if tokens.accept("GROUP") {
            self.has_group_by = true;
            tokens.expect("BY")?;
            self.list(tokens, Self::grouping_key)?;
        } else if tokens.accept("ORDER") {
            tokens.expect("BY")?;
            self.order = Some(Order {
                begins_with_time: tokens.peek(0).is_any(&["TIME", "TIMESTAMP"]),
                ..Order::default()
            });
            self.list(tokens, Self::sort_key)?;
            self.order.as_mut()?.at = clause_start..tokens.offset();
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
        if let Some(level) = tokens.take_if(|next| next.is_integer()) {
            self.levels.push(level.text.parse().unwrap_or(usize::MAX));
            return Some(());
        }
        let key = tokens.peek(0);
        if tokens.accept("TAGS") {
            tokens.expect("(")?;
            self.list(tokens, |query, tokens| {
                query.tags.push(unquoted(tokens.take().text));
                Some(())
            })?;
            return tokens.expect(")");
        }
        self.splits_window = true;
        if key.is_any(&["VARIATION", "CONDITION", "COUNT", "SESSION"]) {
            self.key_by_data = Some(key.text);
        }
        let has_expression = tokens.accept_any(&["VARIATION", "CONDITION", "COUNT"]);
        tokens.accept_any(&["TIME", "SESSION"]);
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
        let is_alone = is_alone || next.is("NULLS");
        let is_device = is_alone && tokens.accept("DEVICE");
        let is_time = is_alone && !is_device && tokens.accept_any(&["TIME", "TIMESTAMP"]);
        if !(is_device || is_time || (is_alone && tokens.accept("TIMESERIES"))) {
            self.expressions.read(tokens)?;
        }
        let is_falling = !tokens.accept("ASC") && tokens.accept("DESC");
        let order = self.order.as_mut()?;
        order.reverses_devices |= is_device && is_falling;
        order.moves_rows |= !is_device && (is_falling || !is_time);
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
