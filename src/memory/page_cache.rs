//! Recently read pages, for a walk that makes millions of small reads.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use super::ProcessMemory;
use crate::units::Address;

pub const PAGE_BYTES: usize = 4096;
const PAGES: usize = 4096;

pub struct PageCache<'a> {
    memory: &'a dyn ProcessMemory,
    /// Each page has one place, which is marked with one more than its number.
    pages: Mutex<(Vec<u64>, Vec<u8>)>,
}

impl<'a> PageCache<'a> {
    pub fn new(memory: &'a dyn ProcessMemory) -> Self {
        Self { memory, pages: Mutex::new((vec![0; PAGES], vec![0; PAGES * PAGE_BYTES])) }
    }

    /// Forgets all pages, so that each is read anew.
    pub fn clear(&self) {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner).0.fill(0);
    }
}

impl ProcessMemory for PageCache<'_> {
    fn read(&self, Address(mut address): Address, mut buffer: &mut [u8]) -> Option<()> {
        // An array is read once, and would only push out what is needed again.
        if buffer.len() > PAGE_BYTES {
            return self.memory.read(Address(address), buffer);
        }
        let (marks, bytes) = &mut *self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        while !buffer.is_empty() {
            let (number, within) = (address / PAGE_BYTES as u64, address as usize % PAGE_BYTES);
            let place = number as usize % PAGES;
            let page = &mut bytes[place * PAGE_BYTES..][..PAGE_BYTES];
            if marks[place] != number + 1 {
                marks[place] = 0;
                self.memory.read(Address(address - within as u64), page)?;
                marks[place] = number + 1;
            }
            let part = buffer.split_off_mut(..buffer.len().min(PAGE_BYTES - within))?;
            part.copy_from_slice(&page[within..][..part.len()]);
            address = address.checked_add(part.len() as u64)?;
        }
        Some(())
    }

    fn source_lines(&self, path: &str, numbers: RangeInclusive<u32>) -> Vec<String> {
        self.memory.source_lines(path, numbers)
    }
}
