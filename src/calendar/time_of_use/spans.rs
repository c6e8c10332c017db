//! Recurring spans of local time, and which minutes of a day they cover.

use std::collections::BTreeSet;

pub(super) const DAY_MINUTES: u16 = 24 * 60;
pub(super) const ALL_MONTHS: u16 = (1 << 12) - 1;
pub(super) const ALL_WEEKDAYS: u16 = (1 << 7) - 1;

/// Minutes from midnight. An end on the next day is above [`DAY_MINUTES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hours {
    pub(super) start: u16,
    pub(super) end: u16,
}

impl Hours {
    pub(super) const WHOLE_DAY: Self = Self {
        start: 0,
        end: DAY_MINUTES,
    };
}

/// The hours that begin on some weekdays of some months.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LocalSpan {
    /// Bit 0 is January.
    pub(super) months: u16,
    /// Bit 0 is Monday.
    pub(super) weekdays: u16,
    pub(super) hours: BTreeSet<Hours>,
}

/// All that spans can tell of a date. January and Monday are 0.
#[derive(Clone, Copy)]
pub(super) struct Day {
    pub(super) month: u32,
    pub(super) weekday: u32,
    pub(super) is_first_of_month: bool,
}

/// At least one span. They are in order, and no two have the same days.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Spans(Vec<LocalSpan>);

impl Spans {
    pub(super) fn new(mut spans: Vec<LocalSpan>) -> Self {
        // By the first month and the first weekday, as a person would list them.
        let order = |bits: u16| (bits.trailing_zeros(), bits);
        spans.sort_by_key(|span| (order(span.months), order(span.weekdays)));
        spans.dedup_by(|later, kept| {
            let same_days = (later.months, later.weekdays) == (kept.months, kept.weekdays);
            if same_days {
                kept.hours.append(&mut later.hours);
            }
            same_days
        });
        Self(spans)
    }

    pub(super) fn all_times() -> Self {
        Self(vec![LocalSpan {
            months: ALL_MONTHS,
            weekdays: ALL_WEEKDAYS,
            hours: [Hours::WHOLE_DAY].into(),
        }])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &LocalSpan> {
        self.0.iter()
    }

    /// Whether a minute is covered, and a later minute of that day up to which the same holds.
    pub(super) fn at(&self, day: Day, minute: u16) -> (bool, u16) {
        let month_of_eve = (day.month + 12 - u32::from(day.is_first_of_month)) % 12;
        let from_eve = (self.beginning_on(month_of_eve, (day.weekday + 6) % 7))
            .map(|hours| 0..hours.end.saturating_sub(DAY_MINUTES));
        let own = (self.beginning_on(day.month, day.weekday)).map(|hours| hours.start..hours.end);
        let mut next_start = DAY_MINUTES;
        for minutes in from_eve.chain(own) {
            if minutes.contains(&minute) {
                return (true, minutes.end.min(DAY_MINUTES));
            }
            if minutes.start > minute {
                next_start = next_start.min(minutes.start);
            }
        }
        (false, next_start)
    }

    pub(super) fn cover_all_times(&self) -> bool {
        let mut days = (0..12 * 7 * 2).map(|n| Day {
            month: n % 12,
            weekday: n / 12 % 7,
            is_first_of_month: n >= 12 * 7,
        });
        days.all(|day| {
            let (mut is_covered, mut minute) = (true, 0);
            while is_covered && minute < DAY_MINUTES {
                (is_covered, minute) = self.at(day, minute);
            }
            is_covered
        })
    }

    fn beginning_on(&self, month: u32, weekday: u32) -> impl Iterator<Item = &Hours> {
        self.iter()
            .filter(move |span| (span.months >> month) & (span.weekdays >> weekday) & 1 == 1)
            .flat_map(|span| &span.hours)
    }
}
