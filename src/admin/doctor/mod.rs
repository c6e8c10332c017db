//! Checks a running shim and its cluster.

mod finding;
mod login;
mod sql_port;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

pub use self::finding::Verdict;
use self::finding::{Check, Finding, accepts, check, fail, some_of};
use super::{Client, words};
use crate::calendar::{Precision, Zone};
use crate::engine::{CqStatus, Edge, Health};
use crate::iotdb::{Release, Way};
use crate::leader::{Front, Mode, NodeStatus, Status};
use crate::proxy::Stray;
use crate::store::{LogUsage, read_offline};

/// What `handback` allows for.
const SKEW_MS_MAX: u64 = 2_000;

/// A replica that has been behind for longer is taken to be stuck.
const REPLICA_LAG_MS_MAX: u64 = 600_000;

/// Every check, for the shim that runs on `data_dir`.
pub fn examine(data_dir: &Path) -> Vec<Check> {
    let reached = Client::open(data_dir).and_then(|client| Ok((client.status()?, client)));
    let (status, client) = match reached {
        Ok(reached) => reached,
        Err(error) => {
            let remedy = "start `cq-shim serve`, and give doctor the same --data-dir";
            return vec![check("shim", fail(error, remedy))];
        }
    };
    let leaderless = || Finding::Skip("unknown until a shim leads".to_owned());
    let unasked = |error| fail(error, "fix the failures above, and see the shim's log");
    let (strays, list) = if status.leading || status.leader.is_some() {
        let found = client.strays();
        (
            found.map_or_else(unasked, |found| strays(&found, status.iotdb_release())),
            Some(client.list()),
        )
    } else {
        (leaderless(), None)
    };
    let log = match list {
        Some(_) => client.log_usage().map_or_else(unasked, change_log),
        None => leaderless(),
    };
    let listed = list.iter().flatten().flatten();
    let login = client
        .login()
        .map_or_else(unasked, |own| login::login(&own, status.way, listed));
    let cqs = list.map_or_else(leaderless, |list| {
        list.map_or_else(unasked, |list| cqs(&list))
    });
    let today = Zone::utc().format(Precision::Ms.timestamp(SystemTime::now()), Precision::Ms);
    vec![
        check(
            "shim",
            Finding::Ok(format!("release {}, mode {}", status.release, status.mode)),
        ),
        check("endpoint", endpoint(&status)),
        check("confignodes", config_nodes(&status)),
        check("datanodes", data_nodes(&status)),
        check("replicas", replicas(&status)),
        check("release", release(&status)),
        check("sql-port", sql_port::sql_port(&status, data_dir)),
        check("gate", gate(&status)),
        check("precision", precision(&status)),
        check("clocks", clocks(&status.config_nodes)),
        check(
            "zone-data",
            zone_data(&status.zone_source, status.zone_version.as_deref(), &today),
        ),
        check("store", store(&status, data_dir)),
        check("change-log", log),
        check("login", login),
        check("strays", strays),
        check("cqs", cqs),
    ]
}

fn endpoint(status: &Status) -> Finding {
    if status.way == Way::Login {
        return match &status.discovery_error {
            Some(error) => fail(
                error,
                "start IoTDB, and check --connect, --iotdb-ca and the login",
            ),
            None if status.precision.is_none() => unknown(),
            None => Finding::Ok(format!("an ordinary client of {}", status.upstream)),
        };
    }
    let remedy = "run the shim with --intercept, or move the ConfigNode with `cq-shim install` \
                  and listen on its registered endpoint";
    let mut nodes = status.config_nodes.iter();
    match (
        nodes.find(|node| node.front == Some(Front::ThisShim)),
        &status.registered,
    ) {
        (Some(node), _) => Finding::Ok(format!(
            "this shim answers at the registered {}",
            node.endpoint
        )),
        _ if status.config_nodes.is_empty() => unknown(),
        (None, Some(own)) => fail(
            format!("DataNodes go to {own}, where this shim doesn't answer"),
            remedy,
        ),
        (None, None) => fail(
            "this shim answers at no ConfigNode's registered endpoint",
            remedy,
        ),
    }
}

fn config_nodes(status: &Status) -> Finding {
    if status.way == Way::Login {
        return nodes(&status.config_nodes, status.way, |_| true);
    }
    if let Some(error) = &status.discovery_error {
        return fail(error, "start the ConfigNodes, and check --upstream");
    }
    if !accepts(&status.upstream) {
        let finding = format!(
            "this shim's own, at {}, takes no connection",
            status.upstream
        );
        return fail(finding, "start it, and check --upstream");
    }
    nodes(&status.config_nodes, status.way, |node| {
        node.front != Some(Front::Unreachable)
    })
}

fn data_nodes(status: &Status) -> Finding {
    match status.precision {
        None => unknown(),
        Some(_) if status.data_nodes.is_empty() => fail("none is registered", "start a DataNode"),
        Some(_) => nodes(&status.data_nodes, status.way, |node| {
            accepts(&node.endpoint)
        }),
    }
}

