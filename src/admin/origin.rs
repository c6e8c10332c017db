//! The user and the reason that a client gives for the change log.

use crate::cq::check_reason;
use crate::engine::Refusal;

const USER_BYTES_MAX: usize = 256;

/// Each entry of a revision repeats both, so both are bounded.
pub(super) fn check(user: Option<&str>, reason: Option<&str>) -> Result<(), Refusal> {
    if user.is_some_and(|user| user.len() > USER_BYTES_MAX) {
        return Err(Refusal::Invalid(format!(
            "a user's name has at most {USER_BYTES_MAX} bytes"
        )));
    }
    reason
        .map_or(Ok(()), check_reason)
        .map_err(Refusal::Invalid)
}
