//! Follows FROM. Two tables that the window restricts may meet only within a period.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, Select, TableFactor, visit_expressions,
};

use super::lineage::{Column, Lineage, Origin, Refusal, Relation};
use super::query::{call, name_parts, parts};

/// With its table, if that is written.
pub(super) type ColumnName = (Option<String>, String);

/// The pairs that a condition requires to be equal.
fn equalities(condition: &Expr) -> Vec<[&Expr; 2]> {
    let (mut open, mut pairs) = (vec![condition], Vec::new());
    while let Some(expr) = open.pop() {
        match expr {
            Expr::Nested(inside) => open.push(inside),
            Expr::BinaryOp { left, op, right } => match op {
                BinaryOperator::And => open.extend([&**left, right]),
                BinaryOperator::Eq => pairs.push([&**left, right]),
                _ => {}
            },
            _ => {}
        }
    }
    pairs
}

pub(super) fn factors(select: &Select) -> impl Iterator<Item = &TableFactor> {
    select.from.iter().flat_map(|item| {
        item.joins
            .iter()
            .map(|join| &join.relation)
            .chain([&item.relation])
    })
}

/// With whether the rows of each side stay without a partner.
fn constraint(operator: &JoinOperator) -> Option<(&JoinConstraint, [bool; 2])> {
    Some(match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
            (on, [false, false])
        }
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (on, [true, false]),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (on, [false, true]),
        JoinOperator::FullOuter(on) => (on, [true, true]),
        _ => return None,
    })
}

/// The columns by which a SELECT chooses and pairs rows.
pub(super) fn deciding_columns(select: &Select) -> Vec<ColumnName> {
    let joins = select.from.iter().flat_map(|item| &item.joins);
    let (mut conditions, mut all) = (Vec::from_iter(&select.selection), Vec::new());
    for (constraint, _) in joins.filter_map(|join| constraint(&join.join_operator)) {
        match constraint {
            JoinConstraint::On(on) => conditions.push(on),
            JoinConstraint::Using(names) => all.extend(
                names
                    .iter()
                    .flat_map(parts)
                    .map(|one| (None, one.value.clone())),
            ),
            _ => {}
        }
    }
    for condition in conditions {
        let _ = visit_expressions(condition, |expr| {
            if let Some((column, table)) = name_parts(expr).and_then(<[_]>::split_last) {
                all.push((
                    table.last().map(|name| name.value.clone()),
                    column.value.clone(),
                ));
            }
            ControlFlow::<()>::Continue(())
        });
    }
    all
}

fn side_by_side(left: Relation, right: Relation) -> Relation {
    Relation {
        columns: [left.columns, right.columns].concat(),
        is_restricted: left.is_restricted || right.is_restricted,
        keys: [left.keys, right.keys].concat(),
    }
}

