//! How a call ended.

use super::ReadError;
use crate::wire::{TSStatus, code};

/// No failure is permanent: IoTDB has no status that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    /// The node lacked the memory for the query, or runs too many at once.
    OutOfMemory(String),
    /// The node gave no answer.
    Unreachable(String),
    Failed(String),
}

impl Outcome {
    pub fn into_error(self) -> Option<String> {
        match self {
            Self::Succeeded => None,
            Self::OutOfMemory(cause) | Self::Unreachable(cause) | Self::Failed(cause) => {
                Some(cause)
            }
        }
    }
}

impl From<TSStatus> for Outcome {
    fn from(status: TSStatus) -> Self {
        match status.code {
            code::SUCCESS => Self::Succeeded,
            code if code::is_overload(code) => Self::OutOfMemory(status.to_string()),
            _ => Self::Failed(status.to_string()),
        }
    }
}

impl From<ReadError> for Outcome {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unusable(cause) => Self::Unreachable(cause),
            ReadError::Refused { code, message } => TSStatus::of(code, message).into(),
            ReadError::TooLarge => Self::Failed(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_s_code_for_overload_asks_for_less_load() {
        for code in [717, 719, 1707] {
            let outcome = Outcome::from(TSStatus::bare(code));
            assert_eq!(outcome, Outcome::OutOfMemory(code.to_string()));
        }
        let timeout = Outcome::from(TSStatus::bare(720));
        assert_eq!(timeout, Outcome::Failed("720".to_owned()));
    }
}
