//! Where a body names its tables and its periods.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, SelectItem,
    Spanned, TableFactor, TableObject, Visit, Visitor,
};

use super::binding::{Binding, Source};
use super::joins::{ColumnName, deciding_columns, factors};
use super::parse::{bytes, parse};
use crate::calendar::SpanLiteral;
use crate::cq::{Footprint, Pattern, TableName};
use crate::sql::body::{Body, Filters, GroupByTime};
use crate::sql::lexer::Lexer;
use crate::sql::{Aggregation, ReadError};

/// Each table of a statement costs a question to IoTDB.
const TABLES_MAX: usize = 32;

pub struct TableQuery<'a> {
    /// The user's own.
    pub(super) text: &'a str,
    pub binding: Option<Binding>,
    /// The planner's condition on the time of each point, if it has one.
    pub(super) time_of_use: Option<&'a str>,
    pub target: Table,
    /// Those that INSERT names.
    pub columns: Vec<String>,
    pub(super) select: Box<ast::Query>,
    pub(super) select_start: usize,
    /// In the order of the text.
    pub sources: Vec<Table>,
    pub(super) bins: Vec<Bin>,
    pub filters: Filters,
    /// The names of the columns that it may read.
    pub(super) names: BTreeSet<String>,
    /// `SELECT *` and `count(*)`.
    pub(super) has_wildcard: bool,
    pub(super) aliases: BTreeSet<String>,
    has_window: bool,
}

pub struct Table {
    pub name: TableName,
    pub(super) name_at: Range<usize>,
    /// With `lookup(…)` around it, so that the window doesn't restrict it.
    pub(super) lookup_at: Option<Range<usize>>,
    pub(super) has_alias: bool,
    /// For a lookup in a join, the names that may be those of the columns which choose its row.
    pub chosen_by: Option<BTreeSet<String>>,
}

/// A `date_bin`.
pub(super) struct Bin {
    pub length: SpanLiteral,
    pub length_at: Range<usize>,
    pub column: String,
    pub column_end: usize,
}

impl Table {
    pub fn is_lookup(&self) -> bool {
        self.lookup_at.is_some()
    }

    fn read(parts: &[&Ident], text: &str) -> Result<Self, ReadError> {
        let (database, table) = match parts {
            [table] => (None, table),
            [database, table] => (Some(database), table),
            _ => {
                let at = parts.first().map_or(0, |first| bytes(first.span).start);
                return Err(ReadError::at(text, at, "write table, or database.table"));
            }
        };
        Ok(Self {
            name: TableName {
                database: database.map(|name| name.value.clone()),
                table: table.value.clone(),
            },
            name_at: bytes(parts[0].span).start..bytes(table.span).end,
            lookup_at: None,
            has_alias: false,
            chosen_by: None,
        })
    }
}

pub(super) fn parts(name: &ObjectName) -> Vec<&Ident> {
    name.0.iter().filter_map(|part| part.as_ident()).collect()
}

