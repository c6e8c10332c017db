//! Moves CQs in and out: adopt and handback.
//!
//! A move records its intent in the CQ's state before it touches the ConfigNode, so it can be
//! killed after any step and run again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::Cqs;
use crate::calendar::{Index, Timestamp};
use crate::cq::{Entry, Model, Policy, State};
use crate::engine::{CqStatus, Refusal, Request};
use crate::iotdb::{ClusterError, StockCall};
use crate::snapshot::{self, Snapshot};
use crate::sql;
use crate::test_hooks::crash_point;
use crate::wire::{self, code};

/// How far the ConfigNode's clock may be ahead of ours without a window falling between the two.
const CLOCK_SKEW_MAX_S: i64 = 2;
/// How long a handback waits for one window.
const WINDOW_WAIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What became of one CQ in an adopt or a handback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub id: String,
    /// False if it is still on the side that it should have left.
    pub done: bool,
    pub detail: String,
}

impl Transfer {
    fn new(id: &str, result: Result<String, Refusal>) -> Self {
        Self {
            id: id.to_owned(),
            done: result.is_ok(),
            detail: result.unwrap_or_else(|refusal| match refusal {
                Refusal::WrongState(_, State::Paused) => format!("{refusal}; resume it first"),
                refusal => refusal.to_string(),
            }),
        }
    }
}

/// The statements of the ConfigNode's CQs, by id.
type Live = BTreeMap<String, String>;

impl Cqs {
    /// Takes over the ConfigNode's CQs, or those in `only`, with the progress in its snapshot.
    pub async fn adopt(&self, file: &[u8], only: &[String]) -> Result<Vec<Transfer>, Refusal> {
        let _transfers = self.transfers.lock().await;
        let snapshot = snapshot::read(file).map_err(Refusal::invalid)?;
        if snapshot.format.is_own() {
            return Err(Refusal::invalid(
                "this is a cq-shim backup; use `snapshot import`",
            ));
        }
        let saved = by_id(self.restore(&snapshot)?);
        self.admit_calendar().await?;
        let live = self.live().await?;
        let ours = by_id(self.leader.submit(Request::Entries).await?);

        let half_adopted = ours
            .iter()
            .filter(|(_, entry)| entry.state == State::Adopting);
        let all = saved
            .keys()
            .chain(live.keys())
            .chain(half_adopted.map(|(id, _)| id));
        let mut transfers = Vec::new();
        for id in chosen(only, all) {
            let result = self.adopt_one(id, saved.get(id), live.get(id), ours.get(id));
            transfers.push(Transfer::new(id, result.await));
        }
        Ok(transfers)
    }

    async fn adopt_one(
        &self,
        id: &str,
        saved: Option<&Entry>,
        live_sql: Option<&String>,
        ours: Option<&Entry>,
    ) -> Result<String, Refusal> {
        let is_live = |entry: &Entry| live_sql == Some(&entry.definition.sql);
        let entry = match (ours, saved, live_sql) {
            (Some(ours), ..)
                if ours.state == State::Adopting && (live_sql.is_none() || is_live(ours)) =>
            {
                ours.clone()
            }
            (Some(_), _, None) => return Ok("already in the shim".to_owned()),
            (Some(_), _, Some(_)) => {
                return Err(Refusal::invalid("the shim has a CQ of this id too"));
            }
            (None, Some(_), None) => return Ok("left out: dropped since the snapshot".to_owned()),
            (None, None, None) => return Err(Refusal::NoSuchCq(id.to_owned())),
            _ if sql::wrapper::is_wrapped_id(id) => {
                return Err(Refusal::invalid(
                    "a wrapped statement that never runs; drop it",
                ));
            }
            (None, Some(saved), Some(_)) if is_live(saved) => {
                let entry = self.to_adopt(saved.clone())?;
                self.leader
                    .submit::<()>(Request::Insert(vec![entry.clone()]))
                    .await?;
                crash_point("adopt-stored");
                entry
            }
            (None, _, Some(_)) => {
                return Err(Refusal::invalid(
                    "newer than the snapshot; stop the ConfigNode cleanly to get a fresh one",
                ));
            }
        };
        self.ask_stock_once(StockCall::Drop(id.to_owned()), code::NO_SUCH_CQ)
            .await?;
        crash_point("adopt-dropped");
        self.move_to(&entry, State::Active).await?;
        crash_point("adopt-resumed");
        info!(cq = ?id, "adopted");
        self.warn_of_last_run(id);
        Ok(
            if sql::flattened_months(&entry.definition.sql) && !entry.definition.is_calendar() {
                "adopted; it keeps its 30-day months until CREATE OR REPLACE CQ replaces it"
            } else {
                "adopted"
            }
            .to_owned(),
        )
    }

