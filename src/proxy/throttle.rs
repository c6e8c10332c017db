//! Keeps a fault that repeats with every connection from flooding the log.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const QUIET_TIME: Duration = Duration::from_secs(30);

/// Lets one line through, then none for a while.
#[derive(Default)]
pub(super) struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    quiet_until: Option<Instant>,
    times: u64,
}

impl Throttle {
    /// Counts one occurrence. If it should be logged, how many there were since the last line.
    pub(super) fn admit(&self) -> Option<u64> {
        let now = Instant::now();
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.times += 1;
        if state.quiet_until.is_some_and(|until| now < until) {
            return None;
        }
        state.quiet_until = Some(now + QUIET_TIME);
        Some(std::mem::take(&mut state.times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn logs_at_once_and_then_sums_up() {
        let throttle = Throttle::default();
        assert_eq!(throttle.admit(), Some(1));
        assert!((0..999).all(|_| throttle.admit().is_none()));
        tokio::time::advance(QUIET_TIME).await;
        assert_eq!(throttle.admit(), Some(1000));
        assert_eq!(throttle.admit(), None);
    }
}
