//! The two nftables tables, as commands for `nft`. One diverts calls, and one holds them back.
//!
//! `tproxy` picks a packet's socket and leaves its header alone, so the host's firewall still sees
//! the registered port. DNAT would hide that port from it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{HOLD, HOLD_MARK, INTERCEPT_MARK, LEASE, RENEWAL_MARK};

const ADDRESSES_MAX: usize = 256;

/// So many shims a minute may hold calls back from their very start.
const STARTS_MAX: usize = 4;

const RESET: &str = "reject with tcp reset";

/// The kernel modules that the rules need, each with a rule that needs no other.
pub const MODULES: [(&str, &str); 4] = [
    ("nft_tproxy", "meta l4proto tcp tproxy to :1"),
    ("nft_socket", "socket transparent 1"),
    ("nft_fib_inet", "fib daddr type local"),
    ("nft_reject_inet", "meta l4proto tcp reject with tcp reset"),
];

#[derive(Clone, Debug)]
pub struct Rules {
    /// Of the registered endpoint. Sorted, and never empty.
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    /// The transparent listeners, one for each IP version. Never empty.
    pub targets: Vec<SocketAddr>,
}

impl Rules {
    pub fn registered(&self) -> SocketAddr {
        SocketAddr::new(self.addresses[0], self.port)
    }

    /// Named after the endpoint, so that two shims collide exactly when they want the same one.
    pub fn table(&self) -> String {
        let address = self.addresses[0].to_string().replace(['.', ':'], "_");
        format!("inet cq_shim_{address}_{}", self.port)
    }

    fn hold_table(&self) -> String {
        format!("{}_hold", self.table())
    }

    /// What fills the table. Nothing is diverted until the lease is first renewed.
    pub fn commands(&self) -> Vec<String> {
        let table = self.table();
        let mut commands = self.frame(&table, "mangle");
        let mut add = |rule| commands.push(format!("add rule {table} ours {rule}"));
        for mark in [RENEWAL_MARK, HOLD_MARK] {
            add(renewal(mark, LEASE));
        }
        for &target in &self.targets {
            let ip = family(target).0;
            add(format!("tcp dport @lease tproxy {ip} to {target} accept"));
        }
        // `tproxy` passes over connections that the ConfigNode already has. Their next request is
        // reset, while a reply that is under way still arrives.
        add(format!("tcp dport @lease tcp flags & psh != 0 {RESET}"));
        // Without the lease, clients of the hung shim are sent back to the ConfigNode.
        add(format!(
            "tcp dport != @lease tcp flags & rst == 0 socket transparent 1 {RESET}"
        ));
        commands
    }

    /// Makes the table that outlives the shim, or replaces its rules.
    ///
    /// A caller may connect, since a DataNode gives up on a closed port after a second or two, and
    /// a dropped SYN is repeated too seldom.
    pub fn hold_commands(&self) -> Vec<String> {
        let table = self.hold_table();
        let mut commands = vec![
            format!("add table {table}"),
            format!("flush table {table}"),
            format!("add set {table} starts {{ type mark; flags timeout; size {STARTS_MAX}; }}"),
        ];
        commands.extend(self.frame(&table, "mangle + 1"));
        let rules = [
            &renewal(HOLD_MARK, HOLD),
            "tcp dport != @lease accept",
            "socket transparent 1 accept",
            &format!("tcp flags & psh != 0 {RESET}"),
            // The ConfigNode isn't told of a reset, and would keep a thread for the connection. So
            // it doesn't get the handshake's last packet, whose socket has no `wildcard` yet.
            "socket wildcard 0 accept",
            "socket wildcard 1 accept",
            "tcp flags & (syn | rst) == 0 socket transparent 0 drop",
        ];
        commands.extend(rules.map(|rule| format!("add rule {table} ours {rule}")));
        commands
    }

    /// It is refused once [`STARTS_MAX`] shims have started within a minute.
    pub fn count_start(&self, id: u32) -> String {
        let table = self.hold_table();
        format!("add element {table} starts {{ {id} timeout 1m }}")
    }

    /// It is refused if the table is gone.
    pub fn find_hold(&self) -> String {
        format!("list set {} lease", self.hold_table())
    }

    /// The set `lease`, and the chain `ours`, which sees the clients' packets for the endpoint.
    fn frame(&self, table: &str, priority: &str) -> Vec<String> {
        let port = self.port;
        let mut commands = vec![
            format!(
                "add set {table} lease {{ type inet_service; flags dynamic,timeout; size 16; }}"
            ),
            format!("add chain {table} ours"),
            format!("add chain {table} local"),
            format!(
                "add chain {table} entry {{ type filter hook prerouting priority {priority}; }}"
            ),
            format!(
                "add rule {table} entry tcp dport {port} meta mark != {INTERCEPT_MARK:#x} \
                 fib daddr type local jump local"
            ),
        ];
        for &target in &self.targets {
            let (ip, kind) = family(target);
            let set = format!("{ip}_addresses");
            commands.push(format!(
                "add set {table} {set} {{ type {kind}; flags dynamic; size {ADDRESSES_MAX}; }}"
            ));
            for address in &self.addresses {
                if address.is_ipv4() == target.is_ipv4() {
                    commands.push(format!("add element {table} {set} {{ {address} }}"));
                }
            }
            commands.extend([
                // Some releases listen on all of the host's addresses, and other hosts may know the
                // registered name by any of them. One that the ConfigNode doesn't serve stays closed.
                format!("add rule {table} local socket wildcard 1 add @{set} {{ {ip} daddr }}"),
                format!("add rule {table} local {ip} daddr @{set} jump ours"),
            ]);
        }
        commands
    }
}

/// Only a connection's first packet counts. The kernel repeats later ones after the shim has ended.
fn renewal(mark: u32, length: Duration) -> String {
    let ms = length.as_millis();
    format!("meta mark {mark:#x} tcp flags & syn != 0 update @lease {{ tcp dport timeout {ms}ms }}")
}

/// The names that `nft` has for its IP version, and for that version's addresses.
fn family(address: SocketAddr) -> (&'static str, &'static str) {
    match address {
        SocketAddr::V4(_) => ("ip", "ipv4_addr"),
        SocketAddr::V6(_) => ("ip6", "ipv6_addr"),
    }
}
