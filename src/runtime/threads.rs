//! Where a thread's own variable is, for `threads.h`.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::loops::function_at;
use crate::arch::{self, ThreadLocalAccess};
use crate::elf::{Binary, Elf};
use crate::memory::ProcessMemory;
use crate::units::{Address, LinkAddress, LoadBias};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadLocal {
    pub slot: u64,
    pub offset: i32,
    pub kind: u32,
}

/// The variable is at `offset` from the thread pointer.
const FIXED: u32 = 1;
/// The dynamic linker has put a further offset in `slot`.
const OFFSET_IN_SLOT: u32 = 2;
/// `slot` has the number of a module, and an offset in that module's block. musl's kind is the next.
const GLIBC_MODULE: u32 = 3;
/// `slot` has a key for `pthread_getspecific`. musl's kind is the next.
const GLIBC_KEY: u32 = 5;

impl ThreadLocal {
    /// Makes a walker take the word at whatever address it is given as the thread pointer.
    pub const AT_THREAD_POINTER: Self = Self { slot: 0, offset: 0, kind: FIXED };

    pub fn accessed(elf: &Elf, access: ThreadLocalAccess) -> Self {
        let (kind, LinkAddress(slot), offset) = match access {
            ThreadLocalAccess::Fixed(offset) => (FIXED, LinkAddress(0), offset),
            ThreadLocalAccess::OffsetIn(slot, offset) => (OFFSET_IN_SLOT, slot, offset),
            ThreadLocalAccess::ModuleIn(slot, offset) => (GLIBC_MODULE + is_for_musl(elf), slot, offset),
        };
        Self { slot, offset, kind }
    }

    pub fn by_key(elf: &Elf, LinkAddress(slot): LinkAddress) -> Self {
        Self { slot, offset: 0, kind: GLIBC_KEY + is_for_musl(elf) }
    }

    /// Reads a variable that is at an offset from the thread pointer, and no other kind.
    pub fn value(self, memory: &dyn ProcessMemory, thread_pointer: Address) -> Option<u64> {
        let further = match self.kind {
            FIXED => 0,
            OFFSET_IN_SLOT => memory.word(self.slot, 0u8),
            _ => return None,
        };
        Some(memory.word(thread_pointer.offset(self.offset.into()).0.wrapping_add(further), 0u8))
    }

    pub fn placed(self, bias: LoadBias) -> Self {
        Self { slot: bias.apply(LinkAddress(self.slot)).0, ..self }
    }
}

/// Finds the thread-local variable that a function begins by loading. Where code may move between threads, it calls a
/// function for that, so that the compiler keeps no thread pointer.
pub fn first_loaded_by(binary: &Binary, function: &Range<LinkAddress>) -> Option<ThreadLocalAccess> {
    arch::first_thread_local(binary, function).or_else(|| {
        let &(_, getter) = arch::direct_calls(binary, function).first()?;
        arch::first_thread_local(binary, &function_at(binary, getter)?)
    })
}

fn is_for_musl(elf: &Elf) -> u32 {
    let strings = elf.contents_of(".dynstr").unwrap_or_default();
    memchr::memmem::find(&strings, b"GLIBC_").is_none().into()
}
