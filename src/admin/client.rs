//! A blocking client for the shim that runs on a data directory.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::typestate::{WithBody, WithoutBody};
use ureq::{Agent, AsSendBody, Body, BodyReader, RequestBuilder};

use super::backfill::Undo;
use super::contact::{Contact, read_token};
use super::login::LoginStatus;
use super::problem::Problem;
use super::routes::Imported;
use crate::engine::{
    Acknowledge, BackfillEvent, BackfillPlan, BackfillRequest, Changes, ChangesQuery, Close,
    CqHistory, CqStatus, Filter, Finality, FinalityQuery, Neighbours, OneCq, Query, Reopen, Resume,
    Set, Settle, Settling, TrimLog, Verified, Verify,
};
use crate::leader::Status;
use crate::proxy::{Stray, Transfer};
use crate::snapshot::Format;
use crate::store::{LogUsage, Trimmed};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// For reads. A change takes as long as it takes: the shim bounds each of its steps.
const READ_LIMIT: Duration = Duration::from_secs(40);
/// An export may have a change log of hundreds of megabytes.
const EXPORT_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no cq-shim is running on the data directory {0:?}")]
    NotRunning(PathBuf),
    #[error("can't read the data directory {0:?}: {1}; run this as the shim's user")]
    Unreadable(PathBuf, io::Error),
    #[error("lost contact with the shim: {0}")]
    Lost(String),
    #[error("{0}")]
    Refused(String),
}

pub struct Client {
    agent: Agent,
    address: SocketAddr,
    authorization: String,
    data_dir: PathBuf,
}

