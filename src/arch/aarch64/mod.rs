//! arm64.

mod condition;
mod convention;
mod decode;
mod effects;
mod flow;
pub mod hotspot;
mod idioms;
mod inspect;
pub mod luajit;
mod path;
mod references;
mod registers;
mod stopped;

use std::ops::Range;

pub use condition::*;
pub use convention::*;
pub use effects::*;
pub use flow::*;
pub use idioms::*;
pub use inspect::*;
pub use references::*;
pub use registers::*;
pub use stopped::*;

use super::{CallFrameLayout, Processor, Register, RegisterSet, Saved, Slot};
use crate::units::{Address, Bytes, LinkAddress};

pub const PROCESSOR: Processor = Processor::Aarch64;
/// The kernel maps programs, heaps and stacks in the first of these, and has the second for itself.
pub const POINTERS: [Range<u64>; 2] = [1 << 46..1 << 48, 0xfff0_0000 << 32..0xffff_ffff << 32];
/// These system calls have tracepoints of other names on this processor alone.
pub const RENAMED_CALLS: &[(&str, &str)] =
    &[("fstatat", "newfstatat"), ("fadvise64", "fadvise64_64"), ("personality", "arm64_personality")];
pub const DESCRIPTOR_IS_UNDER_THREAD_POINTER: bool = true;
/// PHP's fastest interpreter keeps its frame here, and so does its JIT.
pub const PHP_FRAME: Register = Register(27);
/// YJIT's code keeps a frame pointer, so there is nothing to search for.
pub const YJIT_FRAME_WORDS: Option<Range<u64>> = None;

/// The processor ignores the top byte of an address, where allocators and sanitizers keep a tag.
pub fn untagged(Address(address): Address) -> Address {
    Address(address << 8 >> 8)
}

/// Go keeps the return address at the bottom of a frame, and the frame pointer just under that.
pub fn go_layout(size: Bytes, by_frame_pointer: bool) -> CallFrameLayout {
    let size = i32::try_from(size.0).unwrap_or(i32::MAX);
    let bottom = if by_frame_pointer { Slot::in_frame(8) } else { Slot::on_stack(0) };
    let at = |offset: i32| Slot { offset: bottom.offset.saturating_add(offset), ..bottom };
    match size {
        0 if by_frame_pointer => {
            CallFrameLayout { return_address: Saved::Lost, ..CallFrameLayout::in_link_register(0) }
        }
        0 => CallFrameLayout::in_link_register(0),
        _ => CallFrameLayout {
            return_address: Saved::At(bottom),
            frame_pointer: Saved::At(at(-8)),
            end: at(size),
            kept: RegisterSet::NONE,
        },
    }
}

/// No version for this processor does that.
pub fn is_filling_yjit_frame(_: &impl super::MachineCode, _: LinkAddress) -> bool {
    false
}
