//! What `explain` says of the series that a CQ reads and writes, and of the CQs that share them.

use std::path::Path;

use super::output::{self, one_line};
use crate::admin::Client;
use crate::cq::Pattern;
use crate::engine::{Edge, Query};
use crate::sql::{self, Explanation};

/// `explain` needs no server, so a shim that can't be asked is only mentioned.
pub fn print_dependencies(explained: &Explanation, data_dir: Option<&Path>) -> anyhow::Result<()> {
    let cq = explained.cq.definition();
    let footprint = sql::footprint(&cq.query_body);
    let paths = |series: &[Pattern]| Vec::from_iter(series.iter().map(Pattern::as_str)).join(", ");
    let query = Query {
        id: cq.id.clone(),
        query_body: cq.query_body.clone(),
        refresh_ms: explained.statement.options().refresh_ms,
    };
    let neighbours = data_dir.map(|data_dir| Client::open(data_dir)?.neighbours(&query));
    let named = |ids: &[String]| match ids {
        [] => "no CQ of the shim".to_owned(),
        ids => format!("CQ {}", ids.join(", ")),
    };
    let (writers, readers) = match &neighbours {
        Some(Ok(found)) => (named(&found.reads_from), named(&found.read_by)),
        _ => (
            "any CQ that writes there".to_owned(),
            "any CQ that reads there".to_owned(),
        ),
    };
    let (sources, targets) = (paths(&footprint.sources), paths(&footprint.targets));
    output::line("")?;
    output::line(one_line(&format!(
        "It reads {sources}, and runs after {writers}."
    )))?;
    output::line(one_line(&format!(
        "It writes {targets}, and runs before {readers}."
    )))?;
    match &neighbours {
        Some(Err(cause)) => output::line(one_line(&format!("Those CQs can't be named: {cause}."))),
        Some(Ok(found)) if let Some(source) = &found.source_without_refresh => {
            output::line("")?;
            output::line(one_line(&format!(
                "warning: {}",
                Edge::Sql.left_out(source)
            )))
        }
        _ => Ok(()),
    }
}
