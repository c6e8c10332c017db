//! What a client and the log are told of a CQ statement's outcome.

use tracing::info;

use crate::proxy::port::Restate;
use crate::sql::wrapper::Wrapped;
use crate::sql::{Command, IfExists, ReadError};
use crate::wire::{
    Kind, Message, SqlExecuteStatementResult, TSExecuteStatementResp, TSStatus, WireError, code,
};

/// The field ids of `result.status.message` in a reply, and of the message in an exception.
const MESSAGE_PATH: &[i16] = &[0, 1, 2];
const EXCEPTION_PATH: &[i16] = &[1];

const LOGGED_ID_BYTES_MAX: usize = 200;

/// The frame that answers an execute call without rows.
pub(super) fn with_status(call: &Message, mut status: TSStatus) -> Result<Vec<u8>, WireError> {
    // SQL clients take a redirect for success.
    if status.code == code::REDIRECT {
        status = TSStatus::of(
            code::EXECUTE_STATEMENT_ERROR,
            status.message.unwrap_or_default(),
        );
    }
    let result_value = Some(TSExecuteStatementResp::of(status));
    call.reply(&SqlExecuteStatementResult { result_value })
}

/// Who has asked for what. The statement's text is not logged.
#[derive(Default)]
pub(super) struct Audit {
    user: Option<String>,
    statement: &'static str,
    cq: Option<String>,
    changes: bool,
}

impl Audit {
    pub(super) fn of(command: &Command, user: Option<&str>) -> Self {
        let (statement, cq, changes) = match command {
            Command::Create(create) if create.if_exists() == IfExists::Replace => {
                ("CREATE OR REPLACE CQ", Some(create.id()), true)
            }
            Command::Create(create) => ("CREATE CQ", Some(create.id()), true),
            Command::Alter { id, .. } | Command::Rename { id, .. } => {
                ("ALTER CQ", Some(&**id), true)
            }
            Command::Drop { id, .. } => ("DROP CQ", Some(&**id), true),
            Command::Pause { id } => ("PAUSE CQ", Some(&**id), true),
            Command::Resume { id, .. } => ("RESUME CQ", Some(&**id), true),
            Command::Backfill { id, .. } => ("BACKFILL CQ", Some(&**id), true),
            Command::Verify {
                id,
                repair,
                dry_run,
                ..
            } => ("VERIFY CQ", Some(&**id), *repair && !dry_run),
            Command::Close { id, .. } => ("CLOSE CQ", Some(&**id), true),
            Command::Reopen { id, .. } => ("REOPEN CQ", Some(&**id), true),
            Command::Acknowledge { id, .. } => ("ACKNOWLEDGE CQ", Some(&**id), true),
            Command::ShowFinal { id, .. } => ("SHOW CQ FINAL", Some(&**id), false),
            Command::Explain(create) => ("EXPLAIN CREATE CQ", Some(create.id()), false),
            Command::ShowHistory { id } => ("SHOW CQ HISTORY", Some(&**id), false),
            Command::ShowChanges { id, .. } => ("SHOW CQ CHANGES", Some(&**id), false),
            Command::Show { .. } | Command::ShowDetails { .. } => ("SHOW CQS", None, false),
        };
        Self {
            user: user.map(str::to_owned),
            statement,
            cq: cq.map(|id| id[..id.floor_char_boundary(LOGGED_ID_BYTES_MAX)].to_owned()),
            changes,
        }
    }

    /// Logs each change, and each denial. Without a login, nobody can fill the log.
    pub(super) fn log(&self, status: &TSStatus) {
        let is_denial = [code::NO_PERMISSION, code::NOT_LOGIN].contains(&status.code);
        if let Some(user) = self.user.as_ref().filter(|_| self.changes || is_denial) {
            let (statement, cq) = (self.statement, self.cq.as_ref().map(tracing::field::debug));
            info!(
                ?user,
                statement,
                cq,
                status = status.code,
                "a SQL statement"
            );
        }
    }
}

/// How a DataNode's reply comes to speak of the statement that the client sent.
pub(super) enum Rewording {
    None,
    /// The shim's reader says more than the DataNode's list of keywords.
    Mistake(ReadError),
    Drop {
        if_exists: bool,
    },
    Wrapper(Box<Wrapped>),
}

impl Rewording {
    pub(super) fn restate(self, audit: Audit) -> Restate {
        Box::new(move |reply| {
            let result = reply.decode::<SqlExecuteStatementResult>().ok();
            if let Some(TSExecuteStatementResp { status, .. }) = result.and_then(|r| r.result_value)
            {
                let other = self.status_for(&status);
                audit.log(other.as_ref().unwrap_or(&status));
                if let Some(status) = other {
                    return with_status(reply, status).ok();
                }
            }
            let Self::Wrapper(wrapped) = self else {
                return None;
            };
            let message = reply.text_field(match reply.kind {
                Kind::Exception => EXCEPTION_PATH,
                _ => MESSAGE_PATH,
            })?;
            message.replaced_by(&wrapped.restate(&message.text)).ok()
        })
    }

    pub(super) fn status_for(&self, status: &TSStatus) -> Option<TSStatus> {
        match (self, status.code) {
            (Self::Mistake(mistake), code::SQL_PARSE_ERROR) => {
                Some(TSStatus::of(code::SQL_PARSE_ERROR, mistake.to_string()))
            }
            (Self::Wrapper(wrapped), code::SQL_PARSE_ERROR) => {
                let mistake = wrapped.typed().mistake_in_body()?;
                Some(TSStatus::of(code::SQL_PARSE_ERROR, mistake.to_string()))
            }
            (Self::Drop { if_exists: true }, code::NO_SUCH_CQ) => {
                Some(TSStatus::bare(code::SUCCESS))
            }
            _ => None,
        }
    }
}
