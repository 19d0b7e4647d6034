//! Putting a script's frames in the place of the interpreter's native ones.

use super::RawFrame;
use crate::profile::{Frame, Marker};
use crate::runtime::{Activity, Calls, Gap, Interpreters, LanguageId, Names, ScriptSample};
use crate::units::Timestamp;
use crate::unwind::{UserFrame, UserStack, WalkedFrames};
use crate::vocabulary;

/// How a sample fared, if it was in a process that has an interpreter.
pub type ScriptOutcome = Option<(LanguageId, Result<Option<Activity>, Gap>)>;

#[derive(Default)]
pub struct Splicer {
    /// Each frame shows its current line, and not its function's first.
    lines: bool,
    pub names: Names,
    calls: Calls,
    spliced: Vec<RawFrame>,
}

impl Splicer {
    pub fn new(lines: bool) -> Self {
        Self { lines, ..Self::default() }
    }

    /// `native` is leaf first, and stays as it is if a check fails. If it is not whole, the script's
    /// outer frames follow it.
    pub fn splice(
        &mut self,
        interpreters: &Interpreters,
        (stack, time): (&UserStack, Timestamp),
        (walked, frames): (&WalkedFrames, &[UserFrame]),
        is_whole: bool,
        native: &mut Vec<RawFrame>,
    ) -> ScriptOutcome {
        if stack.is_script_cut {
            return interpreters.runtimes.first().map(|&(language, _)| (language, Err(Gap::Inconsistent)));
        }
        let (memory, plan, mut outcome) = (&*interpreters.memory, &interpreters.plan, None);
        self.calls.frames.clear();
        self.calls.runs.clear();
        self.calls.has_freed_function = false;
        for &(language, ref runtime) in &interpreters.runtimes {
            let sample = ScriptSample {
                stack,
                walked,
                frames,
                is_whole,
                memory,
                time,
                lines: self.lines,
                language,
                plan,
            };
            let (before, found) =
                (self.calls.frames.len(), runtime.read(&sample, &mut self.names, &mut self.calls));
            self.calls.mark_run_in_passing(&mut self.names);
            if found.is_err() {
                return Some((language, found));
            }
            // A stack may have only a remark, such as the name of a stub whose callers are missing.
            let is_a_function = |frame: &Frame| frame.is_script() || !vocabulary::is_nameless(frame);
            let mut added = self.calls.frames[before..].iter().map(|&id| self.names.labels.frame(id));
            let has_frames = added.len() > 0 && self.calls.has_freed_function || added.any(is_a_function);
            outcome = has_frames.then_some((language, found)).or(outcome);
        }
        // An interpreter may show no frames for a moment, and the names of its trampolines are then all that there is.
        if self.calls.frames.is_empty() {
            return outcome;
        }
        let starts = [0].into_iter().chain(self.calls.runs.iter().map(|&(_, end)| end));
        let mut runs: Vec<_> = self
            .calls
            .runs
            .iter()
            .zip(starts)
            .map(|(&(anchor, end), start)| (anchor, &self.calls.frames[start..end]))
            .collect();
        runs.retain(|(anchor, frames)| !frames.is_empty() || walked.depth_of(*anchor).is_some());
        runs.sort_by_key(|&(anchor, _)| walked.depth_of(anchor).unwrap_or(usize::MAX));
        let mut runs = runs.into_iter().peekable();
        self.spliced.clear();
        for (depth, &frame) in native.iter().enumerate() {
            let (length, mut is_replaced) = (self.spliced.len(), false);
            while let Some((_, frames)) = runs.next_if(|&(anchor, _)| walked.holds(depth, anchor)) {
                self.spliced.extend(frames.iter().copied().map(RawFrame::Label));
                is_replaced = true;
            }
            // A leaf's time must not seem to be its caller's.
            if !is_replaced || length == 0 && self.spliced.is_empty() {
                self.spliced.push(frame);
            }
        }
        if is_whole && runs.peek().is_some() {
            return outcome.map(|(language, _)| (language, Err(Gap::Inconsistent)));
        }
        let outer = Vec::from_iter(runs.flat_map(|(_, frames)| frames).copied().map(RawFrame::Label));
        self.spliced.extend(
            (!outer.is_empty()).then_some(RawFrame::Marker(Marker::Truncated)).into_iter().chain(outer),
        );
        std::mem::swap(native, &mut self.spliced);
        outcome.map(|(language, found)| {
            (language, if self.calls.has_freed_function { Err(Gap::Freed) } else { found })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::memory::LiveMemory;
    use crate::runtime::Runtime;
    use crate::sys::walker::WalkerLayout;
    use crate::units::Pid;

    /// A runtime that finds one frame in every stack.
    struct Finds(Frame);

    impl Runtime for Finds {
        fn walker_layout(&self) -> Option<WalkerLayout> {
            None
        }

        fn read(
            &self,
            _: &ScriptSample<'_>,
            names: &mut Names,
            calls: &mut Calls,
        ) -> Result<Option<Activity>, Gap> {
            calls.frames.push(names.labels.id(&self.0));
            Ok(None)
        }
    }

    #[test]
    fn a_stack_that_has_only_a_stub_does_not_count_as_having_script_frames() {
        let counts = |name| {
            let runtime: Arc<dyn Runtime> = Arc::new(Finds(Frame::from_text(name)));
            let runtimes = LanguageId::all().take(1).map(|language| (language, runtime.clone())).collect();
            let interpreters = Interpreters::new(runtimes, Box::new(LiveMemory::of(Pid(std::process::id()))));
            let (stack, walked) = (UserStack::default(), WalkedFrames::default());
            Splicer::new(false)
                .splice(&interpreters, (&stack, Timestamp(0)), (&walked, &[]), false, &mut Vec::new())
                .is_some()
        };
        assert!(!counts("[StubRoutines]_[j]"));
        assert!(counts("Job$$Lambda.run_[j]") && counts("[anonymous] (app.js:1)_[j]"));
    }
}
