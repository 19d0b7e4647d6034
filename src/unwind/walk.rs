//! The walk from a leaf to its root.

use std::collections::hash_map::Entry;

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use super::cache::{CachedStep, UnwindCaches};
use super::ordinary::{OrdinaryCache, OrdinaryRegisters};
use super::position::{Caller, Position, Walk};
use super::returns::{Known, KnownReturns};
use super::rule::Rule;
use super::step::{self, Arrival, Decision, Step};
use super::uncopied::{GoroutineEnd, KernelWalk};
use super::{
    CallGraph, Code, CodeFile, CodeMap, Failure, InterpreterFrames, RuntimeRule, UserFrame, UserStack,
    WalkedFrames, simple, uncopied,
};
use crate::arch::{self, Register};
use crate::units::{Address, BinaryId, FileOffset, LinkAddress};

/// The C library's frames under `main` or a thread's function, which keep no frame pointer.
const START_UP_FRAMES: usize = 3;

/// One for each worker; it remembers what it learns about addresses.
#[derive(Default)]
pub struct Unwinder {
    call_graph: CallGraph,
    decisions: FxHashMap<(BinaryId, FileOffset, Arrival, bool), Decision>,
    /// With whether the rule is from `.eh_frame`.
    rules: FxHashMap<(BinaryId, LinkAddress), (Rule, bool)>,
    frame_sizes: FxHashMap<(BinaryId, FileOffset), Option<i32>>,
    ordinary: OrdinaryCache,
    returns: KnownReturns,
    last_walks: UnwindCaches,
    scratch: Box<UnwindContext<usize>>,
    pub walked: WalkedFrames,
}

impl Unwinder {
    pub fn new(call_graph: CallGraph) -> Self {
        Self { call_graph, ..Self::default() }
    }

    /// Sets `frames` to those that it finds, leaf first. `Ok` means that the last is a real root.
    pub fn unwind(
        &mut self,
        stack: &UserStack,
        in_kernel: bool,
        map: &impl CodeMap,
        frames: &mut Vec<UserFrame>,
    ) -> Result<(), Failure> {
        self.unwind_with(None, stack, in_kernel, map, frames)
    }

    pub fn unwind_with(
        &mut self,
        interpreter: Option<&dyn InterpreterFrames>,
        stack: &UserStack,
        in_kernel: bool,
        map: &impl CodeMap,
        frames: &mut Vec<UserFrame>,
    ) -> Result<(), Failure> {
        let arrival = if in_kernel { Arrival::EnteredKernel } else { Arrival::Interrupted };
        let leaf = Position {
            registers: stack.registers,
            arrival,
            by_frame_pointer: false,
            is_certain: false,
            stack_switches: 0,
            parked: stack.parked,
            follows_gap: false,
        };
        let mut walk = Walk {
            stack,
            map,
            interpreter,
            call_graph: self.call_graph,
            tracks_all_registers: interpreter.is_some_and(InterpreterFrames::is_needed),
            code_mask: stack.processor.code_mask(map.highest()),
        };
        let mut position = leaf;
        frames.clear();
        let mut outcome = self.walk(&walk, &mut position, frames, usize::MAX);
        if outcome == Err(Failure::UnknownRegister) && !walk.tracks_all_registers {
            (walk.tracks_all_registers, position) = (true, leaf);
            frames.clear();
            outcome = self.walk(&walk, &mut position, frames, usize::MAX);
        }
        if outcome.is_err() && in_kernel && stack.processor.is_new_thread(&stack.registers) {
            frames.truncate(1);
            self.walked.stack_pointers.truncate(1);
            return Ok(());
        }
        if outcome.is_err() && self.call_graph == CallGraph::Fp && frames.len() > 1 {
            // Only the tables can tell whether the chain ended because it had reached start-up code.
            let mut rest = Vec::new();
            walk.call_graph = CallGraph::Dwarf;
            if self.walk(&walk, &mut position, &mut rest, START_UP_FRAMES).is_ok() {
                frames.extend(rest.into_iter().skip(1));
                return Ok(());
            }
        }
        outcome
    }

