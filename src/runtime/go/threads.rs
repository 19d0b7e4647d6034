//! The two stacks of a thread that runs both Go and C: its goroutine's, and its own, which Go calls the system stack.
//!
//! `capture/bpf/c/extent.h` finds the same for a thread that is running.

use std::ops::Range;

use crate::arch;
use crate::elf::Binary;
use crate::memory::ProcessMemory;
use crate::runtime::threads::ThreadLocal;
use crate::units::{Address, Bytes};
use crate::unwind::{Parked, StackMemory, UserStack};

/// The start of Go's `g`, which has kept this shape since Go 1.4.
#[derive(PartialEq)]
pub(super) struct Header {
    pub stack: Range<Address>,
    pub thread: u64,
    pub parked_sp: Address,
}

impl Header {
    pub fn of(&[low, high, _, _, _, _, thread, parked_sp]: &[u64; 8]) -> Self {
        Self { stack: Address(low)..Address(high), thread, parked_sp: Address(parked_sp) }
    }

    fn read(memory: &dyn ProcessMemory, goroutine: u64) -> Option<Self> {
        Some(Self::of(&memory.words(goroutine)?))
    }

    /// Copies the goroutine's stack from where it was parked.
    pub fn copy_stack(&self, memory: &dyn ProcessMemory) -> Option<StackMemory> {
        const MAX_STACK: Bytes = Bytes::mib(4);
        let sp = self.parked_sp;
        let length = self.stack.contains(&sp).then(|| self.stack.end.0 - sp.0)?;
        let mut copy = StackMemory::new(sp, &memory.bytes(sp.0, length.min(MAX_STACK.0))?);
        copy.may_be_cut = length > MAX_STACK.0;
        Some(copy)
    }
}

/// Returns where the threads keep their running goroutine, if the file has both Go and C.
pub fn goroutine_slot(binary: &Binary) -> Option<ThreadLocal> {
    const READERS: [&[u8]; 2] = [b"runtime.asmcgocall", b"runtime.load_g"];
    let elf = binary.elf()?;
    elf.section(".go.buildinfo").and(elf.segment(object::elf::PT_TLS))?;
    let mut functions = binary.go()?.functions().filter(|(name, _)| READERS.contains(name));
    let access = functions.find_map(|(_, code)| arch::first_thread_local(binary, &code))?;
    Some(ThreadLocal::accessed(elf, access))
}

/// Go's `m` points to its system, signal and current goroutines, in that order, at offsets that vary.
pub fn goroutine_of_thread(
    memory: &dyn ProcessMemory,
    thread_pointer: Address,
    slot: ThreadLocal,
) -> Option<u64> {
    let thread = Header::read(memory, slot.value(memory, thread_pointer)?)?.thread;
    let [system, rest @ ..] = memory.words::<28>(thread)?;
    let is_its = |&word: &u64| {
        word != system
            && word != thread
            && Header::read(memory, word).is_some_and(|header| header.thread == thread)
    };
    rest.into_iter().filter(is_its).nth(1)
}

/// Adds the stack that the thread of `goroutine` is not on. `read_system_stack` copies that one from a place in it.
pub fn add_other_stack(
    memory: &dyn ProcessMemory,
    goroutine: u64,
    stack: &mut UserStack,
    read_system_stack: impl FnOnce(Address) -> StackMemory,
) -> Option<()> {
    let own = Header::read(memory, goroutine)?;
    let system_sp = Header::read(memory, memory.word(own.thread, 0u8))?.parked_sp;
    let is_on_own = own.stack.contains(&stack.registers.sp());
    let other = if is_on_own { read_system_stack(system_sp) } else { own.copy_stack(memory)? };
    stack.memory.extend(&other);
    stack.parked = Parked { goroutine: (!is_on_own).then_some(own.parked_sp), system: Some(system_sp) };
    Some(())
}
