//! A time namespace moves a process's clock, and not the times that the kernel puts on events.

use super::Host;
use crate::units::{Pid, Timestamp};

/// The nanoseconds by which a process's monotonic clock is ahead of the kernel's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset(i64);

impl ClockOffset {
    pub fn of(pid: Pid, host: &'static dyn Host) -> Self {
        let namespace = |pid: Pid, kind: &str| host.read_link(format!("/proc/{pid}/ns/{kind}").as_ref()).ok();
        let parent = |pid: &Pid| {
            let status = host.read_text(format!("/proc/{pid}/status")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).map(Pid)
        };
        // The offsets shown are those for a process's children. If it has left its own namespace to them, it got
        // its clock from an ancestor.
        let own = namespace(pid, "time");
        let giver =
            std::iter::successors(Some(pid), parent).find(|&pid| namespace(pid, "time_for_children") == own);
        let text = giver.and_then(|pid| host.read_text(format!("/proc/{pid}/timens_offsets")).ok());
        text.and_then(|text| Self::parse(&text)).unwrap_or_default()
    }

    /// The first line is the monotonic clock's, by name or by number, with seconds and nanoseconds.
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().skip(1).map(str::parse::<i64>);
        let (seconds, nanos) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(Self(seconds.checked_mul(1_000_000_000)?.checked_add(nanos)?))
    }

    /// `reading` is of that process's clock, in nanoseconds.
    pub fn remove(self, reading: u64) -> Timestamp {
        Timestamp(reading.saturating_sub_signed(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_may_be_either_way() {
        let at = |text| ClockOffset::parse(text).unwrap().remove(600_000_000_000).0;
        assert_eq!(at("monotonic 500 0\nboottime 7 0\n"), 100_000_000_000);
        assert_eq!(at("1 -2 500000000\n7 0 0\n"), 601_500_000_000);
    }
}
