//! Calls to an etcd cluster, any member of which may be down or silent.
//!
//! Each member has a client of its own, because a balanced channel keeps sending to dead ones.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::{Client, Error, GetOptions, GetResponse, KeyValue, Txn, TxnResponse};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{sleep, timeout};

use super::access::Access;
use super::fault::Fault;
use crate::store::StoreError;

const CALL_TIME_MAX: Duration = Duration::from_secs(5);

/// After this long without an answer, the next member is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(300);

pub(super) struct Members {
    access: Access,
    clients: Vec<Mutex<Option<Client>>>,
    /// The member that answered last.
    preferred: AtomicUsize,
}

impl Members {
    pub fn new(access: Access) -> Self {
        Self {
            clients: access.urls.iter().map(|_| Mutex::default()).collect(),
            access,
            preferred: AtomicUsize::new(0),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<KeyValue>, StoreError> {
        Ok(self
            .range(key.into(), GetOptions::new())
            .await?
            .take_kvs()
            .pop())
    }

    pub async fn range(
        &self,
        from: Vec<u8>,
        options: GetOptions,
    ) -> Result<GetResponse, StoreError> {
        let (from, options) = (&from, &options);
        self.ask(|client| async move {
            // A page is bounded by its count of keys, and may pass gRPC's default of 4 MB.
            let mut keys = client.kv_client().max_decoding_message_size(usize::MAX);
            keys.get(from.clone(), Some(options.clone())).await
        })
        .await
    }

    /// For requests that are harmless to repeat: returns the first answer that any member gives.
    pub async fn ask<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.clients.len());
        let mut untried = (first..count).chain(0..first);
        let mut attempts = FuturesUnordered::new();
        let mut faults = Vec::new();
        let request = &request;
        loop {
            if let Some(member) = untried.next() {
                attempts.push(async move { (member, self.call(member, request).await) });
            }
            let more_to_try = attempts.len() + faults.len() < count;
            tokio::select! {
                outcome = attempts.next() => match outcome {
                    Some((member, Ok(answer))) => {
                        self.preferred.store(member, Ordering::Relaxed);
                        return Ok(answer);
                    }
                    Some((_, Err(fault))) => faults.push(fault.to_string()),
                    None => {
                        // In one order, so that callers can tell a lasting fault from a new one.
                        faults.sort();
                        return Err(StoreError::Failed(faults.join("; ")));
                    }
                },
                () = sleep(HEDGE_DELAY), if more_to_try => {}
            }
        }
    }

    /// Sends `txn` once, to one member.
    pub async fn commit(&self, txn: Txn) -> Result<TxnResponse, Fault> {
        let member = self.preferred.load(Ordering::Relaxed);
        self.call(member, |mut client| async move { client.txn(txn).await })
            .await
    }

    async fn call<T, F>(&self, member: usize, request: impl FnOnce(Client) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let url = &self.access.urls[member];
        let suspect = Suspect(&self.clients[member]);
        let attempt = async {
            let kept = suspect.client().clone();
            let client = match kept {
                Some(client) => client,
                None => self.access.connect(url).await?,
            };
            Ok((request(client.clone()).await?, client))
        };
        let silent = |_| Fault::Unknown(format!("no answer in {CALL_TIME_MAX:?}"));
        match timeout(CALL_TIME_MAX, attempt)
            .await
            .map_err(silent)
            .flatten()
        {
            Ok((answer, client)) => {
                suspect.clear(client);
                Ok(answer)
            }
            Err(Fault::Refused(cause)) => Err(Fault::Refused(format!("etcd at {url}: {cause}"))),
            Err(Fault::Unknown(cause)) => Err(Fault::Unknown(format!("etcd at {url}: {cause}"))),
        }
    }
}

/// Drops a member's client unless its call succeeds. That is the end of connections that died
/// silently and of logins that etcd no longer takes.
struct Suspect<'a>(&'a Mutex<Option<Client>>);

impl Suspect<'_> {
    fn client(&self) -> MutexGuard<'_, Option<Client>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clear(self, client: Client) {
        self.client().get_or_insert(client);
        std::mem::forget(self);
    }
}

impl Drop for Suspect<'_> {
    fn drop(&mut self) {
        *self.client() = None;
    }
}