    fn walk<Map: CodeMap>(
        &mut self,
        walk: &Walk<'_, Map>,
        position: &mut Position,
        frames: &mut Vec<UserFrame>,
        max_frames: usize,
    ) -> Result<(), Failure> {
        if max_frames == usize::MAX {
            self.walked.stack_pointers.clear();
            self.walked.generated.clear();
            self.walked.without_table.clear();
            (self.walked.first_in_interpreter, self.walked.has_unknown_interpreter_frame) = (None, false);
        }
        let Some(mut code) = walk.locate(position) else {
            frames.push(UserFrame::Unmapped);
            return Err(Failure::UnmappedCode);
        };
        let (version, takes_short_cuts) = (
            walk.map.version(),
            max_frames == usize::MAX && walk.interpreter.is_none_or(InterpreterFrames::is_only_generated),
        );
        let cache_slot = self.last_walks.start(version, position.registers.sp());
        let mut kernel_walk = KernelWalk::of(walk.stack);
        while frames.len() < max_frames {
            let (decision, frame) = self.decide(walk, &code, position);
            frames.push(frame);
            self.walked.stack_pointers.push(position.registers.sp());
            let (is_generated, is_leaf) = (matches!(code, Code::Jit), position.arrival != Arrival::Returning);
            if is_generated && walk.interpreter.is_some() {
                self.walked.generated.push((position.registers, is_leaf));
            }
            if let Some(interpreter) = walk.interpreter
                && let Some(caller) = interpreter.caller(&position.registers, is_generated, is_leaf)
            {
                let to = Position {
                    registers: caller?,
                    arrival: Arrival::Returning,
                    by_frame_pointer: false,
                    is_certain: false,
                    ..*position
                };
                let is_frameless = position.registers.get(Register::LINK) == Some(to.registers.ip().0);
                if is_generated && to.registers.sp() == position.registers.sp() && !is_frameless {
                    let to = Position { by_frame_pointer: walk.has_link_register(), ..to };
                    let host = walk.locate(&to).filter(|code| matches!(code, Code::File(..)));
                    (*position, code) = (to, host.ok_or(Failure::NoProgress)?);
                    frames.pop();
                    self.walked.stack_pointers.pop();
                    continue;
                }
                self.walked.first_in_interpreter.get_or_insert((frames.len() - 1, position.registers));
                (*position, code) = walk.arrive(position, to, false)?;
                continue;
            }
            self.walked.has_unknown_interpreter_frame |= position.arrival == Arrival::Returning
                && walk.interpreter.is_some_and(|interpreter| interpreter.covers(position.registers.ip()));
            // Nearly every frame goes this way, so it works in place.
            if let (Step::Ordinary { row }, Code::File(file, _)) = (decision.step, &code)
                && !walk.tracks_all_registers
                && !walk.doubts_sp(position)
                && let Some(mut registers) = OrdinaryRegisters::of(&position.registers)
                && let Some(table) = file.eh_frame().and_then(|table| table.ordinary.as_ref())
            {
                if position.arrival == Arrival::Returning {
                    self.returns.add(Known {
                        version,
                        address: position.registers.ip(),
                        frame,
                        table: table.clone(),
                        row,
                    });
                }
                table.step(row, &mut registers, &walk.stack.memory, &mut self.ordinary)?;
                if marks_bottom(registers.ip()) && position.may_end_in_null() {
                    return Ok(());
                }
                (position.arrival, position.by_frame_pointer, position.is_certain) =
                    (Arrival::Returning, false, true);
                if takes_short_cuts && self.pass_known_returns(walk, cache_slot, &mut registers, frames)? {
                    return Ok(());
                }
                registers.store(&mut position.registers);
                code = walk.locate(position).ok_or(Failure::BadReturnAddress)?;
                continue;
            }
            if !matches!(decision.step, Step::Ordinary { .. } | Step::Hard { .. }) {
                self.walked.without_table.push(frames.len() - 1);
            }
            if decision.may_be_root && position.is_certain {
                return Ok(());
            }
            match self.step(walk, &code, decision.step, position) {
                Ok(Some((caller, caller_code))) => {
                    if caller.follows_gap {
                        frames.push(UserFrame::Unmapped);
                        self.walked.stack_pointers.push(caller.registers.sp());
                    }
                    (*position, code) = (Position { follows_gap: false, ..caller }, caller_code);
                }
                Ok(None) => return Ok(()),
                Err(_)
                    if decision
                        .root_if_zero
                        .is_some_and(|register| position.registers.get(register) == Some(0)) =>
                {
                    return Ok(());
                }
                Err(failure) => {
                    if let Some((sp, further)) =
                        self.pass_unknown_caller(walk, &code, decision.step, position)
                    {
                        frames.push(UserFrame::Unmapped);
                        self.walked.stack_pointers.push(sp);
                        (*position, code) = further;
                        continue;
                    }
                    let (Failure::OffTheStack | Failure::StackCut, Step::Runtime(rule)) =
                        (failure, decision.step)
                    else {
                        return Err(failure);
                    };
                    let before = frames.len();
                    let end = kernel_walk.add_go_callers(rule, &position.registers, walk.map, frames);
                    let GoroutineEnd::Callback(registers) = end.ok_or(failure)? else { return Ok(()) };
                    // The goroutine's frames take up nothing of the stack that was copied.
                    self.walked.stack_pointers.extend(frames[before..].iter().map(|_| registers.sp()));
                    let to = Position {
                        registers: *registers,
                        arrival: Arrival::Returning,
                        by_frame_pointer: false,
                        is_certain: false,
                        ..*position
                    };
                    (*position, code) = walk.arrive(position, to, false)?;
                }
            }
        }
        Err(Failure::NoProgress)
    }

