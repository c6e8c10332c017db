//! Closes periods once they are final and verified, when asked or when `close_after` says so.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Cqs;
use crate::calendar::Zone;
use crate::engine::{
    Close, CqStatus, Finality, FinalityQuery, Obstacle, Outlook, Refusal, Request, Verified, Verify,
};

/// A CLOSE waits so long for a flush or for a call under way.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// After a failure, `close_after` rests for this long, or else it would verify all the time.
const REST_MIN: Duration = Duration::from_secs(30);
const REST_FACTOR: u32 = 19;

impl Cqs {
    pub async fn close(&self, request: Close) -> Result<CqStatus, Refusal> {
        if !request.force {
            let finality = patiently(|| self.require_final(&request)).await?;
            self.require_right(&request.id, &finality).await?;
        }
        patiently(|| self.leader.submit(Request::Close(request.clone()))).await
    }

    async fn require_final(&self, request: &Close) -> Result<Finality, Refusal> {
        let (id, to) = (request.id.clone(), request.to.clone());
        let query = Request::Finality(FinalityQuery { id: id.clone(), to });
        let mut finality: Finality = self.leader.submit(query).await?;
        match finality.obstacle.take() {
            None => Ok(finality),
            Some(Obstacle {
                outlook: Outlook::Soon,
                cause,
            }) => Err(Refusal::NotYetClosable(id, cause)),
            Some(Obstacle { cause, .. }) => Err(Refusal::NotClosable(id, cause)),
        }
    }

    /// Verifies the periods down to the raw points, if the shim has a login.
    async fn require_right(&self, id: &str, finality: &Finality) -> Result<(), Refusal> {
        let [from, to] = [finality.from, finality.to].map(|time| Some(format!("{:+}", time.0)));
        let whole = Verify {
            id: id.to_owned(),
            from,
            to,
            ..Verify::default()
        };
        let plan: Vec<Verify> = match self.leader.submit(Request::PlanVerify(whole)).await {
            Err(Refusal::NoLogin) => Vec::new(),
            plan => plan?,
        };
        for mut request in plan.into_iter().filter(|_| finality.from < finality.to) {
            loop {
                let step: Verified = self.leader.submit(Request::Verify(request.clone())).await?;
                if let Some(one) = step.findings.first() {
                    let zone = Zone::for_display(&step.zone);
                    let cause = format!(
                        "the row of CQ {} at {} in {} is not right; verify and repair it",
                        request.id,
                        zone.format(one.time, step.precision),
                        one.series
                    );
                    return Err(Refusal::NotClosable(id.to_owned(), cause));
                } else if let Some(nan) = step.nan {
                    let cause = format!("CQ {}: {nan}", request.id);
                    return Err(Refusal::NotClosable(id.to_owned(), cause));
                }
                (request.at, request.revision) = (step.next, step.revision);
                if request.at.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Does the work of `close_after` while this shim leads. Never returns.
    pub async fn keep_closing(&self) {
        // By id: the end of its rest, and the cause unless the CQ's health shows that.
        let mut failures = BTreeMap::<String, (Instant, Option<String>)>::new();
        loop {
            sleep(LOOK_INTERVAL).await;
            let errors =
                (failures.iter()).filter_map(|(id, (_, cause))| Some((id.clone(), cause.clone()?)));
            let due = Request::DueClosings(errors.collect());
            let due: Vec<Close> = match self.leader.is_this_shim() {
                true => self.leader.submit(due).await.unwrap_or_default(),
                false => Vec::new(),
            };
            let mut earlier = std::mem::take(&mut failures);
            for request in due {
                let (id, began) = (request.id.clone(), Instant::now());
                if let Some(failure) = earlier.remove(&id).filter(|(until, _)| *until > began) {
                    failures.insert(id, failure);
                } else if let Err(refusal) = self.close(request).await {
                    warn!(cq = ?id, cause = ?refusal.to_string(), "close_after can't close its periods");
                    let cause = match refusal {
                        Refusal::NotYetClosable(..) => None,
                        Refusal::NotClosable(_, cause) => Some(cause),
                        refusal => Some(refusal.to_string()),
                    };
                    let rest = REST_MIN.max(began.elapsed() * REST_FACTOR);
                    failures.insert(id, (Instant::now() + rest, cause));
                } else {
                    info!(cq = ?id, "close_after has closed periods");
                }
            }
        }
    }
}

async fn patiently<T, F: Future<Output = Result<T, Refusal>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Refusal> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(Refusal::NotYetClosable(..)) if Instant::now() < deadline => {
                sleep(RETRY_PAUSE).await
            }
            result => return result,
        }
    }
}
