//! Which data model a client's session uses, and which database.

use std::sync::atomic::Ordering;

use super::login::{State, ask, required};
use crate::iotdb::first_rows;
use crate::proxy::side::Side;
use crate::wire::{
    Message, SqlExecuteStatementArgs, SqlExecuteStatementResult, SqlOpenSessionArgs, WireError,
};

pub(super) enum SessionModel {
    Tree,
    /// With the database of its last USE.
    Table(Option<String>),
}

impl State {
    pub(super) fn note_configuration(&self, open_session: &Message) {
        let settings = open_session
            .decode()
            .ok()
            .and_then(|SqlOpenSessionArgs { req }| req.configuration);
        let dialect = settings.as_ref().and_then(|all| all.get("sql_dialect"));
        let is_table = dialect.is_some_and(|name| name.eq_ignore_ascii_case("table"));
        self.may_use_tables.store(is_table, Ordering::Relaxed);
    }

    pub(super) fn note_statement(&self, sql: &str) {
        if crate::sql::may_change_model(sql) {
            self.may_use_tables.store(true, Ordering::Relaxed);
        }
    }

    /// Asks the DataNode, on the connection of the execute `call`, unless it must be the tree's.
    pub(super) async fn model(
        &self,
        call: &Message<'_>,
        data_node: Option<&mut Side>,
    ) -> Result<SessionModel, WireError> {
        let data_node = data_node.filter(|_| self.may_use_tables.load(Ordering::Relaxed));
        let (Some(data_node), Ok(mut args)) = (data_node, call.decode::<SqlExecuteStatementArgs>())
        else {
            return Ok(SessionModel::Tree);
        };
        // The tree's dialect doesn't have this statement.
        "SHOW CURRENT_DATABASE".clone_into(&mut args.req.statement);
        let reply = ask(
            data_node,
            &call.protocol.call("executeStatement", call.seqid, &args)?,
        )
        .await?;
        let SqlExecuteStatementResult { result_value } = Message::read(&reply)?.decode()?;
        Ok(match first_rows(&required(result_value)?) {
            Some(rows) => SessionModel::Table(
                rows.first()
                    .and_then(|row| Some(row.values.first()?.text()?.to_owned())),
            ),
            None => SessionModel::Tree,
        })
    }
}
