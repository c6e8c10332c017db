//! What a check finds, and what the checks share.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use serde::Serialize;

use crate::wire::Endpoint;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const NAMED_MAX: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warn,
    Fail,
    /// It can't be told from here.
    Skip,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub finding: String,
    pub remedy: Option<String>,
}

pub(super) enum Finding {
    Ok(String),
    Skip(String),
    /// What is wrong, and its remedy.
    Warn(String, String),
    Fail(String, String),
}

pub(super) fn fail(finding: impl ToString, remedy: &str) -> Finding {
    Finding::Fail(finding.to_string(), remedy.to_owned())
}

pub(super) fn check(name: &'static str, finding: Finding) -> Check {
    let (verdict, finding, remedy) = match finding {
        Finding::Ok(finding) => (Verdict::Ok, finding, None),
        Finding::Skip(finding) => (Verdict::Skip, finding, None),
        Finding::Warn(finding, remedy) => (Verdict::Warn, finding, Some(remedy)),
        Finding::Fail(finding, remedy) => (Verdict::Fail, finding, Some(remedy)),
    };
    Check {
        name,
        verdict,
        finding,
        remedy,
    }
}

/// The first few of `items` on one line, or `None` if there are none.
pub(super) fn some_of(mut items: impl Iterator<Item = String>) -> Option<String> {
    let mut named: Vec<_> = items.by_ref().take(NAMED_MAX).collect();
    named.extend(
        Some(items.count())
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more")),
    );
    (!named.is_empty()).then(|| named.join(", "))
}

pub(super) fn accepts(endpoint: &Endpoint) -> bool {
    connect(endpoint).is_some()
}

pub(super) fn connect(endpoint: &Endpoint) -> Option<TcpStream> {
    let addresses = (endpoint.host.as_str(), endpoint.port).to_socket_addrs();
    let mut addresses = addresses.into_iter().flatten();
    addresses.find_map(|address| TcpStream::connect_timeout(&address, CONNECT_LIMIT).ok())
}
