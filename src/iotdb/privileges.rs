//! Privileges on series, and the statements that grant those which a user lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Cluster;
use crate::cq::Pattern;
use crate::sql::{self, quote_id};

/// With IoTDB's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    ReadData = 0,
    WriteData = 1,
    ReadSchema = 2,
    WriteSchema = 3,
}

impl Privilege {
    /// Whoever may write may also read.
    pub(super) fn comes_with(self, granted: &str) -> bool {
        let wider = match self {
            Self::ReadData | Self::WriteData => Self::WriteData,
            Self::ReadSchema | Self::WriteSchema => Self::WriteSchema,
        };
        granted == self.name() || granted == wider.name()
    }

    fn name(self) -> &'static str {
        match self {
            Self::ReadData => "READ_DATA",
            Self::WriteData => "WRITE_DATA",
            Self::ReadSchema => "READ_SCHEMA",
            Self::WriteSchema => "WRITE_SCHEMA",
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The GRANT statements that give `user` each privilege on its series.
pub async fn missing_grants(
    cluster: &dyn Cluster,
    user: &str,
    needs: &[(Privilege, &[Pattern])],
) -> Result<Vec<String>, String> {
    let mut missing = BTreeMap::<_, BTreeSet<_>>::new();
    for &(privilege, series) in needs {
        let granted = cluster.grants(user, privilege).await?;
        let granted = Vec::from_iter(granted.iter().flat_map(|path| sql::pattern(path)));
        for one in (series.iter()).filter(|one| !granted.iter().any(|wide| wide.covers(one))) {
            // A grant can have a wildcard only at its end.
            let scope = match one.is_literal() {
                true => one.to_string(),
                false => format!("{}.**", one.literal_prefix()),
            };
            missing.entry(scope).or_default().insert(privilege);
        }
    }
    let statements = missing.iter().map(|(scope, privileges)| {
        let names = Vec::from_iter(privileges.iter().map(|one| one.name())).join(", ");
        format!("GRANT {names} ON {scope} TO USER {}", quote_id(user))
    });
    Ok(statements.collect())
}
