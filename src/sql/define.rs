//! From a statement to a definition.

use std::time::Duration;

use super::{Error, Statement, id, wrapper};
use crate::calendar::{Precision, Span, SpanLiteral, Timestamp, Zone, excerpt};
use crate::cq::Definition;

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
        let zone = Zone::load(zone_id)?;
        let boundary = match &self.resample.boundary {
            Some(boundary) => boundary.resolve(creation.now, &zone, precision, value_of)?,
            None => Timestamp(0),
        };
        let draft = Definition {
            id: self.id().to_owned(),
            sql: self.stored_sql(),
            query_body: self.query_body().to_owned(),
            zone: zone_id.to_owned(),
            user: creation.user.to_owned(),
            policy: self.policy,
            every,
            start_offset: value_or(&self.resample.start_offset, every)?,
            end_offset: value_or(&self.resample.end_offset, Span::ZERO)?,
            boundary,
            boundary_explicit: self.has_boundary(),
            grouping: None,
        };
        draft.admit(creation)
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

    /// That the body has INTO and no time filter, for a statement that no DataNode will see.
    pub fn check_body(&self) -> Result<(), Error> {
        self.body.check_like_data_node()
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
        Statement::read(sql)?.define(&Creation {
            zone,
            user: "root",
            precision,
            now: Timestamp(1_704_067_200 * precision.ticks_per_second()),
            min_every: None,
        })
    }
}
