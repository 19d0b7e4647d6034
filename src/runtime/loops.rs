//! Placing a script's frames by counting the native calls of its interpreter's loop, where the frames themselves
//! hold no address on the native stack.

use std::ops::Range;

use super::{Calls, Names, ScriptSample};
use crate::arch::{self, Branch};
use crate::elf::{Binary, SymbolTable};
use crate::units::{Address, BinaryId, FileOffset, LinkAddress};
use crate::unwind::{CodeFile, UserFrame};

/// Some functions of one file.
#[derive(Clone, Default)]
pub struct NativeCode(Vec<(BinaryId, Range<FileOffset>)>);

pub fn function_at(binary: &Binary, address: LinkAddress) -> Option<Range<LinkAddress>> {
    binary.eh_frame()?.function(address)
}

pub fn exported_function(binary: &Binary, name: &str) -> Option<Range<LinkAddress>> {
    function_at(binary, SymbolTable::exported(binary.elf()?, name)?)
}

impl NativeCode {
    pub fn exported(binary: &Binary, names: &[&str]) -> Self {
        Self::of(binary, names.iter().filter_map(|name| exported_function(binary, name)))
    }

    /// It includes the cold parts that a compiler has moved out of them, which have no name in a stripped file.
    pub fn of(binary: &Binary, functions: impl IntoIterator<Item = Range<LinkAddress>>) -> Self {
        let mut parts = Vec::new();
        for function in functions {
            let branches = arch::branches(binary, &function);
            parts.push(function);
            for (_, target) in branches.into_iter().filter(|&(kind, _)| kind == Branch::Conditional) {
                if !parts.iter().any(|part| part.contains(&target)) {
                    // A branch to the start of a function may be a tail call.
                    parts.extend(function_at(binary, target).filter(|part| part.start != target));
                }
            }
        }
        let in_file = |Range { start, end }: Range<LinkAddress>| {
            let (first, _) = binary.elf()?.locate(start)?;
            Some((binary.id, first..FileOffset(first.0.checked_add(end.0.checked_sub(start.0)?)?)))
        };
        Self(parts.into_iter().filter_map(in_file).collect())
    }

    pub fn holds(&self, frame: &UserFrame) -> bool {
        matches!(frame, UserFrame::File(file, at) if self.0.iter().any(|(own, part)| own == file && part.contains(at)))
    }
}

impl Calls {
    /// Ends a run whose native frame `place_runs` will find.
    pub(super) fn end_unplaced_run(&mut self) {
        self.end_run(Address(0));
    }

    /// Ends a run only if there are frames that are in none.
    pub(super) fn end_open_run(&mut self) {
        if self.frames.len() > self.runs.last().map_or(0, |&(_, end)| end) {
            self.end_unplaced_run();
        }
    }

    /// As `end_open_run`, for frames that no call of the loop runs. They join the last run from the `first` on.
    pub(super) fn end_run_of_c(&mut self, first: usize) {
        match self.runs[first..].last_mut() {
            Some((_, end)) => *end = self.frames.len(),
            None => self.end_open_run(),
        }
    }

    /// Gives each run from the `first` on to one call of `loops`. `is_inner` tells the frames that a loop does its work
    /// in, which the script's frames replace too.
    pub(super) fn place_runs(
        &mut self,
        first: usize,
        sample: &ScriptSample<'_>,
        loops: &NativeCode,
        is_inner: impl Fn(&UserFrame) -> bool,
    ) {
        // Each call has a range of `own`, innermost first.
        let (mut own, mut calls) = (Vec::new(), Vec::<Range<usize>>::new());
        for (frame, &sp) in sample.frames.iter().zip(&sample.walked.stack_pointers) {
            let is_a_call = loops.holds(frame);
            own.extend((is_a_call || is_inner(frame)).then_some(sp));
            if is_a_call {
                calls.push(calls.last().map_or(0, |inner| inner.end)..own.len());
            }
        }
        let runs = self.runs.len() - first;
        if sample.is_whole && calls.is_empty() {
            self.runs.truncate(first);
            return self.frames.truncate(self.runs.last().map_or(0, |&(_, end)| end));
        }
        // The counts differ at the leaf while a call begins or ends. Any further calls are below the script's own.
        let surplus = calls.len() as isize - runs as isize;
        let shift = if sample.is_whole && surplus <= 1 { surplus } else { 0 };
        self.run_in_passing = (shift < 0).then_some(first);
        for index in 0..runs {
            let Some(call) = calls.get(index.saturating_add_signed(shift)) else { break };
            self.runs[first + index].0 = own[call.start];
            own[call.clone()].iter().skip(1).for_each(|&replaced| self.end_run(replaced));
        }
    }

    /// Marks a run that has had to share its caller's native frame, and so is drawn under the C that calls it.
    pub fn mark_run_in_passing(&mut self, names: &mut Names) {
        let Some(run) = self.run_in_passing.take() else { return };
        let start = self.runs[..run].last().map_or(0, |&(_, end)| end);
        if start < self.runs[run].1 {
            self.frames.insert(start, names.remark("[being entered or left by]"));
            self.runs[run..].iter_mut().for_each(|(_, end)| *end += 1);
        }
    }
}
