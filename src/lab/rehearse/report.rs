//! What each step cost. These types are the JSON of `rehearse`.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::Serialize;

use super::Leadership;
use super::runs::LoggedRun;
use super::traffic::{Failure, Role, Sent};
use super::workload::{Flaw, FlawKind, Life};

/// A DataNode's words once it has run out of retries.
pub const NO_CONFIG_NODE: &str = "Fail to connect to any config node";

#[derive(Debug, Serialize)]
pub struct Report {
    pub mode: Leadership,
    pub passed: bool,
    pub duration_ms: i64,
    pub steps: Vec<StepReport>,
    /// Why the rehearsal broke off in its last step, or couldn't check the rows.
    pub errors: Vec<String>,
    /// Where the logs were kept, if it failed.
    pub logs: Option<PathBuf>,
}

#[derive(Debug, Default, Serialize)]
pub struct StepReport {
    pub name: String,
    pub duration_ms: i64,
    /// Those of the writer and the reader.
    pub statements: usize,
    pub failed_expected: usize,
    pub failed_unexpected: usize,
    /// The longest from sending a statement to the success of it, or of the next of its kind.
    pub longest_stall_ms: i64,
    pub longest_stall_of: &'static str,
    /// Those that fell due in this step.
    pub windows: usize,
    pub windows_lost: usize,
    /// Runs in this step of a window that had succeeded before.
    pub windows_repeated: usize,
    pub wrong_rows: usize,
    /// The longest from a window's falling due to the end of its first run.
    pub longest_delay_ms: i64,
    /// From the kill of the leading shim to the end of the next run.
    pub runs_resumed_ms: Option<i64>,
    pub notes: Vec<String>,
    pub failures: Vec<FailedStatements>,
    /// Each lost window and wrong row.
    pub flaws: Vec<String>,
}

impl StepReport {
    pub fn passed(&self) -> bool {
        self.failed_unexpected + self.windows_lost + self.wrong_rows == 0
    }
}

/// Statements that failed in the same words.
#[derive(Debug, Serialize)]
pub struct FailedStatements {
    pub statement: &'static str,
    pub count: usize,
    pub error: String,
    /// `None` if nothing in the step excuses it.
    pub expected_because: Option<&'static str>,
}

/// An outage that fails statements on a stock cluster too.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    /// It was stopped or killed, or the shim on its registered port was.
    RaftLeader,
    DataNode,
    /// A DataNode was stopped cleanly and started again. It may hold the only copy of the schema.
    Restart,
}

pub struct Excuse {
    pub outage: Outage,
    pub during_ms: RangeInclusive<i64>,
}

impl Excuse {
    fn reason(&self, sent: &Sent, failure: &Failure) -> Option<&'static str> {
        if !sent.overlaps(&self.during_ms) {
            return None;
        }
        match (self.outage, failure) {
            (Outage::RaftLeader, Failure::Refused(error)) if error.contains(NO_CONFIG_NODE) => {
                Some("the Raft leader was out of reach for longer than a DataNode retries")
            }
            (Outage::DataNode, Failure::Connection(_)) if sent.role == Role::Writer => {
                Some("the client was connected to the killed DataNode")
            }
            (Outage::DataNode, Failure::Refused(_)) if sent.verb != "SHOW CQS" => {
                Some("IoTDB still sent it to the copy on the killed DataNode")
            }
            (Outage::Restart, Failure::Connection(_)) => {
                Some("the client was connected to the stopped DataNode")
            }
            (Outage::Restart, Failure::Refused(_)) => {
                Some("it needed a DataNode that was stopping or down")
            }
            _ => None,
        }
    }
}

/// A step as it was recorded. It ends where the next begins.
pub struct Step {
    pub name: String,
    pub began_ms: i64,
    pub notes: Vec<String>,
    pub resumed_ms: Option<i64>,
}

/// All that was seen during a rehearsal.
#[derive(Default)]
pub struct Evidence {
    pub steps: Vec<Step>,
    pub ended_ms: i64,
    /// Each client's in the order of sending.
    pub sent: Vec<Sent>,
    pub excuses: Vec<Excuse>,
    pub lives: Vec<Life>,
    pub runs: Vec<LoggedRun>,
    pub flaws: Vec<Flaw>,
}

impl Evidence {
    pub fn account(&self) -> Vec<StepReport> {
        let ends = self.steps.iter().skip(1).map(|next| next.began_ms);
        let steps = self.steps.iter().zip(ends.chain([self.ended_ms]));
        let reports = steps.map(|(step, ended_ms)| StepReport {
            name: step.name.clone(),
            duration_ms: ended_ms - step.began_ms,
            runs_resumed_ms: step.resumed_ms,
            notes: step.notes.clone(),
            ..StepReport::default()
        });
        let mut reports: Vec<_> = reports.collect();
        if !reports.is_empty() {
            self.count_statements(&mut reports);
            self.count_windows(&mut reports);
        }
        reports
    }

    fn step_at(&self, ms: i64) -> usize {
        let begun = self.steps.partition_point(|step| step.began_ms <= ms);
        begun.saturating_sub(1)
    }