/// Those of a column, or of a table that is an argument.
pub(super) fn name_parts(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// `None` for each that is no plain expression.
fn plain(arguments: &[FunctionArg]) -> Vec<Option<&Expr>> {
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

/// The name and the arguments of a function's call.
pub(super) fn call(expr: &Expr) -> Option<(&Ident, Vec<Option<&Expr>>)> {
    let Expr::Function(function) = expr else {
        return None;
    };
    let arguments = match &function.args {
        FunctionArguments::List(list) => plain(&list.args),
        _ => Vec::new(),
    };
    Some((parts(&function.name).pop()?, arguments))
}

/// The end of the bracket that closes at or after `offset`.
fn closing(text: &str, offset: usize) -> usize {
    text[offset..]
        .find(')')
        .map_or(offset, |at| offset + at + 1)
}

#[derive(Default)]
struct Finder<'a> {
    text: &'a str,
    /// The name of each WITH, and where it ends.
    subqueries: Vec<(String, usize)>,
    /// By where each table of a join starts, the columns that its SELECT has in conditions.
    joined: BTreeMap<usize, Rc<[ColumnName]>>,
    sources: Vec<Table>,
    bins: Vec<Bin>,
    filters: Filters,
    names: BTreeSet<String>,
    has_wildcard: bool,
    aliases: BTreeSet<String>,
    has_window: bool,
}

impl Finder<'_> {
    fn refuse<T>(&self, at: &Ident, cause: &str) -> Result<T, ReadError> {
        Err(ReadError::at(self.text, bytes(at.span).start, cause))
    }

    fn is_subquery(&self, name: &Ident) -> bool {
        (self.subqueries.iter())
            .any(|(one, end)| *one == name.value && *end <= bytes(name.span).start)
    }

    fn table(&mut self, factor: &TableFactor) -> Result<(), ReadError> {
        let TableFactor::Table {
            name, alias, args, ..
        } = factor
        else {
            return Ok(());
        };
        let (name, arguments) = (parts(name), args.as_ref().map(|all| plain(&all.args)));
        let mut table = match (&name[..], arguments.as_deref()) {
            ([only], None) if self.is_subquery(only) => return Ok(()),
            (_, None) => Table::read(&name, self.text)?,
            ([function], Some([Some(argument)]))
                if function.value == "lookup"
                    && let Some(inside) = name_parts(argument) =>
            {
                let table = Table::read(&Vec::from_iter(inside), self.text)?;
                let at = bytes(function.span).start..closing(self.text, table.name_at.end);
                let own = alias
                    .as_ref()
                    .map_or(&table.name.table, |one| &one.name.value);
                let chosen_by = self.joined.get(&at.start).map(|all| {
                    let all = all
                        .iter()
                        .filter(|(table, _)| table.as_ref().is_none_or(|one| one == own));
                    all.map(|(_, column)| column.clone()).collect()
                });
                Table {
                    lookup_at: Some(at),
                    chosen_by,
                    ..table
                }
            }
            _ => {
                return self.refuse(
                    name[0],
                    "a table function may reach into other periods: group by date_bin instead",
                );
            }
        };
        table.has_alias = alias.is_some();
        self.sources.push(table);
        match self.sources.len() > TABLES_MAX {
            true => self.refuse(
                name[0],
                &format!("a CQ can read {TABLES_MAX} tables at most"),
            ),
            false => Ok(()),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Result<(), ReadError> {
        let column = name_parts(expr).and_then(<[Ident]>::last);
        self.names.extend(column.map(|name| name.value.clone()));
        let Some((name, arguments)) = call(expr) else {
            return Ok(());
        };
        self.has_window |= matches!(expr, Expr::Function(function) if function.over.is_some());
        self.has_wildcard |= arguments.contains(&None) || name.value == "columns";
        match (&*name.value, &arguments[..]) {
            ("diff", _) => self.refuse(
                name,
                "diff reads the row before, which may be in another period: write \
                 max(x) - min(x), or lag(x) OVER (PARTITION BY date_bin(…), …)",
            ),
            ("date_bin", [Some(length), Some(time)])
                if let Some([.., column]) = name_parts(time) =>
            {
                let start = bytes(length.span()).start;
                let mut lexer = Lexer::new(self.text, start..self.text.len());
                let (length, length_at) = (lexer.duration()?, start..lexer.offset());
                lexer.expect(",")?;
                self.bins.push(Bin {
                    length,
                    length_at,
                    column: column.value.clone(),
                    column_end: bytes(column.span).end,
                });
                Ok(())
            }
            ("date_bin", [_, _, _]) => self.refuse(
                name,
                "date_bin gives the CQ's own periods, so leave its origin out, and write \
                 RESAMPLE EVERY … BOUNDARY with that time",
            ),
            ("date_bin", _) => self.refuse(
                name,
                "write a length and a column, as in date_bin(1mo, time)",
            ),
            _ => Ok(()),
        }
    }
}

impl Visitor for Finder<'_> {
    type Break = ReadError;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<ReadError> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        (self.subqueries).extend(named.map(|one| {
            (
                one.alias.name.value.clone(),
                bytes(one.closing_paren_token.0.span).end,
            )
        }));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<ReadError> {
        self.filters.has_where |= select.selection.is_some();
        self.filters.has_having |= select.having.is_some();
        let factors = Vec::from_iter(factors(select));
        if factors.len() > 1 {
            let columns = Rc::from(deciding_columns(select));
            for factor in factors {
                if let TableFactor::Table { name, .. } = factor {
                    self.joined.extend(
                        parts(name)
                            .first()
                            .map(|first| (bytes(first.span).start, Rc::clone(&columns))),
                    );
                }
            }
        }
        self.aliases
            .extend(select.projection.iter().filter_map(|item| match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
                _ => None,
            }));
        self.has_wildcard |= select.projection.iter().any(|item| {
            matches!(
                item,
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
            )
        });
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<ReadError> {
        self.table(factor)
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<ReadError> {
        self.expr(expr)
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

impl<'a> TableQuery<'a> {
    pub fn read(query_body: &'a str) -> Result<Self, ReadError> {
        let (text, binding, rest) = match Binding::split(query_body) {
            Some((text, binding, rest)) => (text, Some(binding), rest),
            None => (query_body, None, ""),
        };
        let insert = parse(text)?;
        let columns = Vec::from_iter(insert.columns.iter().flat_map(parts));
        let (TableObject::TableName(target), Some(last), Some(select), true) =
            (&insert.table, columns.last(), insert.source, insert.into)
        else {
            let cause = "name the target and its columns, as in INSERT INTO monthly (time, meter, kwh) SELECT …";
            return Err(ReadError::at(text, 0, cause));
        };
        let mut found = Finder {
            text,
            ..Finder::default()
        };
        if let ControlFlow::Break(error) = select.visit(&mut found) {
            return Err(error);
        }
        found.sources.sort_by_key(|one| one.name_at.start);
        found.bins.sort_by_key(|one| one.length_at.start);
        Ok(Self {
            text,
            binding: binding.filter(|one| one.sources.len() == found.sources.len()),
            time_of_use: rest.trim().strip_prefix("WHERE "),
            target: Table::read(&parts(target), text)?,
            select_start: closing(text, bytes(last.span).end),
            columns: columns.iter().map(|name| name.value.clone()).collect(),
            select,
            sources: found.sources,
            bins: found.bins,
            filters: found.filters,
            names: found.names,
            has_wildcard: found.has_wildcard,
            aliases: found.aliases,
            has_window: found.has_window,
        })
    }

    pub(super) fn body(&self) -> Body {
        let clause = self.bins.split_first().map(|(first, others)| {
            let mut clause = GroupByTime::tumbling(first.length.clone(), first.length_at.clone());
            clause
                .repeats_at
                .extend(others.iter().map(|one| one.length_at.clone()));
            clause
        });
        Body::of_table(clause, self.filters)
    }

    /// The columns that get its figures. Without a binding, tags count too.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().filter(|name| match &self.binding {
            Some(binding) => **name != binding.time && !binding.tags.contains_key(*name),
            None => *name != "time",
        })
    }

    /// Whether a row may depend on devices other than those that its tags name, as a share of a total does.
    pub fn mixes_devices(&self, binding: &Binding) -> bool {
        let restricted = self
            .sources
            .iter()
            .zip(&binding.sources)
            .filter(|(one, _)| !one.is_lookup());
        self.has_window
            || BTreeSet::from_iter(restricted.map(|(_, one)| Vec::from_iter(one.tags.keys()))).len()
                > 1
    }

    /// Whether a new tag of a source, or a new row of a lookup, could make it count rows twice or lose some.
    pub fn is_fragile(&self) -> bool {
        self.bins.is_empty() || self.sources.iter().any(Table::is_lookup)
    }

    pub fn may_read(&self, column: &str) -> bool {
        self.has_wildcard || self.names_column(column)
    }

    pub fn names_column(&self, column: &str) -> bool {
        self.names.contains(column)
    }

    /// Of one of the columns that INSERT names.
    pub fn aggregation(&self, column: &str) -> Aggregation {
        let items = self
            .select
            .body
            .as_select()
            .map(|select| &select.projection);
        let items = items.filter(|items| items.len() == self.columns.len());
        let item =
            (items.into_iter().flatten().zip(&self.columns)).find(|(_, name)| *name == column);
        let text = String::from_iter(item.map(|(item, _)| item.to_string()));
        Aggregation::of_column(&text, &self.text[self.select_start..])
    }

    /// The target first.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.target].into_iter().chain(&self.sources)
    }

    pub(super) fn footprint(&self) -> Footprint {
        let (unbound, mut sources) = (Binding::default(), BTreeSet::new());
        let binding = self.binding.as_ref().unwrap_or(&unbound);
        for (place, table) in self.sources.iter().enumerate() {
            let source = binding.sources.get(place);
            let scope = source.map_or_else(|| unbound.scope(), Source::scope);
            let series = |field| table.name.series(&scope, field);
            match source.map_or(&[][..], |one| &one.fields) {
                [] => sources.extend([series(None)]),
                fields => sources.extend(fields.iter().map(|field| series(Some(field)))),
            }
            sources.extend(source.and_then(|one| Some(Pattern::of(&[one.beneath.as_ref()?]))));
        }
        let scope = binding.scope();
        let targets = self
            .fields()
            .map(|field| self.target.name.series(&scope, Some(field)));
        Footprint {
            sources: sources.into_iter().collect(),
            targets: targets.collect(),
        }
    }
}
