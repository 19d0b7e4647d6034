//! The bytes copied from a thread's stacks.

use serde::{Deserialize, Serialize};

use crate::units::Address;

/// Runs of copied bytes. There are several when pages were not resident, or the thread was on a
/// second stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackMemory {
    bytes: Vec<u8>,
    /// These are in order of address.
    runs: Vec<Run>,
    /// The copy stopped at a size limit or a guess, and not at a known top of the stack.
    pub may_be_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    start: Address,
    index: usize,
    length: usize,
}

impl Run {
    fn end(&self) -> u64 {
        self.start.0.saturating_add(self.length as u64)
    }
}

/// Why a word is not in the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    PastTheCut,
    InAHole,
    Elsewhere,
}

impl StackMemory {
    /// An address further than this above the copy is taken for another stack, or for none.
    const NEAR: u64 = 16 << 20;

    pub fn new(start: Address, bytes: &[u8]) -> Self {
        let mut memory = Self::default();
        memory.push(start, bytes);
        memory
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn push(&mut self, start: Address, bytes: &[u8]) {
        let index = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        let position = self.runs.partition_point(|run| run.start <= start);
        match self.runs[..position].last_mut() {
            Some(run) if run.end() == start.0 && run.index + run.length == index => run.length += bytes.len(),
            _ => self.runs.insert(position, Run { start, index, length: bytes.len() }),
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.runs.iter().for_each(|run| self.push(run.start, &other.bytes[run.index..][..run.length]));
        self.may_be_cut |= other.may_be_cut;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.runs.clear();
        self.may_be_cut = false;
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn word(&self, address: Address) -> Option<u64> {
        let run = match self.runs.as_slice() {
            [only] => only,
            _ => self.runs[..self.runs_from_or_below(address)].last()?,
        };
        let within = usize::try_from(address.0.checked_sub(run.start.0)?).ok()?;
        let word = self.bytes.get(run.index..run.index + run.length)?.get(within..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }

    /// Returns the part of the copy that starts at `sp`, with any holes that it has.
    pub fn extent_above(&self, sp: Address) -> std::ops::Range<Address> {
        let ends = self.runs.iter().map(Run::end).filter(|end| end.wrapping_sub(sp.0) < Self::NEAR);
        sp..ends.max().map_or(sp, Address)
    }

    pub fn why_missing(&self, address: Address) -> Missing {
        let (below, above) = self.runs.split_at(self.runs_from_or_below(address));
        let near_below = below.last().is_some_and(|run| address.0.saturating_sub(run.end()) < Self::NEAR);
        let near_above = above.first().is_some_and(|run| run.start.0 - address.0 < Self::NEAR);
        // The page at the stack pointer can be missing too, as while it is copied after a fork.
        let just_above = above.first().is_some_and(|run| run.start.0 - address.0 <= 4096);
        if near_below && near_above || just_above {
            Missing::InAHole
        } else if near_below && self.may_be_cut {
            Missing::PastTheCut
        } else {
            Missing::Elsewhere
        }
    }

    fn runs_from_or_below(&self, address: Address) -> usize {
        self.runs.partition_point(|run| run.start <= address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_span_adjacent_pieces_and_never_a_hole() {
        let mut memory = StackMemory::new(Address(0x1000), &[1, 0, 0, 0]);
        memory.push(Address(0x1004), &[0, 0, 0, 1]);
        memory.push(Address(0x3000), &7u64.to_le_bytes());
        memory.push(Address(0x800), &9u64.to_le_bytes());
        memory.may_be_cut = true;
        assert_eq!(memory.word(Address(0x1000)), Some(1 << 56 | 1));
        assert_eq!(memory.word(Address(0x3000)), Some(7));
        assert_eq!(memory.word(Address(0x800)), Some(9));
        assert_eq!(memory.word(Address(0x1001)), None);
        assert_eq!(memory.why_missing(Address(0x2000)), Missing::InAHole);
        assert_eq!(memory.why_missing(Address(0x3008)), Missing::PastTheCut);
        assert_eq!(memory.why_missing(Address(1 << 40)), Missing::Elsewhere);
        assert_eq!(memory.why_missing(Address(u64::MAX)), Missing::Elsewhere);
    }
}
