//! Proves that each row of a query comes from the points of one period, and finds what names a row.
//!
//! What it can't follow is refused. Whether the query is right SQL is the DataNode's business.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, Value, Visit, Visitor,
    WindowType, visit_expressions,
};

use super::bind::{Category, Schema};
use super::parse::bytes;
use super::query::{TableQuery, call, name_parts, parts};

pub(super) type Refusal = String;

/// Columns with one origin have the same value in a row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// The time of a point.
    Time(usize),
    /// The start of its period.
    Period,
    /// A tag of the source with this number.
    Tag(usize, String),
    Text(String),
    Other(usize),
}

impl Origin {
    pub fn tells_period(&self) -> bool {
        matches!(self, Self::Time(_) | Self::Period)
    }
}

#[derive(Clone)]
pub(super) struct Column {
    pub table: Option<String>,
    pub name: String,
    pub origin: Origin,
}

#[derive(Clone, Default)]
pub(super) struct Relation {
    pub columns: Vec<Column>,
    /// Whether the window restricts any of its tables.
    pub is_restricted: bool,
    /// What tells its rows apart, each with its text.
    pub keys: Vec<(Origin, String)>,
}

impl Relation {
    pub fn find(&self, parts: &[Ident]) -> Option<&Column> {
        let (name, table) = parts.split_last()?;
        let table = table.last().map(|one| &one.value);
        let is_it = |one: &&Column| table.is_none_or(|_| one.table.as_ref() == table);
        (self.columns.iter().filter(is_it)).find(|one| one.name == name.value)
    }

    fn renamed(mut self, table: Option<&str>, alias: Option<&TableAlias>) -> Self {
        let table = alias.map(|one| &*one.name.value).or(table);
        for (place, column) in self.columns.iter_mut().enumerate() {
            column.table = table.map(str::to_owned);
            if let Some(new) = alias.and_then(|one| one.columns.get(place)) {
                column.name.clone_from(&new.name.value);
            }
        }
        self
    }
}

pub(super) struct Lineage<'a> {
    query: &'a TableQuery<'a>,
    /// One for each of its sources.
    schemas: &'a [&'a Schema],
    subqueries: BTreeMap<String, Relation>,
    /// In a row, the first of each pair decides the second.
    pub follows: Vec<(Origin, Origin)>,
    /// The tags that the WHERE beside their table requires to have one value.
    pub constants: Vec<(usize, String, String)>,
    /// The expressions of the SELECT under way.
    computed: BTreeMap<String, Origin>,
    count: usize,
    /// How often each WITH is used.
    uses: BTreeMap<String, usize>,
}

