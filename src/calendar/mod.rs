//! Schedules that follow the real calendar: durations, zones, and occurrence n with its window.
//!
//! A [`Span`] is calendar months and days plus elapsed ticks. A [`Schedule`] multiplies its spans
//! and applies them to one anchor, so a short month never moves a later occurrence. Nothing here
//! reads a clock, all arithmetic is checked, and the only I/O is in [`Zone::load`].
//!
//! ```
//! use iotdb_cq_shim::calendar::{Cadence, Precision, Schedule, Span, Zone};
//!
//! let (zone, precision) = (Zone::load("Asia/Shanghai")?, Precision::Ms);
//! let month = Span::parse("1mo", precision)?;
//! let month_end = Cadence {
//!     every: month,
//!     start_offset: month,
//!     end_offset: Span::ZERO,
//!     boundary: Some(zone.parse_time("2024-01-31", precision)?),
//! };
//! let schedule = Schedule::new(month_end, zone.clone(), precision)?;
//!
//! let next = schedule.first_not_before(zone.parse_time("2024-03-10", precision)?)?;
//! let run = schedule.occurrence(next)?;
//! assert_eq!(zone.format(run.start, precision), "2024-02-29 00:00:00 +08:00");
//! assert_eq!(zone.format(run.end, precision), "2024-03-31 00:00:00 +08:00");
//! # Ok::<(), iotdb_cq_shim::calendar::Error>(())
//! ```

mod arithmetic;
mod date_time;
mod duration;
mod error;
mod grid;
mod schedule;
mod search;
#[cfg(test)]
mod tests;
mod time_of_use;
mod tzdb;
mod units;
mod zone;

pub use error::Error;
pub use schedule::{Cadence, Occurrence, Schedule};
pub use time_of_use::TimeOfUse;
pub use units::{Index, Precision, Span, Timestamp};
pub use zone::Zone;

pub(crate) use date_time::DateTimeLiteral;
pub(crate) use duration::{SpanLiteral, parse_fixed_duration};
pub(crate) use error::excerpt;
pub(crate) use grid::Grid;
pub(crate) use tzdb::zone_data;
