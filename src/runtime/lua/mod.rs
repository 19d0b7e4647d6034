//! LuaJIT 2.1 with 64-bit references, upstream or OpenResty's.

mod c_frames;
mod coroutines;
mod heap;
mod holders;
mod naming;
mod native_frames;
mod prototype;
mod signature;
mod state;
mod traces;
mod walk;

use std::sync::Arc;

use anyhow::Result;

use self::holders::Holders;
use self::naming::{Caller, Scope};
use self::native_frames::CFrames;
use self::prototype::{Prototype, string};
pub use self::signature::Interpreter;
use self::signature::Signature;
use self::state::State;
use self::traces::Traces;
use self::walk::{Coroutine, Frame, LUA_FUNCTION, Machine};
use super::cache::{Cache, CodeKey};
use super::heap::Heap;
use super::{
    Activity, Calls, Freed, Gap, LabelId, Language, Moment, Names, Request, Runtime, ScriptSample, TaskReader,
};
use crate::inferior::Inferior;
use crate::profile::Marker;
use crate::profile::role::Arena;
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::units::{Address, Bytes};
use crate::unwind::{InterpreterFrames, UserStack};

pub static LANGUAGE: Language = Language {
    name: "Lua",
    programs: &["luajit", "openresty", "resty"],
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
    holders: Holders,
    traces: Traces,
    /// Tells its functions from those at the same addresses in another process.
    serial: u64,
}

impl LuaJit {
    pub fn new(interpreter: Option<Interpreter<Address>>) -> Self {
        Self {
            interpreter,
            prototypes: Cache::default(),
            holders: Holders::default(),
            traces: Traces::default(),
            serial: fastrand::u64(..),
        }
    }

    fn prototype(&self, function: &ScriptEntry, sample: &ScriptSample<'_>) -> Result<Arc<Prototype>, Freed> {
        let read = || sample.read_code(function, |memory| Prototype::read(memory, function.code));
        self.prototypes.get((Address(function.code), function.fingerprint), read, Prototype::size)
    }

    fn name(
        &self,
        (coroutine, shared): (&Coroutine<'_>, Address),
        (frame, caller): (&Frame<'_>, Option<&Frame<'_>>),
        sample: &ScriptSample<'_>,
        names: &mut Names,
    ) -> Result<Option<LabelId>, Freed> {
        let (function, position) = (frame.function, frame.position.filter(|_| sample.lines));
        let call = caller.filter(|_| frame.is_called_by_name).and_then(|caller| {
            Some((caller.function, caller.position?, coroutine.slot_with(caller, function)))
        });
        let of_call = call.map_or(0, |(caller, position, slot)| {
            caller.fingerprint ^ position ^ slot.map_or(0, |slot| (u64::from(slot) + 1) << 48)
        });
        let own = function.fingerprint ^ position.unwrap_or(0) ^ u64::from(function.size) << 32;
        let name = names.remembered([function.code ^ self.serial, own, of_call], || {
            let current_thread = self.interpreter.as_ref().ok_or(Freed)?.current_thread;
            let scope = Scope {
                memory: sample.memory,
                holders: &self.holders,
                state: State::at(sample.memory, shared.0, current_thread),
                coroutine: coroutine.address(),
                time: sample.time,
            };
            let prototype =
                (function.kind == LUA_FUNCTION).then(|| self.prototype(function, sample)).transpose()?;
            let callee = (walk::code_of(function), prototype.as_deref());
            let Some((caller, at, slot)) = call else { return scope.frame(callee, position, None) };
            // The caller may have been freed since it was read, and its strings with it.
            let string_at = &|address| sample.read_code(caller, |memory| string(memory, address));
            let prototype = &*self.prototype(caller, sample)?;
            scope.frame(callee, position, Some(&Caller { prototype, position: at, slot, string_at }))
        });
        // A caller that is gone costs this sample the name, and not a later one whose caller can be read.
        if name.is_err() && call.is_some() {
            self.name((coroutine, shared), (frame, None), sample, names)
        } else {
            name
        }
    }

    /// Tells whether the thread may be in a function that a trace has inlined in `top`.
    fn may_be_inlined(
        &self,
        machine: Machine,
        activity: Activity,
        top: &Frame<'_>,
        sample: &ScriptSample<'_>,
    ) -> bool {
        let is_in_helper =
            |ip: &Address| self.interpreter.as_ref().is_some_and(|interpreter| interpreter.code.contains(ip));
        let ip = Some(sample.stack.registers.ip())
            .filter(|ip| activity == Activity::Compiled && !is_in_helper(ip));
        let has_only_top =
            |trace| self.traces.has_only(sample.memory, (machine.address, trace), ip, top.function.code);
        machine.is_in_a_trace() && !machine.trace().is_some_and(has_only_top)
    }
}

impl Runtime for LuaJit {
    fn task_reader<'a>(&'a self, inferior: &'a Inferior) -> Option<Result<Box<dyn TaskReader + 'a>>> {
        Some(Ok(Box::new(move || {
            let states = State::all_in(inferior, self.interpreter.as_ref())?;
            Ok(coroutines::suspended(inferior, &states).into())
        })))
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
        let mut activity = machine.activity(sample, interpreter);
        let remark = match activity {
            Activity::GarbageCollector => Some("[garbage collector]"),
            Activity::Compiler => Some("[trace compiler]"),
            _ => None,
        };
        let mut remarks = Vec::from_iter(remark.map(|remark| names.remark(remark)));
        let code_of =
            |function: &ScriptEntry, position| Ok(self.prototype(function, sample)?.operand_before(position));
        for (index, coroutine) in Coroutine::all(entries).enumerate() {
            let top = if index == 0 {
                machine.top(&coroutine, sample, interpreter)
            } else {
                coroutine.suspended_top()
            };
            let frames = coroutine.walk(top, code_of)?;
            if index == 0
                && frames.first().is_some_and(|top| self.may_be_inlined(machine, activity, top, sample))
            {
                remarks.push(names.labels.id(&Marker::UnrecordedInlining.into()));
                if activity == Activity::Compiled {
                    activity = Activity::CompiledWithInlining;
                }
            }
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
                    calls.frames.append(&mut remarks);
                    for frame in run {
                        next += 1;
                        let name = self.name(
                            (&coroutine, machine.address),
                            (frame, frames.get(next)),
                            sample,
                            names,
                        );
                        calls.add(name, names);
                    }
                }
                calls.end_run(c_frame);
            }
        }
        Ok(Some(activity))
    }
}
