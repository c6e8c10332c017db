//! From a statement to a definition.

use std::time::Duration;

use super::characters::{is_cjk_punctuation, problem_with};
use super::into::Target;
use super::lexer::{Kind, Lexer};
use super::query::Query;
use super::table::TableQuery;
use super::tokens::Tokens;
use super::{Error, ReadError, Statement, id, runnable, wrapper};
use crate::calendar::{Precision, Span, SpanLiteral, Timestamp, Zone, excerpt};
use crate::cq::{Definition, Model};

/// The circumstances in which a CQ is created.
#[derive(Clone, Copy, Debug)]
pub struct Creation<'a> {
    /// The Java id of the session's zone, for a statement that names none.
    pub zone: &'a str,
    pub user: &'a str,
    pub precision: Precision,
    pub now: Timestamp,
    /// The shortest EVERY allowed; `None` where a DataNode has applied its own.
    pub min_every: Option<Duration>,
}

impl Statement {
    /// The valid CQ that this statement creates.
    pub fn define(&self, creation: &Creation<'_>) -> Result<Definition, Error> {
        self.draft(creation)?.admit(creation)
    }

    /// The CQ that runs under this statement, which CREATE might refuse today.
    pub fn define_unchecked(&self, creation: &Creation<'_>) -> Result<Definition, Error> {
        Ok(Definition {
            grouping: self.body.calendar_grouping(creation.precision)?,
            ..self.draft(creation)?
        })
    }

    pub(super) fn draft(&self, creation: &Creation<'_>) -> Result<Definition, Error> {
        let (precision, is_calendar) = (creation.precision, self.is_calendar());
        let value_of = |literal: &SpanLiteral| literal.value(is_calendar, precision);
        let value_or =
            |literal: &Option<_>, default| literal.as_ref().map_or(Ok(default), value_of);

        let every = value_of(self.every().ok_or_else(|| {
            Error::stock(
                "CQ: At least one of the parameters `every_interval` and `group_by_interval` \
                 needs to be specified.",
            )
        })?)?;
        let zone_id = self.options().zone.as_deref().unwrap_or(creation.zone);
        let boundary = self.boundary(creation)?;
        Ok(Definition {
            id: self.id().to_owned(),
            sql: self.stored_sql(),
            query_body: match &self.binding {
                Some(binding) => format!("{}{binding}", self.query_body()),
                None => self.query_body().to_owned(),
            },
            zone: zone_id.to_owned(),
            user: creation.user.to_owned(),
            policy: self.policy,
            every,
            start_offset: value_or(&self.resample.start_offset, every)?,
            end_offset: value_or(&self.resample.end_offset, Span::ZERO)?,
            boundary,
            boundary_explicit: self.has_boundary(),
            grouping: None,
            crosses_grid: self.options().crosses_grid,
            time_of_use: self.options().time_of_use.clone(),
            earlier: Vec::new(),
        })
    }

    /// 0 where none is written.
    pub fn boundary(&self, creation: &Creation<'_>) -> Result<Timestamp, Error> {
        let zone = Zone::load(self.options().zone.as_deref().unwrap_or(creation.zone))?;
        let value_of =
            |literal: &SpanLiteral| literal.value(self.is_calendar(), creation.precision);
        Ok(match &self.resample.boundary {
            Some(boundary) => {
                boundary.resolve(creation.now, &zone, creation.precision, value_of)?
            }
            None => Timestamp(0),
        })
    }

    /// Fails if it names a table without its database.
    pub fn require_databases(&self) -> Result<(), Error> {
        let query = TableQuery::read(self.query_body()).ok();
        match query
            .iter()
            .flat_map(TableQuery::tables)
            .find(|one| one.name.database.is_none())
        {
            Some(table) => Err(Error::Table(format!(
                "the table {0} needs a database: write energy.{0}, or USE energy before the statement",
                table.name
            ))),
            None => Ok(()),
        }
    }

    /// What a DataNode checks of an id, for a statement whose id no DataNode has seen.
    pub fn check_id(&self) -> Result<(), Error> {
        if wrapper::is_wrapped_id(self.id()) {
            Err(Error::ReservedId)
        } else if self.id_is_quoted || id::may_be_bare(self.id()) {
            Ok(())
        } else {
            Err(Error::BareId(excerpt(self.id())))
        }
    }

