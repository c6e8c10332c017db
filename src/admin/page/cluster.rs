//! The top of the page: the gate, the leader, the nodes, and what is wrong with them.

use maud::{Markup, html};

use super::{prose, text};
use crate::iotdb::Way;
use crate::leader::{Front, NodeStatus, Status};
use crate::proxy::Stray;
use crate::wire::LegacyCalendar;

const STRAYS_MAX: usize = 10;

/// `has_answer` says whether a leader has just answered.
pub(super) fn render(
    status: &Status,
    has_answer: bool,
    months: LegacyCalendar,
    strays: &[Stray],
) -> Markup {
    let notice = |tone: &str, lead: &str, cause: &Option<String>| {
        html! { @if let Some(cause) = cause { p.notice.(tone) { b { (lead) } " " (prose(cause)) } } }
    };
    html! {
        section aria-label="Cluster" {
            div.tiles {
                (gate(status, has_answer, months))
                (leader(status, has_answer))
                (nodes("ConfigNodes", &status.config_nodes, status))
                (nodes("DataNodes", &status.data_nodes, status))
            }
            div {
                (notice("bad", "The cluster doesn't answer:", &status.discovery_error))
                (notice("bad", "No DataNode is running:", &(!has_data_node(status)).then(|| "no CQ can run".to_owned())))
                (notice("bad", "The catalog can't be used:", &status.catalog_error))
                (notice("warn", "A replica is behind:", &status.replica_lag()))
                (notice("warn", "The gate is closed:", &status.gate_cause))
                @for Stray { id, kind } in strays.iter().take(STRAYS_MAX) {
                    p.notice.warn.stray {
                        b { "Stray CQ " (text(id)) } " " (prose(&format!("{kind}; {}.", kind.remedy(status.iotdb_release()))))
                    }
                }
                @if strays.len() > STRAYS_MAX {
                    p.notice.warn { code { "cq-shim doctor" } " names all " (strays.len()) " strays." }
                }
            }
            details.cluster {
                summary { "Nodes and settings" }
                div.card { (node_table(status)) (settings(status)) }
            }
        }
    }
}

fn tile(name: &str, tone: &str, value: &str, note: &str) -> Markup {
    html! { div.card.tile.(tone) { h2 { (name) } p.value { (value) } p.quiet { (note) } } }
}

/// The gravest trouble of the cluster, for a tab's title.
pub(super) fn trouble(status: &Status, has_answer: bool) -> Option<&'static str> {
    let all = [
        (status.discovery_error.is_some(), "no cluster"),
        (!has_answer, "no leader"),
        (status.catalog_error.is_some(), "no catalog"),
        (!has_data_node(status), "no DataNode"),
    ];
    all.into_iter()
        .find_map(|(is_so, trouble)| is_so.then_some(trouble))
}

fn has_data_node(status: &Status) -> bool {
    status.discovery_error.is_some()
        || status
            .data_nodes
            .iter()
            .any(|node| node.status.is_running())
}

fn gate(status: &Status, has_answer: bool, months: LegacyCalendar) -> Markup {
    match status.gate_open {
        _ if months == LegacyCalendar::Reject => {
            tile("Gate", "warn", "Set to reject", "Calendar CQs are refused")
        }
        _ if months == LegacyCalendar::Fixed => {
            tile("Gate", "warn", "Set to fixed", "New CQs get 30-day months")
        }
        true if !has_answer
            || status.discovery_error.is_some()
            || (status.leading && status.catalog_error.is_some()) =>
        {
            tile("Gate", "bad", "Blocked", "Calendar CQs are refused")
        }
        true => tile("Gate", "good", "Open", "Calendar CQs are accepted"),
        false => tile("Gate", "warn", "Closed", "Calendar CQs are refused"),
    }
}

fn leader(status: &Status, has_answer: bool) -> Markup {
    let at = (status.leader.as_ref()).map(|leader| format!("At {leader}"));
    let at = at.unwrap_or_default();
    match status.cq_count {
        None => tile("Leader", "bad", "None", "Runs are waiting"),
        Some(_) if !has_answer => tile("Leader", "bad", "No answer", &at),
        Some(_) if status.leading => tile("Leader", "good", "This shim", &at),
        Some(_) => tile("Leader", "good", "Another shim", &at),
    }
}

fn nodes(name: &str, nodes: &[NodeStatus], status: &Status) -> Markup {
    if nodes.is_empty() {
        return tile(name, "bad", "None known", "The cluster has named none");
    }
    let running = nodes.iter().filter(|node| node.status.is_running()).count();
    let value = format!("{running} of {}", nodes.len());
    match running {
        _ if status.discovery_error.is_some() => {
            tile(name, "warn", &value, "Running when last seen")
        }
        0 => tile(name, "bad", &value, "Running"),
        _ if running < nodes.len() => tile(name, "warn", &value, "Running"),
        _ => tile(name, "good", &value, "Running"),
    }
}

fn node_table(status: &Status) -> Markup {
    let kinds = [
        ("ConfigNode", &status.config_nodes),
        ("DataNode", &status.data_nodes),
    ];
    html! {
        div.scroll tabindex="0" { table {
            thead { tr { th { "Node" } th { "Endpoint" } th { "Status" } th { "Version" } th { "In front" } } }
            tbody {
                @for (kind, nodes) in kinds { @for node in nodes {
                    tr {
                        td { (kind) }
                        td { (node.endpoint) }
                        td { (text(&node.status.to_string())) }
                        td { (text(node.version.as_deref().unwrap_or_default())) }
                        td { @match node.front {
                            Some(Front::ThisShim) => "this shim",
                            Some(Front::OtherShim) => "another shim",
                            Some(Front::NoShim) => "no shim",
                            Some(Front::Unreachable) => "nothing answers",
                            None => "",
                        } }
                    }
                } }
            }
        } }
    }
}

fn settings(status: &Status) -> Markup {
    let version = status.zone_version.as_deref().unwrap_or_default();
    let upstream = match status.way {
        Way::ConfigNode => "Upstream",
        Way::Login => "Client of",
    };
    let settings = [
        ("Mode", Some(status.mode.clone())),
        (upstream, Some(status.upstream.to_string())),
        ("Protocol", status.protocol.clone()),
        (
            "Precision",
            status.precision.map(|precision| precision.to_string()),
        ),
        (
            "Zone data",
            Some(format!("{} {version}", status.zone_source)),
        ),
        ("Cluster", status.cluster_id.clone()),
        ("Catalog", status.catalog_id.clone()),
    ];
    html! {
        dl.facts { @for (name, value) in settings {
            div { dt { (name) } dd { (text(value.as_deref().unwrap_or("unknown"))) } }
        } }
    }
}
