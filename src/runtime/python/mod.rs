//! CPython. From 3.11 on, one native call of the interpreter runs many Python frames, and leaves a mark
//! among them that lies in its own part of the C stack.

mod acquired;
mod code;
mod containers;
mod frames;
mod generators;
mod gil;
mod heap;
mod holders;
mod layout;
mod objects;
mod primitives;
mod source;
mod tasks;
mod trampolines;
mod turns;

use std::sync::Arc;

use anyhow::Result;

use self::code::Code;
use self::layout::Signature;
pub use self::layout::{FrameLayout, PYTHON_3_11, PythonLayout};
use self::objects::Objects;
use self::trampolines::{TrampolineFrames, Trampolines};
use super::cache::{Cache, CodeKey};
use super::heap::Heap;
use super::holders::{LockWait, OsThread};
use super::loops::NativeCode;
use super::{
    Activity, Calls, Gap, Language, Moment, Names, QueueEvidence, Runtime, RuntimeLock, ScriptSample,
    TaskReader,
};
use crate::inferior::Inferior;
use crate::memory::{PageCache, ProcessMemory};
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::units::{Address, Task};
use crate::unwind::{InterpreterFrames, UserStack};

/// This is a frame of `code`, whose instruction is at `link`.
const PYTHON_FRAME: u32 = (b'P' as u32) << 8;
/// This ends the frames of one call to the interpreter, at `place` on the C stack. `link` is the next frame.
const PYTHON_CALL: u32 = PYTHON_FRAME + 1;

pub static LANGUAGE: Language = Language {
    name: "Python",
    programs: &["python"],
    known_versions: "only CPython 3.8 to 3.15 is understood",
    has_native_frames: false,
    for_inlined_leaves: None,
    arena: heap::arena,
    detect: |binary| {
        let signature = Signature::of(binary)?;
        Some(Box::new(move |bias| {
            Arc::new(CPython { loops: signature.loops.clone(), ..CPython::new(signature.layout(bias)) })
        }))
    },
};

pub struct CPython {
    /// This is absent for a version that we do not know.
    layout: Option<PythonLayout>,
    loops: NativeCode,
    code: Cache<CodeKey, Code>,
    trampolines: Trampolines,
    /// Tells its functions from those at the same addresses in another process.
    serial: u64,
}

impl CPython {
    pub fn new(layout: Option<PythonLayout>) -> Self {
        Self {
            layout,
            loops: NativeCode::default(),
            code: Cache::default(),
            trampolines: Trampolines::default(),
            serial: fastrand::u64(..),
        }
    }
}

/// From 3.12 on, a fingerprint has a serial number and no text. So the names that were read are the code's own only if it
/// outlived the reading.
fn read_code(layout: &PythonLayout, sample: &ScriptSample<'_>, entry: &ScriptEntry) -> Option<Code> {
    sample.read_code(entry, |frozen| {
        Code::read(layout, frozen, entry.code).filter(|_| Code::is_alive(layout, sample.memory, entry.code))
    })
}

impl Runtime for CPython {
    fn lock_at(&self, memory: &dyn ProcessMemory, futex: Address) -> Option<RuntimeLock> {
        gil::waited_for(self.layout.as_ref()?, memory, futex)
    }

    fn lock_waits(&self, memory: &dyn ProcessMemory, threads: &[OsThread]) -> Vec<LockWait> {
        let objects = Objects::new(self.layout.as_ref(), memory);
        objects.map(|objects| holders::lock_waits(&objects, threads)).unwrap_or_default()
    }

    fn queued_threads(&self, memory: &dyn ProcessMemory, threads: &[(Task, Address)]) -> Vec<Task> {
        let memory = PageCache::new(memory);
        let objects = Objects::new(self.layout.as_ref(), &memory);
        objects.map(|objects| primitives::queued_threads(&objects, threads)).unwrap_or_default()
    }

    fn task_reader<'a>(&'a self, inferior: &'a Inferior) -> Option<Result<Box<dyn TaskReader + 'a>>> {
        Some(Ok(Box::new(move || {
            let memory = PageCache::new(&*inferior.memory);
            tasks::suspended(inferior, &Objects::new(self.layout.as_ref(), &memory)?)
        })))
    }

    fn queue_evidence(&self) -> Option<QueueEvidence> {
        Some(QueueEvidence::Primitives)
    }

    fn heap(&self, inferior: &Inferior) -> Option<Result<Heap>> {
        let memory = PageCache::new(&*inferior.memory);
        Some(Objects::new(self.layout.as_ref(), &memory).and_then(|objects| heap::walk(inferior, &objects)))
    }

    fn walker_layout(&self) -> Option<WalkerLayout> {
        Some(packed(self.layout?.frames))
    }

    fn native_frames<'a>(
        &'a self,
        stack: &'a UserStack,
        moment: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        self.layout.filter(|layout| layout.minor >= 12)?;
        Some(Box::new(TrampolineFrames {
            known: &self.trampolines,
            memory: moment.memory,
            stack: &stack.memory,
        }))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let layout = self.layout.as_ref().ok_or(Gap::UnknownVersion)?;
        let (mut is_whole, first_run, has_heap_frames) =
            (true, calls.runs.len(), layout.frames.has_heap_frames != 0);
        for entry in sample.entries()? {
            match entry.kind {
                PYTHON_FRAME if entry.fingerprint == 0 => return Err(Gap::Inconsistent),
                PYTHON_FRAME => {
                    let offset = Code::offset_of(layout, entry.code, entry.link);
                    let key =
                        [entry.code ^ self.serial, entry.fingerprint, if sample.lines { offset } else { 0 }];
                    let name = names.remembered(key, || {
                        let read = || read_code(layout, sample, entry);
                        let code =
                            self.code.get((Address(entry.code), entry.fingerprint), read, Code::size)?;
                        let line = || code.line_of(layout, sample.memory, entry.code, entry.link);
                        Ok(code.frame(sample.lines.then(line).flatten()))
                    });
                    calls.add(name, names);
                    is_whole = false;
                }
                PYTHON_CALL => {
                    calls.end_run(Address(if has_heap_frames { 0 } else { entry.place }));
                    is_whole = entry.link == 0;
                }
                _ => {}
            }
        }
        if has_heap_frames {
            calls.place_runs(first_run, sample, &self.loops, |_| false);
        }
        // A trampoline has the name of the function that it calls, which is in the stack already.
        for (registers, is_leaf) in sample.walked.generated.iter().filter(|_| is_whole) {
            if self.trampolines.layout(sample.memory, registers, *is_leaf).is_some() {
                calls.frames.extend(is_leaf.then(|| names.remark("[perf trampoline]")));
                calls.end_run(registers.sp());
            }
        }
        if is_whole { Ok(None) } else { Err(Gap::Inconsistent) }
    }
}
