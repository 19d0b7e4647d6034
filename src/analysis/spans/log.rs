//! What a thread did while it had a span open, kept until it is known whether the span was slow.

use std::sync::Arc;
use std::time::Duration;

use crate::analysis::matcher::OpenSpan;
use crate::units::Timestamp;

/// A span that never ends must not make the log grow for ever.
const MAX_ENTRIES: usize = 200_000;

pub struct Log<Stack> {
    /// The log is kept for as long as a span holds this too.
    open: OpenSpan,
    entries: Vec<Entry<Stack>>,
    /// The times that slow spans have covered, in order.
    covered: Vec<(Timestamp, Timestamp)>,
    /// The entries up to this time have given way to newer ones.
    forgotten: Timestamp,
}

struct Entry<Stack> {
    time: Timestamp,
    activity: Activity,
    draw: Draw,
    stack: Stack,
    is_covered: bool,
}

impl<Stack> Entry<Stack> {
    fn length(&self) -> Duration {
        if let Activity::Waited(length) = self.activity { length } else { Duration::ZERO }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Sampled,
    Waited(Duration),
}

/// What became of a stack that was too deep to copy each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    NotHeld,
    Won,
    Lost,
}

/// Parts of a span, which add up to its length.
#[derive(Debug, PartialEq, Eq)]
pub struct Account<'a, Stack> {
    pub parts: Vec<(&'a mut Stack, Activity, Draw, Duration)>,
    /// Time on the CPU, if no sample fell in it.
    pub unsampled: Duration,
    /// The start of a span that was too long for the log.
    pub forgotten: Duration,
}

impl<Stack> Default for Log<Stack> {
    fn default() -> Self {
        Self { open: OpenSpan::default(), entries: Vec::new(), covered: Vec::new(), forgotten: Timestamp(0) }
    }
}

impl<Stack> Log<Stack> {
    pub fn is_open(&self) -> bool {
        Arc::strong_count(&self.open) > 1
    }

    pub fn open_span(&mut self) -> OpenSpan {
        if !self.is_open() {
            self.entries.clear();
            self.covered.clear();
        }
        self.open.clone()
    }

    pub fn length(&self) -> usize {
        self.entries.len()
    }

    pub fn add(&mut self, time: Timestamp, activity: Activity, draw: Draw, stack: Stack) {
        // A wait that was drawn comes twice. It stands only for itself, since the others are in the log too.
        if let Some(last) = self.entries.last_mut()
            && (last.time, last.draw) == (time, Draw::Lost)
            && matches!((last.activity, activity), (Activity::Waited(_), Activity::Waited(_)))
        {
            (last.draw, last.stack) = (Draw::Won, stack);
            return;
        }
        if self.entries.len() == MAX_ENTRIES {
            self.forgotten =
                self.entries.drain(..MAX_ENTRIES / 2).next_back().map_or(time, |entry| entry.time);
        }
        self.entries.push(Entry { time, activity, draw, stack, is_covered: false });
    }

    /// The waits are known exactly, and the samples share the rest. With `once`, what an earlier such
    /// call has covered is left out, so that nested and overlapping spans count no instant twice.
    pub fn account(&mut self, start: Timestamp, end: Timestamp, once: bool) -> Account<'_, Stack> {
        let mut left = end.since(start);
        if once {
            let mut first = start;
            while let Some((from, to)) = self.covered.pop_if(|(_, to)| *to > start) {
                (left, first) = (left.saturating_sub(to.min(end).since(from.max(start))), first.min(from));
            }
            self.covered.push((first, end));
        }
        let forgotten = self.forgotten.min(end).since(start).min(left);
        left -= forgotten;
        let first = self.entries.partition_point(|entry| entry.time <= start);
        let (mut parts, mut samples) = (Vec::new(), 0);
        // A span that another thread ends can end during a wait.
        let within =
            self.entries[first..].iter_mut().take_while(|entry| entry.time.since(end) <= entry.length());
        for entry in within.filter(|entry| !once || !entry.is_covered) {
            entry.is_covered |= once && entry.time <= end;
            let time = entry.length().saturating_sub(entry.time.since(end)).min(left);
            samples += u32::from(entry.activity == Activity::Sampled);
            left -= time;
            parts.push((&mut entry.stack, entry.activity, entry.draw, time));
        }
        for (_, activity, _, time) in &mut parts {
            if *activity == Activity::Sampled {
                *time = left / samples;
            }
        }
        Account { parts, forgotten, unsampled: if samples == 0 { left } else { Duration::ZERO } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_a_span_too_long_for_the_log_goes_to_no_stack() {
        let mut log = Log::default();
        let (_span, entries) = (log.open_span(), MAX_ENTRIES as u64 + 1);
        (1..=entries).for_each(|time| log.add(Timestamp(time), Activity::Sampled, Draw::NotHeld, ()));
        let account = log.account(Timestamp(0), Timestamp(entries), true);
        assert_eq!(account.forgotten.as_nanos(), MAX_ENTRIES as u128 / 2);
    }

    #[test]
    fn nested_spans_share_out_each_instant_once() {
        let mut log = Log::default();
        let (_span, sampled) = (log.open_span(), Activity::Sampled);
        for (time, activity, name) in [
            (5, sampled, 'a'),
            (30, Activity::Waited(Duration::from_nanos(8)), 'w'),
            (35, sampled, 'b'),
            (70, sampled, 'c'),
        ] {
            log.add(Timestamp(time), activity, Draw::NotHeld, name);
        }
        let mut parts = |start, end| {
            let account = log.account(Timestamp(start), Timestamp(end), true);
            let parts = account.parts.into_iter().map(|(name, .., time)| (*name, time.as_nanos()));
            Vec::from_iter(parts.chain([('?', account.unsampled.as_nanos())]))
        };
        assert_eq!(parts(20, 40), [('w', 8), ('b', 12), ('?', 0)]);
        assert_eq!(parts(50, 60), [('?', 10)]);
        assert_eq!(parts(0, 100), [('a', 35), ('c', 35), ('?', 0)]);
    }
}
