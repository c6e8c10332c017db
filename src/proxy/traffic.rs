//! What the ports count. A call costs one relaxed atomic addition: no lock, and no look-up.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, &'static str)>;

static CALLS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
static FAULTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
static CONNECTIONS: LazyLock<Family<Labels, Gauge>> = LazyLock::new(Family::default);

/// Adds the counts of this process's ports.
pub fn register_metrics(registry: &mut Registry) {
    let help = "Calls that a port has passed upstream, or answered itself";
    registry.register("relay_calls", help, CALLS.clone());
    let help = "Connections that a port has closed for a fault, or turned away";
    registry.register("relay_faults", help, FAULTS.clone());
    let help = "Open connections from clients";
    registry.register("relay_connections", help, CONNECTIONS.clone());
}

/// One port's series.
pub(super) struct Traffic {
    pub(super) forwarded: Counter,
    pub(super) answered: Counter,
    pub(super) unreachable: Counter,
    pub(super) broken: Counter,
    pub(super) turned_away: Counter,
    connections: Gauge,
}

impl Traffic {
    pub(super) fn of(port: &'static str) -> Self {
        let calls =
            |outcome| CALLS.get_or_create_owned(&vec![("port", port), ("outcome", outcome)]);
        let faults = |cause| FAULTS.get_or_create_owned(&vec![("port", port), ("cause", cause)]);
        Self {
            forwarded: calls("forwarded"),
            answered: calls("answered"),
            unreachable: faults("unreachable"),
            broken: faults("broken"),
            turned_away: faults("turned_away"),
            connections: CONNECTIONS.get_or_create_owned(&vec![("port", port)]),
        }
    }

    /// Counts a connection as open until the result is dropped, also by a panic.
    pub(super) fn open(&self) -> Open<'_> {
        self.connections.inc();
        Open(&self.connections)
    }
}

pub(super) struct Open<'a>(&'a Gauge);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
