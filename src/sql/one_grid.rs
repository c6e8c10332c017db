//! Refuses calendar CQs whose periods don't fit together, and finds the statement that works.

use super::{Creation, Error, IfExists, Options, Statement, quote_id};
use crate::calendar::{Precision, Span, Timestamp, Zone};
use crate::cq::{Cq, GridFault, Policy, TimeRange, Timing};

/// Dates and weekdays repeat after 28 years, and so do the dates of clock changes.
const CYCLE_DAYS: i64 = 28 * 365 + 7;
/// A longer query is left out of a refusal.
const QUOTED_BODY_BYTES_MAX: usize = 300;

fn coming(from: Timestamp, precision: Precision) -> TimeRange {
    from..Timestamp(
        from.0
            .saturating_add(CYCLE_DAYS * precision.ticks_per_day()),
    )
}

impl Timing {
    /// With calendar days for its whole days of elapsed time.
    pub(super) fn in_days(&self, precision: Precision) -> Self {
        let day = precision.ticks_per_day();
        let in_days = |span: Span| match span.ticks % day {
            0 => Span {
                days: span.days + span.ticks / day,
                ticks: 0,
                ..span
            },
            _ => span,
        };
        Self {
            every: in_days(self.every),
            start_offset: in_days(self.start_offset),
            end_offset: in_days(self.end_offset),
            group_by: self.group_by.map(|spans| spans.map(in_days)),
            ..self.clone()
        }
    }

    /// With windows of this length, each of which begins where the last one ends.
    pub(super) fn tiled(&self, every: Span) -> Self {
        Self {
            every,
            start_offset: every,
            end_offset: Span::ZERO,
            ..self.clone()
        }
    }
}

impl Cq {
    /// Checks the windows from `from` on. The statement in the refusal does `if_exists`.
    pub(super) fn check_grid(&self, from: Timestamp, if_exists: IfExists) -> Result<(), Error> {
        let Some(fault) = self.coming_fault(from) else {
            return Ok(());
        };
        let working = (self.candidates()).find(|timing| self.retimed(timing, from).is_some());
        Err(Error::Grid {
            fault,
            advice: match working {
                Some(timing) => format!(
                    "This works on cq-shim's SQL port: {}",
                    self.statement_with(&timing, if_exists)
                ),
                None => "Make EVERY and RANGE whole multiples of GROUP BY's step".to_owned(),
            },
        })
    }

    /// Its query on another schedule, if CREATE would accept that at `from`.
    pub(super) fn retimed(&self, timing: &Timing, from: Timestamp) -> Option<Self> {
        let cq = self.definition().with_timing(timing, self.precision())?;
        let creation = Creation {
            zone: &timing.zone,
            user: "",
            precision: self.precision(),
            now: from,
            min_every: None,
        };
        let cq = cq.check(&creation).ok()?.to_cq(self.precision()).ok()?;
        cq.coming_fault(from).is_none().then_some(cq)
    }

    fn coming_fault(&self, from: Timestamp) -> Option<GridFault> {
        let skipped = self.meant_boundary().map(|_| GridFault::SkippedBoundary);
        skipped.or_else(|| self.grid_fault(&coming(from, self.precision())))
    }

    /// If a clock change has moved BOUNDARY, an earlier one at the local time that was typed.
    fn meant_boundary(&self) -> Option<Timestamp> {
        let (definition, precision) = (self.definition(), self.precision());
        if !definition.boundary_explicit || !definition.every.is_calendar() {
            return None;
        }
        // Nearly every CQ is spared reading its statement.
        let (zone, boundary) = (self.schedule().zone(), definition.boundary);
        let before = Timestamp(boundary.0.saturating_sub(precision.ticks_per_day() + 1));
        if zone.offset_at(before, precision) == zone.offset_at(boundary, precision) {
            return None;
        }
        let statement = Statement::read_stock(&definition.sql).ok()?;
        let typed = statement.resample.boundary?.local_time(precision)?;
        zone.instead_of_skipped(typed, definition.every, precision)
    }

