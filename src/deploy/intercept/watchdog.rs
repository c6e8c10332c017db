//! Renews the lease for as long as the relay answers, and puts the table back if it goes.
//!
//! It has a thread and a runtime of its own, so that it can say so when the relay's are stuck.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::hold::Hold;
use super::nft::Table;
use super::rules::Rules;
use super::{InterceptError, Lease};
use crate::wire::{Client, Dialer, Protocol};

/// With these, one greeting can go unanswered without the lease or the hold running out.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const GREETING_WAIT_MAX: Duration = Duration::from_secs(2);

/// A running interception. Dropping it ends it too, without waiting.
#[derive(Debug)]
pub struct Engaged {
    /// Closed once the table is gone for good.
    alive: watch::Receiver<()>,
    stop: oneshot::Sender<()>,
    hold: Hold,
}

impl Engaged {
    /// Returns once new connections no longer reach the shim. Those that it has stay with it.
    pub async fn release(mut self) -> Hold {
        drop(self.stop);
        while self.alive.changed().await.is_ok() {}
        self.hold
    }
}

pub async fn start(
    rules: Rules,
    mut table: Table,
    lease: Lease,
) -> Result<Engaged, InterceptError> {
    let (stop, stopped) = oneshot::channel();
    let (report, first_round) = oneshot::channel();
    let (_alive, alive) = watch::channel(());
    let failed = || InterceptError::io("start the watchdog");
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().map_err(failed());
        match runtime.and_then(|runtime| Ok((runtime, Hold::take(&mut table, &rules)?))) {
            Ok((runtime, hold)) => runtime.block_on(async {
                let watchdog = Watchdog {
                    rules,
                    table,
                    lease,
                    hold,
                    _alive,
                };
                tokio::select! {
                    () = watchdog.run(report) => {}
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
    Ok(Engaged { alive, stop, hold })
}

struct Watchdog {
    rules: Rules,
    table: Table,
    lease: Lease,
    hold: Hold,
    /// After `table`, so that it is closed only once that has been dropped.
    _alive: watch::Sender<()>,
}

impl Watchdog {
    async fn run(mut self, first_round: oneshot::Sender<Result<Hold, InterceptError>>) {
        let outcome = self.renew().await;
        let mut healthy = outcome.is_ok();
        if first_round.send(outcome.map(|()| self.hold)).is_err() || !healthy {
            return;
        }
        loop {
            sleep(PROBE_INTERVAL).await;
            let outcome = self.renew().await;
            match &outcome {
                Err(error) if healthy => tracing::error!(
                    %error,
                    "can't renew the interception; if this lasts, clients go to the ConfigNode"
                ),
                Ok(()) if !healthy => tracing::info!("renewed the interception"),
                _ => {}
            }
            healthy = outcome.is_ok();
        }
    }

    async fn renew(&mut self) -> Result<(), InterceptError> {
        if !self.table.is_held() {
            self.table = Table::load(&self.rules)?;
            tracing::warn!("nft had exited, and was started again");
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