    pub(super) fn restore(&self, snapshot: &Snapshot) -> Result<Vec<Entry>, Refusal> {
        let (binding, _) = self.binding_and_time()?;
        (snapshot.restore(&binding.cluster_id, binding.precision)).map_err(Refusal::invalid)
    }

    pub(super) async fn move_to(&self, entry: &Entry, state: State) -> Result<CqStatus, Refusal> {
        let id = entry.definition.id.clone();
        self.leader
            .submit(Request::Move(id, entry.token, state))
            .await
    }

    fn to_adopt(&self, mut entry: Entry) -> Result<Entry, Refusal> {
        entry.state = State::Adopting;
        // The ConfigNode has run it since the snapshot. Were those windows taken for missed, the
        // skip would also pass over one that falls due during the move.
        if entry.definition.policy == Policy::Discard {
            let (binding, now) = self.binding_and_time()?;
            let schedule = entry.definition.schedule(binding.precision);
            let ahead = schedule.and_then(|schedule| schedule.first_not_before(now));
            let ahead = ahead.map_err(Refusal::invalid)?;
            entry.progress.next = entry.progress.next.max(Index(ahead.0.saturating_sub(1)));
        }
        Ok(entry)
    }

    /// Gives the shim's fixed CQs, or those in `only`, to the ConfigNode.
    pub async fn handback(&self, only: &[String]) -> Result<Vec<Transfer>, Refusal> {
        let _transfers = self.transfers.lock().await;
        let live = self.live().await?;
        let ours = by_id(self.leader.submit(Request::Entries).await?);

        // One at a time: concurrent creates can hang a ConfigNode.
        let mut offered = Vec::new();
        for id in chosen(only, ours.keys()) {
            offered.push((id, self.offer(id, &ours, live.get(id)).await));
        }
        // Whatever the ConfigNode won't run is due before this.
        let (binding, now) = self.binding_and_time()?;
        let skew = CLOCK_SKEW_MAX_S * binding.precision.ticks_per_second();
        let cutoff = Timestamp(now.0.saturating_add(skew));
        let mut transfers = Vec::new();
        for (id, offered) in offered {
            let released = async {
                match offered? {
                    Some(entry) => self.release(&entry, cutoff).await,
                    None => Ok("already in the ConfigNode".to_owned()),
                }
            };
            transfers.push(Transfer::new(id, released.await));
        }
        Ok(transfers)
    }

