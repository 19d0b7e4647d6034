//! Reading V8's objects. Any may have moved by now, so each one's type is checked.

use std::ops::Range;

use super::V8Layout;
use crate::memory::ProcessMemory;
use crate::runtime::functions::MAX_NAME_BYTES;

/// A small integer in the upper half, or an object's address with its lowest bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tagged(pub u64);

impl Tagged {
    pub fn integer(self) -> Option<u32> {
        (self.0 & 1 == 0).then_some((self.0 >> 32) as u32)
    }

    /// The next bit marks a weak reference.
    pub fn address(self) -> u64 {
        self.0 & !3
    }
}

pub struct Heap<'a> {
    pub layout: &'a V8Layout,
    pub memory: &'a dyn ProcessMemory,
    /// Each thread has a heap of its own.
    pub thread: u64,
}

impl Heap<'_> {
    const FIRST_NON_STRING: u16 = 128;
    const ELEMENTS: u64 = 16;

    pub fn field(&self, object: Tagged, offset: impl Into<u64>) -> Tagged {
        Tagged(self.memory.word(object.address(), offset))
    }

    pub fn type_in(&self, map: Tagged) -> Option<u16> {
        let [_, fields] = self.memory.words(map.address()).filter(|_| map.integer().is_none())?;
        Some((fields >> 32) as u16)
    }

    pub fn type_of(&self, object: Tagged) -> Option<u16> {
        object.integer().is_none().then(|| self.type_in(self.field(object, 0u8)))?
    }

    /// The collector overwrites the map of an object that it has copied, and only later updates what points to it.
    /// A string that stands for another has moved if that one has.
    pub fn has_moved(&self, object: Tagged) -> bool {
        const INDIRECT: u16 = 1;
        match self.type_of(object) {
            None => object.integer().is_none(),
            Some(kind) => {
                kind < Self::FIRST_NON_STRING
                    && kind & INDIRECT != 0
                    && self.type_of(self.field(object, 16u8)).is_none()
            }
        }
    }

    pub fn element(&self, array: Tagged, index: u32) -> Option<Tagged> {
        (index < self.field(array, 8u8).integer()?)
            .then(|| self.field(array, Self::ELEMENTS + 8 * u64::from(index)))
    }

    pub fn bytes(&self, array: Tagged) -> Option<Vec<u8>> {
        self.memory
            .bytes(array.address().wrapping_add(Self::ELEMENTS), self.field(array, 8u8).integer()?.into())
    }

    pub fn length(&self, string: Tagged) -> u64 {
        self.field(string, 8u8).0 >> 32
    }

    /// Gives the UTF-16 units that are in `range`, a part at a time.
    pub fn units(
        &self,
        string: Tagged,
        range: Range<u64>,
        mut take: impl FnMut(&mut dyn Iterator<Item = u16>),
    ) -> Option<()> {
        const MAX_PARTS: usize = 100_000;
        const AT_ONCE: u64 = 1 << 20;
        const ONE_BYTE: u16 = 8;
        const UNCACHED: u16 = 16;
        let mut pending = vec![(string, range.start, self.length(string).min(range.end))];
        for _ in 0..MAX_PARTS {
            let Some((string, from, to)) = pending.pop() else { return Some(()) };
            let kind = self.type_of(string).filter(|&kind| kind < Self::FIRST_NON_STRING)?;
            let [first, second] = [16u8, 24].map(|offset| self.field(string, offset));
            let start = match kind & 7 {
                _ if from >= to => continue,
                // The kinds are sequential, a pair, external, a slice, and a forwarder.
                0 => string.address().wrapping_add(16),
                1 => {
                    let middle = self.length(first);
                    pending.push((second, from.saturating_sub(middle), to.saturating_sub(middle)));
                    pending.push((first, from, to.min(middle)));
                    continue;
                }
                2 if kind & UNCACHED == 0 => second.0,
                3 | 5 => {
                    let offset = if kind & 7 == 3 { second.integer()?.into() } else { 0 };
                    pending.push((first, from + offset, to + offset));
                    continue;
                }
                _ => return None,
            };
            let (width, end) = (if kind & ONE_BYTE == 0 { 2 } else { 1 }, to.min(from + AT_ONCE));
            let bytes = self.memory.bytes(start.wrapping_add(width * from), width * (end - from))?;
            take(
                &mut bytes
                    .chunks(width as usize)
                    .map(|unit| unit.iter().rfold(0, |code, &byte| code << 8 | u16::from(byte))),
            );
            pending.extend((end < to).then_some((string, end, to)));
        }
        None
    }

    /// Returns the text at some positions of a string.
    pub fn part(&self, string: Tagged, range: Range<u64>) -> Option<String> {
        let mut units = Vec::new();
        self.units(string, range, |part| units.extend(part))?;
        Some(String::from_utf16_lossy(&units))
    }

    pub fn text(&self, string: Tagged) -> Option<String> {
        self.part(string, 0..MAX_NAME_BYTES).filter(|text| !text.is_empty())
    }
}
