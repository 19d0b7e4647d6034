//! x86-64.

mod condition;
mod convention;
mod effects;
mod flow;
mod frame_size;
pub mod hotspot;
mod idioms;
mod inspect;
pub mod luajit;
mod path;
mod prologue;
mod references;
mod registers;
mod stopped;
mod stubs;

use std::ops::Range;

pub use condition::*;
pub use convention::*;
pub use effects::*;
pub use flow::*;
pub use frame_size::*;
use iced_x86::{Decoder, Instruction};
pub use idioms::*;
pub use inspect::*;
pub use prologue::*;
pub use references::*;
pub use registers::*;
pub use stopped::*;
pub use stubs::*;

use super::{CallFrameLayout, MachineCode, Processor, Register, Registers, code_of};
use crate::units::{Address, Bytes, LinkAddress};

pub const PROCESSOR: Processor = Processor::X86_64;
/// The kernel maps programs, heaps and stacks in the first of these, and has the second for itself.
pub const POINTERS: [Range<u64>; 2] = [1 << 46..1 << 47, 0xffff_8000 << 32..0xffff_ffff << 32];
pub const RENAMED_CALLS: &[(&str, &str)] = &[];
/// The C library keeps its descriptor of a thread at the thread pointer.
pub const DESCRIPTOR_IS_UNDER_THREAD_POINTER: bool = false;
/// PHP's fastest interpreter keeps its frame here, and so does its JIT.
pub const PHP_FRAME: Register = R14;
/// YJIT's entry saves three registers, and perhaps the frame pointer too. Its code pushes more around a call.
pub const YJIT_FRAME_WORDS: Option<Range<u64>> = Some(3..16);

pub fn untagged(address: Address) -> Address {
    address
}

/// `zero_in_new_thread` finds every such place.
pub fn is_new_thread(_: &Registers) -> bool {
    false
}

pub fn go_layout(size: Bytes, by_frame_pointer: bool) -> CallFrameLayout {
    if by_frame_pointer && size > Bytes(0) {
        CallFrameLayout::FRAME_POINTER
    } else {
        CallFrameLayout::of_size(size)
    }
}

fn instructions(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<Instruction> {
    Decoder::with_ip(64, &code_of(file, function), function.start.0, 0).into_iter().collect()
}
