//! Native unwinding through the JVM's generated code, which has no unwind tables and needs no frame pointer.
//!
//! A frame that has made a call has a known shape. A leaf's may be half made, so each shape that it may have
//! is tried until one leads to a place that a call returns to.

use super::JvmReader;
use super::blob::{Blob, Compiled, Kind};
use super::scopes::ScopeId;
use crate::arch::native::hotspot::{self as abi, DynamicLayout};
use crate::arch::{CallFrameLayout, Register, Registers};
use crate::units::{Address, Bytes};
use crate::unwind::{Failure, InterpreterFrames, UserStack, step_out};

pub struct Frames<'a> {
    pub jvm: JvmReader<'a>,
    pub stack: &'a UserStack,
}

/// What the interpreter is doing in one native frame.
#[expect(clippy::large_enum_variant, reason = "none is kept")]
pub enum Interpreted {
    /// It runs the method of the frame at this address.
    Running(Address),
    /// It is making a frame, for a caller that has these registers.
    Entering(Registers),
}

fn callers_sp(registers: &Registers) -> impl Iterator<Item = u64> {
    abi::CALLERS_SP.iter().filter_map(|&register| registers.get(register))
}

fn end_on_entry(registers: &Registers) -> Option<u64> {
    const MAX_LOCALS: Bytes = Bytes::kib(4);
    callers_sp(registers).find(|end| end.wrapping_sub(registers.sp().0) < MAX_LOCALS.0)
}