impl Lineage<'_> {
    pub(super) fn joined(&mut self, select: &Select) -> Result<Relation, Refusal> {
        let (mut all, filter) = (Relation::default(), select.selection.as_ref());
        for item in &select.from {
            let mut left = self.factor(&item.relation)?;
            for join in &item.joins {
                let right = self.factor(&join.relation)?;
                let (constraint, keeps) = constraint(&join.join_operator)
                    .ok_or("write an inner, a left, a right or a full join")?;
                left = match constraint {
                    JoinConstraint::On(on) => self.join_on([left, right], Some(on), keeps)?,
                    JoinConstraint::None => self.join_on([left, right], filter, keeps)?,
                    JoinConstraint::Using(names) => {
                        let names = names.iter().flat_map(parts).map(|one| &*one.value);
                        self.join_using([left, right], names, keeps)?
                    }
                    _ => return Err("name the columns of the join with ON or USING".into()),
                };
            }
            all = self.join_on([all, left], filter, [false, false])?;
        }
        self.note_constants(select, &all);
        Ok(all)
    }

    /// Further out, a condition may come after a window function that has seen other rows.
    fn note_constants(&mut self, select: &Select, input: &Relation) {
        let own = Vec::from_iter(factors(select).filter_map(|factor| match factor {
            TableFactor::Table { name, .. } => self.source_at(parts(name)[0]),
            _ => None,
        }));
        for pair in select.selection.iter().flat_map(equalities) {
            if let [Origin::Tag(number, tag), Origin::Text(value)]
            | [Origin::Text(value), Origin::Tag(number, tag)] =
                pair.map(|one| self.origin(one, input))
                && own.contains(&number)
            {
                self.constants.push((number, tag, value));
            }
        }
    }

    /// `keeps` says of each side whether its rows stay without a partner.
    fn join_on(
        &mut self,
        sides: [Relation; 2],
        on: Option<&Expr>,
        keeps: [bool; 2],
    ) -> Result<Relation, Refusal> {
        let (both, mut meets) = (side_by_side(sides[0].clone(), sides[1].clone()), false);
        let edge = sides[0].columns.len();
        // The side of a column, or of the column in a `date_bin`.
        let side = |expr: &Expr| {
            let inside = call(expr).and_then(|(_, arguments)| *arguments.last()?);
            let column = both.find(name_parts(inside.unwrap_or(expr))?)?;
            let place = both
                .columns
                .iter()
                .position(|one| std::ptr::eq(one, column))?;
            Some(usize::from(place >= edge))
        };
        on.map_or(Ok(()), |on| self.check_condition(on, &both))?;
        for pair in on.into_iter().flat_map(equalities) {
            let ([a, b], places) = (pair.map(|one| self.origin(one, &both)), pair.map(side));
            meets |= a.tells_period() && b.tells_period() && places[0] != places[1];
            for (from, to, place) in [(&a, &b, places[1]), (&b, &a, places[0])] {
                if !place.map_or(keeps != [false; 2], |place| keeps[place]) {
                    self.follows.push((from.clone(), to.clone()));
                }
            }
        }
        self.finish(sides, meets, keeps)
    }

    fn join_using<'a>(
        &mut self,
        mut sides: [Relation; 2],
        names: impl Iterator<Item = &'a str>,
        keeps: [bool; 2],
    ) -> Result<Relation, Refusal> {
        let mut shared = Vec::new();
        for name in names {
            let [Some(a), Some(b)] = sides.each_mut().map(|side| {
                let place = side.columns.iter().position(|one| one.name == name)?;
                Some(side.columns.remove(place).origin)
            }) else {
                continue;
            };
            let origin = match (&a, &b, keeps) {
                _ if a == b => a.clone(),
                (Origin::Time(_), Origin::Time(_), _) => self.fresh(Origin::Time),
                (_, _, [_, false]) => a.clone(),
                (_, _, [false, true]) => b.clone(),
                _ => self.fresh(Origin::Other),
            };
            let meets = a.tells_period() && b.tells_period();
            self.follows
                .extend([(origin.clone(), a), (origin.clone(), b)]);
            let name = name.to_owned();
            shared.push((
                Column {
                    table: None,
                    name,
                    origin,
                },
                meets,
            ));
        }
        let mut joined = self.finish(sides, shared.iter().any(|(_, meets)| *meets), keeps)?;
        joined
            .columns
            .splice(..0, shared.into_iter().map(|(column, _)| column));
        Ok(joined)
    }

    fn finish(
        &mut self,
        mut sides: [Relation; 2],
        meets: bool,
        keeps: [bool; 2],
    ) -> Result<Relation, Refusal> {
        let restricted = sides.each_ref().map(|side| side.is_restricted);
        if restricted == [true; 2] && !meets {
            return Err("the join would pair the rows of all periods that run together. Join on equal \
                times or periods, or write lookup(tariffs) for a table that the window is not to restrict. In place of ASOF, give each price its start and its end".into());
        } else if [0, 1]
            .into_iter()
            .any(|one| keeps[one] && !restricted[one] && restricted[1 - one])
        {
            return Err(
                "a row that is only looked up belongs to no period: put the source first, \
                and write LEFT JOIN lookup(table)"
                    .into(),
            );
        }
        for (side, _) in sides
            .iter_mut()
            .zip([keeps[1], keeps[0]])
            .filter(|(_, may_lack)| *may_lack)
        {
            for column in &mut side.columns {
                column.origin = self.fresh(Origin::Other);
            }
        }
        let [left, right] = sides;
        Ok(side_by_side(left, right))
    }
}