impl<'a> Lineage<'a> {
    pub fn new(query: &'a TableQuery<'a>, schemas: &'a [&'a Schema]) -> Self {
        Self {
            query,
            schemas,
            subqueries: BTreeMap::new(),
            follows: Vec::new(),
            constants: Vec::new(),
            computed: BTreeMap::new(),
            count: 0,
            uses: BTreeMap::new(),
        }
    }

    pub fn fresh(&mut self, kind: fn(usize) -> Origin) -> Origin {
        self.count += 1;
        kind(self.count)
    }

    /// These, and all that they decide.
    pub fn decided_by(&self, given: impl IntoIterator<Item = Origin>) -> BTreeSet<Origin> {
        let (mut open, mut known) = (Vec::from_iter(given), BTreeSet::new());
        while let Some(origin) = open.pop() {
            if known.insert(origin.clone()) {
                open.extend(origin.tells_period().then_some(Origin::Period));
                let next = self.follows.iter().filter(|(from, _)| *from == origin);
                open.extend(next.map(|(_, to)| to.clone()));
            }
        }
        known
    }

    /// The text that it is in every row.
    pub fn constant(&self, origin: &Origin) -> Option<String> {
        // The uses of a WITH share their origins, and a condition holds for only one of them.
        let are_apart = self.uses.values().all(|count| *count == 1);
        let is_it = |one: &Origin| {
            one == origin || (are_apart && self.decided_by([one.clone()]).contains(origin))
        };
        self.decided_by([origin.clone()])
            .into_iter()
            .find_map(|one| match &one {
                Origin::Text(text) if is_it(&one) => Some(text.clone()),
                _ => None,
            })
    }

    pub fn query(&mut self, query: &Query) -> Result<Relation, Refusal> {
        let outer = self.subqueries.clone();
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = self.query(&named.query)?.renamed(None, Some(&named.alias));
            (self.subqueries).insert(named.alias.name.value.clone(), relation);
        }
        let relation = self.set(&query.body)?;
        self.require_lookups(&query.order_by)?;
        self.subqueries = outer;
        match relation.is_restricted && (query.limit_clause.is_some() || query.fetch.is_some()) {
            true => Err("LIMIT and OFFSET would count the rows of all periods that run together: \
                for a period's last point write last(x) with GROUP BY date_bin(…), and for its highest max(x)".into()),
            false => Ok(relation),
        }
    }

    fn set(&mut self, set: &SetExpr) -> Result<Relation, Refusal> {
        let (left, right) = match set {
            SetExpr::Select(select) => return self.select(select),
            SetExpr::Query(query) => return self.query(query),
            SetExpr::SetOperation { left, right, .. } => (self.set(left)?, self.set(right)?),
            _ => return Err("write SELECT … FROM for the rows".into()),
        };
        let columns = left.columns.into_iter().zip(right.columns);
        let columns = Vec::from_iter(columns.map(|(ours, theirs)| Column {
            origin: match (&ours.origin, &theirs.origin) {
                (a, b) if a == b => theirs.origin,
                (Origin::Time(_), Origin::Time(_)) => self.fresh(Origin::Time),
                _ => self.fresh(Origin::Other),
            },
            ..ours
        }));
        Ok(Relation {
            columns,
            is_restricted: left.is_restricted || right.is_restricted,
            keys: vec![(self.fresh(Origin::Other), "the side of UNION".into())],
        })
    }

    pub fn factor(&mut self, factor: &TableFactor) -> Result<Relation, Refusal> {
        let (name, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (parts(name), alias.as_ref()),
            TableFactor::Derived {
                lateral: false,
                subquery,
                alias,
                ..
            } => return Ok(self.query(subquery)?.renamed(None, alias.as_ref())),
            _ => return Err("FROM takes tables, lookup(table) and subqueries".into()),
        };
        let Some(number) = self.source_at(name[0]) else {
            *self.uses.entry(name[0].value.clone()).or_default() += 1;
            let named = self.subqueries.get(&name[0].value).cloned();
            let unknown = || {
                format!(
                    "{} is the name of a table, and elsewhere of a WITH: give that another",
                    name[0]
                )
            };
            return Ok(named
                .ok_or_else(unknown)?
                .renamed(Some(&name[0].value), alias));
        };
        let table = &self.query.sources[number];
        let mut relation = Relation {
            is_restricted: !table.is_lookup(),
            ..Relation::default()
        };
        for column in &self.schemas[number].columns {
            let origin = match column.category {
                Category::Time if relation.is_restricted => self.fresh(Origin::Time),
                Category::Tag if relation.is_restricted => Origin::Tag(number, column.name.clone()),
                _ => self.fresh(Origin::Other),
            };
            if !matches!(origin, Origin::Other(_)) {
                relation.keys.push((origin.clone(), column.name.clone()));
            }
            relation.columns.push(Column {
                table: None,
                name: column.name.clone(),
                origin,
            });
        }
        Ok(relation.renamed(Some(&table.name.table), alias))
    }

    pub fn source_at(&self, first: &Ident) -> Option<usize> {
        let start =
            |table: &super::query::Table| table.lookup_at.as_ref().unwrap_or(&table.name_at).start;
        (self.query.sources.iter()).position(|table| start(table) == bytes(first.span).start)
    }

    fn select(&mut self, select: &Select) -> Result<Relation, Refusal> {
        let mut input = self.joined(select)?;
        let (mut columns, mut texts) = (Vec::new(), Vec::new());
        self.computed.clear();
        for item in &select.projection {
            let (expr, alias) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, name_parts(expr).and_then(<[_]>::last)),
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
                SelectItem::Wildcard(_) => {
                    columns.extend(input.columns.iter().cloned());
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) => {
                    let table = parts(name).pop().map(|one| one.value.clone());
                    columns.extend(
                        input
                            .columns
                            .iter()
                            .filter(|one| one.table == table)
                            .cloned(),
                    );
                    continue;
                }
                _ => return Err(format!("cq-shim can't follow {item}: name each column")),
            };
            if call(expr).is_some_and(|(name, _)| name.value == "columns") {
                return Err("cq-shim can't follow COLUMNS: name each column".into());
            }
            self.check(expr, &input)?;
            let origin = self.origin(expr, &input);
            texts.push((
                origin.clone(),
                alias.map_or(expr.to_string(), |one| one.value.clone()),
            ));
            columns.push(Column {
                table: None,
                name: alias.map(|one| one.value.clone()).unwrap_or_default(),
                origin,
            });
        }
        // An alias counts only where no column of the input has its name.
        input.columns.extend(columns.iter().cloned());
        for condition in select.selection.iter().chain(&select.having) {
            self.check_condition(condition, &input)?;
        }
        self.require_lookups(&select.named_window)?;
        let GroupByExpr::Expressions(keys, _) = &select.group_by else {
            return Err("name the keys in place of GROUP BY ALL, as in GROUP BY 1, meter".into());
        };
        if !keys.is_empty() {
            input.keys = self.keys(keys, &input, &columns, &texts)?;
        }
        Ok(Relation { columns, ..input })
    }

    fn keys(
        &mut self,
        keys: &[Expr],
        input: &Relation,
        columns: &[Column],
        texts: &[(Origin, String)],
    ) -> Result<Vec<(Origin, String)>, Refusal> {
        let mut found = Vec::new();
        for key in keys {
            self.check(key, input)?;
            let place = matches!(key, Expr::Value(_)).then(|| key.to_string().parse().ok());
            let column = place
                .flatten()
                .and_then(|n: usize| columns.get(n.checked_sub(1)?));
            let origin = column.map_or_else(|| self.origin(key, input), |one| one.origin.clone());
            let text = texts.iter().find(|(one, _)| *one == origin);
            found.push((
                origin.clone(),
                text.map_or(key.to_string(), |one| one.1.clone()),
            ));
        }
        match input.is_restricted && !found.iter().any(|(key, _)| key.tells_period()) {
            true => Err(
                "a group would hold the points of all periods that run together: add \
                date_bin(1mo, time) or the like to GROUP BY"
                    .into(),
            ),
            false => Ok(found),
        }
    }

    pub fn origin(&mut self, mut expr: &Expr, input: &Relation) -> Origin {
        while let Expr::Nested(inside) = expr {
            expr = inside;
        }
        if let Some(column) = name_parts(expr).and_then(|parts| input.find(parts)) {
            return column.origin.clone();
        }
        match expr {
            Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => {
                Origin::Text(text.clone())
            }
            _ if call(expr).is_some_and(|(name, _)| name.value == "date_bin") => Origin::Period,
            _ => {
                let new = self.fresh(Origin::Other);
                self.computed.entry(expr.to_string()).or_insert(new).clone()
            }
        }
    }

    fn tells_period(&mut self, expr: &Expr, input: &Relation) -> bool {
        // Spelling out each side of a long chain would take quadratic time.
        matches!(
            expr,
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Function(_)
        ) && self.origin(expr, input).tells_period()
    }

    fn check(&mut self, expr: &Expr, input: &Relation) -> Result<(), Refusal> {
        self.require_lookups(expr)?;
        first_refusal(expr, |expr| {
            let (Expr::Function(function), Some((name, arguments))) = (expr, call(expr)) else {
                return None;
            };
            let is_apart = match &function.over {
                Some(WindowType::WindowSpec(window)) if input.is_restricted => {
                    (window.partition_by.iter()).any(|key| self.tells_period(key, input))
                }
                Some(_) => !input.is_restricted,
                None => true,
            };
            if !is_apart {
                return Some(format!(
                    "{name} would reach into other periods: write OVER (PARTITION BY date_bin(…), …) in full"
                ));
            }
            let time = arguments
                .last()
                .copied()
                .flatten()
                .filter(|_| name.value == "date_bin")?;
            (!self.tells_period(time, input)).then(|| {
                format!("date_bin gives the CQ's periods, so it takes the time column of a source, and {time} is none")
            })
        })
    }

    pub fn check_condition(&mut self, condition: &Expr, input: &Relation) -> Result<(), Refusal> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        self.check(condition, input)?;
        let is_constant =
            |expr: &Expr| first_refusal(expr, |one| name_parts(one).map(|_| String::new())).is_ok();
        first_refusal(condition, |expr| {
            let sides = match expr {
                Expr::BinaryOp {
                    left,
                    op: Eq | NotEq | Lt | LtEq | Gt | GtEq,
                    right,
                } => [(left, right), (right, left)],
                Expr::Between {
                    expr, low, high, ..
                } => [(expr, low), (expr, high)],
                _ => return None,
            };
            let mut sides = sides.into_iter();
            let is_filter =
                sides.any(|(time, other)| self.tells_period(time, input) && is_constant(other));
            is_filter.then(|| {
                "cq-shim restricts each source to the window, so leave the time filter out. WITH (since = …) \
                 says where the rows begin, and WITH (during = …) which hours count".into()
            })
        })
    }

    /// A subquery in an expression would see all periods that run together.
    fn require_lookups(&self, part: &impl Visit) -> Result<(), Refusal> {
        struct Restricted<'a, 'b>(&'b Lineage<'a>);
        impl Visitor for Restricted<'_, '_> {
            type Break = ();

            fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
                let is_lookup = match factor {
                    TableFactor::Table { name, .. } => match self.0.source_at(parts(name)[0]) {
                        Some(number) => self.0.query.sources[number].is_lookup(),
                        None => (self.0.subqueries.get(&parts(name)[0].value))
                            .is_some_and(|named| !named.is_restricted),
                    },
                    factor => matches!(factor, TableFactor::Derived { .. }),
                };
                if is_lookup {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            }

            fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
                match *query.body {
                    SetExpr::Select(_) => ControlFlow::Continue(()),
                    _ => ControlFlow::Break(()),
                }
            }
        }
        match part.visit(&mut Restricted(self)) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(
                "a subquery in an expression would see all periods that run \
                together: make it one SELECT from lookup(table), or join on the period"
                    .into(),
            ),
        }
    }
}

fn first_refusal(
    expr: &Expr,
    mut judge: impl FnMut(&Expr) -> Option<Refusal>,
) -> Result<(), Refusal> {
    let flow = visit_expressions(expr, |one| {
        judge(one).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    flow.break_value().map_or(Ok(()), Err)
}
