//! Telling a return address into an interpreter's own file from any other word on the stack.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::live_code::Live;
use crate::arch;
use crate::memory::ProcessMemory;
use crate::units::{Address, LinkAddress};

#[derive(Default)]
pub struct Returns {
    code: Range<Address>,
    known: Mutex<FxHashMap<Address, bool>>,
}

impl Returns {
    pub fn within(code: Range<Address>) -> Self {
        Self { code, known: Mutex::default() }
    }

    pub fn has(&self, address: Address, memory: &dyn ProcessMemory) -> bool {
        self.code.contains(&address) && {
            let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
            *known.entry(address).or_insert_with(|| arch::follows_call(&Live(memory), LinkAddress(address.0)))
        }
    }
}
