//! LuaJIT 2.1 with 64-bit references, upstream or OpenResty's.

mod c_frames;
mod coroutines;
mod heap;
mod prototype;
mod signature;
mod state;
mod walk;

use std::sync::Arc;

use anyhow::Result;

use self::c_frames::CFrames;
use self::prototype::{Prototype, string};
pub use self::signature::Interpreter;
use self::signature::Signature;
use self::state::State;
use self::walk::{Coroutine, Frame, LUA_FUNCTION, Machine};
use super::cache::{Cache, CodeKey};
use super::heap::Heap;
use super::vocabulary::Arena;
use super::{
    Activity, Calls, Freed, Gap, LabelId, Language, Moment, Names, Request, Runtime, ScriptSample, TaskList,
    Tasks,
};
use crate::process::Inferior;
use crate::profile;
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::text::printable;
use crate::units::{Address, Bytes};
use crate::unwind::{InterpreterFrames, UserStack};

pub static LANGUAGE: Language = Language {
    name: "Lua",
    known_versions: "only LuaJIT 2.1 from 2020 on (2022 on arm64), with GC64, is understood",
    has_native_frames: true,
    for_inlined_leaves: None,
    arena,
    detect: |binary| {
        let found = Signature::of(binary)?.interpreter;
        Some(Box::new(move |bias| Arc::new(LuaJit::new(found.as_ref().map(|found| found.placed(bias))))))
    },
};

/// Its allocator grows by one or two granules. A larger block is mapped for whoever asks, with a header on top.
fn arena(request: Request) -> Option<&'static Arena> {
    static ARENAS: Arena = Arena {
        name: "[LuaJIT arenas]",
        advice: "profile heap shows who holds the objects, an on-CPU graph who sets off [garbage collector], and with LuaJIT's symbols, \
                 --alloc --allocator lj_alloc_malloc:arg1 shows who asks for objects",
    };
    [Bytes::kib(128), Bytes::kib(256)].map(Request::Mapping).contains(&request).then_some(&ARENAS)
}

pub struct LuaJit {
    interpreter: Option<Interpreter<Address>>,
    prototypes: Cache<CodeKey, Prototype>,
    /// Tells its functions from those at the same addresses in another process.
    serial: u64,
}

impl LuaJit {
    pub fn new(interpreter: Option<Interpreter<Address>>) -> Self {
        Self { interpreter, prototypes: Cache::default(), serial: fastrand::u64(..) }
    }

    fn prototype(&self, function: &ScriptEntry, sample: &ScriptSample<'_>) -> Result<Arc<Prototype>, Freed> {
        let read = || sample.read_code(function, |memory| Prototype::read(memory, function.code));
        self.prototypes.get((Address(function.code), function.fingerprint), read, Prototype::size)
    }

    /// A function has no name of its own. After a tail call, the caller's bytecode has that of another,
    /// so the source comes first where there is one.
    fn name(
        &self,
        frame: &Frame<'_>,
        caller: Option<&Frame<'_>>,
        sample: &ScriptSample<'_>,
        names: &mut Names,
    ) -> Result<Option<LabelId>, Freed> {
        let (function, position) = (frame.function, frame.position.filter(|_| sample.lines));
        let call = caller
            .and_then(|caller| Some((caller.function, caller.position.filter(|_| frame.is_called_by_name)?)));
        let of_call = call.map_or(0, |(caller, position)| caller.fingerprint ^ position);
        let key = [function.code ^ self.serial, function.fingerprint ^ position.unwrap_or(0), of_call];
        let name = names.remembered(key, || {
            let called_as = || {
                let Some((caller, position)) = call else { return Ok(None) };
                // The caller may have been freed since it was read, and its strings with it.
                let string_at = |address| sample.read_code(caller, |memory| string(memory, address));
                self.prototype(caller, sample)?.callee_at(position, string_at)
            };
            if function.kind != LUA_FUNCTION {
                return Ok(called_as()?.map(|name| {
                    profile::Frame::new(printable(format!("{name} [C]")), profile::FrameKind::Jit)
                }));
            }
            let prototype = self.prototype(function, sample)?;
            let name = match &prototype.defined_as {
                Some(name) => name.clone(),
                None => called_as()?.unwrap_or("[anonymous]".into()),
            };
            let line =
                position.and_then(|position| prototype.line_at(position)).unwrap_or(prototype.first_line);
            Ok(Some(profile::Frame::script(&name, &prototype.chunk, line)))
        });
        // A caller that is gone costs this sample the name, and not a later one whose caller can be read.
        if name.is_err() && call.is_some() { self.name(frame, None, sample, names) } else { name }
    }
}

impl Runtime for LuaJit {
    fn suspended_tasks(&self, inferior: &Inferior) -> Option<Result<Tasks>> {
        let states = State::all_in(inferior, self.interpreter.as_ref());
        Some(
            states.map(|states| {
                TaskList::new("Lua coroutine", coroutines::suspended(inferior, &states)).into()
            }),
        )
    }

    fn heap(&self, inferior: &Inferior) -> Option<Result<Heap>> {
        Some(
            State::all_in(inferior, self.interpreter.as_ref())
                .and_then(|states| heap::walk(inferior, &states)),
        )
    }

    fn walker_layout(&self) -> Option<WalkerLayout> {
        Some(packed(self.interpreter.as_ref()?.current_thread))
    }

    fn native_frames<'a>(
        &'a self,
        stack: &'a UserStack,
        _: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        Some(Box::new(CFrames::new(stack, self.interpreter.as_ref()?)))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let interpreter = &self.interpreter.as_ref().ok_or(Gap::UnknownVersion)?.code;
        let entries = sample.entries()?;
        if sample.walked.has_unknown_interpreter_frame {
            return Err(Gap::Inconsistent);
        }
        let Some(machine) = Machine::among(entries) else { return Ok(None) };
        let machine = machine?;
        let activity = machine.activity(sample, interpreter);
        let remark = match activity {
            Activity::GarbageCollector => Some("[garbage collector]"),
            Activity::Compiler => Some("[trace compiler]"),
            _ => None,
        };
        let mut remark = remark.map(|remark| names.remark(remark));
        let code_of =
            |function: &ScriptEntry, position| Ok(self.prototype(function, sample)?.operand_before(position));
        for (index, coroutine) in Coroutine::all(entries).enumerate() {
            let top = if index == 0 {
                machine.top(&coroutine, sample, interpreter)
            } else {
                coroutine.suspended_top()
            };
            let frames = coroutine.walk(top, code_of)?;
            let mut runs = frames.split_inclusive(|frame| frame.is_called_from_c);
            let chain = || c_frames::chain(sample.stack, coroutine.c_frame());
            let entered = chain().filter(|&c_frame| c_frames::runs_lua(sample.stack, c_frame)).count();
            // A call from C has its C frame before its function, and keeps it for longer.
            let is_in_c = frames.first().is_none_or(|top| top.function.kind != LUA_FUNCTION);
            let mut is_empty = match entered.checked_sub(runs.clone().count()) {
                Some(0) => false,
                Some(1) if is_in_c => true,
                _ => return Err(Gap::Inconsistent),
            };
            let mut next = 0;
            for c_frame in chain() {
                if c_frames::runs_lua(sample.stack, c_frame)
                    && !std::mem::take(&mut is_empty)
                    && let Some(run) = runs.next()
                {
                    calls.frames.extend(remark.take());
                    for frame in run {
                        next += 1;
                        calls.add(self.name(frame, frames.get(next), sample, names), names);
                    }
                }
                calls.end_run(c_frame);
            }
        }
        Ok(Some(activity))
    }
}
