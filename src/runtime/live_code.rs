//! Code as it is in a process, at the addresses that it has there.

use std::ops::Range;

use crate::arch::MachineCode;
use crate::memory::ProcessMemory;
use crate::units::{Address, LinkAddress};

/// All the code of a process, read whenever it is asked for.
pub struct Live<'a>(pub &'a dyn ProcessMemory);

impl MachineCode for Live<'_> {
    fn read_code<'b>(&self, LinkAddress(address): LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
        if self.0.read(Address(address), buffer).is_some() { buffer } else { &[] }
    }
}

/// Some instructions of a process, read once.
pub struct Excerpt {
    pub start: Address,
    pub bytes: Vec<u8>,
}

impl Excerpt {
    /// The excerpt is empty unless all of the range can be read.
    pub fn read(memory: &dyn ProcessMemory, Range { start, end }: Range<Address>) -> Self {
        Self { start, bytes: memory.bytes(start.0, end.0.saturating_sub(start.0)).unwrap_or_default() }
    }
}

impl MachineCode for Excerpt {
    fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
        let rest = self.bytes.get(address.0.wrapping_sub(self.start.0) as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        &buffer[..length]
    }
}
