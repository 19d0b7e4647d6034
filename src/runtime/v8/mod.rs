//! V8, in Node. Each of its frames is a native one, which the JavaScript function and those inlined in it replace.

mod code;
mod heap;
mod layout;
mod naming;
mod script;
mod source_map;

use std::sync::Arc;

use self::code::Code;
use self::heap::{Heap, Tagged};
pub use self::layout::{FrameLayout, V8Layout};
use self::naming::Scripts;
use super::functions::{CodePosition, Frozen, Function, Functions};
use super::recheck::Rechecked;
use super::{Activity, Calls, Freed, Gap, Language, Moment, Names, Runtime, ScriptSample};
use crate::elf::SymbolTable;
use crate::memory::ProcessMemory;
use crate::profile::Marker;
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::units::Address;
use crate::unwind::UserFrame;

/// This is a frame whose frame pointer is `place`. `code` is its function's shared information, and `more` its thread.
const FRAME: u32 = (b'V' as u32) << 8;
const UNFINISHED: u32 = FRAME + 1;

pub static LANGUAGE: Language = Language {
    name: "JavaScript",
    programs: &["node"],
    known_versions: "only Node 18, 20, and 22 to 26 are understood",
    has_native_frames: false,
    for_inlined_leaves: Some("start node with --no-maglev-inlining"),
    arena: |_| None,
    detect: |binary| {
        let elf = binary.elf()?;
        SymbolTable::exported(elf, "v8dbg_off_fp_function")?;
        let layout = V8Layout::of(elf);
        Some(Box::new(move |_| Arc::new(V8::new(layout))))
    },
};

#[derive(Default)]
pub struct V8 {
    pub layout: Option<V8Layout>,
    functions: Functions,
    scripts: Scripts,
    code: Rechecked<Code>,
}

impl V8 {
    pub fn new(layout: Option<V8Layout>) -> Self {
        Self { layout, ..Self::default() }
    }

    fn heap<'a>(&'a self, memory: &'a dyn ProcessMemory, entry: &ScriptEntry) -> Option<Heap<'a>> {
        Some(Heap { layout: self.layout.as_ref()?, memory, thread: entry.more })
    }

    fn function(&self, sample: &ScriptSample<'_>, entry: &ScriptEntry) -> Result<Arc<Function>, Freed> {
        self.functions.get(sample, entry, |memory| {
            self.scripts.function(&self.heap(memory, entry)?, Tagged(entry.code))
        })
    }

    fn code(&self, sample: &ScriptSample<'_>, entry: &ScriptEntry, address: Address) -> Option<Arc<Code>> {
        self.code.get(address, Moment { memory: sample.memory, time: sample.time }, || {
            let memory = Frozen::of(sample.memory);
            let identify = |shared: Tagged| {
                let other = ScriptEntry { code: shared.address() + 1, ..*entry };
                let fingerprint =
                    Some(sample.fingerprint(&memory, &other)).filter(|&fingerprint| fingerprint != 0)?;
                Some((fingerprint, self.function(sample, &ScriptEntry { fingerprint, ..other }).ok()?))
            };
            Code::read(&self.heap(&memory, entry)?, address, sample.lines.then_some(&self.scripts), &identify)
        })
    }

    /// Returns whether inlined functions may be missing.
    fn add(
        &self,
        sample: &ScriptSample<'_>,
        entry: &ScriptEntry,
        at: Option<Address>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> bool {
        let is_its = |code: &Arc<Code>| code.is_of(entry.fingerprint, || self.function(sample, entry).ok());
        let code = at.and_then(|at| Some((self.code(sample, entry, at).filter(is_its)?, at)));
        // Code that has gone may have been of any tier.
        let is_in_doubt = code.as_ref().map_or(at.is_some(), |(code, _)| code.has_unrecorded_inlining);
        let mut place = CodePosition::Unknown;
        calls.frames.extend(is_in_doubt.then(|| names.labels.id(&Marker::UnrecordedInlining.into())));
        for (inlined, line) in code.iter().flat_map(|(code, at)| code.chain(*at)) {
            let here = line.map_or(CodePosition::Unknown, CodePosition::Line);
            match inlined {
                Some((fingerprint, function)) => calls.add(
                    self.functions.label(sample, (*fingerprint, here), names, || Ok(function.clone())),
                    names,
                ),
                None => place = here,
            }
        }
        calls.add(
            self.functions.label(sample, (entry.fingerprint, place), names, || self.function(sample, entry)),
            names,
        );
        calls.end_run(Address(entry.place));
        is_in_doubt
    }
}

impl Runtime for V8 {
    fn walker_layout(&self) -> Option<WalkerLayout> {
        Some(packed(self.layout?.frames))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        self.layout.ok_or(Gap::UnknownVersion)?;
        let (walked, mut activity) = (sample.walked, Activity::Native);
        for entry in sample.entries()? {
            match entry.kind {
                UNFINISHED => return Err(Gap::Inconsistent),
                FRAME => {}
                _ => continue,
            }
            // The walker may have found a frame that is long gone, or one of C++ that has saved a function.
            let is_real = |&depth: &usize| {
                walked.stack_pointers.get(depth + 1) == Some(&Address(entry.place).offset(16))
                    && walked.without_table.binary_search(&depth).is_ok()
            };
            let Some(depth) = walked.depth_of(Address(entry.place)).filter(is_real) else { continue };
            let generated =
                if let Some(&UserFrame::Jit(at)) = sample.frames.get(depth) { Some(at) } else { None };
            if depth == 0 {
                activity = if generated.is_some() { Activity::Compiled } else { Activity::Interpreted };
            }
            if self.add(sample, entry, generated, names, calls) && depth == 0 {
                activity = Activity::CompiledWithInlining;
            }
        }
        Ok(Some(activity))
    }
}
