//! Answers the status page.

use std::collections::{BTreeMap, BTreeSet};

use super::status::Reports;
use crate::cq::{ANY_LEVELS, Pattern, Shape};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::engine::{Calendar, Details, DetailsQuery, Health, Overview, OverviewQuery, Refusal};
use crate::sql;

const CQS_MAX: usize = 100;
const OVERVIEW_CELLS: usize = 12;
/// More than a year of days.
const DETAILS_CELLS: usize = 400;
/// On each side of a CQ.
const CHAIN_STEPS_MAX: usize = 4;
const CHAIN_WIDTH_MAX: usize = 6;

fn is_backfilling(job: &Job) -> bool {
    job.timeline().running_backfills().next().is_some()
}

impl Reports<'_> {
    pub fn overview(&self, query: &OverviewQuery, now: Now) -> Overview {
        let typed = query.search.trim();
        let quoted = typed
            .strip_prefix('`')
            .and_then(|rest| rest.strip_suffix('`'));
        let wanted_id = quoted.map_or(typed.to_owned(), |inside| inside.replace("``", "`"));
        let (search, touching) = (wanted_id.to_lowercase(), self.touching(typed));
        let holds = |text: &str| search.is_empty() || text.to_lowercase().contains(&search);
        let (mut tally, mut backfilling, mut found) = (BTreeMap::new(), 0, Vec::new());
        for (id, sql, condition) in self.conditions(now) {
            let (health, job) = (condition.health, self.catalog.job(id));
            let is_loading = job.is_some_and(is_backfilling);
            *tally.entry(health).or_default() += 1;
            backfilling += usize::from(is_loading);
            let has_error = || {
                let last = job.and_then(|job| job.history.0.last()?.error.as_deref());
                let current = job.and_then(|job| job.error(self.cluster.outage(), now));
                health != Health::Ok && last.into_iter().chain(current).any(holds)
            };
            if query.health.is_none_or(|wanted| wanted == health)
                && (is_loading || !query.is_backfilling)
                && (holds(id) || holds(sql) || touching.contains(id) || has_error())
            {
                found.push((
                    (
                        id != wanted_id,
                        !id.eq_ignore_ascii_case(&wanted_id),
                        health,
                    ),
                    id,
                ));
            }
        }
        found.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0)
                .then_with(|| alphanumeric_sort::compare_str(a.1, b.1))
        });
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
            backfilling,
            matching: found.len(),
            cqs: page.filter_map(|(_, id)| with_calendar(id)).collect(),
        }
    }

    /// The CQs that may read or write a series, or one below a path.
    fn touching(&self, path: &str) -> BTreeSet<&str> {
        let Ok(path) = sql::pattern(path) else {
            return BTreeSet::new();
        };
        let (series, graph) = (
            [Pattern::of(&[path.as_str(), ANY_LEVELS]), path],
            &self.dependencies.graph,
        );
        let keys = graph.writers(&series).chain(graph.readers(&series));
        keys.filter_map(|key| Some(self.catalog.get(key)?.id()))
            .collect()
    }

    pub fn details(&self, query: &DetailsQuery, now: Now) -> Result<Details, Refusal> {
        let mut details = Details {
            history: self.history(&query.id, now)?,
            calendar: Calendar::default(),
            unreadable_time: None,
            reads: Vec::new(),
            feeds: Vec::new(),
            chain: Vec::new(),
            targets: Vec::new(),
            figures: Vec::new(),
            has_more_series: false,
            figures_error: None,
        };
        let Ok((key, job)) = self.catalog.find(&query.id) else {
            return Ok(details);
        };
        let (zone, precision) = (job.cq.schedule().zone(), job.cq.precision());
        let times = (query.until.as_ref()).map(|text| zone.parse_span(text, precision, now.wall));
        details.unreadable_time = times
            .as_ref()
            .and_then(|read| read.as_ref().err())
            .map(ToString::to_string);
        let times = times.and_then(Result::ok);
        details.calendar = job.calendar(&details.history.cq, times, DETAILS_CELLS, now);
        let ids = |keys: BTreeSet<JobKey>| self.catalog.ids(&Vec::from_iter(keys));
        (details.reads, details.feeds) = (ids(self.sources_of(key)), ids(self.readers_of(key)));
        details.chain = self.chain(key, now);
        // The one row of a total is in no period.
        if *job.cq.shape() != Shape::Total {
            let queries = job
                .queries()
                .map(|query| &job.cq_for(query).definition().query_body);
            let targets = BTreeSet::from_iter(queries.flat_map(|one| sql::footprint(one).targets));
            details.targets = targets.iter().map(Pattern::to_string).collect();
        }
        Ok(details)
    }

    /// Whether or not it waits for them.
    fn sources_of(&self, key: JobKey) -> BTreeSet<JobKey> {
        let sources = self.catalog.jobs[&key].footprint().sources;
        (self
            .dependencies
            .graph
            .writers(&sources)
            .filter(|other| *other != key))
        .collect()
    }

    fn readers_of(&self, key: JobKey) -> BTreeSet<JobKey> {
        let targets = self.catalog.jobs[&key].footprint().targets;
        (self
            .dependencies
            .graph
            .readers(&targets)
            .filter(|other| *other != key))
        .collect()
    }

    /// Step by step from the raw points up.
    fn chain(&self, key: JobKey, now: Now) -> Vec<Vec<(String, Health)>> {
        let mut seen = BTreeSet::from([key]);
        let mut walk = |next: &dyn Fn(JobKey) -> BTreeSet<JobKey>| {
            let following = |step: &Vec<JobKey>| {
                let all = step
                    .iter()
                    .flat_map(|key| next(*key))
                    .filter(|key| seen.insert(*key));
                Some(Vec::from_iter(all.take(CHAIN_WIDTH_MAX))).filter(|step| !step.is_empty())
            };
            Vec::from_iter(
                std::iter::successors(Some(vec![key]), following).take(CHAIN_STEPS_MAX + 1),
            )
        };
        let (below, above) = (
            walk(&|key| self.sources_of(key)),
            walk(&|key| self.readers_of(key)),
        );
        let named = |key: JobKey| {
            let job = &self.catalog.jobs[&key];
            (job.id().to_owned(), self.condition(key, job, now).health)
        };
        let steps = below.into_iter().rev().chain(above.into_iter().skip(1));
        steps
            .map(|step| step.into_iter().map(named).collect())
            .collect()
    }
}
