//! The checks of a CREATE in the table model.

use super::cqs::Cqs;
use super::failure::Failure;
use super::typed::require_none;
use crate::engine::{CheckError, LoggedIn, Refusal, Sql, Tables, needs, needs_of_login};
use crate::iotdb::ClusterError;
use crate::sql::Statement;
use crate::sql::table::{Binding, TableQuery};

pub(super) const NEEDS_RELEASE: &str =
    "CQs of the table model need IoTDB 2.0.6 or later, whose INSERT INTO takes a SELECT";

impl Cqs {
    /// The login, if there is one and the cluster can have table CQs.
    pub(super) fn login_for_tables(&self) -> Result<LoggedIn, Refusal> {
        if !self.cluster.directory().release().inserts_from_queries() {
            return Err(Refusal::invalid(NEEDS_RELEASE));
        }
        let reader = self.login.clone().ok_or(Refusal::NoLogin)?;
        Ok(LoggedIn::new(reader, self.cluster.clone()))
    }

    /// Only a user who may read the tables learns anything of them.
    pub(super) async fn bind(&self, statement: &Statement, user: &str) -> Result<Binding, Failure> {
        let login = self.login_for_tables()?;
        statement.require_databases().map_err(Refusal::invalid)?;
        let query = TableQuery::read(statement.query_body()).map_err(Refusal::invalid)?;
        let tables = Tables(&login);
        let granted = tokio::try_join!(tables.grants(user), tables.grants(login.user()));
        let (of_user, of_login) = granted.map_err(ClusterError::Sql)?;
        require_none("you lack", of_user.missing(needs(&query)))?;
        require_none(
            "cq-shim's login lacks",
            of_login.missing(needs_of_login(&query)),
        )?;
        tables.bind(&query).await.map_err(|error| match error {
            CheckError::Read(error) => ClusterError::Sql(error).into(),
            mistake => Refusal::invalid(mistake).into(),
        })
    }

    /// The GRANT statements without which the login can't serve these.
    pub async fn table_grants_for_login(&self, statements: &[Statement]) -> Option<Vec<String>> {
        let queries = Vec::from_iter(
            statements
                .iter()
                .flat_map(|one| TableQuery::read(one.query_body())),
        );
        let login = self
            .login_for_tables()
            .ok()
            .filter(|_| !queries.is_empty())?;
        let granted = Tables(&login).grants(login.user()).await.ok()?;
        Some(granted.missing(queries.iter().flat_map(needs_of_login)))
    }
}
