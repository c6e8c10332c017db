//! The watch and `verify --quick`, once a story has ended with right rows.

use std::collections::BTreeSet;
use std::time::Duration;

use iotdb_cq_shim::internals::cq::PeriodState;
use iotdb_cq_shim::internals::engine::{CqStatus, Request, Verified, Verify};
use tokio::time::sleep;

use crate::calm::SETTLING_TIME;
use crate::kinds::DAY_MS;
use crate::story::Story;

/// A day takes long, so only one seed in so many has it.
const SEEDS_A_DAY: u64 = 80;
const NOTICE_LIMIT: Duration = Duration::from_secs(300);

impl Story {
    pub async fn watch(&self, seed: u64) {
        let horizon = {
            let world = self.world.lock();
            // CQs that run every second would overtake each comparison.
            if !world.has_login || world.unit_ms < DAY_MS || world.verdict.violation.is_some() {
                return;
            }
            world.now()
        };
        let mut ids = Vec::from_iter(self.world.lock().stored.keys().cloned());
        if seed % SEEDS_A_DAY == 1 {
            sleep(Duration::from_millis(DAY_MS as u64)).await;
            let wrong = self.cqs_with(&[PeriodState::Wrong]).await;
            let mut world = self.world.lock();
            world.require(
                wrong.is_empty(),
                format_args!("the watch found right rows wrong: {wrong:?}"),
            );
            world.count("watched for a day");
        }
        for id in std::mem::take(&mut ids) {
            let request = Verify {
                id: id.clone(),
                ..Verify::default()
            };
            self.newest()
                .verify_all(Verify {
                    quick: true,
                    ..request.clone()
                })
                .await;
            let steps = self.newest().verify_all(request).await.unwrap_or_default();
            // What the full one makes of a purge can change although none of those points has.
            ids.extend(steps.iter().all(|step| step.tally.kept == 0).then_some(id));
        }
        sleep(SETTLING_TIME).await;
        match self.world.below(3) {
            0 => self.world.lock().add_late_points(),
            _ => self.world.lock().correct_points(),
        }
        let mut is_noticeable = false;
        for id in ids {
            let before = self.findings(&id, horizon, false).await;
            let quick = self.findings(&id, horizon, true).await;
            // Runs and revisions go on meanwhile.
            let full = (self.findings(&id, horizon, false).await)
                .filter(|full| Some(full) == before.as_ref());
            let Some((quick, full)) = quick.zip(full) else {
                continue;
            };
            let cq: CqStatus = self
                .newest()
                .ask(Request::Status(id.clone()))
                .await
                .unwrap();
            let is_watched = |(start, end): &(i64, i64)| {
                *start > horizon - 360 * DAY_MS && cq.final_to.is_some_and(|time| *end <= time.0)
            };
            is_noticeable |= cq.calendar
                && cq.reads_from.is_empty()
                && cq.recheck.is_none()
                && full.iter().any(is_watched);
            let mut world = self.world.lock();
            world.require(
                quick == full,
                format_args!(
                    "in {id}, the quick verify found {quick:?}, and the full one {full:?}"
                ),
            );
            if !quick.is_empty() {
                world.count("quick finding");
            }
        }
        if is_noticeable {
            sleep(NOTICE_LIMIT).await;
            let wrong = self
                .cqs_with(&[PeriodState::Wrong, PeriodState::Held])
                .await;
            let mut world = self.world.lock();
            world.require(
                !wrong.is_empty(),
                format_args!("the watch has not noticed a change"),
            );
            world.count("late data noticed");
        }
    }

    /// The periods that a dry run finds wrong.
    async fn findings(&self, id: &str, horizon: i64, quick: bool) -> Option<BTreeSet<(i64, i64)>> {
        let mut request = Verify {
            id: id.to_owned(),
            to: Some(horizon.to_string()),
            quick,
            dry_run: true,
            ..Verify::default()
        };
        let mut periods = BTreeSet::new();
        loop {
            let step: Verified = self.newest().ask(Request::Verify(request.clone())).await?;
            periods.extend(step.findings.iter().map(|one| (one.start.0, one.end.0)));
            request.at = step.next;
            if request.at.is_none() {
                return Some(periods);
            }
        }
    }

    async fn cqs_with(&self, states: &[PeriodState]) -> Vec<String> {
        let cqs: Vec<CqStatus> = self.newest().ask(Request::List).await.unwrap();
        let is_wrong = |cq: &CqStatus| cq.gaps.iter().any(|gap| states.contains(&gap.state));
        cqs.into_iter().filter(is_wrong).map(|cq| cq.id).collect()
    }
}
