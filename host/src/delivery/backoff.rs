use std::time::Duration;

/// Delays that double from 100 ms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next(&mut self, longest: Duration) -> Duration {
        let delay = Duration::from_millis(100 << self.failures.min(16));
        self.failures = self.failures.saturating_add(1);
        delay.min(longest)
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}
