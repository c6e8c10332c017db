//! The steps of a comparison, in either model.

use super::comparison::{Compare, Comparison};
use super::dialect::dialect_of;
use super::{CheckError, Checker, Found, unusable};
use crate::calendar::Timestamp;
use crate::cq::Value;
use crate::iotdb::Privilege;
use crate::sql;

impl Checker {
    pub(super) async fn compare(&self, compare: &Compare) -> Result<Found, CheckError> {
        let (footprint, dialect) = (
            sql::footprint(&compare.query_body()),
            dialect_of(&compare.cq),
        );
        if let Some(viewer) = &compare.viewer {
            let series = Vec::from_iter(footprint.sources.iter().chain(&footprint.targets));
            let lack = dialect
                .lack(self, (viewer, Privilege::ReadData), series)
                .await?;
            lack.map_or(Ok(()), |lack| Err(CheckError::Denied(lack)))?;
        }
        dialect.admit(self, compare, &footprint).await?;
        let mut found = match (compare.undoes, &compare.vacancy) {
            (Some(revision), _) => {
                Found::Comparison(self.compare_with_log(compare, revision).await?.into())
            }
            (_, Some(vacancy))
                if let Some(end) = dialect.vacant_until(self, compare, vacancy).await? =>
            {
                Found::Vacant(end)
            }
            _ => Found::Comparison(dialect.compare(self, compare).await?.into()),
        };
        if let Found::Comparison(found) = &mut found
            && !found.series.is_empty()
        {
            self.find_obstacles(found, compare).await?;
        }
        dialect.admit(self, compare, &footprint).await?;
        Ok(found)
    }

    /// All else that the core must know before it acts on a difference.
    async fn find_obstacles(
        &self,
        found: &mut Comparison,
        compare: &Compare,
    ) -> Result<(), CheckError> {
        let survey = self
            .survey(&[], compare.cq.definition().model())
            .await
            .map_err(unusable)?;
        survey.tables.transpose().map_err(unusable)?;
        found.ttls = survey.ttls.map_err(CheckError::Impossible)?;
        if found.ttls.iter().any(|ttl| ttl.ms < i64::MAX) {
            let table = self.ask("SHOW CURRENT_TIMESTAMP").await?;
            let Some([Value::Int(now)]) = table.rows.first().map(|row| &row.values[..]) else {
                return Err(CheckError::Impossible(
                    "IoTDB doesn't tell its clock".to_owned(),
                ));
            };
            found.clock = Some(Timestamp(*now));
        }
        found.stock_targets = self.sql()?.stock_targets().await.map_err(unusable)?;
        for user in [self.sql()?.user(), &compare.owner] {
            let series = Vec::from_iter(found.series.iter().map(|one| &one.name));
            let lack = dialect_of(&compare.cq)
                .lack(self, (user, Privilege::WriteData), series)
                .await?;
            found.no_writing = found.no_writing.take().or(lack);
        }
        Ok(())
    }
}
