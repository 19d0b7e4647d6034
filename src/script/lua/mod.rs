//! LuaJIT 2.1 with 64-bit references, upstream or OpenResty's.

mod copy;
mod guide;
mod prototype;
mod walk;

use std::ops::Range;

use object::elf::PT_GNU_EH_FRAME;

pub use self::copy::copy;
use self::guide::CFrames;
use self::prototype::Prototype;
use self::walk::{Coroutine, Frame, Machine};
use super::entry::{LUA_FUNCTION, copied};
use super::memory::{Cache, CodeKey};
use super::{Activity, Calls, CopyPlan, Gap, Language, NameId, Names, Runtime, Sample, label};
use crate::binary::Binary;
use crate::stack::{ScriptEntry, UserStack};
use crate::units::{Address, Bytes, LinkAddress};
use crate::unwind::Guide;

#[derive(Clone, Debug)]
pub struct Signature {
    /// Absent in a build that we do not know.
    interpreter: Option<Range<LinkAddress>>,
}

impl Signature {
    /// The interpreter is one long stretch of assembly, with one entry in the index of unwind tables.
    pub fn of(binary: &Binary) -> Option<Self> {
        const LENGTHS: Range<i64> = 12_000..32_000;
        /// Its first instructions load the two operands of a comparison.
        const START: &[u8] = b"\x48\x8b\x0c\xca\x48\x8b\x04\xc2";
        const LANDING_PAD: &[u8] = b"\xf3\x0f\x1e\xfa";
        const INDEX_HEADER: usize = 12;
        let elf = binary.elf()?;
        let find = || {
            let index = elf.segment(PT_GNU_EH_FRAME)?;
            let bytes = elf.segment_contents(index)?;
            let start_of =
                |entry: &[u8; 8]| i64::from(i32::from_le_bytes([entry[0], entry[1], entry[2], entry[3]]));
            let pairs = bytes
                .get(INDEX_HEADER..)?
                .as_chunks()
                .0
                .windows(2)
                .map(|pair| start_of(&pair[0])..start_of(&pair[1]));
            let place = |offset| LinkAddress(index.address.0.wrapping_add_signed(offset));
            let mut long = pairs
                .filter(|code| LENGTHS.contains(&(code.end - code.start)))
                .map(|code| place(code.start)..place(code.end));
            long.find(|code| {
                elf.loaded_contents(code.start, Bytes(12))
                    .is_some_and(|start| start.strip_prefix(LANDING_PAD).unwrap_or(&start).starts_with(START))
            })
        };
        let (interpreter, name) = (find(), binary.name());
        (interpreter.is_some() || name.starts_with("libluajit")).then_some(Self { interpreter })
    }
}

pub struct LuaJit {
    interpreter: Option<Range<Address>>,
    prototypes: Cache<CodeKey, Prototype>,
    /// Tells its functions from those at the same addresses in another process.
    serial: u64,
}

impl LuaJit {
    pub fn new(signature: &Signature, place: impl Fn(LinkAddress) -> Address) -> Self {
        let interpreter = signature.interpreter.clone().map(|code| place(code.start)..place(code.end));
        Self { interpreter, prototypes: Cache::default(), serial: fastrand::u64(..) }
    }

    fn prototype(
        &self,
        function: &ScriptEntry,
        sample: &Sample<'_>,
    ) -> Result<std::sync::Arc<Prototype>, Gap> {
        let read = || Prototype::read(sample.memory, function.code, function.fingerprint);
        self.prototypes.get((Address(function.code), function.fingerprint), read)
    }

    /// A function has no name of its own. After a tail call, the caller's bytecode has that of another,
    /// so the source comes first where there is one.
    fn name(
        &self,
        frame: &Frame<'_>,
        caller: Option<&Frame<'_>>,
        sample: &Sample<'_>,
        names: &mut Names,
    ) -> Result<Option<NameId>, Gap> {
        let (function, position) = (frame.function, frame.position.filter(|_| sample.lines));
        let call = caller
            .and_then(|caller| Some((caller.function, caller.position.filter(|_| frame.is_called_by_name)?)));
        let of_call = call.map_or(0, |(caller, position)| caller.fingerprint ^ position);
        let key = [function.code ^ self.serial, function.fingerprint ^ position.unwrap_or(0), of_call];
        names.remembered(key, || {
            let called_as = || {
                call.and_then(|(caller, position)| {
                    self.prototype(caller, sample).ok()?.callee_at(position, sample.memory)
                })
            };
            if function.kind != LUA_FUNCTION {
                return Ok(called_as().map(|name| format!("{name} [C]")));
            }
            let prototype = self.prototype(function, sample)?;
            let name = prototype.defined_as.clone().or_else(called_as).unwrap_or("[anonymous]".into());
            let line =
                position.and_then(|position| prototype.line_at(position)).unwrap_or(prototype.first_line);
            Ok(Some(label(&name, &prototype.chunk, line)))
        })
    }
}

impl Runtime for LuaJit {
    fn language(&self) -> Language {
        Language::Lua
    }

    fn plan(&self, plan: &mut CopyPlan) {
        plan.has_lua = self.interpreter.is_some().into();
    }

    fn guide<'a>(&'a self, stack: &'a UserStack) -> Option<Box<dyn Guide + 'a>> {
        Some(Box::new(CFrames::new(stack, self.interpreter.clone()?)))
    }

    fn read(
        &self,
        sample: &Sample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let interpreter = self.interpreter.as_ref().ok_or(Gap::UnknownVersion)?;
        let entries = copied(sample.stack)?;
        let Some(machine) = Machine::among(entries) else { return Ok(None) };
        let machine = machine?;
        let activity = machine.activity(sample, interpreter);
        let remark = match activity {
            Activity::GarbageCollector => Some("[garbage collector]"),
            Activity::Compiler => Some("[trace compiler]"),
            _ => None,
        };
        let mut remark = remark.map(|remark| names.id(remark));
        let code_of = |function: &ScriptEntry, position| {
            self.prototype(function, sample).map(|prototype| prototype.operand_before(position))
        };
        for (index, coroutine) in Coroutine::all(entries).enumerate() {
            let top = if index == 0 {
                machine.top(&coroutine, sample, interpreter)
            } else {
                coroutine.suspended_top()
            };
            let frames = coroutine.walk(top, code_of)?;
            let mut runs = frames.split_inclusive(|frame| frame.is_called_from_c);
            let mut next = 0;
            for c_frame in guide::chain(sample.stack, coroutine.c_frame()) {
                if guide::runs_lua(sample.stack, c_frame)
                    && let Some(run) = runs.next()
                {
                    calls.frames.extend(remark.take());
                    for frame in run {
                        next += 1;
                        calls.frames.extend(self.name(frame, frames.get(next), sample, names)?);
                    }
                }
                calls.end_run(c_frame);
            }
            if runs.next().is_some() {
                return Err(Gap::Inconsistent);
            }
        }
        Ok(Some(activity))
    }
}