fn nodes(nodes: &[NodeStatus], way: Way, reachable: impl Fn(&NodeStatus) -> bool) -> Finding {
    let troubled = nodes
        .iter()
        .filter_map(|node| match node.status.is_running() {
            true if way == Way::Login || reachable(node) => None,
            true => Some(format!("{} can't be reached from this host", node.endpoint)),
            false => Some(format!("{} is {}", node.endpoint, node.status)),
        });
    let (state, remedy) = match way {
        Way::ConfigNode => (
            "Running and reachable",
            "start the node, and let this host reach its internal port",
        ),
        Way::Login => ("Running", "start the node"),
    };
    if let Some(troubled) = some_of(troubled) {
        return fail(troubled, remedy);
    }
    let versions: BTreeSet<_> = nodes
        .iter()
        .map(|node| node.version.as_deref().unwrap_or("unknown"))
        .collect();
    match some_of(versions.into_iter().map(str::to_owned)) {
        Some(versions) => Finding::Ok(format!("{} {state}, version {versions}", nodes.len())),
        None => unknown(),
    }
}

fn replicas(status: &Status) -> Finding {
    match (status.replica_lag(), &status.replica_error) {
        (Some(lag), _) if status.replica_lag_ms > REPLICA_LAG_MS_MAX => fail(
            lag,
            "the lag doesn't clear: check the network between the DataNodes' data consensus ports, and their logs",
        ),
        (Some(lag), _) => Finding::Warn(
            lag,
            "wait; new rows are provisional until it has caught up".to_owned(),
        ),
        (None, _) if status.precision.is_none() || status.discovery_error.is_some() => unknown(),
        (None, Some(error)) => fail(
            format!("a lag would go unnoticed: {error}"),
            match status.way {
                Way::ConfigNode => {
                    "let this host reach each DataNode's dn_data_region_consensus_port"
                }
                Way::Login => "fix that cause",
            },
        ),
        (None, None) => Finding::Ok("none is behind".to_owned()),
    }
}

fn release(status: &Status) -> Finding {
    let remedy = "upgrade IoTDB to 1.3.3 or later".to_owned();
    let ttls = "the shim can't read this IoTDB's TTLs, so a late run may write a partial figure";
    match status.iotdb_release() {
        _ if status.config_nodes.is_empty() => unknown(),
        release if !release.lists_users() => Finding::Warn(
            format!("{ttls}; nor its privileges, so a CQ may read what its owner may not"),
            remedy,
        ),
        release if !release.lists_ttls() => Finding::Warn(ttls.to_owned(), remedy),
        _ => Finding::Ok("the shim can read its TTLs and privileges".to_owned()),
    }
}

fn gate(status: &Status) -> Finding {
    match &status.gate_cause {
        None => Finding::Ok("open".to_owned()),
        Some(_) if status.precision.is_none() => unknown(),
        Some(cause)
            if status.config_nodes.len() == 1 && matches!(endpoint(status), Finding::Fail(..)) =>
        {
            fail(cause, "fix the endpoint, as above")
        }
        Some(cause) => fail(
            cause,
            "put a shim in front of every ConfigNode, all with the same --owner or --etcd",
        ),
    }
}

fn precision(status: &Status) -> Finding {
    match (status.precision, &status.protocol) {
        (Some(precision), Some(protocol)) => {
            Finding::Ok(format!("{precision}, {protocol} protocol"))
        }
        _ => unknown(),
    }
}

/// IoTDB tells no node's clock, so only the hosts of other shims can be compared.
fn clocks(config_nodes: &[NodeStatus]) -> Finding {
    let skews = config_nodes
        .iter()
        .filter_map(|node| Some((node.skew_ms?.unsigned_abs(), &node.endpoint)));
    match skews.max() {
        None => Finding::Skip("no other shim to compare with".to_owned()),
        Some((skew_ms, _)) if skew_ms <= SKEW_MS_MAX => {
            Finding::Ok(format!("the shims agree within {skew_ms} ms"))
        }
        Some((skew_ms, at)) => fail(
            format!("the clock at {at} is {skew_ms} ms from this one"),
            "run NTP on every host",
        ),
    }
}

/// A version begins with its year, and there is a release every year.
fn zone_data(source: &str, version: Option<&str>, today: &str) -> Finding {
    let year = |text: &str| text.get(..4)?.parse::<i32>().ok();
    let remedy = "update the host's tzdata package, and restart the shim".to_owned();
    let Some((version, age)) = version.and_then(|v| Some((v, year(today)? - year(v)?))) else {
        return Finding::Warn(format!("{source}, of unknown version"), remedy);
    };
    match age {
        ..=0 => Finding::Ok(format!("{source}, version {version}, of this year")),
        1 => Finding::Ok(format!("{source}, version {version}, of last year")),
        _ => Finding::Warn(
            format!("{source}, version {version}, {age} years old"),
            remedy,
        ),
    }
}