    /// `/proc` does not give the link register, so the caller of a leaf that keeps its return address there is unknown.
    /// GCC puts that caller's frame record at its stack pointer. Returns that, and the frame that it leads to.
    fn pass_unknown_caller<'m, Map: CodeMap>(
        &mut self,
        walk: &Walk<'m, Map>,
        code: &Code<'m, Map::File>,
        step: Step,
        leaf: &Position,
    ) -> Option<(Address, Caller<'m, Map>)> {
        let lacks_link = leaf.arrival != Arrival::Returning && leaf.registers.get(Register::LINK).is_none();
        let mut stand_in = Some(*leaf).filter(|_| walk.has_link_register() && lacks_link)?;
        stand_in.registers.set(Register::LINK, Some(leaf.registers.ip().0));
        let (mut unknown, _) = self.step(walk, code, step, &stand_in).ok()??;
        let sp = unknown.registers.sp();
        unknown.registers.set(Register::FP, Some(sp.0));
        let further = walk.by_frame_pointer(&unknown).ok()?;
        uncopied::follows_call(&further.0.registers, walk.map).then_some((sp, further))
    }

    /// Returns whether it passed a frame whose return address is null, which marks a root.
    fn pass_known_returns<Map: CodeMap>(
        &mut self,
        walk: &Walk<'_, Map>,
        cache_slot: usize,
        registers: &mut OrdinaryRegisters,
        frames: &mut Vec<UserFrame>,
    ) -> Result<bool, Failure> {
        let (version, before) = (walk.map.version(), frames.len());
        let (cache, memory) = (self.last_walks.at(cache_slot), &walk.stack.memory);
        loop {
            let same = cache.reuse(*registers, memory);
            frames.extend(same.iter().map(|step| step.frame));
            self.walked.stack_pointers.extend(same.iter().map(|step| step.from.sp()));
            *registers = same.last().map_or(*registers, |step| step.to);
            let Some(known) = self.returns.find(version, registers.ip()) else { break };
            let from = *registers;
            frames.push(known.frame);
            self.walked.stack_pointers.push(from.sp());
            if let Some(reads) = known.table.step(known.row, registers, memory, &mut self.ordinary)? {
                cache.add(CachedStep { frame: known.frame, from, to: *registers, reads });
            }
        }
        Ok(frames.len() > before && marks_bottom(registers.ip()))
    }

    #[inline(always)]
    fn decide<Map: CodeMap>(
        &mut self,
        walk: &Walk<'_, Map>,
        code: &Code<'_, Map::File>,
        position: &Position,
    ) -> (Decision, UserFrame) {
        let returning = position.arrival == Arrival::Returning;
        let (file, offset) = match *code {
            Code::File(file, offset) => (file, FileOffset(offset.0.wrapping_add(returning.into()))),
            Code::Jit => {
                let step = match walk.call_graph {
                    _ if walk.stack.is_32_bit => Step::Fail(Failure::OtherArchitecture),
                    CallGraph::Dwarf => Step::Fail(Failure::NoUnwindTable),
                    CallGraph::Auto | CallGraph::Fp => Step::FramePointer,
                };
                return (Decision::new(step, returning), UserFrame::Jit(position.place()));
            }
        };
        let key = (file.id(), offset, position.arrival, walk.call_graph == CallGraph::Fp);
        let known = self.decisions.get(&key).copied();
        let decision = known.unwrap_or_else(|| {
            *self.decisions.entry(key).or_insert_with(|| {
                let place = file.link_address(FileOffset(offset.0.wrapping_sub(returning.into())));
                match place.map(|place| LinkAddress(place.0.wrapping_add(returning.into()))) {
                    _ if walk.stack.is_32_bit => {
                        Decision::new(Step::Fail(Failure::OtherArchitecture), returning)
                    }
                    Some(address) => {
                        step::decide(file, address, position.arrival, walk.call_graph, &mut self.scratch)
                    }
                    None if walk.call_graph == CallGraph::Fp => Decision::new(Step::FramePointer, returning),
                    // Whether it keeps a frame pointer is unknown, and a guess could skip callers.
                    None => Decision::new(Step::Fail(Failure::UnreadableFile), returning),
                }
            })
        });
        (decision, UserFrame::File(file.id(), FileOffset(offset.0.wrapping_sub(decision.looks_back.into()))))
    }

    /// Returns `None` at a root.
    #[inline(never)]
    fn step<'m, Map: CodeMap>(
        &mut self,
        walk: &Walk<'m, Map>,
        code: &Code<'m, Map::File>,
        step: Step,
        from: &Position,
    ) -> Result<Option<Caller<'m, Map>>, Failure> {
        let (memory, processor) = (&walk.stack.memory, walk.stack.processor);
        let is_certain = matches!(step, Step::Ordinary { .. } | Step::Hard { .. });
        let mut to = Position { arrival: Arrival::Returning, by_frame_pointer: false, is_certain, ..*from };
        let may_switch_stacks;
        match (step, code) {
            (Step::Root | Step::Runtime(RuntimeRule::Root), _) => return Ok(None),
            (Step::Fail(failure), _) => return Err(failure),
            (Step::Ordinary { row: at } | Step::Hard { at }, Code::File(file, offset)) => {
                if from.registers.get(Register::FP).is_none()
                    && self.rule(*file, at)?.0.is_based_on(Register::FP)
                {
                    let frame =
                        self.frame_size(*file, *offset).map(|size| from.registers.sp().offset(size.into()).0);
                    to.registers.set(Register::FP, frame);
                }
                let (rule, table) = self.rule(*file, at)?;
                if walk.doubts_sp(from) {
                    let by_record =
                        || from.registers.get(Register::FP)?.checked_sub_signed(rule.frame_record()?);
                    to.registers.set(Register::SP, by_record().max(Some(from.registers.sp().0)));
                }
                to.registers = rule.caller(&to.registers, memory, table, None).or_else(|failure| {
                    let search = || {
                        uncopied::caller_without_red_zone((rule, table), &to.registers, walk.stack, walk.map)
                    };
                    (failure == Failure::PageMissing).then(search).flatten().ok_or(failure)
                })?;
                if rule.is_signal_frame {
                    to.arrival = Arrival::Interrupted;
                }
                // As in longjmp and swapcontext, whose tables describe the place that they go to.
                may_switch_stacks = true;
            }
            (Step::Runtime(RuntimeRule::SignalHandler { .. }), _) if !walk.stack.has_all_stacks => {
                return Ok(None);
            }
            (Step::SignalReturn | Step::Runtime(RuntimeRule::SignalHandler { .. }), _) => {
                if let Step::Runtime(RuntimeRule::SignalHandler { size }) = step {
                    simple::step(processor.go_layout(size, false), &mut to.registers, memory)?;
                }
                let frame = to.registers.sp();
                let read = |(register, offset)| Ok((register, Failure::read(memory, frame.offset(offset))?));
                to.registers = processor.signal_frame().into_iter().map(read).collect::<Result<_, _>>()?;
                (to.arrival, may_switch_stacks) = (Arrival::Interrupted, true);
            }
            (Step::Runtime(rule), _) => may_switch_stacks = walk.step_in_go(rule, from, &mut to)?,
            (Step::Inspected(layout), _) if !(from.by_frame_pointer && layout.may_keep_frame_pointer()) => {
                let outcome = simple::step(layout, &mut to.registers, memory);
                match outcome.and_then(|()| walk.arrive(from, to, false)) {
                    Err(failure @ (Failure::StackCut | Failure::PageMissing | Failure::UnknownRegister)) => {
                        return Err(failure);
                    }
                    Err(_) => return walk.by_frame_pointer(from).map(Some),
                    Ok(arrived) => return Ok(Some(arrived)),
                }
            }
            _ => return walk.by_frame_pointer(from).map(Some),
        }
        if marks_bottom(to.registers.ip()) && from.may_end_in_null() {
            return Ok(None);
        }
        walk.arrive(from, to, may_switch_stacks).map(Some)
    }

    fn frame_size(&mut self, file: &impl CodeFile, place: FileOffset) -> Option<i32> {
        *self.frame_sizes.entry((file.id(), place)).or_insert_with(|| {
            let place = file.link_address(place)?;
            arch::frame_size(file, file.eh_frame()?.function(place)?, place)
        })
    }

    fn rule<'f>(&mut self, file: &'f impl CodeFile, at: LinkAddress) -> Result<(&Rule, &'f [u8]), Failure> {
        let (rule, in_eh_frame) = match self.rules.entry((file.id(), at)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (table, rule) =
                    step::table_rule(file, at, &mut self.scratch).ok_or(Failure::BadUnwindRule)?;
                new.insert((rule?, file.eh_frame().is_some_and(|eh_frame| std::ptr::eq(eh_frame, table))))
            }
        };
        let table = if *in_eh_frame { file.eh_frame() } else { file.debug_frame() };
        Ok((rule, table.ok_or(Failure::BadUnwindRule)?.bytes()))
    }
}

/// Coroutine libraries mark the bottom of a stack with one of these in place of a return address.
fn marks_bottom(Address(address): Address) -> bool {
    matches!(address, 0 | 0xdead_dead_dead_dead | 0xdead_beef_dead_beef | 0xdead_beef)
}