impl Client {
    pub fn open(data_dir: &Path) -> Result<Self, ClientError> {
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::NotFound => ClientError::NotRunning(data_dir.to_owned()),
            _ => ClientError::Unreadable(data_dir.to_owned(), error),
        };
        let mut address = Contact::read(data_dir).map_err(failed)?.admin;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        // The shim is on this host, and its token must not go to a proxy from the environment.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_LIMIT));
        Ok(Self {
            agent: config.build().into(),
            address,
            authorization: format!("Bearer {}", read_token(data_dir).map_err(failed)?),
            data_dir: data_dir.to_owned(),
        })
    }

    pub fn status(&self) -> Result<Status, ClientError> {
        self.json(self.get("status").call())
    }

    pub fn list(&self) -> Result<Vec<CqStatus>, ClientError> {
        self.json(self.get("cqs").call())
    }

    pub fn find(&self, filter: &Filter) -> Result<Vec<CqStatus>, ClientError> {
        let like = filter.like.as_deref().map(|like| ("like", like));
        let health = filter.health.map(|health| ("health", health.name()));
        self.json(
            self.get("cqs")
                .query_pairs(like.into_iter().chain(health))
                .call(),
        )
    }

    pub fn strays(&self) -> Result<Vec<Stray>, ClientError> {
        self.json(self.get("strays").call())
    }

    pub fn history(&self, id: &str) -> Result<CqHistory, ClientError> {
        self.json(self.get("history").query("id", id).call())
    }

    pub fn pause(&self, id: &str) -> Result<CqStatus, ClientError> {
        self.command("pause", &OneCq { id: id.to_owned() })
    }

    pub fn resume(&self, request: &Resume) -> Result<CqStatus, ClientError> {
        self.command("resume", request)
    }

    pub fn set(&self, request: &Set) -> Result<CqStatus, ClientError> {
        self.command("set", request)
    }

    pub fn acknowledge(&self, request: &Acknowledge) -> Result<CqStatus, ClientError> {
        self.command("acknowledge", request)
    }

    pub fn close(&self, request: &Close) -> Result<CqStatus, ClientError> {
        self.command("close", request)
    }

    pub fn reopen(&self, request: &Reopen) -> Result<CqStatus, ClientError> {
        self.command("reopen", request)
    }

    pub fn finality(&self, query: &FinalityQuery) -> Result<Finality, ClientError> {
        self.command("final", query)
    }

    pub fn plan_verify(&self, request: &Verify) -> Result<Vec<Verify>, ClientError> {
        self.command("verify/plan", request)
    }

    pub fn neighbours(&self, query: &Query) -> Result<Neighbours, ClientError> {
        self.command("neighbours", query)
    }

    pub fn login(&self) -> Result<LoginStatus, ClientError> {
        self.json(self.get("login").call())
    }

    pub fn verify(&self, request: &Verify) -> Result<Verified, ClientError> {
        self.command("verify", request)
    }

    pub fn settle(&self, request: &Settle) -> Result<Settling, ClientError> {
        self.command("settle", request)
    }

    pub fn changes(&self, query: &ChangesQuery) -> Result<Changes, ClientError> {
        self.command("changes", query)
    }

    pub fn trim_changes(&self, request: &TrimLog) -> Result<Trimmed, ClientError> {
        self.command("changes/trim", request)
    }

    pub fn log_usage(&self) -> Result<LogUsage, ClientError> {
        self.json(self.get("changes/usage").call())
    }

    pub fn plan_backfill(&self, request: BackfillRequest) -> Result<BackfillPlan, ClientError> {
        self.command("backfill/plan", &request)
    }

    pub fn cancel_backfill(&self, id: &str) -> Result<CqStatus, ClientError> {
        let id = id.to_owned();
        self.command("backfill/cancel", &OneCq { id })
    }

    /// Returns the last event once every window has succeeded.
    pub fn backfill(
        &self,
        request: &BackfillRequest,
        on_event: impl FnMut(&BackfillEvent),
    ) -> Result<BackfillEvent, ClientError> {
        let broke_off = "the backfill goes on once a shim leads; the same command follows it again";
        self.follow("backfill", request, broke_off, on_event)
    }

    /// Returns the last event once every value is back.
    pub fn undo(
        &self,
        request: &Undo,
        on_event: impl FnMut(&BackfillEvent),
    ) -> Result<BackfillEvent, ClientError> {
        let broke_off = "the undo goes on once a shim leads; `cq-shim list` shows how far it is";
        self.follow("undo", request, broke_off, on_event)
    }

    pub fn adopt(
        &self,
        snapshot: impl AsSendBody,
        only: &[String],
    ) -> Result<Vec<Transfer>, ClientError> {
        self.json(self.post("adopt", only).send(snapshot))
    }

    pub fn handback(&self, only: &[String]) -> Result<Vec<Transfer>, ClientError> {
        self.json(self.post("handback", only).send_empty())
    }

    pub fn import(&self, snapshot: impl AsSendBody) -> Result<usize, ClientError> {
        let reply: Imported = self.json(self.post("snapshot", &[]).send(snapshot))?;
        Ok(reply.imported)
    }

    pub fn export(&self, format: Format) -> Result<BodyReader<'static>, ClientError> {
        let request = self.get("snapshot").query("format", format.to_string());
        let request = request.config().timeout_global(Some(EXPORT_LIMIT)).build();
        Ok(self.body(request.call())?.into_reader())
    }

    fn follow(
        &self,
        route: &str,
        request: &impl Serialize,
        broke_off: &str,
        mut on_event: impl FnMut(&BackfillEvent),
    ) -> Result<BackfillEvent, ClientError> {
        let lines = self
            .body(self.post(route, &[]).send_json(request))?
            .into_reader();
        for event in serde_json::Deserializer::from_reader(lines).into_iter() {
            let event: BackfillEvent = event.map_err(|_| lost(broke_off))?;
            on_event(&event);
            match event.error {
                Some(error) => return Err(ClientError::Refused(error)),
                None if event.done == event.total => return Ok(event),
                None => {}
            }
        }
        Err(lost(broke_off))
    }

    fn command<T: DeserializeOwned>(
        &self,
        route: &str,
        command: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.json(self.post(route, &[]).send_json(command))
    }

    fn get(&self, route: &str) -> RequestBuilder<WithoutBody> {
        let request = self
            .agent
            .get(format!("http://{}/v1/{route}", self.address));
        let request = request.header("Authorization", &self.authorization);
        request.config().timeout_global(Some(READ_LIMIT)).build()
    }

    fn post(&self, route: &str, ids: &[String]) -> RequestBuilder<WithBody> {
        let request = self
            .agent
            .post(format!("http://{}/v1/{route}", self.address));
        let request = request.query_pairs(ids.iter().map(|id| ("id", id)));
        request.header("Authorization", &self.authorization)
    }

    fn json<T: DeserializeOwned>(
        &self,
        sent: Result<Response<Body>, ureq::Error>,
    ) -> Result<T, ClientError> {
        self.body(sent)?
            .into_with_config()
            .read_json()
            .map_err(lost)
    }

    fn body(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Body, ClientError> {
        let (head, mut body) = match sent {
            Ok(response) => response.into_parts(),
            // A shim that was killed leaves its address behind.
            Err(ureq::Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(ClientError::NotRunning(self.data_dir.clone()));
            }
            Err(error) => return Err(lost(error)),
        };
        if head.status.is_success() {
            return Ok(body);
        }
        let problem = body.read_json::<Problem>();
        Err(ClientError::Refused(
            problem.map_or_else(|_| head.status.to_string(), |p| p.error),
        ))
    }
}

fn lost(cause: impl ToString) -> ClientError {
    ClientError::Lost(cause.to_string())
}
