//! The runs that succeeded, as the ConfigNodes and the shims logged them.
//!
//! A repeat overwrites its row with the same values, so only the logs show it. A run that was in
//! flight when its scheduler was killed is in no log.

use super::workload::Cq;
use crate::calendar::{Precision, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggedRun {
    pub id: &'static str,
    pub execution_ms: i64,
    pub ended_ms: i64,
}

/// Takes the log of a ConfigNode or of a shim.
pub fn logged_runs(log: &str, cqs: &[Cq]) -> Vec<LoggedRun> {
    let readers = [by_config_node, by_shim, again_by_shim];
    let read = |line| readers.iter().find_map(|read| read(line, cqs));
    log.lines().filter_map(read).collect()
}

/// `… [EndExecuteCQ] ID, time range is [START, END), current time is NOW`
fn by_config_node(line: &str, cqs: &[Cq]) -> Option<LoggedRun> {
    let (_, rest) = line.split_once("[EndExecuteCQ] ")?;
    let (id, rest) = rest.split_once(", time range is [")?;
    let (window, now) = rest.split_once("), current time is ")?;
    let (_, end) = window.split_once(", ")?;
    let cq = cqs.iter().find(|cq| cq.id == id)?;
    Some(LoggedRun {
        id: cq.id,
        execution_ms: cq.execution_of_end(end.parse().ok()?),
        ended_ms: now.parse().ok()?,
    })
}

/// `NOW LEVEL ran cq="ID" index=N …`
fn by_shim(line: &str, cqs: &[Cq]) -> Option<LoggedRun> {
    let (head, rest) = line.split_once(" ran cq=\"")?;
    let (id, rest) = rest.split_once("\" index=")?;
    let (now, index) = (head.split(' ').next()?, rest.split(' ').next()?);
    let cq = cqs.iter().find(|cq| cq.id == id)?;
    Some(LoggedRun {
        id: cq.id,
        execution_ms: cq.execution_of_index(index.parse().ok()?),
        ended_ms: Zone::utc().parse_time(now, Precision::Ms).ok()?.0,
    })
}

/// `NOW LEVEL ran again cq="ID" execution=T …`
fn again_by_shim(line: &str, cqs: &[Cq]) -> Option<LoggedRun> {
    let (head, rest) = line.split_once(" ran again cq=\"")?;
    let (id, rest) = rest.split_once("\" execution=")?;
    let (now, execution) = (head.split(' ').next()?, rest.split(' ').next()?);
    Some(LoggedRun {
        id: cqs.iter().find(|cq| cq.id == id)?.id,
        execution_ms: execution.parse().ok()?,
        ended_ms: Zone::utc().parse_time(now, Precision::Ms).ok()?.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_schedulers_name_a_window_alike() {
        let log = "\
08:00:04.020 INFO  CQScheduleTask - [StartExecuteCQ] execute CQ sliding on DataNode[1], time range is [1704095998000, 1704096003000), current time is 1704096004020
08:00:04.250 INFO  CQScheduleTask - [EndExecuteCQ] sliding, time range is [1704095998000, 1704096003000), current time is 1704096004250
2024-01-01T08:00:04.100000Z  WARN a run failed cq=\"sliding\" index=852048002 window=[a, b) failures=1
2024-01-01T08:00:04.250999Z DEBUG ran cq=\"sliding\" index=852048002 window=[a, b)
2024-01-01T08:00:04.250999Z DEBUG ran again cq=\"sliding\" execution=1704096004000 reason=Crash";
        let run = LoggedRun {
            id: "sliding",
            execution_ms: 1_704_096_004_000,
            ended_ms: 1_704_096_004_250,
        };
        assert_eq!(logged_runs(log, &[Cq::TUMBLING, Cq::SLIDING]), [run; 3]);
    }
}