    /// Creates the CQ on the ConfigNode. `None` if it is only there.
    async fn offer(
        &self,
        id: &str,
        ours: &BTreeMap<String, Entry>,
        live_sql: Option<&String>,
    ) -> Result<Option<Entry>, Refusal> {
        let entry = match ours.get(id) {
            None if live_sql.is_some() => return Ok(None),
            entry => entry.ok_or_else(|| Refusal::NoSuchCq(id.to_owned()))?,
        };
        let status: CqStatus = self.leader.submit(Request::Status(id.to_owned())).await?;
        let resumed = entry.state == State::HandingBack;
        if entry.definition.is_calendar() {
            return Err(Refusal::invalid(
                "a calendar CQ, which a ConfigNode can't run; export it and drop it",
            ));
        }
        if entry.definition.model() == Model::Table {
            return Err(Refusal::invalid(
                "a CQ of the table model, which a ConfigNode can't run; export it and drop it",
            ));
        } else if sql::parts_by_name(&entry.definition.query_body).is_some() {
            return Err(Refusal::invalid(
                "it has targets by name, which a ConfigNode can't write",
            ));
        }
        let is_namesake =
            |sql: &String| entry.state == State::Active || *sql != entry.definition.sql;
        if live_sql.is_some_and(is_namesake) {
            return Err(Refusal::invalid("the ConfigNode has a CQ of this id too"));
        }
        if let Some(error) = status.error.as_ref().filter(|_| !resumed) {
            return Err(Refusal::Invalid(format!(
                "it has windows that fail: {error}"
            )));
        }
        let steering = &entry.steering;
        if !steering.after.is_empty()
            || steering.recheck.is_some()
            || steering.refresh_ms.or(steering.delay_ms).is_some()
        {
            return Err(Refusal::invalid(
                "a ConfigNode knows no --after, --delay, --refresh or --recheck; clear them with `cq-shim set`",
            ));
        }
        if entry.definition.earlier.last().is_some_and(|earlier| {
            (entry.progress.timeline.written_until()).is_none_or(|written| written <= earlier.until)
        }) {
            return Err(Refusal::invalid(
                "it has a new schedule, whose first period must run here; try again after that",
            ));
        }
        let follows = |other: &&Entry| other.steering.after.iter().any(|after| after == id);
        if let Some(follower) = ours
            .values()
            .find(follows)
            .map(|other| &other.definition.id)
        {
            return Err(Refusal::Invalid(format!(
                "CQ {follower} runs after it; clear that with `cq-shim set --no-after`"
            )));
        }
        let request = Box::new(wire::legacy_request(&entry.definition));
        self.cluster.can_create(&request)?;
        self.move_to(entry, State::HandingBack).await?;
        crash_point("handback-marked");
        self.ask_stock_once(StockCall::Create(request), code::CQ_ALREADY_EXIST)
            .await?;
        crash_point("handback-created");
        Ok(Some(entry.clone()))
    }

    pub(super) async fn live(&self) -> Result<Live, Refusal> {
        let entries = self.cluster.ask_stock(StockCall::Show).await?;
        Ok(entries
            .into_iter()
            .map(|entry| (entry.cq_id, entry.sql))
            .collect())
    }

    /// `already_done` is the code by which the ConfigNode says that an earlier attempt did it.
    pub(super) async fn ask_stock_once(
        &self,
        call: StockCall,
        already_done: i32,
    ) -> Result<(), Refusal> {
        match self.cluster.ask_stock(call).await {
            Err(ClusterError::Refused(status)) if status.code == already_done => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    /// Removes a CQ once it has run every window that is due before `cutoff`.
    async fn release(&self, entry: &Entry, cutoff: Timestamp) -> Result<String, Refusal> {
        let id = &entry.definition.id;
        let mut last_progress = (None, Instant::now());
        loop {
            let cq: CqStatus = self.leader.submit(Request::Status(id.clone())).await?;
            if cq.to_do.is_empty() && cq.next_execution.is_some_and(|next| next > cutoff) {
                break;
            }
            let progress = Some((cq.next_index, cq.to_do));
            if progress != last_progress.0 {
                last_progress = (progress, Instant::now());
            } else if last_progress.1.elapsed() > WINDOW_WAIT {
                let cause = cq.error.unwrap_or_else(|| "it is still running".to_owned());
                return Err(Refusal::Invalid(format!(
                    "on both sides until an earlier window succeeds ({cause}); run handback again"
                )));
            }
            sleep(POLL_INTERVAL).await;
        }
        crash_point("handback-finished");
        self.leader
            .submit::<()>(Request::HandBack(id.clone(), entry.token))
            .await?;
        crash_point("handback-removed");
        info!(cq = ?id, "handed back");
        Ok("handed back".to_owned())
    }
}

fn by_id(entries: Vec<Entry>) -> BTreeMap<String, Entry> {
    let entries = entries.into_iter();
    entries
        .map(|entry| (entry.definition.id.clone(), entry))
        .collect()
}

fn chosen<'a>(only: &'a [String], all: impl Iterator<Item = &'a String>) -> BTreeSet<&'a String> {
    if only.is_empty() {
        all.collect()
    } else {
        only.iter().collect()
    }
}
