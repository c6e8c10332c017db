//! Answers the status page.

use std::collections::BTreeMap;

use super::status::Reports;
use crate::engine::clock::Now;
use crate::engine::{Calendar, Details, DetailsQuery, Overview, OverviewQuery, Refusal};

const CQS_MAX: usize = 100;
const OVERVIEW_CELLS: usize = 12;
/// More than a year of days.
const DETAILS_CELLS: usize = 400;

impl Reports<'_> {
    pub fn overview(&self, query: &OverviewQuery, now: Now) -> Overview {
        let typed = query.search.trim();
        let search = typed.to_lowercase();
        let holds = |text: &str| search.is_empty() || text.to_lowercase().contains(&search);
        let (mut tally, mut found) = (BTreeMap::new(), Vec::new());
        for (id, sql, condition) in self.conditions(now) {
            let health = condition.health;
            *tally.entry(health).or_default() += 1;
            if query.health.is_none_or(|wanted| wanted == health) && (holds(id) || holds(sql)) {
                found.push((id != typed, !id.eq_ignore_ascii_case(typed), health, id));
            }
        }
        found.sort_unstable();
        let page = found
            .iter()
            .skip(query.offset)
            .take(query.limit.min(CQS_MAX));
        let with_calendar = |id| {
            let cq = self.status_of(id, now)?;
            let calendar = self
                .catalog
                .job(id)
                .map(|job| job.calendar(&cq, None, OVERVIEW_CELLS, now));
            Some((cq, calendar.unwrap_or_default()))
        };
        Overview {
            tally,
            matching: found.len(),
            cqs: page.filter_map(|(.., id)| with_calendar(id)).collect(),
        }
    }

    pub fn details(&self, query: &DetailsQuery, now: Now) -> Result<Details, Refusal> {
        let mut details = Details {
            history: self.history(&query.id, now)?,
            calendar: Calendar::default(),
            feeds: Vec::new(),
        };
        if let Ok((key, job)) = self.catalog.find(&query.id) {
            let until = query
                .until
                .as_ref()
                .map(|text| job.read_time(text, now.wall));
            details.calendar =
                job.calendar(&details.history.cq, until.transpose()?, DETAILS_CELLS, now);
            details.feeds = self.catalog.ids(&self.dependencies.links(key).dependants);
        }
        Ok(details)
    }
}
