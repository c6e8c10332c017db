//! The port for SQL clients: a DataNode's client port that also takes the shim's statements.

mod changes;
mod findings;
mod listings;
mod login;
mod model;
mod readers;
mod replies;
mod tasks;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use async_trait::async_trait;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::login::State;
use self::model::SessionModel;
use self::replies::{Audit, Rewording};
pub use self::tasks::Task;
use super::listener;
use super::port::{Port, Verdict};
use super::side::Side;
use super::typed::Typed;
use super::typed_table::NEEDS_RELEASE;
use crate::iotdb::{Directory, Way};
use crate::sql::{Command, STATEMENT_BYTES_MAX, Statement, quote_id, wrapper};
use crate::wire::{
    Identity, LegacyCalendar, Message, ResultSet, SqlExecuteBatchStatementArgs,
    SqlExecuteBatchStatementResult, SqlExecuteStatementArgs, Stream, TSStatus, TextField,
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
const FETCH_METHODS: [&str; 2] = ["fetchResults", "fetchResultsV2"];
const OPEN_METHOD: &str = "openSession";
const CLOSE_METHOD: &str = "closeSession";

/// The field ids of `req.statement` in a call.
const STATEMENT_PATH: &[i16] = &[1, 2];

/// What the SQL port needs of the rest of the shim.
#[async_trait]
pub trait SqlRoute: Send + Sync {
    fn way(&self) -> Way;

    /// It knows the DataNodes' SQL ports.
    fn directory(&self) -> &Directory;

    /// Whether a wrapper is sure to reach a shim now. The error is the user's answer.
    async fn admit_wrapper(&self) -> Result<(), TSStatus>;

    /// Carries out a task that IoTDB has allowed. A listing gives rows.
    async fn carry_out(&self, task: Task) -> Result<Option<ResultSet>, TSStatus>;
}

/// Relays each of `listener`'s connections to a DataNode. Returns after `stop`, once the calls
/// under way are answered or a few seconds have passed.
pub async fn serve_sql_port(
    listener: TcpListener,
    route: Arc<dyn SqlRoute>,
    legacy_calendar: LegacyCalendar,
    identity: Option<Identity>,
    stop: CancellationToken,
) {
    listener::serve(
        listener,
        SqlPort {
            route,
            identity,
            legacy_calendar,
        },
        stop,
    )
    .await;
}

struct SqlPort {
    route: Arc<dyn SqlRoute>,
    identity: Option<Identity>,
    legacy_calendar: LegacyCalendar,
}

/// An execute call whose statement is about CQs.
struct Execute<'a> {
    call: &'a Message<'a>,
    statement: TextField<'a>,
    client: &'a Side,
    audit: Audit,
}

impl Execute<'_> {
    fn answer(&self, status: TSStatus) -> Result<Verdict, WireError> {
        self.audit.log(&status);
        replies::with_status(self.call, status).map(Verdict::Answer)
    }

    /// The DataNode gets `sql` in the statement's place, and checks the privilege as it runs it.
    fn send(self, sql: &str, rewording: Rewording) -> Result<Verdict, WireError> {
        let call = self.statement.replaced_by(sql)?;
        Ok(Verdict::Replace(call, rewording.restate(self.audit)))
    }
}

impl SqlPort {
    /// Whether a DataNode can't be given the statement as it is.
    fn needs_shim(&self, command: &Command) -> bool {
        let has_months = matches!(command, Command::Create(create) if create.is_calendar());
        command.is_extended()
            || (has_months && self.legacy_calendar != LegacyCalendar::Fixed)
            || self.is_task(command)
    }

    /// Whether a statement of IoTDB's own can't come back to a shim by way of a DataNode.
    fn is_task(&self, command: &Command) -> bool {
        let needs_login =
            matches!(command, Command::Create(one) | Command::Explain(one) if one.needs_login());
        needs_login || self.route.way() == Way::Login
    }

