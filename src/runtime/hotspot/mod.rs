//! HotSpot. All its frames are on the native stack, so it needs no walker, and works under both back ends.

mod blob;
mod frames;
mod holders;
mod inlining;
mod layout;
mod method;
mod pool;
mod scopes;
mod stream;
mod tables;

use std::sync::{Arc, OnceLock};

use self::blob::{Blob, Compiled, Kind};
use self::frames::{Frames, Interpreted};
use self::layout::JvmLayout;
use self::method::{BytecodeIndex, Method};
use self::scopes::ScopeId;
use self::tables::{Exports, Tables};
use super::holders::{LockWait, OsThread};
use super::recheck::{Moment, Rechecked};
use super::{Activity, Calls, Freed, Gap, Language, Names, Runtime, ScriptSample};
use crate::arch::Registers;
use crate::arch::native::hotspot as abi;
use crate::memory::ProcessMemory;
use crate::profile::Marker;
use crate::sys::walker::WalkerLayout;
use crate::units::Address;
use crate::unwind::{InterpreterFrames, UserStack};

pub static LANGUAGE: Language = Language {
    name: "Java",
    programs: &["java"],
    known_versions: "only HotSpot 11 to 25 is understood",
    has_native_frames: true,
    for_inlined_leaves: Some("start java with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"),
    arena: |_| None,
    detect: |binary| {
        let exports = Exports::of(binary.elf().filter(|_| binary.name().starts_with("libjvm.so"))?);
        Some(Box::new(move |bias| {
            Arc::new(HotSpot { exports: exports.map(|exports| exports.placed(bias)), ..HotSpot::default() })
        }))
    },
};

#[derive(Default)]
struct HotSpot {
    exports: Option<Exports<Address>>,
    layout: OnceLock<Result<JvmLayout, Gap>>,
    blobs: Rechecked<Blob>,
    methods: Rechecked<Method>,
}

/// One JVM, as it was when a sample was taken.
#[derive(Clone, Copy)]
struct JvmReader<'a> {
    jvm: &'a HotSpot,
    moment: Moment<'a>,
}

impl<'a> JvmReader<'a> {
    /// This is first asked for when generated code is met, by when the JVM has set itself up.
    fn layout(self) -> Result<&'a JvmLayout, Gap> {
        let memory = self.moment.memory;
        let read = || {
            let tables = Tables::read(self.jvm.exports.as_ref().ok_or(Gap::UnknownVersion)?, memory);
            JvmLayout::of(tables.ok_or(Gap::Unreadable)?, memory).ok_or(Gap::UnknownVersion)
        };
        self.jvm.layout.get_or_init(read).as_ref().map_err(|&gap| gap)
    }

    fn holds(self, code: Address) -> bool {
        self.layout().is_ok_and(|layout| layout.heap_of(code.0).is_some())
    }

    fn blob(self, code: Address) -> Option<Arc<Blob>> {
        let layout = self.layout().ok().filter(|_| self.holds(code))?;
        self.jvm.blobs.get(code, self.moment, || Blob::read(layout, self.moment.memory, code))
    }

    fn method(self, address: Address) -> Result<Arc<Method>, Freed> {
        let read = || Method::read(self.layout().ok()?, self.moment.memory, address);
        self.jvm.methods.get(address, self.moment, read).ok_or(Freed)
    }
}

/// Names the generated frames of one stack.
struct Namer<'a> {
    frames: Frames<'a>,
    lines: bool,
    has_exact_scopes: bool,
    names: &'a mut Names,
    calls: &'a mut Calls,
}

