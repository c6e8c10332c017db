//! Takes a request to the leading shim, which may be this one, and serves it there.

use std::sync::PoisonError;
use std::time::Duration;

use futures_util::FutureExt;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::candidate::pass;
use super::term::Standing;
use super::{Leader, View};
use crate::engine::{Needs, Refusal, Reply, Request};
use crate::iotdb::within;
use crate::snapshot;
use crate::wire::{Endpoint, PeerCqShimSubmitArgs};

/// Long enough for an election or a supervisor's restart, and well within a DataNode's patience.
const LEADER_WAIT: Duration = Duration::from_secs(8);
const LEADER_RETRY_PAUSE: Duration = Duration::from_millis(100);
const STATEMENT_LIMIT: Duration = Duration::from_secs(6);
/// The leader may have to wait for a ConfigNode that is warming up.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);
/// One window's query may take as long as its run.
const VERIFY_LIMIT: Duration = Duration::from_secs(3_600);
const READ_LIMIT: Duration = Duration::from_secs(30);
/// A longer request goes in parts, so that each fits the port's limit for a call.
const PART_BYTES: usize = 3 << 20;

impl Leader {
    /// Waits through a change of leader, unless it is for a listing, which had better fail at once.
    pub async fn submit<T: TryFrom<Reply>>(&self, request: Request) -> Result<T, Refusal> {
        let is_listing = matches!(
            request,
            Request::List
                | Request::Find(_)
                | Request::DueClosings(_)
                | Request::History(_)
                | Request::Overview(_)
                | Request::Details(_)
                | Request::States(_)
                | Request::NoteStock(_)
                | Request::NoteStop(_)
        );
        let deadline = Instant::now() + LEADER_WAIT;
        let reply = loop {
            let cause = match self.submit_once(&request).await {
                Err(Refusal::NotLeading(cause)) if !is_listing => cause,
                reply => break reply?,
            };
            // The DataNode's own retry reaches the next process, or another ConfigNode.
            if matches!(*self.standing.borrow(), Standing::Stopped) {
                return Err(Refusal::NotLeading("this cq-shim is stopping".to_owned()));
            }
            let is_hopeless = self.peers.read(View::keeps_sqlite) && self.failure().is_some();
            if is_hopeless || Instant::now() >= deadline {
                return Err(Refusal::Unavailable(cause));
            }
            self.peers.greet_soon();
            sleep(LEADER_RETRY_PAUSE).await;
        };
        let mistaken =
            |_| Refusal::Unavailable("the leader gave the wrong kind of reply".to_owned());
        reply.try_into().map_err(mistaken)
    }

    async fn submit_once(&self, request: &Request) -> Result<Reply, Refusal> {
        if let Some(engine) = self.engine() {
            return engine.submit(request.clone()).await;
        }
        if let Some(cause) = self.peers.read(View::mixed_releases) {
            return Err(Refusal::Unavailable(cause));
        }
        let leader = self.peers.read(|view| {
            let leader = view.leading_peer()?;
            let elected = view
                .elected
                .as_ref()
                .filter(|one| one.endpoint.as_ref() == Some(leader));
            let secret = elected.and_then(|one| one.secret.as_deref());
            Some((leader.clone(), pass(view.catalog_id()?, secret)))
        });
        let reply = match leader {
            Some((leader, pass)) => self.forward(request, &leader, pass).await,
            None => Err(Refusal::NotLeading(self.why_no_leader())),
        };
        // While shims go in and come out, SHOW and DROP work as on stock.
        match (reply, request) {
            (Err(Refusal::NotLeading(_)), Request::Show)
                if self.peers.read(View::catalog_is_empty) =>
            {
                Ok(Reply::Listed(Box::default()))
            }
            (Err(Refusal::NotLeading(_)), Request::Drop(id))
                if self.peers.read(View::catalog_is_empty) =>
            {
                Err(Refusal::NoSuchCq(id.clone()))
            }
            (reply, _) => reply,
        }
    }

