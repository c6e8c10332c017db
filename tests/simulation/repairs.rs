//! `verify`, with and without repairs, and `undo`.

use std::time::Duration;

use iotdb_cq_shim::internals::cq::PeriodState;
use iotdb_cq_shim::internals::engine::{
    BackfillRequest, CqStatus, Request, Settle, Verified, Verify,
};
use tokio::time::sleep;

use crate::client::Client;
use crate::cqs::number;
use crate::promises::Promise;
use crate::story::Story;

const REPAIRS_MAX: usize = 40;

impl Client {
    /// Every step of one `verify`, unless one is refused.
    pub async fn verify_all(&self, mut request: Verify) -> Option<Vec<Verified>> {
        let mut steps = Vec::new();
        loop {
            let (began, token, restores) = {
                let world = self.world.lock();
                (
                    world.now(),
                    world.stored.get(&request.id)?.token,
                    world.restores,
                )
            };
            let step: Verified = self.ask(Request::Verify(request.clone())).await?;
            let world = &mut *self.world.lock();
            let is_same = world
                .stored
                .get(&request.id)
                .is_some_and(|one| one.token == token)
                && (world.restores, world.term) == (restores, self.process.lease.term);
            // From now on they are right, or the shim says that they are not.
            if let Some(checked) = step
                .checked
                .as_ref()
                .filter(|_| is_same && step.shared.is_empty())
            {
                // A period that may never have run need not have a row.
                let states = world.stored[&request.id].progress.timeline.states();
                let known = states
                    .within(checked)
                    .filter(|(_, state)| *state != PeriodState::Failed);
                for (known, _) in Vec::from_iter(known) {
                    let times = known.start.0..known.end.0;
                    world.promise(
                        number(token),
                        began,
                        Promise {
                            times,
                            since: began,
                            reprices: false,
                        },
                    );
                }
            }
            if !step.findings.is_empty() {
                world.saw("finding");
            }
            (request.at, request.revision) = (step.next, step.revision);
            steps.push(step);
            if request.at.is_none() {
                return Some(steps);
            }
        }
    }

    pub async fn verify(self, id: String) -> Option<()> {
        let request = Verify {
            id: id.clone(),
            repair: self.world.below(3) > 0,
            ..Verify::default()
        };
        let until = self.verify_all(request).await?[0].range.end;
        self.submit(Request::Settle(Settle { id, until }))
            .await
            .map(drop)
    }

    pub async fn undo(self) -> Option<()> {
        let (id, revision) = {
            let world = &mut *self.world.lock();
            world.rng.choice(&world.log.revisions)?.clone()
        };
        let request = BackfillRequest {
            id,
            undo: Some(revision),
            ..BackfillRequest::default()
        };
        self.submit(Request::StartBackfill(request)).await.map(drop)
    }
}

impl Story {
    /// Repairs must end with no finding.
    pub async fn require_repair(&self, id: &str, horizon: i64) {
        let mut complaint = String::new();
        for _ in 0..REPAIRS_MAX {
            if !self.world.lock().stored.contains_key(id) {
                return;
            }
            let request = Verify {
                id: id.to_owned(),
                to: Some(horizon.to_string()),
                repair: true,
                ..Verify::default()
            };
            let steps = self.newest().verify_all(request).await;
            let mut findings = steps.iter().flatten().flat_map(|step| &step.findings);
            match (&steps, findings.next()) {
                (Some(_), None) => return self.world.lock().count("rows verified"),
                (_, finding) => complaint = format!("{finding:?}"),
            }
            sleep(Duration::from_secs(4)).await;
            let cqs: Vec<CqStatus> = self.newest().ask(Request::List).await.unwrap();
            for cq in cqs {
                if cq.id == id {
                    complaint = format!("{complaint} {cq:?}");
                }
                self.repair(cq).await;
            }
        }
        (self.world.lock()).require(false, format_args!("{id} was never repaired: {complaint}"));
    }
}
