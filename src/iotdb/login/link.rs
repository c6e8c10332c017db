//! One session that stays open on a DataNode. It lasts as long as the node's process.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::cq::Model;
use crate::iotdb::cluster::{Database, FLUSH_LIMIT};
use crate::iotdb::{Session, SessionError};
use crate::wire::code;

/// A load balancer closes a connection that is idle.
const KEEP_ALIVE_PAUSE: Duration = Duration::from_secs(3);
const QUEUED_FLUSHES_MAX: usize = 16;

struct Flush {
    databases: Vec<Database>,
    reply: oneshot::Sender<Result<bool, SessionError>>,
}

/// The handle of the task that keeps the session. The task ends with its last handle.
#[derive(Clone)]
pub(super) struct Link(mpsc::Sender<Flush>);

impl Link {
    pub fn keep(session: Session) -> Self {
        let (link, flushes) = mpsc::channel(QUEUED_FLUSHES_MAX);
        tokio::spawn(serve(session, flushes));
        Self(link)
    }

    pub fn is_broken(&self) -> bool {
        self.0.is_closed()
    }

    /// Returns whether the node is ReadOnly afterwards. The task finishes a flush whose caller
    /// has left, so a slow one doesn't cost the session.
    pub async fn flush(&self, databases: Vec<Database>) -> Result<bool, String> {
        let (reply, flushed) = oneshot::channel();
        self.0.send(Flush { databases, reply }).await.ok();
        let flushed = flushed.await.map_err(|_| "its session has ended")?;
        flushed.map_err(|error| error.to_string())
    }
}

async fn serve(mut session: Session, mut flushes: mpsc::Receiver<Flush>) -> Option<()> {
    while session.client.is_open() {
        tokio::select! {
            biased;
            () = session.client.closed() => break,
            next = flushes.recv() => {
                let Flush { databases, reply } = next?;
                reply.send(flush(&mut session, &databases).await).ok();
            }
            () = sleep(KEEP_ALIVE_PAUSE) => drop(session.client.is_read_only().await),
        }
    }
    None
}

async fn flush(session: &mut Session, databases: &[Database]) -> Result<bool, SessionError> {
    // One at a time, since a database that the node doesn't hold fails the whole statement.
    for database in databases {
        let sql = format!("FLUSH {} ON LOCAL", database.quoted());
        if database.model != Model::Tree {
            session.switch_to(database.model).await?;
        }
        let flushed = session.query(&sql, Some(FLUSH_LIMIT), usize::MAX).await;
        if database.model != Model::Tree {
            session.switch_to(Model::Tree).await?;
        }
        match flushed {
            Err(SessionError::Refused {
                code: code::DATABASE_NOT_EXIST,
                ..
            }) => {}
            flushed => drop(flushed?),
        }
    }
    Ok(session.client.is_read_only().await?)
}