    async fn judge_statement(
        &self,
        call: &Message<'_>,
        client: &Side,
        mut data_node: Option<&mut Side>,
        state: &State,
    ) -> Result<Verdict, WireError> {
        // A call that can't be read is the DataNode's to refuse, in its usual words.
        let Some(statement) = call.text_field(STATEMENT_PATH) else {
            return Ok(Verdict::Forward);
        };
        let Some(command) = Command::read(&statement.text) else {
            state.note_statement(&statement.text);
            return Ok(Verdict::Forward);
        };
        let model = state.model(call, data_node.as_deref_mut()).await?;
        let has_tables = matches!(model, SessionModel::Table(_));
        if has_tables && !self.route.directory().release().inserts_from_queries() {
            let cause = format!(
                "{NEEDS_RELEASE}; for those of the tree model, connect with sql_dialect=tree"
            );
            return replies::with_status(call, TSStatus::of(code::SEMANTIC_ERROR, cause))
                .map(Verdict::Answer);
        }
        let command = match (command, &model) {
            (Ok(command), SessionModel::Table(Some(database))) => command.in_database(database),
            (command, _) => command,
        };
        let command = match command {
            Ok(command) => command,
            // With no shim in front of the ConfigNode, that would keep what a DataNode makes of it.
            Err(mistake) if has_tables || self.route.way() == Way::Login => {
                let status = TSStatus::of(code::SQL_PARSE_ERROR, mistake.to_string());
                return replies::with_status(call, status).map(Verdict::Answer);
            }
            // The DataNode still gets it: it may read more.
            Err(mistake) => {
                let restate = Rewording::Mistake(mistake).restate(Audit::default());
                return Ok(Verdict::Observe(restate));
            }
        };
        let login = state.login();
        let audit = Audit::of(&command, login.as_ref().map(|login| &*login.user));
        if !has_tables && !self.needs_shim(&command) {
            let mistake = match &command {
                Command::Create(create) => create.mistake_in_body(),
                _ => None,
            };
            let rewording = mistake.map_or(Rewording::None, Rewording::Mistake);
            return Ok(Verdict::Observe(rewording.restate(audit)));
        }
        let execute = Execute {
            call,
            statement,
            client,
            audit,
        };
        let is_task = has_tables || self.is_task(&command);
        if let Command::Create(create) = &command
            && !create.is_extended()
            && !is_task
        {
            return self.create(execute, create).await;
        }

        // A DataNode goes by the connection alone, and would take a forged or closed session id.
        let session_id = call
            .decode()
            .map(|SqlExecuteStatementArgs { req }| req.session_id);
        let login = login.filter(|login| session_id.is_ok_and(|id| id == login.session_id));
        let Some((login, data_node)) = login.zip(data_node) else {
            let cause = "this session is not open on this connection; log in again";
            return execute.answer(TSStatus::of(code::NOT_LOGIN, cause));
        };
        let task = match command {
            Command::Create(create) if !is_task => return self.create(execute, &create).await,
            Command::Show { .. } if !is_task => return execute.send("SHOW CQS", Rewording::None),
            Command::Drop { id, if_exists, .. } if !is_task => {
                let sql = format!("DROP CQ {}", quote_id(&id));
                return execute.send(&sql, Rewording::Drop { if_exists });
            }
            Command::Create(statement) | Command::Explain(statement) => Task::Create(Typed {
                statement,
                zone: login.zone(call, data_node).await?,
                user: login.user.clone(),
                is_checked: !is_task,
            }),
            command => match Task::of(command, &login.user) {
                Ok(task) => task,
                Err(cause) => return execute.answer(TSStatus::of(code::SEMANTIC_ERROR, cause)),
            },
        };
        let task = match login::check_privilege(&execute.statement, &model, data_node).await? {
            None => task,
            Some(refusal) if refusal.code == code::NO_PERMISSION && task.only_shows() => {
                let denial = refusal.message.unwrap_or_default();
                Task::AsReader {
                    task: Box::new(task),
                    user: login.user,
                    denial,
                }
            }
            Some(refusal) => return execute.answer(refusal),
        };
        if let Task::Create(typed) = &task {
            if let Err(refusal) = self.admit(&typed.statement).await {
                return execute.answer(refusal);
            }
            if !is_task
                && let Some(refusal) = try_create(&execute, &typed.statement, data_node).await?
            {
                return execute.answer(refusal);
            }
        }
        if client.has_gone() {
            return Ok(Verdict::Abandon);
        }
        match self.route.carry_out(task).await {
            Ok(Some(rows)) => {
                state.has_listed.store(true, Ordering::Relaxed);
                rows.reply_to(call).map(Verdict::Answer)
            }
            Ok(None) => execute.answer(TSStatus::bare(code::SUCCESS)),
            Err(refusal) => execute.answer(refusal),
        }
    }

    async fn admit(&self, create: &Statement) -> Result<(), TSStatus> {
        if create.is_calendar() && self.legacy_calendar != LegacyCalendar::Upgrade {
            let cause = "this cq-shim is set not to run CQs by the calendar: use fixed \
                         durations, or ask its operator";
            return Err(TSStatus::of(code::SEMANTIC_ERROR, cause));
        }
        self.route.admit_wrapper().await
    }

