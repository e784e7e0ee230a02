//! Watching the ring for a moment before sleeping, for as long as that pays.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

/// On a busy machine a yield can cost a whole time slice, so each miss doubles the number of waits
/// that go straight to sleep, up to this.
const LONGEST_REST: u32 = 4096;

/// The counts are only hints, so threads may race on them.
#[derive(Default)]
pub struct Polling {
    limit: Duration,
    /// The waits to skip after the next miss, and those still to be skipped now.
    rest: AtomicU32,
    resting: AtomicU32,
}

impl Polling {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Whether this wait should poll.
    pub fn is_due(&self) -> bool {
        let rested = |left: u32| left.checked_sub(1);
        !self.limit.is_zero()
            && self
                .resting
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, rested)
                .is_err()
    }

    /// Polls until `is_ready`, the limit or `timeout`. True in the first case.
    pub fn poll(
        &self,
        timeout: Option<Duration>,
        is_ready: impl Fn() -> Result<bool>,
    ) -> Result<bool> {
        let (start, limit) = (
            Instant::now(),
            timeout.map_or(self.limit, |timeout| timeout.min(self.limit)),
        );
        let mut ready = is_ready()?;
        while !ready && start.elapsed() < limit {
            thread::yield_now();
            ready = is_ready()?;
        }
        self.learn(start.elapsed() <= self.limit);
        Ok(ready)
    }

    fn learn(&self, was_quick: bool) {
        let rest = self.rest.load(Ordering::Relaxed);
        if was_quick {
            self.rest.store(rest - rest.div_ceil(16), Ordering::Relaxed);
        } else {
            self.rest
                .store((2 * rest + 1).min(LONGEST_REST), Ordering::Relaxed);
            self.resting.store(rest, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls_in(polling: &Polling, waits: u32, was_quick: bool) -> usize {
        (0..waits)
            .filter(|_| polling.is_due())
            .inspect(|_| polling.learn(was_quick))
            .count()
    }

    #[test]
    fn it_rests_while_it_misses_and_returns_when_it_pays() {
        assert_eq!(polls_in(&Polling::default(), 100, true), 0);
        let polling = Polling::new(Duration::from_micros(50));
        assert_eq!(polls_in(&polling, 100, true), 100);
        assert!(polls_in(&polling, 10_000, false) < 20);
        polls_in(&polling, LONGEST_REST, true);
        assert_eq!(polls_in(&polling, 100, true), 100);
    }
}