    /// The plainest of what a DataNode checks of a body, for a statement that none will see.
    pub fn check_body(&self) -> Result<(), Error> {
        if self.model() == Model::Table {
            // Binding has checked more.
            let unbound = self
                .binding
                .is_none()
                .then(|| TableQuery::read(self.query_body()));
            return unbound.map_or(Ok(()), |query| query?.check());
        }
        self.body.check_like_data_node()?;
        if let Some(mistake) = self.mistake_in_body() {
            return Err(mistake.into());
        }
        let query = Query::read(self.query_body()).filter(|query| !query.expressions.is_ambiguous);
        query.map_or(Ok(()), |query| runnable::check(&query))
    }

    /// Where the shim stops understanding the query, which a DataNode may still accept.
    pub(super) fn unreadable_place(&self) -> Option<ReadError> {
        let tree = Some(self.query_body()).filter(|_| self.model() == Model::Tree)?;
        let at = self.body_at.start + Query::unreadable_at(tree)?;
        Some(ReadError::at(
            self.sql(),
            at,
            "cq-shim can't read the query from here on",
        ))
    }

    /// Ideographic punctuation, or a mistake in INTO or in the FROM after it.
    pub fn mistake_in_body(&self) -> Option<ReadError> {
        if self.model() == Model::Table || Query::read(self.query_body()).is_some() {
            return None;
        }
        let mut tokens = Tokens::new(self.query_body());
        while let Some(word) = tokens.take_if(|next| next.kind != Kind::End) {
            let mut letters = word.text.char_indices().filter(|_| word.kind == Kind::Word);
            if let Some((at, odd)) = letters.find(|(_, c)| is_cjk_punctuation(*c)) {
                let at = self.body_at.start + word.start + at;
                return Some(ReadError::at(self.sql(), at, problem_with(odd)));
            }
        }
        tokens.rewind();
        let mut previous = tokens.take();
        loop {
            let word = tokens.take_if(|next| next.kind != Kind::End)?;
            if word.is("INTO") && !previous.is(".") && !tokens.peek(0).is("INTO") {
                break;
            }
            previous = word;
        }
        let expected = match Target::read_all(&mut tokens) {
            None => "a device with its measurements in brackets, as in INTO root.db.d(total)",
            Some(_) if tokens.peek(0).is("FROM") => return None,
            Some(_) => "FROM",
        };
        let at = match tokens.peek(0) {
            end if end.kind == Kind::End => self.end_at,
            next => self.body_at.start + next.start,
        };
        let error = Lexer::new(&self.blanked, at..self.blanked.len()).expected(expected);
        Some(error.moved(&self.blanked, self.sql(), 0))
    }

    /// The interval and step of GROUP BY time, of either kind.
    pub fn group_by_time(&self, precision: Precision) -> Option<[Span; 2]> {
        let clause = self.body.group_by_time.as_ref()?;
        let value_of = |literal: &SpanLiteral| literal.value(self.is_calendar(), precision).ok();
        Some([value_of(&clause.interval)?, value_of(&clause.step)?])
    }

    /// EVERY as written, or as inherited from GROUP BY time.
    pub(super) fn every(&self) -> Option<&SpanLiteral> {
        let inherited = (self.body.group_by_time.as_ref()).map(|clause| &clause.interval);
        self.resample.every.as_ref().or(inherited)
    }
}

#[cfg(any(test, feature = "testing"))]
impl Definition {
    /// The CQ that root gets for `sql` at the start of 2024, with no lower limit on EVERY.
    pub fn from_sql(sql: &str, zone: &str, precision: Precision) -> Result<Self, Error> {
        Statement::read(sql)?.define(&in_2024(zone, precision))
    }

    /// The same in release 0.1.0, which took windows that don't agree on their buckets.
    #[cfg(test)]
    pub fn stored(sql: &str, zone: &str, precision: Precision) -> Result<Self, Error> {
        let creation = in_2024(zone, precision);
        Statement::read(sql)?.draft(&creation)?.check(&creation)
    }
}

#[cfg(any(test, feature = "testing"))]
fn in_2024(zone: &str, precision: Precision) -> Creation<'_> {
    Creation {
        zone,
        user: "root",
        precision,
        now: Timestamp(1_704_067_200 * precision.ticks_per_second()),
        min_every: None,
    }
}