    async fn forward(
        &self,
        request: &Request,
        leader: &Endpoint,
        pass: String,
    ) -> Result<Reply, Refusal> {
        let note_addition = || {
            if matches!(request, Request::Create(_) | Request::Insert(_)) {
                self.peers.expect_addition();
            }
        };
        note_addition();
        let limit = match request {
            Request::Create(_) | Request::Drop(_) => STATEMENT_LIMIT,
            Request::Verify(_) => VERIFY_LIMIT,
            _ if request.needs() == Needs::Nothing => READ_LIMIT,
            _ => COMMAND_LIMIT,
        };
        let json = serde_json::to_vec(request).map_err(Refusal::invalid)?;
        let call = self.peers.cluster.directory().call(leader, |client| {
            let mut args = PeerCqShimSubmitArgs {
                pass,
                request_id: Uuid::new_v4().to_string(),
                total_bytes: json.len() as i64,
                part: Vec::new(),
            };
            async move {
                let mut parts = json.chunks(PART_BYTES).peekable();
                loop {
                    args.part = parts.next().unwrap_or_default().to_vec();
                    let reply = client.submit(&args).await?;
                    if parts.peek().is_none() || !reply.status.is_success() {
                        return Ok(reply);
                    }
                }
            }
            .boxed()
        });
        let elsewhere = |cause| Refusal::NotLeading(format!("the shim at {leader}: {cause}"));
        // A long list takes its time, but only from a leader that still answers greetings.
        let fell_silent = async {
            sleep(STATEMENT_LIMIT).await;
            let is_gone = |view: &View| (view.leading_peer() != Some(leader)).then_some(());
            self.peers.wait_for(is_gone).await;
        };
        let reply = tokio::select! {
            reply = within(limit, call) => reply.map_err(|error| error.to_string()),
            () = fell_silent, if matches!(request, Request::Show | Request::Verify(_)) => Err("no answer".to_owned()),
        };
        // A greeting may have overtaken it, and found the catalog still empty.
        note_addition();
        let reply = reply.map_err(elsewhere)?;
        let json = reply
            .json
            .ok_or_else(|| elsewhere(reply.status.to_string()))?;
        match serde_json::from_str(&json) {
            Ok(Err(Refusal::NotLeading(cause))) => Err(elsewhere(cause)),
            Ok(reply) => reply,
            Err(cause) => Err(Refusal::Unavailable(format!(
                "the leading shim's reply can't be read: {cause}"
            ))),
        }
    }

    /// Serves a part of a peer's request, and gives the reply as JSON after the last.
    ///
    /// A peer's request is never forwarded, so it can't go round in circles.
    pub async fn serve_peer(&self, call: PeerCqShimSubmitArgs) -> Result<Option<String>, Refusal> {
        let secret = self.peers.secret.as_deref();
        let own = self
            .peers
            .read(|view| Some(pass(view.catalog_id()?, secret)));
        let is_ours = own.is_some_and(|own| own.as_bytes().ct_eq(call.pass.as_bytes()).into());
        let engine = self.engine().filter(|_| is_ours);
        let engine =
            engine.ok_or_else(|| Refusal::NotLeading("it doesn't lead that catalog".to_owned()))?;
        let Some(json) = self.join_parts(call)? else {
            return Ok(None);
        };
        let reply = match serde_json::from_slice(&json) {
            Ok(request) => engine.submit(request).await,
            Err(cause) => Err(Refusal::Invalid(format!(
                "the leading shim can't read this request: {cause}"
            ))),
        };
        serde_json::to_string(&reply)
            .map(Some)
            .map_err(Refusal::invalid)
    }

    /// One long request is held at a time, and a new one takes the place of one that was left.
    fn join_parts(&self, call: PeerCqShimSubmitArgs) -> Result<Option<Vec<u8>>, Refusal> {
        let total_bytes = usize::try_from(call.total_bytes).unwrap_or(usize::MAX);
        if call.part.len() >= total_bytes {
            return Ok(Some(call.part));
        }
        if total_bytes > 2 * snapshot::FILE_BYTES_MAX {
            return Err(Refusal::invalid("the request is too long"));
        }
        let mut held = self
            .long_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        held.take_if(|(id, _)| *id != call.request_id);
        let (_, json) = held.get_or_insert((call.request_id, Vec::new()));
        json.extend(call.part);
        Ok(held
            .take_if(|(_, json)| json.len() >= total_bytes)
            .map(|(_, json)| json))
    }
}
