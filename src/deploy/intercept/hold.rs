//! Keeps calls from the ConfigNode for a moment after the shim has ended, so that a restart lets
//! no CQ past.
//!
//! No process can do that, since a supervisor may kill them all. So a second table, which has no
//! owner, resets each call until its lease runs out. A DataNode repeats such a call every second.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::nft::Table;
use super::rules::Rules;
use super::{HOLD_MARK, InterceptError, RENEWAL_MARK};
use crate::wire::Dialer;

/// Longer than a DataNode's pause between tries, so that every waiting call has reached the shim.
const TRIAL: Duration = Duration::from_secs(2);

/// How soon the table is back after `nft flush ruleset`.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// This shim's right to renew the lease.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    registered: SocketAddr,
    from: Instant,
    checked: Instant,
}

impl Hold {
    /// Leaves the last shim's lease running.
    pub(super) fn take(table: &mut Table, rules: &Rules) -> Result<Self, InterceptError> {
        table.apply(rules.hold_commands())?;
        // A shim that dies at every start must not use up the DataNodes' tries.
        let starts_often = table.run(rules.count_start(fastrand::u32(..))).is_err();
        let now = Instant::now();
        Ok(Self {
            registered: rules.registered(),
            from: if starts_often { now + TRIAL } else { now },
            checked: now,
        })
    }

    /// For rules whose addresses may have changed.
    pub(super) fn follow(
        &mut self,
        table: &mut Table,
        rules: &Rules,
    ) -> Result<(), InterceptError> {
        self.registered = rules.registered();
        table.apply(rules.hold_commands())
    }

    /// Puts the table back if a reload of the firewall has removed it.
    pub(super) fn keep(&mut self, table: &mut Table, rules: &Rules) -> Result<(), InterceptError> {
        if self.checked.elapsed() >= CHECK_INTERVAL {
            self.checked = Instant::now();
            if table.run(rules.find_hold()).is_err() {
                table.apply(rules.hold_commands())?;
            }
        }
        Ok(())
    }

    /// What a renewal of the interception is marked with.
    pub(super) fn mark(&self) -> u32 {
        if Instant::now() >= self.from {
            HOLD_MARK
        } else {
            RENEWAL_MARK
        }
    }

    /// A stopping shim's last act, which gives the next one the whole time.
    pub async fn renew(self) {
        let mark = Some(self.mark());
        // The first packet does it, whether or not the ConfigNode is up.
        let _ = Dialer { mark }.connect(&self.registered.into()).await;
    }
}
