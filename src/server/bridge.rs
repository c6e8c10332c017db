//! Hands the relay's CQ statements on, on the runtime that CQs use.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::task::{JoinError, JoinSet};

use crate::deploy::Lease;
use crate::iotdb::{Directory, Way};
use crate::proxy::{Caller, Cqs, SqlRoute, Statements, Task, status_of};
use crate::wire::{Request, Response, ResultSet, TSStatus, code};

pub struct Bridge {
    cqs: Arc<Cqs>,
    control: Handle,
    /// Only under `--intercept`.
    lease: Option<Lease>,
}

impl Bridge {
    /// Call it on the control runtime.
    pub fn new(cqs: Arc<Cqs>, lease: Option<Lease>) -> Self {
        Self {
            cqs,
            control: Handle::current(),
            lease,
        }
    }
}

#[async_trait]
impl Statements for Bridge {
    async fn answer(&self, request: Request, caller: Option<Caller>) -> Option<Response> {
        // The watchdog judges the relay by this call, so it must not wait for anything else.
        if request == Request::Greet {
            return self.cqs.answer(request).await;
        }
        let (cqs, lease) = (Arc::clone(&self.cqs), self.lease.clone());
        // It is the ConfigNode's, and must not wait for the shim.
        if let Request::ReportStop(_) = request {
            self.control.spawn(async move { cqs.answer(request).await });
            return None;
        }
        let has_gone = move || {
            let has_gone =
                |caller: &Caller| caller.has_gone() || has_lapsed(&lease, caller.accepted);
            caller.as_ref().is_some_and(has_gone)
        };
        // Dropping the set aborts the task.
        let mut task = JoinSet::new();
        let answer = async move { unless(has_gone, cqs.answer(request)).await };
        task.spawn_on(answer, &self.control);
        let failed = |status| Some(Response::Status(status));
        match task.join_next().await? {
            Ok(Some(response)) => response,
            Ok(None) => failed(TSStatus::of(code::REDIRECT, "the caller has gone")),
            Err(error) => failed(panicked(&error)),
        }
    }

    fn may_have_reset(&self, accepted: Instant) -> bool {
        has_lapsed(&self.lease, accepted)
    }
}

fn panicked(error: &JoinError) -> TSStatus {
    let cause = format!("cq-shim failed on this statement: {error}");
    TSStatus::of(code::INTERNAL_SERVER_ERROR, cause)
}

fn has_lapsed(lease: &Option<Lease>, since: Instant) -> bool {
    lease
        .as_ref()
        .is_some_and(|lease| lease.has_lapsed_since(since))
}

/// Asks before each step of `work`: after a freeze it may run before the relay can abort it.
async fn unless<T>(has_gone: impl Fn() -> bool, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(move |context| match has_gone() {
        true => Poll::Ready(None),
        false => work.as_mut().poll(context).map(Some),
    })
    .await
}

#[async_trait]
impl SqlRoute for Bridge {
    fn way(&self) -> Way {
        self.cqs.cluster.way()
    }

    fn directory(&self) -> &Directory {
        self.cqs.cluster.directory()
    }

    async fn admit_wrapper(&self) -> Result<(), TSStatus> {
        let admitted = self.cqs.admit_calendar().await;
        admitted.map_err(|refusal| status_of(&refusal))
    }

    async fn carry_out(&self, task: Task) -> Result<Option<ResultSet>, TSStatus> {
        let cqs = Arc::clone(&self.cqs);
        let done = self.control.spawn(async move { cqs.carry_out(task).await });
        done.await.map_err(|error| panicked(&error))?
    }
}
