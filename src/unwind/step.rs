//! Deciding, once for each address, how to get from there to the caller.

use gimli::UnwindContext;

use super::ordinary::OrdinaryFrames;
use super::rule::Rule;
use super::{CallGraph, CodeFile, Failure, FrameTable, RuntimeRule};
use crate::arch::{self, CallFrameLayout, Register};
use crate::units::LinkAddress;

/// How a thread came to be at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arrival {
    /// It was stopped before this instruction, by a sample or a signal.
    Interrupted,
    /// It is in a system call, or faulted; the address may be just past its function's end.
    EnteredKernel,
    /// It will return here, so the instruction that matters is the one before.
    Returning,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Root,
    /// The step is by framehop, which is given the start of the table's row so that its small cache goes far.
    Ordinary {
        row: LinkAddress,
    },
    /// The step is by a rule that framehop cannot follow.
    Hard {
        at: LinkAddress,
    },
    Runtime(RuntimeRule),
    /// There is no table, but the instructions show where the caller is.
    Inspected(CallFrameLayout),
    /// A signal trampoline without a table.
    SignalReturn,
    FramePointer,
    Fail(Failure),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Decision {
    pub step: Step,
    /// The frame is named after the byte before the address.
    pub looks_back: bool,
    /// A new thread starts in code like this, and has this register at zero. If so, and no caller can
    /// be found, there is none.
    pub root_if_zero: Option<Register>,
    /// The address looks like the bottom of a fiber's stack. That counts only if a table led here.
    pub may_be_root: bool,
}

impl Decision {
    pub fn new(step: Step, looks_back: bool) -> Self {
        Self { step, looks_back, root_if_zero: None, may_be_root: false }
    }
}

/// The rule for `address`, and the table that it is from.
pub(super) fn table_rule<'f>(
    file: &'f impl CodeFile,
    address: LinkAddress,
    scratch: &mut UnwindContext<usize>,
) -> Option<(&'f FrameTable, Result<Rule, Failure>)> {
    let mut look_in = |table: Option<&'f FrameTable>| Some((table?, table?.rule(address, scratch)?));
    look_in(file.eh_frame()).or_else(|| look_in(file.debug_frame()))
}

/// Tells whether the stack is as it was on entry to the function at `address`, as far as any table says.
pub fn frame_is_gone(file: &impl CodeFile, address: LinkAddress) -> bool {
    let end = file.processor().empty_frame().end;
    table_rule(file, address, &mut UnwindContext::new())
        .is_none_or(|(_, rule)| rule.is_ok_and(|rule| rule.end() == Some((end.base, end.offset.into()))))
}

pub(super) fn decide(
    file: &impl CodeFile,
    address: LinkAddress,
    arrival: Arrival,
    call_graph: CallGraph,
    scratch: &mut UnwindContext<usize>,
) -> Decision {
    let before = LinkAddress(address.0.saturating_sub(1));
    let looks_back = arrival == Arrival::Returning;
    let place = if looks_back { before } else { address };
    if call_graph == CallGraph::Fp {
        let layout = if looks_back { None } else { arch::inspect(file, address, false) };
        return Decision::new(layout.map_or(Step::FramePointer, Step::Inspected), looks_back);
    }
    if let Some(rule) = file.runtime_rule(place) {
        return Decision::new(Step::Runtime(rule), looks_back);
    }
    // No call is behind a return address at a function's very start: it was planted there, as makecontext does at
    // the bottom of a new stack. A signal handler returns to the start of a trampoline too.
    let function = looks_back.then(|| file.eh_frame()?.function(address)).flatten();
    if function.is_some_and(|function| function.start == address)
        && !arch::follows_call(file, address)
        && !arch::is_signal_return(file, address, false)
    {
        return Decision::new(Step::Root, false);
    }
    // A table may mark the root only from the second instruction on.
    if !looks_back && file.entry_point() == Some(address) {
        return Decision::new(Step::Root, false);
    }
    if let Some(decision) = by_table(file, place, looks_back, scratch) {
        return decision;
    }
    if arch::is_signal_return(file, address, arrival == Arrival::EnteredKernel) {
        return Decision::new(Step::SignalReturn, arrival == Arrival::EnteredKernel);
    }
    if file.entry_point().is_some_and(|entry| arch::is_in_entry_code(file, entry, place))
        || looks_back && arch::ends_thread(file, address)
    {
        return Decision::new(Step::Root, looks_back);
    }
    let is_planted = looks_back && !arch::follows_call(file, address);
    let layout = (call_graph != CallGraph::Dwarf).then(|| {
        arch::inspect(file, address, looks_back)
            .or_else(|| looks_back.then(|| arch::layout_from_start(file, address))?)
    });
    Decision {
        step: layout.map_or(Step::Fail(Failure::NoUnwindTable), |found| {
            found.map_or(Step::FramePointer, Step::Inspected)
        }),
        looks_back,
        root_if_zero: arch::zero_in_new_thread(file, address, looks_back),
        may_be_root: is_planted
            || looks_back && layout.flatten().is_none() && arch::is_dead_end(file, address),
    }
}

fn by_table(
    file: &impl CodeFile,
    place: LinkAddress,
    looks_back: bool,
    scratch: &mut UnwindContext<usize>,
) -> Option<Decision> {
    let (table, rule) = table_rule(file, place, scratch)?;
    let step = match &rule {
        Ok(rule) if rule.is_root() => Step::Root,
        Ok(rule) if table.ordinary.is_some() && OrdinaryFrames::can_follow(rule) => {
            Step::Ordinary { row: rule.start }
        }
        Ok(rule) => Step::Hard { at: rule.start },
        Err(failure) => Step::Fail(*failure),
    };
    // A handler returns to the trampoline's first instruction, whose table starts a byte early.
    Some(Decision::new(step, looks_back && !rule.is_ok_and(|rule| rule.is_signal_frame)))
}
