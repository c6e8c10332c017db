//! Who is logged in on a connection, and whether IoTDB lets that user manage CQs.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use super::model::SessionModel;
use crate::proxy::port::Verdict;
use crate::proxy::side::Side;
use crate::sql::{quote_id, wrapper};
use crate::wire::{
    Message, SqlExecuteStatementResult, SqlGetTimeZoneArgs, SqlGetTimeZoneResult,
    SqlOpenSessionResult, TSStatus, TextField, WireError, code,
};

/// The field ids of `req.username` in an openSession call.
const USER_PATH: &[i16] = &[1, 3];

/// The replies that are read here have a status and little else.
const REPLY_BYTES_MAX: usize = 1 << 20;

/// What the port remembers of a connection.
#[derive(Default)]
pub(in crate::proxy) struct State {
    login: Arc<Mutex<Option<Login>>>,
    /// Whether the shim has sent it rows. Until then, no fetch needs a look.
    pub(super) has_listed: AtomicBool,
    /// Whether it may have left the tree model.
    pub(super) may_use_tables: AtomicBool,
}

/// A login that the DataNode has accepted.
#[derive(Clone, Debug)]
pub(super) struct Login {
    pub user: String,
    pub session_id: i64,
}

impl Login {
    /// The session's zone, which the client may have changed since it logged in.
    pub(super) async fn zone(
        &self,
        call: &Message<'_>,
        data_node: &mut Side,
    ) -> Result<String, WireError> {
        let session_id = self.session_id;
        let args = SqlGetTimeZoneArgs { session_id };
        let question = call.protocol.call("getTimeZone", call.seqid, &args)?;
        let reply = ask(data_node, &question).await?;
        let SqlGetTimeZoneResult { result_value } = Message::read(&reply)?.decode()?;
        Ok(required(result_value)?.time_zone)
    }
}

impl State {
    pub(super) fn login(&self) -> Option<Login> {
        lock(&self.login).clone()
    }

    pub(super) fn forget_login(&self) {
        *lock(&self.login) = None;
    }

    /// Passes an openSession call on, and notes the user if the DataNode accepts the login.
    pub(super) fn observe_login(&self, call: &Message) -> Verdict {
        let Some(TextField { text: user, .. }) = call.text_field(USER_PATH) else {
            return Verdict::Forward;
        };
        self.note_configuration(call);
        let login = Arc::clone(&self.login);
        Verdict::Observe(Box::new(move |reply| {
            let opened = reply.decode::<SqlOpenSessionResult>().ok()?.result_value?;
            let session_id = opened.session_id.filter(|_| opened.status.is_success())?;
            *lock(&login) = Some(Login { user, session_id });
            None
        }))
    }
}

fn lock(login: &Mutex<Option<Login>>) -> MutexGuard<'_, Option<Login>> {
    login.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the DataNode check the privilege of DROP CQ, by sending it that statement in the place of
/// `statement`, for an id that no CQ has. Gives the refusal, if there is one.
pub(super) async fn check_privilege(
    statement: &TextField<'_>,
    model: &SessionModel,
    data_node: &mut Side,
) -> Result<Option<TSStatus>, WireError> {
    let id = wrapper::probe_id(Uuid::new_v4());
    let probe = match model {
        SessionModel::Tree => format!("DROP CQ {}", quote_id(&id)),
        // It takes the same privilege.
        SessionModel::Table(_) => "SHOW VARIABLES".to_owned(),
    };
    let mut status = try_instead(statement, &probe, data_node).await?;
    // A shim answers 200, and a stock ConfigNode that it lacks this very id. The DataNode asks
    // neither before its check has passed.
    let names_id = status
        .message
        .as_ref()
        .is_some_and(|text| text.contains(&id));
    if status.is_success() || (status.code == code::NO_SUCH_CQ && names_id) {
        return Ok(None);
    }

    if status.code != code::NO_PERMISSION {
        let cause = status.message.unwrap_or_default();
        status.message = Some(format!("IoTDB could not check your privilege: {cause}"));
    }
    Ok(Some(status))
}

/// The DataNode's answer to `sql`, sent in the place of `statement`.
pub(super) async fn try_instead(
    statement: &TextField<'_>,
    sql: &str,
    data_node: &mut Side,
) -> Result<TSStatus, WireError> {
    let reply = ask(data_node, &statement.replaced_by(sql)?).await?;
    let SqlExecuteStatementResult { result_value } = Message::read(&reply)?.decode()?;
    Ok(required(result_value)?.status)
}

/// Makes a call that the client doesn't see, on the client's own connection to the DataNode.
pub(super) async fn ask(data_node: &mut Side, call: &[u8]) -> Result<Vec<u8>, WireError> {
    data_node.write(call).await?;
    loop {
        let held_bytes = data_node.bytes().len();
        let wanted_bytes = match data_node.frame_bytes()? {
            Some(bytes) if bytes > REPLY_BYTES_MAX => {
                return Err(WireError::Malformed("the reply is too long".into()));
            }
            Some(bytes) if bytes <= held_bytes => {
                let reply = data_node.bytes()[..bytes].to_vec();
                data_node.pass(bytes, None).await?;
                return Ok(reply);
            }
            bytes => bytes.unwrap_or(held_bytes + 1),
        };
        let read = data_node.read(wanted_bytes).await;
        read.map_err(|_| io::Error::other("the DataNode has closed the connection"))?;
    }
}

pub(super) fn required<T>(result: Option<T>) -> Result<T, WireError> {
    result.ok_or_else(|| WireError::Malformed("the reply has no result".into()))
}
