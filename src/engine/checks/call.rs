//! Makes a call. What goes through the login does no more than the CQ's owner could.

use std::time::Duration;

use futures_util::future::join_all;

use super::comparison::{Comparison, SeriesDifferences};
use super::computed::{Rows, differences};
use super::{CheckError, Checker, statements};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Footprint, Model, Pattern, Shape, TimeRange};
use crate::engine::Refusal;
use crate::iotdb::{Outcome, Privilege};
use crate::sql::{self, Aggregation, Mapping, MappingError};
use crate::wire::{Endpoint, TExecuteCQ};

impl Checker {
    /// Each call goes to its own node, at once.
    pub async fn call_all(&self, nodes: &[Endpoint], calls: Vec<TExecuteCQ>) -> Outcome {
        let calls = nodes.iter().cycle().zip(calls);
        let outcomes = join_all(Vec::from_iter(
            calls.map(|(node, call)| self.call(node, call)),
        ))
        .await;
        let failures = outcomes
            .into_iter()
            .filter(|one| *one != Outcome::Succeeded);
        // A call without an answer may still write.
        let worst = failures.max_by_key(|one| matches!(one, Outcome::Unreachable(_)));
        worst.unwrap_or(Outcome::Succeeded)
    }

    pub(super) async fn call_tree(&self, node: &Endpoint, call: TExecuteCQ) -> Outcome {
        let by_name = sql::parts_by_name(&call.query_body);
        let Some(login) = &self.login else {
            return match by_name {
                Some(_) => Outcome::Failed(Refusal::NoLogin.to_string()),
                None => self.iotdb.execute(node, call).await,
            };
        };
        if let Some(cause) = self.misplacement(&call).await {
            return Outcome::Failed(cause);
        }
        if by_name.is_none() && !login.sends_all_calls() {
            return self.iotdb.execute(node, call).await;
        }
        Box::pin(self.call_as_login(node, call, by_name))
            .await
            .unwrap_or_else(Outcome::from)
    }

    /// The core has seen to it that the owner may read the sources.
    async fn call_as_login(
        &self,
        node: &Endpoint,
        call: TExecuteCQ,
        by_name: Option<Vec<String>>,
    ) -> Result<Outcome, CheckError> {
        let (login, footprint) = (self.sql()?.user(), sql::footprint(&call.query_body));
        tokio::try_join!(
            self.require(&call.username, Privilege::WriteData, &footprint.targets),
            self.require(login, Privilege::ReadData, &footprint.sources),
        )?;
        if let Some(parts) = by_name {
            return self.write_by_name(node, &call, &parts, &footprint).await;
        }
        self.require_creatable(&call, &footprint).await?;
        let outcome = self.iotdb.execute(node, call).await;
        if outcome == Outcome::Succeeded {
            // IoTDB silently leaves out what the login may no longer read.
            self.require(login, Privilege::ReadData, &footprint.sources)
                .await?;
        }
        Ok(outcome)
    }

    /// Writes the rows with INSERT, and has the owner create the series, as a revision does.
    async fn write_by_name(
        &self,
        node: &Endpoint,
        call: &TExecuteCQ,
        parts: &[String],
        footprint: &Footprint,
    ) -> Result<Outcome, CheckError> {
        let times = Timestamp(call.start_time)..Timestamp(call.end_time);
        let timeout = Duration::from_millis(call.timeout.try_into().unwrap_or(0));
        let rows = self
            .rows_by_name(parts, (&times, &call.zone_id), timeout)
            .await?;
        self.require_readable(footprint).await?;
        let (existing, mut found) = (
            self.schema(&footprint.targets).await?,
            Comparison::default(),
        );
        for (name, target) in rows
            .targets
            .into_iter()
            .filter(|(_, one)| !one.cells.is_empty())
        {
            let known = existing.0.get(&name).map(|series| series.data_type.clone());
            found.series.push(SeriesDifferences {
                name,
                exists: known.is_some(),
                data_type: known.unwrap_or(target.data_type),
                is_former_group: false,
                purged_until: None,
                doubted_until: None,
                aggregation: Aggregation::None,
                differences: differences(Vec::new(), target.cells, &Shape::Window),
            });
        }
        if found.series.iter().any(|one| !one.exists) {
            found.source = self.schema(&footprint.sources).await?.0.into_keys().next();
        }
        for constants in statements::constants(&found, &call.query_body) {
            let constants = TExecuteCQ {
                query_body: constants.query_body,
                start_time: constants.start.0,
                end_time: constants.end.0,
                ..call.clone()
            };
            match self.call(node, constants).await {
                Outcome::Succeeded => {}
                failure => return Ok(failure),
            }
        }
        self.ask_all(Model::Tree, statements::inserts(&found))
            .await?;
        Ok(Outcome::Succeeded)
    }

    pub(super) async fn rows_by_name(
        &self,
        parts: &[String],
        (times, zone): (&TimeRange, &str),
        timeout: Duration,
    ) -> Result<Rows, CheckError> {
        let mut rows = Rows::default();
        for part in parts {
            let select = sql::select_of(part, times);
            let select = select.ok_or(MappingError::Unknown("it can't read the query"))?;
            let table = self.read(&select, zone, timeout).await?;
            rows.add(
                table,
                &Mapping::read(part)?,
                std::iter::empty(),
                (&ALL_TIME, true),
            )?;
        }
        Ok(rows)
    }

    /// A write creates the series that don't exist, which takes a privilege of its own.
    async fn require_creatable(
        &self,
        call: &TExecuteCQ,
        footprint: &Footprint,
    ) -> Result<(), CheckError> {
        let (owner, privilege) = (&call.username, Privilege::WriteSchema);
        if self
            .require(owner, privilege, &footprint.targets)
            .await
            .is_ok()
        {
            return Ok(());
        }
        let mut new = self
            .targets_of(call, &Mapping::read(&call.query_body)?)
            .await??;
        let existing = self.schema(&footprint.targets).await?;
        new.retain(|name| !existing.0.contains_key(name));
        self.require(owner, privilege, &new).await
    }

    async fn require(
        &self,
        user: &str,
        privilege: Privilege,
        series: &[Pattern],
    ) -> Result<(), CheckError> {
        let lack = self.lack(user, privilege, series).await?;
        lack.map_or(Ok(()), |lack| Err(CheckError::Impossible(lack)))
    }
}