    async fn create(&self, execute: Execute<'_>, create: &Statement) -> Result<Verdict, WireError> {
        if let Err(refusal) = self.admit(create).await {
            return execute.answer(refusal);
        }
        if execute.client.has_gone() {
            return Ok(Verdict::Abandon);
        }
        let wrapped = wrapper::Wrapped::new(create.clone());
        let sql = wrapped.sql().to_owned();
        execute.send(&sql, Rewording::Wrapper(Box::new(wrapped)))
    }

    /// A DataNode reports a batch as done even where the ConfigNode refused one of its statements,
    /// so a wrong CQ would vanish without a word. Nor can the shim's own statements take their turn.
    fn judge_batch(&self, call: &Message, state: &State) -> Result<Verdict, WireError> {
        let Ok(SqlExecuteBatchStatementArgs { req }) = call.decode() else {
            return Ok(Verdict::Forward);
        };
        req.statements
            .iter()
            .for_each(|sql| state.note_statement(sql));
        let needs_shim = |sql: &String| matches!(Command::read(sql), Some(Ok(command)) if self.needs_shim(&command));
        let Some(position) = req.statements.iter().position(needs_shim) else {
            return Ok(Verdict::Forward);
        };
        let cause = format!(
            "statement {} of this batch is a CQ statement for cq-shim, and IoTDB hides such a \
             statement's errors in a batch; execute it on its own. Nothing in the batch was run",
            position + 1
        );
        Self::refuse(call, code::SEMANTIC_ERROR, &cause).map(Verdict::Answer)
    }
}

/// Takes an explained statement the whole way of a CREATE, on which it changes nothing.
async fn try_create(
    execute: &Execute<'_>,
    explained: &Statement,
    data_node: &mut Side,
) -> Result<Option<TSStatus>, WireError> {
    let wrapped = wrapper::Wrapped::new(explained.clone());
    let mut status = login::try_instead(&execute.statement, wrapped.sql(), data_node).await?;
    status.message = status.message.map(|message| wrapped.restate(&message));
    let rewording = Rewording::Wrapper(Box::new(wrapped));
    Ok((!status.is_success()).then(|| rewording.status_for(&status).unwrap_or(status)))
}

impl Port for SqlPort {
    type State = State;

    const NAME: &str = "sql";

    /// The longest statement that the reader takes, and room for the rest of its call.
    const CALL_BYTES_MAX: usize = STATEMENT_BYTES_MAX + (4 << 10);

    fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    async fn dial(&self) -> io::Result<Stream> {
        let (mut failures, directory) = (Vec::new(), self.route.directory());
        for data_node in directory.sql_ports() {
            match directory.connect_sql(&data_node).await {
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

    fn inspects(&self, method: &str, state: &State) -> bool {
        // Here, since a login that is too large to judge must also end the one before it.
        if method == OPEN_METHOD || method == CLOSE_METHOD {
            state.forget_login();
            return method == OPEN_METHOD;
        }
        method == BATCH_METHOD
            || STATEMENT_METHODS.contains(&method)
            || (FETCH_METHODS.contains(&method) && state.has_listed.load(Ordering::Relaxed))
    }

    async fn judge(
        &self,
        call: &Message<'_>,
        client: &Side,
        _: Instant,
        data_node: Option<&mut Side>,
        state: &State,
    ) -> Result<Verdict, WireError> {
        match call.method {
            OPEN_METHOD => Ok(state.observe_login(call)),
            BATCH_METHOD => self.judge_batch(call, state),
            method if FETCH_METHODS.contains(&method) => {
                Ok(ResultSet::reply_to_fetch(call)?.map_or(Verdict::Forward, Verdict::Answer))
            }
            _ => self.judge_statement(call, client, data_node, state).await,
        }
    }

    /// Most likely a long INSERT. Were it a CQ, the ConfigNode's port or the search for strays would see it.
    fn refuse_oversized(&self, _: &Message) -> Result<Option<Vec<u8>>, WireError> {
        Ok(None)
    }

    fn refuse(call: &Message, code: i32, cause: &str) -> Result<Vec<u8>, WireError> {
        let status = TSStatus::of(code, cause);
        if call.method == BATCH_METHOD {
            let result_value = Some(status);
            return call.reply(&SqlExecuteBatchStatementResult { result_value });
        }
        replies::with_status(call, status)
    }
}
