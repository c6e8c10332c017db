//! All that the shim asks of a cluster, by whichever way it reaches that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Directory, Outcome, Owner, Privilege, ReadError, Survey};
use crate::cq::{Model, Pattern, TableName};
use crate::sql::table;
use crate::wire::{
    Endpoint, TCQEntry, TCreateCQReq, TExecuteCQ, TSStatus, TShowCQResp, WireError, code,
};

pub const DEFAULT_FLOAT_PRECISION: u8 = 2;
pub(super) const FLUSH_LIMIT: Duration = Duration::from_secs(60);

/// A ConfigNode may hold a statement for 60 s while its procedure runs.
const STATEMENT_LIMIT: Duration = Duration::from_secs(65);
/// A Raft leader that isn't ready holds any call for up to 30 s.
const LIST_LIMIT: Duration = Duration::from_secs(35);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    /// The shim stands in front of a ConfigNode, and DataNodes run its calls as their owners.
    ConfigNode,
    /// The shim is an ordinary client, and all that it sends has the rights of its login.
    Login,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cq-shim has not reached its cluster yet")]
    NotReached,
    #[error("ConfigNode {0}: {1}")]
    Unreachable(Endpoint, WireError),
    #[error("the ConfigNode answered {0}")]
    Refused(Box<TSStatus>),
    #[error(transparent)]
    Sql(#[from] ReadError),
}

/// A statement on the CQs that a ConfigNode keeps itself.
#[derive(Clone, Debug)]
pub enum StockCall {
    Create(Box<TCreateCQReq>),
    Drop(String),
    Show,
}

impl StockCall {
    pub(super) fn limit(&self) -> Duration {
        match self {
            Self::Show => LIST_LIMIT,
            Self::Create(_) | Self::Drop(_) => STATEMENT_LIMIT,
        }
    }
}

#[async_trait]
pub trait Cluster: Send + Sync {
    fn way(&self) -> Way;

    fn directory(&self) -> &Arc<Directory>;

    /// The first address that the shim was given.
    fn upstream(&self) -> &Endpoint;

    /// Names the ConfigNodes to ask at the start, should this shim's own be down.
    fn recall_config_nodes(&self, _registered: Vec<Endpoint>) {}

    /// Keeps the directory fresh. Never returns.
    async fn run(&self);

    /// Has no time limit of its own. Once the future is dropped, nothing more is sent.
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome;

    /// Flushes the databases that `targets`, which are paths without wildcards, may lie in or
    /// hold. Success covers the rows written since [`super::DataNodes::restarts`] last rose, and
    /// that doesn't rise during a flush that succeeds.
    async fn flush(&self, targets: &[String]) -> Result<(), String>;

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, ClusterError>;

    /// The patterns on which a user has a privilege now. A user who doesn't exist has none.
    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<String>, String>;

    /// The GRANT statements for the privileges, other than on series, that this way needs and lacks.
    async fn missing_rights(&self) -> Vec<String> {
        Vec::new()
    }

    /// How many decimals the encodings RLE and TS_2DIFF keep. A release that doesn't show its
    /// settings is taken to have the default.
    async fn float_precision(&self) -> Result<u8, ClusterError>;

    /// Fails if the ConfigNode would get another CQ than this one.
    fn can_create(&self, _request: &TCreateCQReq) -> Result<(), ClusterError> {
        Ok(())
    }

    /// Asks the Raft leader. Only a show returns a list.
    async fn ask_stock(&self, call: StockCall) -> Result<Vec<TCQEntry>, ClusterError>;

    /// Asks this shim's own ConfigNode, whether or not that leads. Without one, any will do.
    async fn ask_own(&self, call: StockCall) -> Result<TShowCQResp, ClusterError> {
        let listed = self.ask_stock(call).await?;
        Ok(TShowCQResp::new(TSStatus::bare(code::SUCCESS), listed))
    }

    /// Fails if this shim has a ConfigNode of its own, and that takes no connection.
    async fn probe_own(&self) -> Result<(), ClusterError> {
        Ok(())
    }
}

/// A database of either model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Database {
    pub model: Model,
    pub name: String,
}

impl Database {
    /// Those that may hold rows of `targets`, where the tree has these.
    pub fn holding<'a>(targets: &[String], of_tree: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let tables = targets
            .iter()
            .filter_map(|target| TableName::of(target)?.database);
        let tables = tables.map(|name| (Model::Table, name));
        let trees = of_tree.filter(|name| may_hold(name, targets));
        let all = BTreeSet::from_iter(
            trees
                .map(|name| (Model::Tree, name.to_owned()))
                .chain(tables),
        );
        all.into_iter()
            .map(|(model, name)| Self { model, name })
            .collect()
    }

    pub fn quoted(&self) -> String {
        match self.model {
            Model::Tree => Pattern::quoted(&self.name),
            Model::Table => table::quoted(&self.name),
        }
    }
}

/// Whether the database starts with one of the paths, or one of those with it. A name may be
/// quoted in only one of them.
fn may_hold(database: &str, targets: &[String]) -> bool {
    let database = database.replace('`', "");
    targets
        .iter()
        .filter(|one| TableName::of(one).is_none())
        .any(|target| {
            let target = target.replace('`', "");
            let mut levels = database.split('.').zip(target.split('.')).skip(1);
            levels.all(|(ours, theirs)| ours == theirs)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_overlaps_the_databases_above_and_below_it() {
        for (database, target, expected) in [
            ("root.db", "root.db.d.x", true),
            ("root.db", "root.db", true),
            ("root.a.b", "root.a", true),
            ("root.db", "root", true),
            ("root.db", "ROOT.`db`.d", true),
            ("root.`12`", "root.`12`.d", true),
            ("root.db", "root.db2.d", false),
            ("root.a.b", "root.a.c.d", false),
        ] {
            assert_eq!(
                may_hold(database, &[target.into()]),
                expected,
                "{database} {target}"
            );
        }
    }
}
