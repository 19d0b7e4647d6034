//! What a piece of our own work has cost.

use std::time::Duration;

use super::host;

/// Times a reading, so that a dear one can be followed by a longer pause. By the clock on the wall, one wait for a CPU
/// would make it look dear, and no more would be taken for seconds.
pub struct CpuStopwatch(Duration);

impl CpuStopwatch {
    pub fn start() -> Self {
        Self(host().thread_cpu_time())
    }

    /// Has to be asked on the thread that has started it.
    pub fn elapsed(&self) -> Duration {
        host().thread_cpu_time().saturating_sub(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_counts_and_waiting_does_not() {
        const WAIT: Duration = Duration::from_millis(200);
        let cost = CpuStopwatch::start();
        host().sleep(WAIT);
        assert!((Duration::from_nanos(1)..WAIT / 2).contains(&cost.elapsed()));
    }
}
