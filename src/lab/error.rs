//! What can go wrong in the lab.

use std::path::Path;
use std::{fs, io};

use crate::wire::{Endpoint, WireError};

const TAIL_LINES: usize = 30;
const TAIL_LINE_CHARS: usize = 300;

#[derive(Debug, thiserror::Error)]
pub enum LabError {
    #[error("`{program}` can't be run ({cause}); {remedy}")]
    Missing {
        program: &'static str,
        cause: String,
        remedy: &'static str,
    },
    #[error("{0}")]
    Setup(String),
    #[error("can't {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{problem}; the log ends:\n{log_tail}")]
    Process { problem: String, log_tail: String },
    #[error("no answer from {endpoint}: {cause}")]
    Connection {
        endpoint: Endpoint,
        cause: WireError,
    },
    /// IoTDB's own answer, in the form that its clients show.
    #[error("{code}: {message}")]
    Refused { code: i32, message: String },
}

impl LabError {
    /// For `map_err`. `action` completes "can't …".
    pub(super) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action: action.into(),
            cause,
        }
    }

    /// Quotes the log, because it is removed together with the lab.
    pub(super) fn with_log(problem: impl Into<String>, log: &Path) -> Self {
        Self::Process {
            problem: problem.into(),
            log_tail: tail(&read_log(log)),
        }
    }
}

/// Empty if nothing has been logged.
pub(super) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The last lines, without the frames of Java's stack traces, which would crowd out the cause.
pub(super) fn tail(log: &str) -> String {
    let mut lines: Vec<String> = log
        .lines()
        .rev()
        .filter(|line| !line.starts_with("\tat ") && !line.trim().is_empty())
        .take(TAIL_LINES)
        .map(|line| {
            "  ".chars()
                .chain(line.chars().take(TAIL_LINE_CHARS))
                .collect()
        })
        .collect();
    lines.reverse();
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_keeps_the_cause_of_a_deep_stack_trace() {
        let log = "old\n".repeat(100) + "BindException\n" + &"\tat a.B.c\n".repeat(100);
        let tail = tail(&log);
        assert_eq!(tail.lines().count(), TAIL_LINES);
        assert!(tail.ends_with("  old\n  BindException"));
    }
}
