//! Which generated function was at an address, and when.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::{Announcement, DecodeName, JitCode};
use crate::text::printable;
use crate::units::{Address, Timestamp};

/// One generation of code at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JitEntry(u32);

#[derive(Default)]
pub struct JitSymbols {
    /// The log is a snapshot, or has not been read to its end, so only its final state can be trusted.
    pub is_provisional: bool,
    decode_name: Option<DecodeName>,
    names: Vec<Box<str>>,
    /// These are keyed by start address, and do not overlap.
    current: BTreeMap<Address, Function>,
    /// What has been overwritten lately, and when: samples from before may still be on their way.
    replaced: VecDeque<(Function, Timestamp)>,
}

#[derive(Clone)]
struct Function {
    range: Range<Address>,
    entry: JitEntry,
    since: Timestamp,
}

impl JitSymbols {
    const MAX_DELAY: Duration = Duration::from_secs(2);
    const MAX_REPLACED: usize = 1 << 14;
    const MAX_NAMES: usize = 1 << 22;

    pub fn decoded_by(decode_name: Option<DecodeName>) -> Self {
        Self { decode_name, ..Self::default() }
    }

    /// `time` is used if the announcement has none of its own.
    pub fn add(&mut self, announcement: Announcement<'_>, time: Timestamp) {
        let Announcement { range, code, time: own_time } = announcement;
        if range.is_empty() || self.names.len() >= Self::MAX_NAMES {
            return;
        }
        let entry = match code {
            JitCode::Named(name) => {
                let name = self.decode_name.map_or_else(|| printable(name), |decode| printable(decode(name)));
                self.names.push(name.into());
                JitEntry(self.names.len() as u32 - 1)
            }
            JitCode::MovedFrom(old) => match self.current.get(&old) {
                Some(moved) => moved.entry,
                None => return,
            },
        };
        let since = own_time.unwrap_or(time);
        while let Some((&start, _)) =
            self.current.range(..range.end).next_back().filter(|(_, old)| old.range.end > range.start)
        {
            // What is left of a function that was partly overwritten is dead too.
            self.replaced.extend(self.current.remove(&start).map(|old| (old, since)));
        }
        self.current.insert(range.start, Function { range, entry, since });
        let excess = self.replaced.len().saturating_sub(Self::MAX_REPLACED);
        self.replaced.drain(..excess);
        while self.replaced.pop_front_if(|(_, until)| since.since(*until) > Self::MAX_DELAY).is_some() {}
    }

    pub fn forget_addresses(&mut self) {
        self.current.clear();
    }

    pub fn find(&self, address: Address, time: Timestamp) -> Option<JitEntry> {
        if self.is_provisional && time < Timestamp::END_OF_TIME {
            return None;
        }
        let current = self.current.range(..=address).next_back().map(|(_, function)| function);
        let current = current.filter(|function| function.range.contains(&address));
        if current.is_none_or(|function| function.since > time) {
            let still_there = self.replaced.iter().rev().take_while(|(_, until)| *until > time);
            let mut older = still_there.map(|(function, _)| function);
            if let Some(function) =
                older.find(|function| function.since <= time && function.range.contains(&address))
            {
                return Some(function.entry);
            }
        }
        // A function may run a moment before it is logged.
        current.map(|function| function.entry)
    }

    pub fn name(&self, entry: JitEntry) -> Option<&str> {
        self.names.get(entry.0 as usize).map(AsRef::as_ref)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_address_has_the_name_of_its_time() {
        let mut symbols = JitSymbols::default();
        let mut add = |range: Range<u64>, code, time| {
            symbols.add(
                Announcement { range: Address(range.start)..Address(range.end), code, time: None },
                Timestamp(time),
            );
        };
        add(0x100..0x200, JitCode::Named(b"superseded before we came"), 0);
        add(0x100..0x200, JitCode::Named(b"old"), 0);
        add(0x80..0x140, JitCode::Named(b"new"), 50);
        add(0x900..0x9c0, JitCode::MovedFrom(Address(0x80)), 60);
        let name = |address, time| symbols.name(symbols.find(Address(address), Timestamp(time))?);
        assert_eq!([name(0x110, 49), name(0x110, 50)], [Some("old"), Some("new")]);
        assert_eq!([name(0x1f0, 49), name(0x1f0, 50)], [Some("old"), None]);
        assert_eq!([name(0x900, 70), name(0x9c0, 70)], [Some("new"), None]);
    }
}
