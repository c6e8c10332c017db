//! The local times that a CQ counts, such as a tariff's peak hours.

mod ranges;
mod spans;
mod text;

use std::collections::BTreeSet;
use std::ops::Range;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use self::spans::Spans;
use super::{Error, Precision, Timestamp, Zone};

const DATES_MAX: usize = 1_000;

/// Local times that recur, less whole local dates; or exactly the rest.
///
/// An instant counts if its local time does. So a time that a clock change skips adds nothing, and
/// one that it repeats counts twice.
///
/// ```
/// use iotdb_cq_shim::calendar::{Precision::Ms, TimeOfUse, Zone};
///
/// let zone = Zone::load("Europe/Berlin")?;
/// let peak = TimeOfUse::parse(Some("monday - friday 7:00-23:00"), false, &["2024-03-29".into()])?;
/// assert_eq!(peak.spans().as_deref(), Some("Mon-Fri 07:00-23:00"));
///
/// let march = zone.parse_time("2024-03-01", Ms)?..zone.parse_time("2024-04-01", Ms)?;
/// assert_eq!(peak.ranges(&march, &zone, Ms).count(), 20);
/// # Ok::<(), iotdb_cq_shim::calendar::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct TimeOfUse {
    spans: Option<Spans>,
    is_outside: bool,
    except: BTreeSet<NaiveDate>,
}

impl TimeOfUse {
    /// Reads spans such as `Nov-Mar Mon-Fri 07:00-23:00; Sat`, and dates such as `2024-03-29`.
    /// `None` stands for all times.
    ///
    /// # Errors
    ///
    /// [`Error::TimeOfUse`] if a span or a date is misspelt or ambiguous, or if there are more than
    /// 32 ranges of hours or 1,000 dates.
    pub fn parse(spans: Option<&str>, is_outside: bool, except: &[String]) -> Result<Self, Error> {
        let spans = match spans {
            Some(spans) => Some(text::parse_spans(spans).map_err(Error::TimeOfUse)?),
            // `outside` can't be written without a value.
            None => is_outside.then(Spans::all_times),
        };
        let except: Result<BTreeSet<_>, _> = except.iter().map(|d| text::parse_date(d)).collect();
        let except = except.map_err(Error::TimeOfUse)?;
        if except.len() > DATES_MAX {
            return Err(Error::TimeOfUse(format!(
                "except has {} dates, and may have {DATES_MAX}",
                except.len()
            )));
        }
        Ok(Self {
            spans,
            is_outside,
            except,
        })
    }

    /// The spans in their one spelling. `None` stands for all times, and never goes with `outside`.
    pub fn spans(&self) -> Option<String> {
        self.spans.as_ref().map(Spans::to_string)
    }

    /// Whether it is the times that the spans, less the dates, leave.
    pub fn is_outside(&self) -> bool {
        self.is_outside
    }

    /// The dates that are taken out of the spans, in order, as `2024-03-29`.
    pub fn except(&self) -> Vec<String> {
        self.except.iter().map(NaiveDate::to_string).collect()
    }

    /// The parts of `times` that count, in order and apart. Each is found when it is asked for.
    ///
    /// The spans hold in the years 1 to 9999 of UTC. Any other time is outside them.
    pub fn ranges(
        &self,
        times: &Range<Timestamp>,
        zone: &Zone,
        precision: Precision,
    ) -> impl Iterator<Item = Range<Timestamp>> + use<> {
        ranges::Walk::new(self.clone(), times.clone(), zone.clone(), precision)
    }
}

/// The form in a catalog, with the names of the options.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    during: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outside: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    except: Vec<String>,
}

impl From<TimeOfUse> for Stored {
    fn from(value: TimeOfUse) -> Self {
        Self {
            during: value.spans().filter(|_| !value.is_outside),
            outside: value.spans().filter(|_| value.is_outside),
            except: value.except(),
        }
    }
}

impl TryFrom<Stored> for TimeOfUse {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self, Error> {
        match (stored.during.as_deref(), stored.outside.as_deref()) {
            (during, None) => Self::parse(during, false, &stored.except),
            (None, outside) => Self::parse(outside, true, &stored.except),
            _ => Err(Error::TimeOfUse(
                "during and outside can't both be given".into(),
            )),
        }
    }
}
