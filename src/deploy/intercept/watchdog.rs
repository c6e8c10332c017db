//! Renews the lease for as long as the relay answers, and makes the table anew if it goes or the
//! ConfigNode's name gets another address.
//!
//! It has a thread and a runtime of its own, so that it can say so when the relay's are stuck.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::hold::Hold;
use super::nft::Table;
use super::rules::Rules;
use super::sockets::is_local;
use super::{Intercept, InterceptError, Lease, name};
use crate::wire::{Client, Dialer, Endpoint, Protocol};

/// With these, one greeting can go unanswered without the lease or the hold running out.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const GREETING_WAIT_MAX: Duration = Duration::from_secs(2);

/// A running interception. Dropping it ends it too, without waiting.
#[derive(Debug)]
pub struct Engaged {
    /// Closed once the table is gone for good.
    hold: watch::Receiver<Hold>,
    stop: oneshot::Sender<()>,
}

impl Engaged {
    /// Returns once new connections no longer reach the shim. Those that it has stay with it.
    pub async fn release(mut self) -> Hold {
        drop(self.stop);
        while self.hold.changed().await.is_ok() {}
        *self.hold.borrow()
    }
}

type FirstRound = oneshot::Sender<Result<watch::Receiver<Hold>, InterceptError>>;

pub async fn start(intercept: Intercept) -> Result<Engaged, InterceptError> {
    let Intercept {
        registered,
        rules,
        mut table,
        lease,
        error,
        ..
    } = intercept;
    let (stop, stopped) = oneshot::channel();
    let (report, first_round) = oneshot::channel();
    let failed = || InterceptError::io("start the watchdog");
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().map_err(failed());
        match runtime.and_then(|runtime| Ok((runtime, Hold::take(&mut table, &rules)?))) {
            Ok((runtime, hold)) => runtime.block_on(async {
                let (found, addresses) = watch::channel(rules.addresses.clone());
                let watchdog = Watchdog {
                    registered: registered.clone(),
                    addresses,
                    rules,
                    table,
                    lease,
                    hold,
                    error,
                    last_hold: watch::Sender::new(hold),
                };
                tokio::select! {
                    () = watchdog.run(report) => {}
                    // Apart, so that a slow name server doesn't cost the lease.
                    never = name::follow(&registered, &found) => match never {},
                    _ = stopped => {}
                }
            }),
            Err(error) => drop(report.send(Err(error))),
        }
    };
    let builder = thread::Builder::new().name("watchdog".to_owned());
    builder.spawn(run).map_err(failed())?;
    let outcome = first_round.await.map_err(std::io::Error::other);
    let hold = outcome.map_err(failed())??;
    Ok(Engaged { hold, stop })
}

struct Watchdog {
    registered: Endpoint,
    /// Those that its name has on this host.
    addresses: watch::Receiver<Vec<IpAddr>>,
    rules: Rules,
    table: Table,
    lease: Lease,
    hold: Hold,
    error: watch::Sender<Option<String>>,
    /// After `table`, so that it is closed only once that has been dropped.
    last_hold: watch::Sender<Hold>,
}

impl Watchdog {
    async fn run(mut self, first_round: FirstRound) {
        let outcome = self.renew().await.map(|()| self.last_hold.subscribe());
        let has_failed = outcome.is_err();
        if first_round.send(outcome).is_err() || has_failed {
            return;
        }
        loop {
            sleep(PROBE_INTERVAL).await;
            let error = self.follow_and_renew().await.err();
            let earlier = (self.error).send_replace(error.as_ref().map(InterceptError::to_string));
            match (error, earlier) {
                (Some(error), None) => tracing::error!(
                    %error,
                    "can't renew the interception; if this lasts, clients go to the ConfigNode"
                ),
                (None, Some(_)) => tracing::info!("renewed the interception"),
                _ => {}
            }
        }
    }

    async fn follow_and_renew(&mut self) -> Result<(), InterceptError> {
        let addresses = self.addresses.borrow().clone();
        // The relay would take the calls to the other host, so the lease is left to run out.
        if addresses.is_empty() {
            return Err(InterceptError::NotLocal(self.registered.clone()));
        }
        // A lookup that misses one of two addresses is no reason to reset every connection.
        let old = &self.rules.addresses;
        let is_covered = addresses.iter().all(|address| old.contains(address));
        if addresses != *old && !(is_covered && old.iter().copied().all(is_local)) {
            tracing::warn!(?old, new = ?addresses, "the ConfigNode's name has another address");
            self.rules.addresses = addresses;
            self.table.release();
            self.lease.end();
        }
        self.renew().await
    }

    async fn renew(&mut self) -> Result<(), InterceptError> {
        if !self.table.is_held() {
            let mut table = Table::load(&self.rules)?;
            self.hold.follow(&mut table, &self.rules)?;
            self.last_hold.send_replace(self.hold);
            self.table = table;
            tracing::warn!(table = self.rules.table(), "nft was started again");
        }
        // Connections are accepted in turn, so all from before a lapse are accepted after this.
        for &target in &self.rules.targets {
            greet(target, None, || {}).await?;
        }
        // Connecting renews the lease, and the answer shows that the rules work.
        let started = Instant::now();
        let connected = || {
            if self.lease.renewed(started) {
                tracing::warn!("intercepting again; a CQ created meanwhile went to the ConfigNode");
            }
        };
        greet(self.rules.registered(), Some(self.hold.mark()), connected).await?;
        self.hold.keep(&mut self.table, &self.rules)
    }
}

/// The relay answers this itself, whether or not the ConfigNode is up.
async fn greet(
    address: SocketAddr,
    mark: Option<u32>,
    connected: impl FnOnce(),
) -> Result<(), InterceptError> {
    let call = async {
        let stream = Dialer { mark }.connect(&address.into()).await?;
        connected();
        Client::new(stream, Protocol::Binary).greet().await
    };
    let cause = match timeout(GREETING_WAIT_MAX, call).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("nothing came within {GREETING_WAIT_MAX:?}"),
    };
    Err(InterceptError::NoGreeting { address, cause })
}
