//! What a user sees who may not manage CQs: those whose targets that user may read.

use crate::cq::Pattern;
use crate::engine::{CqStatus, Refusal, Request, Tables};
use crate::iotdb::Privilege;
use crate::proxy::Cqs;
use crate::sql::{self, Statement};

pub(super) struct Reader {
    grants: Vec<Pattern>,
    /// IoTDB's own words, which don't tell whether a CQ exists.
    denial: String,
}

impl Reader {
    pub fn may_see(&self, statement: &str) -> bool {
        let targets =
            Statement::read_stock(statement).map(|one| sql::footprint(one.query_body()).targets);
        let may_read = |target| self.grants.iter().any(|grant| grant.covers(target));
        (targets.as_ref()).is_ok_and(|all| !all.is_empty() && all.iter().all(may_read))
    }
}

impl Cqs {
    /// One who may read nothing is refused.
    pub(super) async fn reader(&self, user: &str, denial: String) -> Result<Reader, Refusal> {
        let grants = self.cluster.grants(user, Privilege::ReadData).await;
        let mut grants = Vec::from_iter(
            grants
                .map_err(Refusal::Cluster)?
                .iter()
                .flat_map(|one| sql::pattern(one)),
        );
        if let Ok(login) = self.login_for_tables()
            && let Ok(granted) = Tables(&login).grants(user).await
        {
            grants.extend(granted.scopes("SELECT").cloned());
        }
        match grants.is_empty() {
            true => Err(Refusal::Denied(denial)),
            false => Ok(Reader { grants, denial }),
        }
    }

    pub(super) async fn require_visible(&self, reader: &Reader, id: &str) -> Result<(), Refusal> {
        match self
            .leader
            .submit::<CqStatus>(Request::Status(id.to_owned()))
            .await
        {
            Ok(cq) if reader.may_see(&cq.sql) => Ok(()),
            Ok(_) | Err(Refusal::NoSuchCq(_)) => Err(Refusal::Denied(format!(
                "{}; or, to see a CQ, READ_DATA on all that it writes",
                reader.denial
            ))),
            Err(refusal) => Err(refusal),
        }
    }
}