    /// A statement counts where it ended, since a step may hit one that is under way.
    fn count_statements(&self, reports: &mut [StepReport]) {
        let mut waiting_since = HashMap::new();
        for sent in &self.sent {
            let report = &mut reports[self.step_at(sent.ended_ms)];
            report.statements += 1;
            let since_ms = *waiting_since.entry(sent.verb).or_insert(sent.began_ms);
            if sent.ended_ms - since_ms >= report.longest_stall_ms {
                report.longest_stall_ms = sent.ended_ms - since_ms;
                report.longest_stall_of = sent.verb;
            }
            let Some(failure) = &sent.failure else {
                waiting_since.remove(sent.verb);
                continue;
            };
            let mut excuses = self.excuses.iter();
            let expected_because = excuses.find_map(|excuse| excuse.reason(sent, failure));
            match expected_because {
                Some(_) => report.failed_expected += 1,
                None => report.failed_unexpected += 1,
            }
            let (Failure::Connection(error)
            | Failure::Refused(error)
            | Failure::WrongAnswer(error)) = failure;
            let alike = report.failures.iter_mut().find(|other| {
                (other.statement, &other.error, other.expected_because)
                    == (sent.verb, error, expected_because)
            });
            match alike {
                Some(alike) => alike.count += 1,
                None => report.failures.push(FailedStatements {
                    statement: sent.verb,
                    count: 1,
                    error: error.clone(),
                    expected_because,
                }),
            }
        }
    }

    fn count_windows(&self, reports: &mut [StepReport]) {
        let mut runs = self.runs.clone();
        runs.sort_by_key(|run| run.ended_ms);
        let mut first_ended = BTreeMap::new();
        for run in runs {
            let window = (run.id, run.execution_ms);
            if first_ended.contains_key(&window) {
                reports[self.step_at(run.ended_ms)].windows_repeated += 1;
            }
            first_ended.entry(window).or_insert(run.ended_ms);
        }
        for life in &self.lives {
            for execution_ms in life.owed() {
                let report = &mut reports[self.step_at(execution_ms)];
                report.windows += 1;
                if let Some(ended_ms) = first_ended.get(&(life.cq.id, execution_ms)) {
                    report.longest_delay_ms = report.longest_delay_ms.max(ended_ms - execution_ms);
                }
            }
        }
        for flaw in &self.flaws {
            let report = &mut reports[self.step_at(flaw.at_ms.unwrap_or(self.ended_ms))];
            match flaw.kind {
                FlawKind::LostWindow => report.windows_lost += 1,
                FlawKind::WrongRow => report.wrong_rows += 1,
            }
            report.flaws.push(flaw.text.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Cq;
    use super::*;

    /// Two steps of ten seconds each.
    fn evidence() -> Evidence {
        let step = |began_ms| Step {
            name: String::new(),
            began_ms,
            notes: Vec::new(),
            resumed_ms: None,
        };
        Evidence {
            steps: vec![step(0), step(10_000)],
            ended_ms: 20_000,
            ..Evidence::default()
        }
    }

    fn insert(began_ms: i64, ended_ms: i64, failure: Option<Failure>) -> Sent {
        Sent {
            role: Role::Writer,
            number: 0,
            verb: "INSERT",
            began_ms,
            ended_ms,
            failure,
        }
    }

    #[test]
    fn an_outage_excuses_only_its_own_errors_and_only_while_it_lasts() {
        let reset = || Some(Failure::Connection("reset".to_owned()));
        for (outage, sent, passes) in [
            (Outage::DataNode, insert(9_900, 10_100, reset()), true),
            (Outage::DataNode, insert(12_001, 12_002, reset()), false),
            (Outage::RaftLeader, insert(11_000, 11_001, reset()), false),
            (
                Outage::DataNode,
                insert(11_000, 11_001, Some(Failure::WrongAnswer(String::new()))),
                false,
            ),
        ] {
            let mut evidence = evidence();
            let during_ms = 10_000..=12_000;
            evidence.excuses.push(Excuse { outage, during_ms });
            evidence.sent.push(sent.clone());
            let step = &evidence.account()[1];
            assert_eq!(step.failed_expected + step.failed_unexpected, 1);
            assert_eq!(step.passed(), passes, "{outage:?} {sent:?}");
        }
    }

    #[test]
    fn a_stall_lasts_over_failures_until_the_next_success() {
        let mut evidence = evidence();
        evidence.sent = vec![
            insert(1_000, 1_050, None),
            insert(11_000, 11_001, Some(Failure::Refused(String::new()))),
            insert(11_100, 14_000, None),
            insert(18_000, 18_010, None),
        ];
        let stalls = evidence.account().into_iter().map(|s| s.longest_stall_ms);
        assert_eq!(stalls.collect::<Vec<_>>(), [50, 3_000]);
    }

    #[test]
    fn a_repeat_counts_where_it_ran_and_a_loss_where_it_was_due() {
        let mut evidence = evidence();
        evidence.lives.push(Life {
            cq: Cq::TUMBLING,
            created_ms: 0..5_000,
            owed_until_ms: 10_000,
            dropped_ms: None,
        });
        let run = |(execution_ms, ended_ms)| LoggedRun {
            id: Cq::TUMBLING.id,
            execution_ms,
            ended_ms,
        };
        evidence.runs = [(6_000, 15_000), (6_000, 6_400), (10_000, 15_100)]
            .map(run)
            .into();
        evidence.flaws.push(Flaw {
            kind: FlawKind::LostWindow,
            at_ms: Some(8_000),
            text: String::new(),
        });
        let figures = |step: &StepReport| {
            let windows = [step.windows, step.windows_lost, step.windows_repeated];
            (windows, step.longest_delay_ms, step.passed())
        };
        let figures: Vec<_> = evidence.account().iter().map(figures).collect();
        assert_eq!(figures, [([2, 1, 0], 400, false), ([1, 0, 1], 5_100, true)]);
    }
}
