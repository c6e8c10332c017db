//! Whether a DataNode that is back has the points that it missed. No statement tells its lag.
//!
//! So the points are counted while it is down, when the other replicas answer. It is behind until
//! the counts are as high again.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::SqlLogin;
use crate::iotdb::{Node, Replicas, Value};
use crate::wire::Endpoint;

const PAUSE: Duration = Duration::from_secs(1);
/// Counting takes at most one part in so many of the time.
const PACE: u32 = 10;
const COUNT_LIMIT: Duration = Duration::from_secs(60);
/// A node leads its regions again within this, and only then answers for them.
const LEAD_TIME_MAX: Duration = Duration::from_secs(30);
/// The counts stay lower for good if somebody has deleted points meanwhile.
const LAG_MAX: Duration = Duration::from_secs(3_600);
/// A node that was killed may lack its points of this time for good.
const LOST_TIME_MAX: Duration = Duration::from_secs(720);

#[derive(Clone, Default)]
pub(super) struct Outage {
    /// Since when some node is down.
    down: Option<SystemTime>,
    /// The nodes that are back and may be behind, and when the last came.
    back: Option<(Vec<Endpoint>, Instant)>,
    /// How long those were down without a count.
    uncounted: Duration,
    /// The latest of each outage, by its beginning.
    counts: BTreeMap<SystemTime, Counts>,
}

#[derive(Clone)]
struct Counts {
    sql: String,
    by_column: BTreeMap<String, i64>,
}

impl SqlLogin {
    /// How the replicas stand after a look at the nodes.
    pub(super) fn note_outage(&self, is_any_down: bool, back: &[&Node]) -> Replicas {
        self.outage.send_modify(|outage| {
            if !back.is_empty() {
                let mut nodes = outage.back.take().map_or_else(Vec::new, |(nodes, _)| nodes);
                nodes.extend(back.iter().map(|node| node.internal.clone()));
                nodes.sort();
                nodes.dedup();
                outage.back = Some((nodes, Instant::now()));
                let uncounted = outage
                    .down
                    .filter(|since| !outage.counts.contains_key(since));
                outage.uncounted += uncounted
                    .and_then(|since| since.elapsed().ok())
                    .unwrap_or_default();
            }
            outage.down = is_any_down.then(|| outage.down.unwrap_or_else(SystemTime::now));
        });
        let behind = self.outage.borrow().back.clone().map(|(nodes, _)| nodes);
        self.directory
            .note_lag(behind.clone().unwrap_or_default(), None);
        match behind {
            Some(_) => Replicas::Behind,
            None if is_any_down => Replicas::NodeDown,
            None => Replicas::Whole,
        }
    }

    pub(super) async fn keep_counting(&self) {
        loop {
            let (began, outage) = (Instant::now(), self.outage.borrow().clone());
            if let Some(since) = outage.down
                && let Some(counts) = self.count_all_but_lost(since).await
            {
                // One that the node's return has overtaken may be too low.
                self.outage.send_modify(|now| {
                    if now.down == outage.down && now.back == outage.back {
                        now.counts.insert(since, counts);
                    }
                });
            }
            if self.has_caught_up(&outage).await {
                self.outage.send_modify(|now| {
                    if now.back == outage.back {
                        (now.back, now.uncounted) = (None, Duration::ZERO);
                        now.counts.retain(|since, _| Some(*since) == now.down);
                    }
                });
            }
            sleep(PAUSE.max(PACE * began.elapsed())).await;
        }
    }

    async fn has_caught_up(&self, outage: &Outage) -> bool {
        let Some((_, since)) = &outage.back else {
            return false;
        };
        if since.elapsed() > LAG_MAX {
            warn!("there are fewer points than while a DataNode was down; they count as deleted");
            return true;
        } else if since.elapsed() < LEAD_TIME_MAX + outage.uncounted {
            return false;
        }
        for Counts { sql, by_column } in outage.counts.values() {
            let Some(now) = self.count(sql).await else {
                return false;
            };
            if (by_column.iter()).any(|(column, then)| now.get(column).unwrap_or(&0) < then) {
                return false;
            }
        }
        true
    }

    /// It leaves out the points that are about to expire, too.
    async fn count_all_but_lost(&self, down: SystemTime) -> Option<Counts> {
        let precision = self
            .directory
            .topology
            .borrow()
            .facts
            .as_ref()?
            .binding
            .precision;
        let (now, ticks) = (SystemTime::now(), |time| precision.timestamp(time).0);
        let ttl_ms = self.ttls().await.ok()?.iter().map(|ttl| ttl.ms).min();
        let ttl = ttl_ms
            .filter(|ms| *ms < i64::MAX)
            .and_then(|ms| u64::try_from(ms).ok());
        let oldest = ttl.and_then(|ms| now.checked_sub(Duration::from_millis(ms / 2)));
        let oldest = oldest.map(|time| format!(" AND time >= {}", ticks(time)));
        let sql = format!(
            "SELECT count(*) FROM root.** WHERE (time < {} OR time >= {}) AND time < {}{} GROUP BY LEVEL = 1",
            ticks(down - LOST_TIME_MAX),
            ticks(down),
            ticks(now),
            oldest.unwrap_or_default()
        );
        let by_column = self.count(&sql).await?;
        Some(Counts { sql, by_column })
    }

    async fn count(&self, sql: &str) -> Option<BTreeMap<String, i64>> {
        let table = self.ask_within(sql, "UTC", COUNT_LIMIT).await.ok()?;
        let counts = table
            .columns
            .iter()
            .zip(table.rows.iter().flat_map(|row| &row.values));
        let counts = counts.filter_map(|(column, count)| match count {
            Value::Int(count) => Some((column.name.clone(), *count)),
            _ => None,
        });
        Some(counts.collect())
    }
}
