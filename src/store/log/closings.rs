//! What the log says of closed periods: how far they reach, and which adjustments stand.

use std::collections::BTreeMap;

use super::index::one;
use super::storage::Column;
use super::{Log, LogQuery};
use crate::calendar::Timestamp;
use crate::cq::{LoggedClosing, TimeRange, Value};
use crate::store::StoreError;

/// By time and series.
pub type Adjustments = BTreeMap<(Timestamp, String), Adjustment>;

#[derive(Clone, Debug)]
pub struct Adjustment {
    /// Its entry's place in the log.
    pub number: u64,
    pub billed: Value,
    pub right: Value,
}

impl Log {
    /// Every CLOSE and REOPEN.
    pub async fn closings(&self) -> Result<Vec<LoggedClosing>, StoreError> {
        let (mut state, mut all) = (self.state().await?, Vec::new());
        let index = self.index(&mut state).await?;
        for (slot, _) in index.readable().filter(|(_, about)| about.closes.is_some()) {
            let line = one(&*self.storage, Column::Head, slot.number).await?;
            let head = self.head(slot, &line, Column::Page).await?;
            let head = head.map_err(StoreError::Failed)?;
            all.extend(LoggedClosing::of(
                &head.origin,
                head.cause,
                head.at,
                head.closing,
            ));
        }
        Ok(all)
    }

    /// The latest adjustment of each row in `times`, unless it was withdrawn or its period has been
    /// reopened since. `None` if there are more than `most`.
    pub async fn adjustments(
        &self,
        cq: &str,
        times: &TimeRange,
        most: usize,
    ) -> Result<Option<Adjustments>, StoreError> {
        let mut all = Adjustments::new();
        let mut query = LogQuery {
            cq: Some(cq.to_owned()),
            periods: times.clone(),
            adjustments: true,
            ..LogQuery::default()
        };
        loop {
            let page = self.read(query.clone()).await?;
            for (entry, number) in page.entries.into_iter().zip(page.numbers) {
                if let Some(reopening) = entry.closing {
                    all.split_off(&(reopening.to, String::new()));
                }
                for series in entry.series {
                    for one in series
                        .changes
                        .into_iter()
                        .filter(|one| times.contains(&one.time))
                    {
                        let (place, billed, right) =
                            ((one.time, series.series.clone()), one.old, one.new);
                        match billed.is_identical(&right) {
                            true => all.remove(&place),
                            false => all.insert(
                                place,
                                Adjustment {
                                    number,
                                    billed,
                                    right,
                                },
                            ),
                        };
                    }
                }
            }
            query.after = page.next;
            if all.len() > most || query.after.is_none() {
                return Ok(Some(all).filter(|all| all.len() <= most));
            }
        }
    }
}
