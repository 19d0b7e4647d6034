//! The frame that each entry into the interpreter leaves on the C stack.

use crate::arch::native::luajit::{PREVIOUS, RESULTS, SAVED_POSITION};
use crate::units::Address;
use crate::unwind::UserStack;

/// One coroutine's C frames, innermost first.
pub fn chain(stack: &UserStack, first: Address) -> impl Iterator<Item = Address> {
    let outer = |frame: &Address| {
        Some(Address(stack.memory.word(frame.offset(PREVIOUS))? & !3)).filter(|outer| outer > frame)
    };
    std::iter::successors(Some(first), outer)
}

/// Otherwise it only protects a C function, such as the compiler.
pub fn runs_lua(stack: &UserStack, frame: Address) -> bool {
    stack.memory.word(frame.offset(RESULTS)).is_some_and(|results| results as i32 >= 0)
}

pub fn saved_position(stack: &UserStack, frame: Address) -> Option<u64> {
    stack.memory.word(frame.offset(SAVED_POSITION))
}
