//! Export and import. The change log goes through in batches, so its size costs no memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tracing::info;

use super::Cqs;
use crate::cq::{Entry, State};
use crate::engine::{Refusal, Request};
use crate::snapshot::{self, Decoder, Format, LogWriter, Snapshot};
use crate::store::LogBatch;

/// What a page adds to a batch besides its bytes, at most.
const PAGE_OVERHEAD_BYTES: u64 = 200;

impl Cqs {
    /// The pieces of a file. A failure after the first leaves a file that no reader takes.
    pub async fn export(
        self: Arc<Self>,
        format: Format,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, Refusal>>, Refusal> {
        // The CQs first: the log then has every change that their progress counts on.
        let entries: Vec<Entry> = self.leader.submit(Request::Entries).await?;
        let (binding, _) = self.binding_and_time()?;
        let cqs = snapshot::write_cqs(format, &binding.cluster_id, binding.precision, &entries);
        let cqs = stream::iter([Ok(cqs.map_err(Refusal::invalid)?)]);
        let start = format.has_log().then(|| (LogWriter::default(), None));
        let log = stream::try_unfold(start, move |place| {
            let shim = Arc::clone(&self);
            async move {
                let Some((mut writer, after)) = place else {
                    return Ok(None);
                };
                let batch: LogBatch = shim.leader.submit(Request::ExportLog(after)).await?;
                let mut bytes = writer.pages(&batch.pages);
                if batch.next.is_none() {
                    bytes.extend(writer.end(batch.last_revision));
                }
                Ok(Some((bytes, batch.next.map(|next| (writer, Some(next))))))
            }
        });
        Ok(cqs.chain(log).boxed())
    }

    /// Adds every CQ in a snapshot to the catalog, or none. Returns how many.
    ///
    /// The log goes first, so that no CQ runs without it. If the import then fails, those pages
    /// stay, and a repeat skips them.
    pub async fn import(
        &self,
        mut file: impl Stream<Item = Result<impl AsRef<[u8]>, Refusal>> + Unpin,
    ) -> Result<usize, Refusal> {
        let _transfers = self.transfers.lock().await;
        let (mut decoder, mut entries) = (Decoder::default(), None);
        let (mut batch, mut batch_bytes) = (LogBatch::default(), 0);
        while let Some(piece) = file.next().await {
            for page in decoder.push(piece?.as_ref()).map_err(Refusal::invalid)? {
                let bytes = page.len() as u64 + PAGE_OVERHEAD_BYTES;
                if batch_bytes + bytes > LogBatch::BYTES_MAX {
                    if let (None, Some(cqs)) = (&entries, decoder.cqs()) {
                        entries = Some(self.admit_import(cqs, true).await?);
                    }
                    let full = Request::ImportLog(std::mem::take(&mut batch));
                    self.leader.submit::<()>(full).await?;
                    batch_bytes = 0;
                }
                batch.pages.push(page);
                batch_bytes += bytes;
            }
        }
        let snapshot = decoder.finish().map_err(Refusal::invalid)?;
        batch.last_revision = snapshot.log.map_or(0, |log| log.last_revision);
        let has_log = batch != LogBatch::default();
        let entries = match entries {
            Some(entries) => entries,
            None => self.admit_import(&snapshot, has_log).await?,
        };
        drop(snapshot);
        if has_log {
            self.leader.submit::<()>(Request::ImportLog(batch)).await?;
        }
        let count = entries.len();
        self.leader.submit::<()>(Request::Insert(entries)).await?;
        info!(count, "imported CQs");
        Ok(count)
    }

    async fn admit_import(&self, file: &Snapshot, has_log: bool) -> Result<Vec<Entry>, Refusal> {
        let mut entries = self.restore(file)?;
        self.admit_calendar().await?;
        let live = self.live().await?;
        for entry in &mut entries {
            let id = &entry.definition.id;
            if live.contains_key(id) {
                return Err(Refusal::Invalid(format!(
                    "the ConfigNode runs a CQ {id}; drop it, or take it over with `cq-shim adopt`"
                )));
            }
            // It isn't in the ConfigNode, so a move that the backup caught half-way is void.
            if entry.state != State::Paused {
                entry.state = State::Active;
            }
        }
        if has_log {
            self.require_free_ids(&entries).await?;
        }
        Ok(entries)
    }

    /// The insert would refuse these too, but only after the log has gone in.
    async fn require_free_ids(&self, entries: &[Entry]) -> Result<(), Refusal> {
        let ids = BTreeSet::from_iter(entries.iter().map(|entry| &entry.definition.id));
        let request = Request::States(ids.iter().copied().cloned().collect());
        let states: Vec<(String, State)> = self.leader.submit(request).await?;
        match states.into_iter().find(|(id, _)| ids.contains(id)) {
            Some((id, _)) => Err(Refusal::Exists(id)),
            None => Ok(()),
        }
    }
}
