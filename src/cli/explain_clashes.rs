//! Whether the statements of `explain` fit each other, and the CQs of a running shim.

use std::path::Path;

use crate::admin::Client;
use crate::calendar::{Precision, Timestamp};
use crate::cq::{Cq, Footprint, pairs_around};
use crate::engine::CqStatus;
use crate::sql::{self, Clash, Creation, Explanation, Statement};

/// The first statement whose periods don't nest with those of an earlier one or of a running CQ.
/// `explain` needs no server, so a shim that can't be asked has no CQs here.
pub fn first_clash(explained: &[Explanation], data_dir: Option<&Path>) -> Option<(usize, Clash)> {
    let (precision, now) = explained
        .first()
        .map(|one| (one.precision(), one.created))?;
    let running = data_dir.and_then(|dir| Client::open(dir).ok()?.list().ok());
    let running = running
        .iter()
        .flatten()
        .filter(|cq| cq.precision == precision && explained.iter().all(|one| one.cq.id() != cq.id));
    let running = Vec::from_iter(running.filter_map(|cq| as_it_runs(cq, precision, now)));
    let all = running.iter().chain(explained.iter().map(|one| &one.cq));
    let all: Vec<(&Cq, Footprint)> =
        Vec::from_iter(all.map(|cq| (cq, sql::footprint(&cq.definition().query_body))));
    (running.len()..all.len()).find_map(|last| {
        let reads = |reader: usize, source: usize| all[reader].1.reads(&all[source].1);
        let pairs = pairs_around(
            last,
            |one| all[one].0.passes_periods_on(),
            |one| Vec::from_iter((0..last).filter(|source| reads(one, *source))),
            |one| Vec::from_iter((0..last).filter(|reader| reads(*reader, one))),
        );
        let clash =
            |(reader, source): (usize, usize)| Clash::of_periods(all[reader].0, all[source].0, now);
        Some((last - running.len(), pairs.into_iter().find_map(clash)?))
    })
}

fn as_it_runs(cq: &CqStatus, precision: Precision, now: Timestamp) -> Option<Cq> {
    let full = cq.statement();
    let creation = Creation {
        zone: &cq.zone,
        user: &cq.user,
        precision,
        now,
        min_every: None,
    };
    let statement = Statement::read_stock(&full).ok()?;
    let definition = match cq.calendar {
        true => statement.define_unchecked(&creation).ok(),
        false => statement.define_as_stock(&creation),
    };
    definition?.to_cq(precision).ok()
}
