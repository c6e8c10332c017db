//! A rolling restart of the DataNodes, under a CQ that counts the writer's points as they come.

use std::collections::BTreeMap;
use std::ops::Range;

use super::report::Outage;
use super::run::Run;
use super::traffic::{Role, stored_points};
use super::workload::{DATABASE, Flaw, FlawKind, TICK_MS, next_tick};
use super::{Halt, now_ms, require, seconds, wait_for};
use crate::lab::Row;

const ID: &str = "stream";

/// Returns the times whose rows [`count_rows`] is to check.
pub fn restart_data_nodes(run: &mut Run) -> Result<Range<i64>, Halt> {
    let sql = format!(
        "CREATE CQ {ID} RESAMPLE EVERY {TICK_MS}ms WITH (zone = 'UTC') BEGIN SELECT count(n) \
         INTO {DATABASE}.{ID}(points) FROM {DATABASE}.writer GROUP BY({TICK_MS}ms) END"
    );
    // Without an option the ConfigNode would get it, which makes no second pass.
    let created = run.stage.sql_port(run.stage.leading_shim()?).execute(&sql);
    created.map_err(|cause| Halt::Statement { sql, cause })?;
    let start_ms = next_tick(now_ms());
    run.settle()?;
    let mut end_ms = start_ms;
    for node in [run.steady_node, 1 - run.steady_node] {
        let stopped_ms = now_ms();
        run.stage.cluster.data_nodes[node].stop()?;
        run.stage.cluster.data_nodes[node].start()?;
        run.stage.cluster.wait_until_running()?;
        end_ms = next_tick(now_ms());
        run.operator = run.stage.client(run.steady_node);
        wait_for("a session", || run.execute("SHOW CQS"))?;
        run.settle()?;
        wait_for("the replicas to catch up", || {
            let status = run.stage.admin(run.stage.leading_shim()?)?.status()?;
            require(status.are_data_nodes_running(), || {
                "a DataNode is not Running".to_owned()
            })?;
            (status.replica_lag()).map_or(Ok(()), |lag| Err(Halt::Unmet(lag)))
        })?;
        run.excuse(Outage::Restart, stopped_ms);
        let (number, took) = (node + 1, seconds(now_ms() - stopped_ms));
        run.note(format!(
            "DataNode {number} had caught up {took} after its stop"
        ));
    }
    run.traffic.return_to_first_nodes();
    Ok(start_ms..end_ms)
}

/// A point that was on its way at the end of its window gets into the row only by a second pass.
pub fn count_rows(run: &mut Run, times: &Range<i64>) -> Result<(), Halt> {
    let mut flaws = None;
    let waited = wait_for("the rows to count every point", || {
        let rows = run.execute(&format!("SELECT points FROM {DATABASE}.{ID}"))?;
        let found = flaws.insert(check(times, &point_times(run)?, &rows));
        require(found.is_empty(), || format!("{} are amiss", found.len()))
    });
    // Rows that stay wrong go into the report, and the rehearsal goes on.
    let Some(flaws) = flaws else { return waited };
    let windows = (times.end - times.start) / TICK_MS;
    let right = windows - flaws.len() as i64;
    run.note(format!(
        "{right} of {windows} rows count just the points that the writer sent"
    ));
    run.flaws.extend(flaws);
    run.drop_cq(ID)
}

/// By the writer's own record. IoTDB only says what became of the INSERTs that failed.
fn point_times(run: &mut Run) -> Result<Vec<i64>, Halt> {
    let (sent, stored) = (run.traffic.sent(), stored_points(&mut run.operator)?);
    let inserts = sent.iter().filter(|sent| sent.role == Role::Writer);
    let points = inserts.filter(|sent| sent.failure.is_none() || stored.contains(&sent.number));
    Ok(points.map(|sent| sent.began_ms).collect())
}

fn check(times: &Range<i64>, points: &[i64], rows: &[Row]) -> Vec<Flaw> {
    let counts = (rows.iter()).filter_map(|row| Some((row.time, row.values.first()?.number()?)));
    let counts = BTreeMap::from_iter(counts);
    let flaw = |start| {
        let window = start..start + TICK_MS;
        let right = points.iter().filter(|time| window.contains(*time)).count();
        let (kind, problem) = match counts.get(&start) {
            None => (FlawKind::LostWindow, "no row".to_owned()),
            Some(count) if *count == right as f64 => return None,
            Some(count) => (FlawKind::WrongRow, format!("{count} in place of {right}")),
        };
        Some(Flaw {
            kind,
            at_ms: Some(window.end),
            text: format!("CQ {ID} has {problem} for the window {window:?}"),
        })
    };
    let starts = times.clone().step_by(TICK_MS as usize);
    starts.filter_map(flaw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::Value;

    #[test]
    fn a_short_row_and_a_missing_one_are_found() {
        let rows = [(0, 2), (2_000, 1), (4_000, 0)].map(|(time, count)| Row {
            time,
            values: vec![Value::Int(count)],
        });
        let flaws = check(&(0..8_000), &[0, 1_999, 2_000, 3_999], &rows);
        let found = Vec::from_iter(flaws.iter().map(|flaw| (flaw.kind, flaw.at_ms)));
        let wanted = [
            (FlawKind::WrongRow, Some(4_000)),
            (FlawKind::LostWindow, Some(8_000)),
        ];
        assert_eq!(found, wanted);
    }
}