fn store(status: &Status, data_dir: &Path) -> Finding {
    if let Some(error) = &status.catalog_error {
        return fail(
            error,
            "fix that cause; runs wait meanwhile, and then catch up by their policy",
        );
    }
    let kept_elsewhere = !status.leading || status.mode == Mode::Etcd.to_string();
    if kept_elsewhere
        && let Ok(Some((_, left))) = read_offline(data_dir)
        && !left.entries.is_empty()
    {
        return fail(
            format!(
                "this data directory's catalog.sqlite holds {} CQ(s), and is not the catalog in use",
                left.entries.len()
            ),
            "with this shim stopped, `snapshot export` them; import them on the leader if it lacks them, and move catalog.sqlite* away",
        );
    }
    let catalog = status.catalog_id.as_deref().unwrap_or("unknown");
    let leader = match &status.leader {
        Some(leader) if !status.leading => format!("the shim at {leader}"),
        _ => "this shim".to_owned(),
    };
    Finding::Ok(format!("catalog {catalog}, led by {leader}"))
}

fn change_log(usage: LogUsage) -> Finding {
    let size = words::log_usage(usage);
    match usage.bytes > usage.bytes_max / 2 {
        false => Finding::Ok(size),
        true => Finding::Warn(
            format!("{size}; when it is full, no stored figure is corrected"),
            "save old changes with `cq-shim changes`, and remove them with `cq-shim trim-changes`"
                .to_owned(),
        ),
    }
}

fn strays(strays: &[Stray], release: Release) -> Finding {
    let remedies: BTreeSet<_> = strays
        .iter()
        .map(|stray| stray.kind.remedy(release))
        .collect();
    match some_of(
        strays
            .iter()
            .map(|stray| format!("{:?} {}", stray.id, stray.kind)),
    ) {
        None => Finding::Ok("none".to_owned()),
        Some(found) => Finding::Fail(found, Vec::from_iter(remedies).join("; or ")),
    }
}

fn cqs(cqs: &[CqStatus]) -> Finding {
    let unwell = Vec::from_iter(
        cqs.iter()
            .filter_map(|cq| Some((cq, Edge::CommandLine.remark(cq)?))),
    );
    let named =
        (unwell.iter()).map(|(cq, why)| format!("{:?} is {} ({why})", cq.id, cq.health.name()));
    if let Some(found) = some_of(named) {
        // One window may well take a while; a second that is due shows that the CQ can't keep up.
        let is_only_slow = |cq: &CqStatus| {
            matches!(cq.health, Health::Behind | Health::Waiting)
                && cq.due <= 1
                && cq.gone.is_empty()
                && cq.waits_for_gap.is_none()
        };
        let remedy = "see `cq-shim list`; if a CQ can't keep up, raise --concurrency";
        return match unwell.iter().all(|(cq, _)| is_only_slow(cq)) {
            true => Finding::Warn(found, remedy.to_owned()),
            false => fail(found, remedy),
        };
    }
    // With different queries they are at risk. With the same one they may still differ in zone or schedule.
    let shared = cqs.iter().filter_map(|cq| {
        let other = cq.shares_target_with.as_ref()?;
        Some(format!(
            "{:?} writes a series that {other:?} may write too",
            cq.id
        ))
    });
    if let Some(found) = some_of(shared) {
        return Finding::Warn(
            found,
            "give each CQ a target of its own, or one overwrites the other's rows".to_owned(),
        );
    }
    let running = cqs.iter().filter(|cq| cq.state.runs()).count();
    Finding::Ok(format!("{running} on time, {} paused", cqs.len() - running))
}

fn unknown() -> Finding {
    Finding::Skip("unknown until the cluster answers".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zone_data_is_judged_by_its_year() {
        let verdict = |version| check("", zone_data("host", version, "2027-01-01")).verdict;
        assert_eq!(verdict(Some("2027a")), Verdict::Ok);
        assert_eq!(verdict(Some("2026f")), Verdict::Ok);
        assert_eq!(verdict(Some("2025b")), Verdict::Warn);
        assert_eq!(verdict(None), Verdict::Warn);
    }

    #[test]
    fn skew_counts_in_both_directions() {
        let verdict = |skew_ms| {
            let node = NodeStatus {
                endpoint: "127.0.0.1:1".parse().unwrap(),
                status: "Running".into(),
                version: None,
                client: None,
                front: Some(Front::OtherShim),
                skew_ms,
            };
            check("", clocks(&[node])).verdict
        };
        assert_eq!(verdict(Some(-2_000)), Verdict::Ok);
        assert_eq!(verdict(Some(-2_001)), Verdict::Fail);
        assert_eq!(verdict(Some(2_001)), Verdict::Fail);
        assert_eq!(verdict(None), Verdict::Skip);
    }
}
