//! The port for SQL clients: a DataNode's client port that takes every right calendar CQ.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::listener;
use super::port::{Port, Verdict};
use super::side::Side;
use crate::sql::{STATEMENT_BYTES_MAX, Statement, wrapper};
use crate::wire::{
    Dialer, Endpoint, Kind, LegacyCalendar, Message, SqlExecuteBatchStatementArgs,
    SqlExecuteBatchStatementResult, SqlExecuteStatementResult, TSExecuteStatementResp, TSStatus,
    WireError, code,
};

/// A DataNode runs any statement through any of these, and they share their structs.
const STATEMENT_METHODS: [&str; 6] = [
    "executeStatement",
    "executeStatementV2",
    "executeUpdateStatement",
    "executeUpdateStatementV2",
    "executeQueryStatement",
    "executeQueryStatementV2",
];
const BATCH_METHOD: &str = "executeBatchStatement";

/// The field ids of `req.statement` in a call, and of `result.status.message` in its reply.
const STATEMENT_PATH: &[i16] = &[1, 2];
const MESSAGE_PATH: &[i16] = &[0, 1, 2];

/// What the SQL port needs to know of the cluster.
#[async_trait]
pub trait SqlRoute: Send + Sync {
    /// The DataNodes' client endpoints, best first.
    fn data_nodes(&self) -> Vec<Endpoint>;

    /// Whether a calendar CQ may be created now. The error is the user's answer.
    async fn admit_calendar(&self) -> Result<(), TSStatus>;
}

/// Relays each of `listener`'s connections to a DataNode. Returns after `stop`, once the calls
/// under way are answered or a few seconds have passed.
pub async fn serve_sql_port(
    listener: TcpListener,
    route: Arc<dyn SqlRoute>,
    legacy_calendar: LegacyCalendar,
    stop: CancellationToken,
) {
    let wraps = matches!(legacy_calendar, LegacyCalendar::Upgrade);
    listener::serve(listener, SqlPort { route, wraps }, stop).await;
}

struct SqlPort {
    route: Arc<dyn SqlRoute>,
    wraps: bool,
}

impl SqlPort {
    async fn judge_statement(
        &self,
        call: &Message<'_>,
        client: &Side,
    ) -> Result<Verdict, WireError> {
        // Whatever can't be read is the DataNode's to refuse, in its usual words.
        let Some(statement) = call.text_field(STATEMENT_PATH) else {
            return Ok(Verdict::Forward);
        };
        let Some(wrapped) = wrapper::wrap(&statement.text) else {
            return Ok(Verdict::Forward);
        };
        if let Err(refusal) = self.route.admit_calendar().await {
            // SQL clients take a redirect for success.
            let code = match refusal.code {
                code::REDIRECT => code::EXECUTE_STATEMENT_ERROR,
                code => code,
            };
            let cause = refusal.message.unwrap_or_default();
            return Self::refuse(call, code, &cause).map(Verdict::Answer);
        }
        if client.has_gone() {
            return Ok(Verdict::Abandon);
        }
        let replacement = statement.replaced_by(wrapped.sql())?;
        let restate = move |reply: &Message| {
            let message = reply.text_field(match reply.kind {
                Kind::Exception => &[1],
                _ => MESSAGE_PATH,
            })?;
            message.replaced_by(&wrapped.restate(&message.text)).ok()
        };
        Ok(Verdict::Replace(replacement, Box::new(restate)))
    }

    /// A DataNode reports a batch as done even where the ConfigNode refused one of its statements.
    /// Wrapping leaves all checks to that side, so a wrong CQ would vanish without a word.
    fn judge_batch(call: &Message) -> Result<Verdict, WireError> {
        let Ok(SqlExecuteBatchStatementArgs { req }) = call.decode() else {
            return Ok(Verdict::Forward);
        };
        let is_calendar = |sql: &String| Statement::read(sql).is_ok_and(|cq| cq.is_calendar());
        let Some(position) = req.statements.iter().position(is_calendar) else {
            return Ok(Verdict::Forward);
        };
        let cause = format!(
            "statement {} of this batch creates a calendar CQ, and IoTDB hides such a \
             statement's errors in a batch; execute it on its own. Nothing in the batch was run",
            position + 1
        );
        Self::refuse(call, code::SEMANTIC_ERROR, &cause).map(Verdict::Answer)
    }
}

impl Port for SqlPort {
    const NAME: &str = "sql";

    /// The longest statement that the reader takes, and room for the rest of its call.
    const CALL_BYTES_MAX: usize = STATEMENT_BYTES_MAX + (4 << 10);

    async fn dial(&self) -> io::Result<TcpStream> {
        let mut failures = Vec::new();
        for data_node in self.route.data_nodes() {
            match Dialer::default().connect(&data_node).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failures.push(format!("{data_node}: {error}")),
            }
        }
        Err(io::Error::other(if failures.is_empty() {
            "no DataNode is known yet".to_owned()
        } else {
            format!(
                "no DataNode is reachable ({}); one on another host takes SQL from here only \
                 if its dn_rpc_address is not 127.0.0.1",
                failures.join("; ")
            )
        }))
    }

    fn inspects(&self, method: &str) -> bool {
        self.wraps && (method == BATCH_METHOD || STATEMENT_METHODS.contains(&method))
    }

    async fn judge(
        &self,
        call: &Message<'_>,
        client: &Side,
        _: Instant,
    ) -> Result<Verdict, WireError> {
        match call.method {
            BATCH_METHOD => Self::judge_batch(call),
            _ => self.judge_statement(call, client).await,
        }
    }

    /// Most likely a long INSERT. Were it a CQ, the ConfigNode's port would still see it.
    fn refuse_oversized(&self, _: &Message) -> Result<Option<Vec<u8>>, WireError> {
        Ok(None)
    }

    fn refuse(call: &Message, code: i32, cause: &str) -> Result<Vec<u8>, WireError> {
        let status = TSStatus::of(code, cause);
        if call.method == BATCH_METHOD {
            let result_value = Some(status);
            return call.reply(&SqlExecuteBatchStatementResult { result_value });
        }
        let result_value = Some(TSExecuteStatementResp::new(
            status, None, None, None, None, None, None, None, None, None,
        ));
        call.reply(&SqlExecuteStatementResult { result_value })
    }
}