    /// Schedules near its own, the nearest first.
    fn candidates(&self) -> impl Iterator<Item = Timing> {
        let day = self.precision().ticks_per_day();
        let typed = self.timing();
        let typed = Timing {
            boundary: self.meant_boundary().unwrap_or(typed.boundary),
            ..typed
        };
        let local = typed.in_days(self.precision());
        let in_hours = |span: Span| match span.ticks % (day / 24) {
            0 => Span {
                hours: span.hours + span.ticks / (day / 24),
                ticks: 0,
                ..span
            },
            _ => span,
        };
        let is_shift = |[_, step]: &[Span; 2]| (day / 24 + 1..day).contains(&step.ticks);
        let shifts = local.group_by.filter(is_shift).map(|spans| Timing {
            group_by: Some(spans.map(in_hours)),
            ..local.clone()
        });
        let daily_shifts = shifts
            .as_ref()
            .map(|shifts| shifts.tiled(Span::new(0, 1, 0)));
        let range = local.start_offset;
        let days = Span::new(0, range.days + 30 * range.months, range.ticks);
        let rolling = Timing {
            start_offset: days,
            group_by: Some([days; 2]),
            ..local.clone()
        };
        let was_rolling = (local.group_by).is_some_and(|[_, step]| {
            step.least_excess(days, self.precision()) > -5 * i128::from(day)
        });
        let by_step = local.group_by.map(|[_, step]| local.tiled(step));
        let by_every = local.tiled(local.every);
        let rolling = was_rolling.then_some(rolling);
        let is_weekly = |[_, step]: [Span; 2]| step.days != 0 && step.days % 7 == 0;
        let has_weeks_in_months = local.every.months != 0 && local.group_by.is_some_and(is_weekly);
        let moved = self.meant_boundary().map(|_| typed.clone());
        [
            moved,
            Some(local),
            Some(typed).filter(|_| !has_weeks_in_months),
            shifts,
            daily_shifts,
            rolling,
            by_step,
            Some(by_every),
        ]
        .into_iter()
        .flatten()
    }

    pub(super) fn statement_with(&self, timing: &Timing, if_exists: IfExists) -> String {
        let (definition, precision) = (self.definition(), self.precision());
        let show = |span: Span| span.display(precision);
        let mut clauses = format!("RESAMPLE EVERY {}", show(timing.every));
        if timing.boundary_explicit {
            let zone = Zone::for_display(&timing.zone);
            let boundary = zone.literal(timing.boundary, precision);
            clauses += &format!(" BOUNDARY {boundary}");
        }
        match (timing.start_offset, timing.end_offset) {
            (start, Span::ZERO) if start == timing.every => {}
            (start, Span::ZERO) => clauses += &format!(" RANGE {}", show(start)),
            (start, end) => clauses += &format!(" RANGE {}, {}", show(start), show(end)),
        }
        if definition.policy == Policy::Discard {
            clauses += " TIMEOUT POLICY DISCARD";
        }
        let options = Options {
            zone: Some(timing.zone.clone()),
            crosses_grid: definition.crosses_grid,
            time_of_use: definition.time_of_use.clone(),
            ..Options::default()
        };
        let durations = timing.durations(precision);
        let is_short = definition.query_body.len() + definition.id.len() <= QUOTED_BODY_BYTES_MAX;
        if if_exists == IfExists::Refuse && !is_short {
            let group_by = durations.map(|durations| format!(" GROUP BY({durations})"));
            return format!("{clauses} {options} …{}", group_by.unwrap_or_default());
        }
        let body = definition.with_timing(timing, precision);
        let body = body.as_ref().unwrap_or(definition).query_body.as_str();
        let body = super::comments::one_line(super::table::typed(body));
        let (create, id) = (if_exists.create(), quote_id(&definition.id));
        format!("{create} {id} {clauses} {options} BEGIN {body} END")
    }
}
