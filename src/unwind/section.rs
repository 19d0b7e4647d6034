//! The bytes of a section that has call frame information.

use std::ops::{Deref, Range};
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian};

use crate::units::LinkAddress;

pub(super) type CfiReader<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Default)]
pub struct Section {
    pub address: LinkAddress,
    pub bytes: Arc<Vec<u8>>,
}

impl Section {
    pub(super) fn range(&self) -> Range<u64> {
        self.address.0..self.address.0.saturating_add(self.bytes.len() as u64)
    }
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
