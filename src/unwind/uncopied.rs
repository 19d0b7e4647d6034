//! Going on where a step needs a word that the perf back end cannot copy.
//!
//! The kernel copies one stack, from the stack pointer up. Hand-written code keeps words just below that, and Go
//! leaves a goroutine's stack for the thread's.

use super::rule::Rule;
use super::{Code, CodeFile, CodeMap, RuntimeRule, UserFrame, UserStack};
use crate::arch::{self, Register, Registers};
use crate::units::{Address, Bytes};

/// The rule reads the caller's stack pointer from the red zone. Code that moves its stack pointer about keeps
/// another copy in its frame, which is the first word that leads to a call.
pub fn caller_without_red_zone(
    (rule, table): (&Rule, &[u8]),
    registers: &Registers,
    stack: &UserStack,
    map: &impl CodeMap,
) -> Option<Registers> {
    const MAX_FRAME: Bytes = Bytes::kib(8);
    let slots = (0..MAX_FRAME.0 as i64).step_by(8).map(|offset| registers.sp().offset(offset));
    let words = slots.map_while(|slot| Some((slot, stack.memory.word(slot)?)));
    let upward = words.filter(|&(slot, word)| (1..MAX_FRAME.0).contains(&word.wrapping_sub(slot.0)));
    upward
        .filter_map(|(_, word)| rule.caller(registers, &stack.memory, table, Some(word)).ok())
        .find(|caller| follows_call(caller, map))
}

pub fn follows_call(caller: &Registers, map: &impl CodeMap) -> bool {
    match map.locate(caller.ip()) {
        Some(Code::File(file, offset)) => {
            file.link_address(offset).is_some_and(|at| arch::follows_call(file, at))
        }
        _ => false,
    }
}

/// How much of the kernel's walk by frame pointers has been used.
pub struct KernelWalk<'a> {
    stack: &'a UserStack,
    /// The record at this frame pointer has the first of `returns`.
    frame: Option<u64>,
    returns: &'a [Address],
}

/// Where the frames on a goroutine's stack end.
pub enum GoroutineEnd {
    Root,
    /// C has called back from here, on the thread's own stack.
    Callback(Box<Registers>),
}

impl<'a> KernelWalk<'a> {
    pub fn of(stack: &'a UserStack) -> Self {
        Self { stack, frame: stack.registers.get(Register::FP), returns: &stack.return_addresses }
    }

    /// Adds the callers of a Go function that are on its goroutine's stack, or else adds nothing.
    pub fn add_go_callers(
        &mut self,
        rule: RuntimeRule,
        registers: &Registers,
        map: &impl CodeMap,
        frames: &mut Vec<UserFrame>,
    ) -> Option<GoroutineEnd> {
        let (mut callers, before) = (self.callers_of(rule, registers)?, frames.len());
        // A function without a frame has its caller's frame pointer, so the walk passes that caller by.
        frames.extend(
            matches!(rule, RuntimeRule::ParkedFrame { size: Bytes(0) }).then_some(UserFrame::Unmapped),
        );
        let mut follow = || loop {
            let Code::File(file, offset) = map.locate(callers.split_off_first()?.offset(-1))? else {
                return None;
            };
            frames.push(UserFrame::File(file.id(), offset));
            match file.runtime_rule(file.link_address(offset)?)? {
                RuntimeRule::Root | RuntimeRule::SignalHandler { .. } => return Some(GoroutineEnd::Root),
                RuntimeRule::Callback { size } => {
                    return Some(GoroutineEnd::Callback(
                        self.leave_callback(size, registers.sp(), callers)?.into(),
                    ));
                }
                RuntimeRule::Frame { size: Bytes(1..) } => {}
                _ => return None,
            }
        };
        let end = follow();
        if end.is_none() {
            frames.truncate(before);
        }
        end
    }

    fn callers_of(&self, rule: RuntimeRule, registers: &Registers) -> Option<&'a [Address]> {
        // The kernel has one address for each frame pointer.
        let pointers = std::iter::successors(self.frame, |&frame| self.stack.memory.word(Address(frame)));
        let own =
            pointers.take(self.returns.len()).position(|frame| Some(frame) == registers.get(Register::FP));
        // On arm64 the leaf's frame record is under the copy, and the first return to this place is the function's own.
        let by_return = || Some(self.returns.iter().position(|&address| address == registers.ip())? + 1);
        let own = own.or_else(|| by_return().filter(|_| matches!(rule, RuntimeRule::ParkedFrame { .. })))?;
        Some(&self.returns[own..])
    }

    /// `cgocallback` keeps its frame record on the thread's stack, just above the `sp` at which Go came back to that
    /// stack. The record has the first of `callers`, and leads to the second. Only the padding below it can hold a stale
    /// one, so the highest counts.
    fn leave_callback(&mut self, size: Bytes, sp: Address, callers: &'a [Address]) -> Option<Registers> {
        /// `asmcgocall` leaves at most this much free, and the frame of `crosscall2` is no smaller.
        const MAX_PADDING: i64 = 72;
        let (&[entry, in_c], memory) = (callers.first_chunk()?, &self.stack.memory);
        let return_in = |record: Address| memory.word(record.offset(8)).map(Address);
        let lowest = sp.offset(i64::try_from(size.0).ok()? - 8);
        let (record, outer) = (0..=MAX_PADDING / 8).rev().find_map(|words| {
            let record = lowest.offset(8 * words);
            let outer = memory.word(record)?;
            (return_in(record)? == entry && return_in(Address(outer))? == in_c).then_some((record, outer))
        })?;
        (self.frame, self.returns) = (Some(outer), &callers[1..]);
        Some(Registers::new(entry, record.offset(16), Some(outer)))
    }
}
