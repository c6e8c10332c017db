//! Tries this shim's login, and its privileges.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cq::{Footprint, Model};
use crate::engine::{Listed, Request};
use crate::proxy::Cqs;
use crate::sql::{self, Statement};

#[derive(Default, Serialize, Deserialize)]
pub struct LoginStatus {
    pub user: Option<String>,
    /// Why it can't log in.
    pub error: Option<String>,
    /// The statements that give it what it lacks.
    pub grants: Vec<String>,
}

impl LoginStatus {
    pub(super) async fn of(shim: &Cqs) -> Self {
        let Some(login) = &shim.login else {
            return Self::default();
        };
        let (error, mut grants) = (login.log_in("UTC").await.err(), Vec::new());
        if error.is_none() {
            grants = shim.cluster.missing_rights().await;
            // Other checks tell why there is no list, or no answer.
            let cqs: Vec<Listed> = shim.leader.submit(Request::Show).await.unwrap_or_default();
            let all = tokio::task::spawn_blocking(move || footprint_of(&cqs)).await;
            if let Ok((all, of_tables)) = all {
                grants.extend(
                    shim.table_grants_for_login(&of_tables)
                        .await
                        .unwrap_or_default(),
                );
                grants.extend(shim.grants_for_login(login, &all).await.unwrap_or_default());
            }
        }
        let user = Some(login.user.clone());
        Self {
            user,
            error,
            grants,
        }
    }
}

/// That of the tree model's CQs, and the statements of the others.
fn footprint_of(cqs: &[Listed]) -> (Footprint, Vec<Statement>) {
    let mut of_tables = Vec::new();
    let (mut sources, mut targets) = (BTreeSet::new(), BTreeSet::new());
    for statement in cqs
        .iter()
        .flat_map(|Listed(_, sql, _)| Statement::read(sql))
    {
        if statement.model() == Model::Table {
            of_tables.push(statement);
            continue;
        }
        let footprint = sql::footprint(statement.query_body());
        sources.extend(footprint.sources);
        targets.extend(footprint.targets);
    }
    let (sources, targets) = (Vec::from_iter(sources), Vec::from_iter(targets));
    (Footprint { sources, targets }, of_tables)
}