impl Frames<'_> {
    pub fn word(&self, base: Address, offset: i64) -> Result<u64, Failure> {
        Failure::read(&self.stack.memory, base.offset(offset))
    }

    /// Returns the scope of the call that a compiled frame has made.
    pub fn call_in(&self, compiled: &Compiled, registers: &Registers) -> Option<ScopeId> {
        let before_deoptimising = || Some(Address(self.word(registers.sp(), compiled.original_pc).ok()?));
        let is_patched =
            || !self.jvm.blob(registers.ip()).is_some_and(|blob| self.is_after_a_call(&blob, registers));
        compiled
            .scopes
            .at(registers.ip())
            .or_else(|| compiled.scopes.at(before_deoptimising().filter(|_| is_patched())?))
    }

    fn is_after_a_call(&self, blob: &Blob, registers: &Registers) -> bool {
        blob.is_after_a_call(registers.ip(), self.jvm.moment.memory)
    }

    fn is_calling(&self, blob: &Blob, registers: &Registers) -> bool {
        match &blob.kind {
            Kind::Interpreter => registers.get(Register::FP).is_some_and(|frame| frame >= registers.sp().0),
            Kind::Method(compiled) if self.call_in(compiled, registers).is_some() => true,
            _ => self.is_after_a_call(blob, registers),
        }
    }

    fn is_a_caller(&self, registers: &Registers) -> bool {
        self.jvm.blob(registers.ip()).is_some_and(|blob| self.is_calling(&blob, registers))
    }

    fn step_out(&self, frame: DynamicLayout, registers: &Registers) -> Result<Registers, Failure> {
        let mut registers = *registers;
        for (register, slot) in frame.loads.into_iter().flatten() {
            let base = Address(registers.get(slot.base).ok_or(Failure::UnknownRegister)?);
            registers.set(register, Some(self.word(base, slot.offset.into())?));
        }
        step_out(frame.layout, &registers, &self.stack.memory)
    }

    /// If none leads to a caller, the first says why.
    fn first_that_fits(
        &self,
        registers: &Registers,
        layouts: impl IntoIterator<Item = impl Into<DynamicLayout>>,
    ) -> Result<Registers, Failure> {
        let mut failure = None;
        for layout in layouts {
            match self.step_out(layout.into(), registers) {
                Ok(caller) if self.is_a_caller(&caller) => return Ok(caller),
                outcome => _ = failure.get_or_insert(outcome.err().unwrap_or(Failure::GeneratedCode)),
            }
        }
        Err(failure.unwrap_or(Failure::GeneratedCode))
    }

    /// The interpreter and its adapters are told where their caller's frame ends, and move the return address about.
    fn caller_on_entry(&self, registers: &Registers) -> Option<Registers> {
        let (sp, has_link) = (registers.sp(), self.stack.processor.has_link_register());
        let end = end_on_entry(registers).filter(|&end| has_link || end > sp.0)?;
        let on_stack = |offset| self.word(sp, offset).ok().filter(|_| !has_link);
        let places = [on_stack(0), registers.get(abi::RETURN_ADDRESS), on_stack(8)];
        let caller = |place| Registers::new(Address(place), Address(end), registers.get(Register::FP));
        places.into_iter().flatten().map(caller).find(|caller| self.is_a_caller(caller))
    }

    /// The interpreter calls the stubs for mathematics and checksums without making a frame. Its frame pointer is then
    /// that of some method further out.
    fn past_intrinsic_entry(&self, stub: &Registers, mut entry: Registers) -> Option<Registers> {
        self.is_in(entry.ip().0, |kind| matches!(kind, Kind::Interpreter)).then_some(())?;
        abi::CALLERS_SP.iter().for_each(|&register| entry.set(register, stub.get(register)));
        self.caller_on_entry(&entry)
    }

    fn is_in(&self, place: u64, is_wanted: fn(&Kind) -> bool) -> bool {
        self.jvm.blob(Address(place)).is_some_and(|blob| is_wanted(&blob.kind))
    }

    pub fn interpreted(&self, registers: &Registers, is_leaf: bool) -> Result<Interpreted, Failure> {
        let (sp, frame) =
            (registers.sp(), Address(registers.get(Register::FP).ok_or(Failure::UnknownRegister)?));
        if !is_leaf {
            return Ok(Interpreted::Running(frame));
        }
        if (sp..sp.offset(-abi::BYTECODE)).contains(&frame) {
            let end =
                if frame == sp { end_on_entry(registers) } else { self.word(frame, abi::SENDER_SP).ok() };
            return self.caller_of(frame, end.ok_or(Failure::GeneratedCode)?).map(Interpreted::Entering);
        }
        // The link register stays as it was after a call has returned, and the frame pointer is then the right guide. It
        // is on the way into a method too, where the caller is interpreted.
        let link = registers.get(Register::LINK);
        if link.is_some_and(|link| self.is_in(link, |kind| matches!(kind, Kind::Interpreter))) && frame > sp {
            return Ok(Interpreted::Running(frame));
        }
        let is_made =
            |caller: &Registers| link.is_some() && self.word(frame, abi::SENDER_SP) == Ok(caller.sp().0);
        if let Some(caller) = self.caller_on_entry(registers).filter(|caller| !is_made(caller)) {
            return Ok(Interpreted::Entering(caller));
        }
        // On the way back to compiled code, the frame pointer may be that of a frame further out.
        let mut places = link.or(self.word(sp, 0).ok()).into_iter().chain(callers_sp(registers));
        let mut is_leaving = || places.any(|place| self.is_in(place, |kind| matches!(kind, Kind::Method(_))));
        match frame > sp && (self.word(frame, abi::LAST_SP)? == 0 || !is_leaving()) {
            true => Ok(Interpreted::Running(frame)),
            false => Err(Failure::GeneratedCode),
        }
    }

    /// A callee's arguments may have been copied below the end of its caller's frame.
    fn caller_of(&self, frame: Address, end: u64) -> Result<Registers, Failure> {
        let caller = Registers::new(Address(self.word(frame, 8)?), Address(end), Some(self.word(frame, 0)?));
        Some(caller).filter(|caller| self.is_a_caller(caller)).ok_or(Failure::GeneratedCode)
    }

    fn step(&self, registers: &Registers, is_leaf: bool) -> Result<Registers, Failure> {
        let blob = self.jvm.blob(registers.ip()).ok_or(Failure::GeneratedCode)?;
        let (empty, edge) =
            (self.stack.processor.empty_frame(), || blob.edge_at(registers.ip(), self.jvm.moment.memory));
        let inspected =
            || std::iter::once_with(|| blob.layout_at(registers.ip(), self.jvm.moment.memory)).flatten();
        let with_pushed =
            |words: u64| CallFrameLayout::of_size(Bytes(blob.frame_size.0.saturating_sub(8) + 8 * words));
        match &blob.kind {
            Kind::Interpreter => match self.interpreted(registers, is_leaf)? {
                Interpreted::Running(frame) => self.caller_of(frame, self.word(frame, abi::SENDER_SP)?),
                Interpreted::Entering(caller) => Ok(caller),
            },
            Kind::Dispatch => self.first_that_fits(registers, [empty]),
            Kind::Adapter => {
                // Until an adapter has set it, the register for its caller's stack pointer has an older one.
                let told = self.caller_on_entry(registers).filter(|caller| self.step(caller, false).is_ok());
                told.map_or_else(|| self.first_that_fits(registers, [empty]), Ok)
            }
            Kind::Unwinder => {
                self.first_that_fits(registers, is_leaf.then_some(empty).into_iter().chain([abi::UNWINDER]))
            }
            Kind::Method(_) => {
                // A safepoint stops a thread at a place that no call returns to.
                let is_leaf = is_leaf || !self.is_calling(&blob, registers);
                let whole = (0..=abi::MAX_PUSHED_WORDS).map(with_pushed);
                let layouts =
                    is_leaf.then(edge).flatten().into_iter().chain(whole).chain(is_leaf.then_some(empty));
                // A collector's barrier saves many registers, out of line.
                self.first_that_fits(registers, layouts.map(DynamicLayout::from).chain(inspected()))
            }
            Kind::Stub => {
                let whole =
                    if blob.frame_size == Bytes(0) { CallFrameLayout::FRAME_POINTER } else { with_pushed(0) };
                if !is_leaf {
                    // The barrier on entry to a method pushes a word before it saves the frame pointer.
                    let layouts = std::iter::once(whole.into()).chain(inspected());
                    return (self.first_that_fits(registers, layouts))
                        .or_else(|_| step_out(whole, registers, &self.stack.memory));
                }
                // The frame pointer of a stub that makes no frame is its caller's, and would skip that caller.
                let layouts = || {
                    let guesses = edge().into_iter().chain([whole, empty]);
                    inspected().chain(guesses.map(DynamicLayout::from))
                };
                // The JVM's own C++ calls stubs too.
                let from_native = |failure| {
                    let caller = layouts().next().and_then(|layout| self.step_out(layout, registers).ok());
                    caller.filter(|caller| !self.jvm.holds(caller.ip())).ok_or(failure)
                };
                let caller = self.first_that_fits(registers, layouts()).or_else(from_native)?;
                Ok(self.past_intrinsic_entry(registers, caller).unwrap_or(caller))
            }
        }
    }
}

impl InterpreterFrames for Frames<'_> {
    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>> {
        (is_generated && self.jvm.holds(registers.ip())).then(|| self.step(registers, is_leaf))
    }
}
