//! The pause before another try, which doubles with each failure in a row.

use std::time::Duration;

pub struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            failures: 0,
        }
    }

    /// Counts a failure, and returns the pause that follows it.
    pub fn next_pause(&mut self) -> Duration {
        let factor = 2_u32.saturating_pow(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.first.saturating_mul(factor).min(self.longest)
    }

    /// Like [`next_pause`](Self::next_pause), but shortened at random by up to half, so that clients do not all come
    /// back at once after a server restarts.
    pub fn next_pause_with_jitter(&mut self) -> Duration {
        self.next_pause().mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    /// Returns the number of failures since the last reset.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_the_longest_and_starts_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let pauses = Vec::from_iter((0..100).map(|_| backoff.next_pause().as_secs()));
        assert_eq!(pauses[..4], [1, 2, 4, 5]);
        assert_eq!(pauses[99], 5);
        backoff.reset();
        assert_eq!(backoff.next_pause().as_secs(), 1);
    }
}
