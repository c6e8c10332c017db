//! One connection that stays open to each DataNode. It lasts as long as the node's process.
//!
//! A ConfigNode never reports a quick restart, so this is the only sign of one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::{info, warn};

use super::InternalPorts;
use crate::iotdb::{Directory, Node, within};
use crate::wire::{Client, Dialer, Endpoint, TSStatus, WireError};

/// How long the list of DataNodes waits for the first connection to a new one.
const FIRST_CONNECT_LIMIT: Duration = Duration::from_secs(1);
const PROBE_LIMIT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A link breaks when the node's host has acknowledged nothing for this long.
const SILENCE_MAX: Duration = Duration::from_secs(20);
const QUEUED_FLUSHES_MAX: usize = 16;

/// How a flush on one DataNode ended.
pub enum Flushed {
    Answered(TSStatus),
    /// Nothing listens at the node's port, so it holds no rows in memory.
    Down,
    Failed(WireError),
}

struct Flush {
    databases: Vec<String>,
    reply: oneshot::Sender<Flushed>,
}

/// The handle of the task that keeps a connection. The task ends with its last handle.
#[derive(Clone)]
pub struct Link(mpsc::Sender<Flush>);

impl Link {
    /// The task finishes a flush whose caller has left, so a slow one doesn't cost the connection.
    pub async fn flush(&self, databases: Vec<String>) -> Flushed {
        let (reply, flushed) = oneshot::channel();
        self.0.send(Flush { databases, reply }).await.ok();
        let ended = |_| Flushed::Failed(io::Error::other("the connection was given up").into());
        flushed.await.unwrap_or_else(ended)
    }
}

impl InternalPorts {
    /// Keeps links to just these nodes. Returns when each new one has been tried.
    pub(super) async fn link_to(&self, nodes: &[Node]) {
        let is_listed = |at: &Endpoint| nodes.iter().any(|node| node.internal == *at);
        self.links
            .send_modify(|links| links.retain(|at, _| is_listed(at)));
        let new = nodes
            .iter()
            .filter(|node| !self.links.borrow().contains_key(&node.internal));
        join_all(new.map(|node| self.start_link(node))).await;
    }

    async fn start_link(&self, node: &Node) {
        let endpoint = &node.internal;
        let (link, flushes) = mpsc::channel(QUEUED_FLUSHES_MAX);
        let keeper = Keeper {
            id: node.id,
            endpoint: endpoint.clone(),
            directory: Arc::clone(&self.directory),
            flushes,
        };
        let first = within(FIRST_CONNECT_LIMIT, keeper.connect()).await.ok();
        tokio::spawn(keeper.run(first));
        self.links
            .send_modify(|links| drop(links.insert(endpoint.clone(), Link(link))));
    }
}

struct Keeper {
    id: i32,
    endpoint: Endpoint,
    directory: Arc<Directory>,
    flushes: mpsc::Receiver<Flush>,
}

impl Keeper {
    /// Here and below, `None` means that the last handle is gone.
    async fn run(mut self, first: Option<Client>) -> Option<()> {
        if let Some(client) = first {
            self.serve(client, None).await?;
        }
        loop {
            // A flush tries at once, since the node may be back and may have taken rows.
            let flush = match timeout(RECONNECT_PAUSE, self.flushes.recv()).await {
                Ok(flush) => Some(flush?),
                Err(_) => None,
            };
            match (self.reconnect().await, flush) {
                (Ok(client), flush) => {
                    info!(node = %self.endpoint, "connected to the DataNode");
                    self.directory.count_return(&[self.id]);
                    self.serve(client, flush).await?;
                }
                (Err(error), Some(flush)) if is_down(&error) => {
                    drop(flush.reply.send(Flushed::Down))
                }
                (Err(error), Some(flush)) => drop(flush.reply.send(Flushed::Failed(error))),
                (Err(_), None) => {}
            }
        }
    }

    /// Passes on flushes until the connection ends.
    async fn serve(&mut self, mut client: Client, mut waiting: Option<Flush>) -> Option<()> {
        loop {
            if let Some(flush) = waiting.take().filter(|flush| !flush.reply.is_closed()) {
                let answer = client.flush(&flush.databases).await;
                let flushed = answer.map_or_else(Flushed::Failed, Flushed::Answered);
                if matches!(flushed, Flushed::Failed(_)) && !client.is_open() {
                    self.count_loss();
                    flush.reply.send(flushed).ok();
                    return Some(());
                }
                flush.reply.send(flushed).ok();
            }
            tokio::select! {
                biased;
                () = client.closed() => {
                    self.count_loss();
                    return Some(());
                }
                flush = self.flushes.recv() => waiting = Some(flush?),
            }
        }
    }

    async fn connect(&self) -> Result<Client, WireError> {
        let protocol = self.directory.protocol().map_err(io::Error::other)?;
        let stream = Dialer::default().connect(&self.endpoint).await?;
        limit_silence(&stream)?;
        Ok(Client::new(stream, protocol))
    }

    /// A port forwarder takes connections for a node that is down, so only an answer counts.
    async fn reconnect(&self) -> Result<Client, WireError> {
        let mut client = self.connect().await?;
        within(PROBE_LIMIT, client.probe()).await?;
        Ok(client)
    }

    fn count_loss(&self) {
        warn!(node = %self.endpoint, "lost the connection to the DataNode, which may have restarted");
        self.directory.count_loss([self.id]);
    }
}

pub(super) fn is_down(error: &WireError) -> bool {
    matches!(error, WireError::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Keep-alive finds a host that is gone only while no call waits to be acknowledged.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn limit_silence(stream: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(SILENCE_MAX))?;
    Ok(())
}
