//! What has been read of a process, where no walker has noted at the sample what was there.
//!
//! The memory may be put to another use at any time. So an entry serves a sample only if it was seen unchanged
//! after that sample was taken.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use crate::host::host;
use crate::memory::ProcessMemory;
use crate::units::{Address, Bytes, Timestamp};

/// A process's memory, for a sample that was taken at `time`.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub memory: &'a dyn ProcessMemory,
    pub time: Timestamp,
}

/// Bits of the process's memory that stay the same for as long as a thing exists.
pub struct Witness {
    address: u64,
    mask: u64,
    value: u64,
}

impl Witness {
    pub fn of(memory: &dyn ProcessMemory, address: u64, mask: u64) -> Option<Self> {
        memory.words(address).map(|[word]| Self { address, mask, value: word & mask })
    }

    pub fn value(&self) -> u64 {
        self.value
    }

    /// A process that has ended changes no more.
    fn holds(&self, memory: &dyn ProcessMemory) -> bool {
        memory.words(self.address).is_none_or(|[word]| word & self.mask == self.value)
    }
}

pub struct Found<Value> {
    pub range: Range<Address>,
    pub value: Value,
    pub witnesses: Vec<Witness>,
    /// This is how much of our own memory it takes.
    pub size: Bytes,
}

struct Entry<Value> {
    found: Found<Arc<Value>>,
    /// Something else was here before, and the two cannot be told apart in earlier samples.
    since: Timestamp,
    checked: Timestamp,
}

pub struct Rechecked<Value>(Mutex<(BTreeMap<Address, Entry<Value>>, Bytes)>);

impl<Value> Default for Rechecked<Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Value> Rechecked<Value> {
    /// Returns what was at `address` at that moment, if that can be known.
    pub fn get(
        &self,
        address: Address,
        Moment { memory, time }: Moment<'_>,
        read: impl FnOnce() -> Option<Found<Value>>,
    ) -> Option<Arc<Value>> {
        /// A program may make new functions for ever.
        const MAX_BYTES: Bytes = Bytes::mib(24);
        const OVERHEAD: Bytes = Bytes(400);
        let holds = |witnesses: &[Witness]| witnesses.iter().all(|witness| witness.holds(memory));
        let (entries, bytes) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = entries.range_mut(..=address).next_back().map(|(_, entry)| entry);
        if let Some(entry) = known.filter(|entry| address < entry.found.range.end) {
            let now = (entry.checked < time).then(|| host().now());
            if now.is_none() || holds(&entry.found.witnesses) {
                entry.checked = now.unwrap_or(entry.checked);
                return (entry.since <= time).then(|| entry.found.value.clone());
            }
        }
        let checked = host().now();
        let Found { range, value, witnesses, size } =
            read().filter(|found| found.range.contains(&address) && holds(&found.witnesses))?;
        if *bytes > MAX_BYTES {
            (*entries, *bytes) = Default::default();
        }
        bytes.0 += size.0 + OVERHEAD.0;
        let overlapped = entries.range(..range.end).rev();
        let replaced = overlapped.take_while(|(_, old)| old.found.range.end > range.start);
        let replaced = Vec::from_iter(replaced.map(|(&start, _)| start));
        replaced.iter().for_each(|start| _ = entries.remove(start));
        let (since, value) = (if replaced.is_empty() { Timestamp(0) } else { checked }, Arc::new(value));
        let found = Found { range, value: value.clone(), witnesses, size };
        entries.insert(found.range.start, Entry { found, since, checked });
        (since <= time).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;
    use std::sync::atomic::{AtomicU8, Ordering};

    use super::*;

    struct OneByte(AtomicU8);

    impl ProcessMemory for OneByte {
        fn read(&self, _: Address, buffer: &mut [u8]) -> Option<()> {
            buffer.fill(self.0.load(Ordering::Relaxed));
            Some(())
        }

        fn source_lines(&self, _: &str, _: RangeInclusive<u32>) -> Vec<String> {
            Vec::new()
        }
    }

    #[test]
    fn a_sample_from_around_a_change_gets_neither_value() {
        let (memory, known) = (OneByte(1.into()), Rechecked::default());
        let at = |time| {
            let read = || {
                let witness = Witness::of(&memory, 8, 0xff)?;
                let (range, value) = (Address(8)..Address(16), witness.value());
                Some(Found { range, value, witnesses: vec![witness], size: Bytes(0) })
            };
            known.get(Address(9), Moment { memory: &memory, time }, read).map(|value| *value)
        };
        let tick = || {
            std::thread::sleep(std::time::Duration::from_millis(1));
            host().now()
        };
        assert_eq!(at(tick()), Some(1));
        let in_doubt = tick();
        memory.0.store(2, Ordering::Relaxed);
        assert_eq!([at(in_doubt), at(in_doubt), at(tick())], [None, None, Some(2)]);
    }
}