impl Namer<'_> {
    fn add(&mut self, blob: &Blob, registers: &Registers, is_leaf: bool) -> Activity {
        let compiled = match &blob.kind {
            Kind::Method(compiled) => compiled,
            Kind::Interpreter => {
                match self.frames.interpreted(registers, is_leaf) {
                    Ok(Interpreted::Running(frame)) => self.add_interpreted(frame, registers, is_leaf),
                    _ => self.calls.frames.push(self.names.remark("[interpreter]")),
                }
                return Activity::Interpreted;
            }
            Kind::Dispatch | Kind::Adapter | Kind::Unwinder | Kind::Stub => {
                self.calls.frames.push(self.names.remark(&format!("[{}]", blob.name)));
                return Activity::Native;
            }
        };
        let scope = self.scope_in(compiled, registers, is_leaf);
        let is_in_doubt = scope.is_none() && compiled.has_inlining;
        self.calls
            .frames
            .extend(is_in_doubt.then(|| self.names.labels.id(&Marker::UnrecordedInlining.into())));
        match scope {
            Some(scope) => compiled
                .scopes
                .chain(scope)
                .for_each(|(method, index)| self.add_compiled(blob, method, index)),
            None => self.add_compiled(blob, compiled.method, None),
        }
        if is_in_doubt && !self.has_exact_scopes {
            Activity::CompiledWithInlining
        } else {
            Activity::Compiled
        }
    }

    /// Returns `None` if the JVM has not recorded which methods are running. By default it does so only for calls, and
    /// not for those to an intrinsic's stub. The next record may be that of any inlined method.
    fn scope_in(&self, compiled: &Compiled, registers: &Registers, is_leaf: bool) -> Option<ScopeId> {
        let exact = |instruction| compiled.scopes.after(instruction).filter(|_| self.has_exact_scopes);
        match is_leaf {
            true => exact(registers.ip()),
            false => self.frames.call_in(compiled, registers).or_else(|| exact(registers.ip().offset(-1))),
        }
    }

    /// Compiled code keeps its methods from being unloaded, so they need no check of their own.
    fn add_compiled(&mut self, blob: &Blob, method: Address, index: Option<BytecodeIndex>) {
        let index = index.filter(|_| self.lines);
        let key = [blob.serial, method.0, index.map_or(u64::MAX, |index| index.0.into())];
        let name = self.names.remembered(key, || Ok(Some(self.frames.jvm.method(method)?.frame(index))));
        self.calls.add(name, self.names);
    }

    fn add_interpreted(&mut self, frame: Address, registers: &Registers, is_leaf: bool) {
        let slot = |offset| self.frames.word(frame, offset).ok();
        let method =
            slot(abi::METHOD).ok_or(Freed).and_then(|method| self.frames.jvm.method(Address(method)));
        let name = method.and_then(|method| {
            let pointers = [registers.get(abi::BYTECODE_POINTER).filter(|_| is_leaf), slot(abi::BYTECODE)];
            let index =
                pointers.into_iter().flatten().find_map(|at| method.index_of(at)).filter(|_| self.lines);
            let key = [method.serial, 0, index.map_or(u64::MAX, |index| index.0.into())];
            self.names.remembered(key, || Ok(Some(method.frame(index))))
        });
        self.calls.add(name, self.names);
    }
}

impl Runtime for HotSpot {
    fn walker_layout(&self) -> Option<WalkerLayout> {
        None
    }

    fn is_a_known_version(&self, moment: Moment<'_>) -> bool {
        JvmReader { jvm: self, moment }.layout().is_ok()
    }

    fn lock_waits(&self, memory: &dyn ProcessMemory, threads: &[OsThread]) -> Vec<LockWait> {
        let tables = self.exports.as_ref().and_then(|exports| Tables::read(exports, memory));
        let (Some(tables), Some(Ok(layout))) = (tables, self.layout.get()) else { return Vec::new() };
        holders::lock_waits(tables, &layout.method, memory, threads)
    }

    fn native_frames<'a>(
        &'a self,
        stack: &'a UserStack,
        moment: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        Some(Box::new(Frames { jvm: JvmReader { jvm: self, moment }, stack }))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        if sample.walked.generated.is_empty() {
            return Ok(None);
        }
        let jvm = JvmReader { jvm: self, moment: Moment { memory: sample.memory, time: sample.time } };
        let (frames, has_exact_scopes) =
            (Frames { jvm, stack: sample.stack }, jvm.layout()?.has_exact_scopes);
        let mut namer = Namer { frames, lines: sample.lines, has_exact_scopes, names, calls };
        let (mut activity, mut callee) = (Activity::Native, None);
        for &(ref registers, is_leaf) in &sample.walked.generated {
            let Some(blob) = jvm.blob(registers.ip()) else { continue };
            let is_java = matches!(blob.kind, Kind::Interpreter | Kind::Method(_));
            let depth = sample.walked.depth_of(registers.sp());
            // The stub through which C++ calls Java says nothing that the frames on both sides of it do not.
            if is_java || callee.is_none_or(|callee| depth != Some(callee + 1)) {
                let doing = namer.add(&blob, registers, is_leaf);
                activity = if depth == Some(0) { doing } else { activity };
            }
            callee = depth.filter(|_| is_java);
            namer.calls.end_run(registers.sp());
        }
        Ok(Some(activity))
    }
}
