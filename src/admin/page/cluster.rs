//! The top of the page: the gate, the leader, the nodes, and what is wrong with them.

use maud::{Markup, html};

use super::text;
use crate::leader::{Front, NodeStatus, Status};

pub(super) fn render(status: &Status, strays: usize) -> Markup {
    let notice = |tone: &str, lead: &str, cause: &Option<String>| {
        html! { @if let Some(cause) = cause { p.notice.(tone) { b { (lead) } " " (text(cause)) } } }
    };
    html! {
        section aria-label="Cluster" {
            div.tiles {
                (gate(status))
                (leader(status))
                (nodes("ConfigNodes", &status.config_nodes, status))
                (nodes("DataNodes", &status.data_nodes, status))
            }
            (notice("bad", "No ConfigNode answers:", &status.discovery_error))
            (notice("bad", "The catalog is in trouble:", &status.catalog_error))
            (notice("warn", "The gate is closed:", &status.gate_cause))
            @if strays > 0 {
                p.notice.warn {
                    b { (strays) " stray " @if strays == 1 { "CQ." } @else { "CQs." } }
                    " " code { "cq-shim doctor" } " names each one and its remedy."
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

fn gate(status: &Status) -> Markup {
    match status.gate_open {
        true => tile("Gate", "good", "Open", "Calendar CQs are accepted"),
        false => tile("Gate", "warn", "Closed", "Calendar CQs are refused"),
    }
}

fn leader(status: &Status) -> Markup {
    let at = (status.leader.as_ref()).map(|leader| format!("At {leader}"));
    let at = at.unwrap_or_default();
    match status.cq_count {
        None => tile("Leader", "bad", "None", "Runs are waiting"),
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
    let settings = [
        ("Mode", Some(status.mode.clone())),
        ("Upstream", Some(status.upstream.to_string())),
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
