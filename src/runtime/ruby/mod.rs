//! CRuby. YJIT's code keeps the same frames as the interpreter does.

mod encodings;
mod holders;
mod objects;
mod signature;
mod threads;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::objects::Objects;
pub use self::signature::RubyLayout;
use self::signature::Signature;
use super::cache::Cache;
use super::functions::{CodePosition, Function, Functions};
use super::holders::{LockWait, OsThread};
use super::live_code::Live;
use super::loops::NativeCode;
use super::returns::Returns;
use super::threads::ThreadLocal;
use super::{
    Activity, Calls, Gap, Language, Loader, Moment, Names, Request, Runtime, ScriptSample, SuspendedTask,
    TaskStack,
};
use crate::arch::{self, Registers};
use crate::elf::{Binary, SymbolTable};
use crate::inferior::Inferior;
use crate::memory::ProcessMemory;
use crate::profile::{Frame, Marker};
use crate::sys::walker::{ScriptEntry, Walker, WalkerLayout, WalkerPlan, packed};
use crate::units::{Address, Bytes, LinkAddress};
use crate::unwind::{Failure, InterpreterFrames, UserFrame, UserStack, step_out};
use crate::vocabulary::ruby::HEAP;

/// This is a frame of the body at `code`. `place` is the position of its next instruction, or zero.
const FRAME: u32 = (b'R' as u32) << 8;
/// `code` is the id of its name.
const C_METHOD: u32 = FRAME + 1;
/// This ends the frames of one call to the interpreter.
const CALL: u32 = FRAME + 2;
const UNFINISHED: u32 = FRAME + 3;

pub static LANGUAGE: Language = Language {
    name: "Ruby",
    programs: &["ruby"],
    known_versions: "only CRuby 3.1 to 4.0 is understood",
    has_native_frames: false,
    for_inlined_leaves: None,
    arena: |request| {
        // Each page of the heap is mapped with room to align it. In 3.1 a page is smaller.
        let pages = [Bytes::kib(32), Bytes::kib(128)].map(Request::Mapping);
        pages.contains(&request).then_some(&HEAP)
    },
    detect,
};

fn detect(binary: &Binary) -> Option<Loader> {
    SymbolTable::exported(binary.elf()?, "rb_profile_frames")?;
    let signature = Signature::of(binary);
    Some(Box::new(move |bias| {
        let Some(Signature { layout, execute, core, symbol_tables, vm_variables, code }) = &signature else {
            return Arc::new(Ruby::default());
        };
        let layout = RubyLayout { execution_context: layout.execution_context.placed(bias), ..*layout };
        Arc::new(Ruby {
            execute: execute.clone(),
            core: core.clone(),
            symbol_tables: symbol_tables.iter().map(|&table| bias.apply(table)).collect(),
            vm_variables: vm_variables.as_ref().map(|all| all.iter().map(|&one| bias.apply(one)).collect()),
            returns: Returns::within(bias.apply(code.start)..bias.apply(code.end)),
            ..Ruby::new(Some(layout))
        })
    }))
}

#[derive(Default)]
pub struct Ruby {
    layout: Option<RubyLayout>,
    execute: NativeCode,
    core: NativeCode,
    symbol_tables: Vec<Address>,
    /// This is the one of those that knows an operator's name.
    symbol_table: OnceLock<Address>,
    vm_variables: Option<Vec<Address>>,
    /// When the process was last seen to have no M:N threads, or else that it has had some.
    scheduling: Mutex<Scheduling>,
    returns: Returns,
    functions: Functions,
    c_methods: Cache<u64, Function>,
}

#[derive(Clone, Copy, Default)]
enum Scheduling {
    #[default]
    Unknown,
    NativeAt(Instant),
    Shared,
}

impl Ruby {
    pub fn new(layout: Option<RubyLayout>) -> Self {
        Self { layout, ..Self::default() }
    }

    fn c_method(&self, objects: &Objects<'_>, id: u64) -> Function {
        let is_it = |&&table: &&Address| objects.symbol(table, b'+'.into()).is_some_and(|name| name == "+");
        let table = self.symbol_table.get().or_else(|| self.symbol_tables.iter().find(is_it));
        let name = table.and_then(|&table| objects.symbol(*self.symbol_table.get_or_init(|| table), id));
        Function::in_c(name.unwrap_or_else(|| "[method]".into()))
    }

    /// Gives each thread that is on no native thread, with its frames. One that has none has yet to start.
    fn parked(
        &self,
        memory: &dyn ProcessMemory,
    ) -> Option<impl Iterator<Item = (Address, Vec<ScriptEntry>)>> {
        let parked =
            self.vm_variables.as_ref().map_or(Some(Vec::new()), |all| threads::parked(memory, all))?;
        let layout = self
            .layout
            .map(|layout| RubyLayout { execution_context: ThreadLocal::AT_THREAD_POINTER, ..layout });
        let plan = WalkerPlan::from_iter(Walker::in_folder("ruby").zip(layout.map(packed)));
        let walk = move |threads::Parked { thread, context }| {
            (
                thread,
                plan.walk(&|address, buffer| memory.read(address, buffer), context, Address(0)..Address(0)),
            )
        };
        Some(
            parked
                .into_iter()
                .map(walk)
                .filter(|(_, entries)| entries.iter().any(|entry| entry.kind == FRAME)),
        )
    }

    fn has_mn_threads(&self, memory: &dyn ProcessMemory) -> bool {
        const RECHECK_AFTER: Duration = Duration::from_millis(500);
        let mut known = self.scheduling.lock().unwrap_or_else(PoisonError::into_inner);
        *known = match *known {
            Scheduling::Shared => Scheduling::Shared,
            Scheduling::NativeAt(time) if time.elapsed() < RECHECK_AFTER => *known,
            _ if self.parked(memory).is_some_and(|mut parked| parked.next().is_some()) => Scheduling::Shared,
            _ => Scheduling::NativeAt(Instant::now()),
        };
        matches!(*known, Scheduling::Shared)
    }

    /// Returns `None` for an entry that is no frame.
    fn frame_now(&self, objects: &Objects<'_>, entry: &ScriptEntry) -> Option<Frame> {
        let place = (entry.place as u32).checked_sub(1).map_or(CodePosition::Unknown, CodePosition::Position);
        match entry.kind {
            FRAME => Some(
                objects
                    .function(entry.code, true)
                    .map_or(Frame::unread("method"), |found| found.frame(place)),
            ),
            C_METHOD => Some(self.c_method(objects, entry.code).frame(CodePosition::Unknown)),
            UNFINISHED => Some(Marker::Truncated.into()),
            _ => None,
        }
    }
}

/// A frame that is not filled in yet still names the last method that was called at its depth.
fn filled_frames<'a>(layout: &RubyLayout, sample: &'a ScriptSample<'_>) -> Result<&'a [ScriptEntry], Gap> {
    let is_filling = layout.is_3_1()
        && matches!(sample.frames.first(), Some(UserFrame::Jit(leaf))
            if arch::native::is_filling_yjit_frame(&Live(sample.memory), LinkAddress(leaf.0)));
    Ok(match sample.entries()? {
        [_, ScriptEntry { kind: CALL, .. }, rest @ ..] | [_, rest @ ..] if is_filling => rest,
        entries => entries,
    })
}

/// YJIT's code jumps from one method to the next, all in the small native frame that its entry made.
struct JitFrames<'a> {
    returns: &'a Returns,
    stack: &'a UserStack,
    memory: &'a dyn ProcessMemory,
}

impl InterpreterFrames for JitFrames<'_> {
    fn is_only_generated(&self) -> bool {
        true
    }

    /// All the words that are passed over are in use, so none is left from an earlier call.
    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>> {
        let words = arch::native::YJIT_FRAME_WORDS.filter(|_| is_generated)?;
        let layouts =
            (if is_leaf { 0 } else { words.start }..words.end).map(arch::CallFrameLayout::with_pushed_words);
        let mut callers = layouts.filter_map(|layout| step_out(layout, registers, &self.stack.memory).ok());
        callers.find(|caller| self.returns.has(caller.ip(), self.memory)).map(Ok)
    }
}

impl Runtime for Ruby {
    fn lock_waits(&self, memory: &dyn ProcessMemory, threads: &[OsThread]) -> Vec<LockWait> {
        self.layout.map(|_| holders::lock_waits(memory, threads)).unwrap_or_default()
    }

    fn parked_threads(&self, inferior: &Inferior) -> Result<Vec<SuspendedTask>> {
        const TRIES: usize = 5;
        let (Some(layout), memory) = (&self.layout, &*inferior.memory) else { return Ok(Vec::new()) };
        let parked =
            (0..TRIES).find_map(|_| self.parked(memory)).context("their lists could not be followed")?;
        let objects = Objects { layout, memory };
        let task = |(thread, entries): (Address, Vec<ScriptEntry>)| SuspendedTask {
            kind: "Ruby thread",
            id: format!("{:#x}", thread.0),
            state: "on no native thread".into(),
            stack: TaskStack::Named(
                entries.iter().filter_map(|entry| self.frame_now(&objects, entry)).collect(),
            ),
        };
        Ok(parked.map(task).collect())
    }

    fn walker_layout(&self) -> Option<WalkerLayout> {
        self.layout.map(packed)
    }

    fn native_frames<'a>(
        &'a self,
        stack: &'a UserStack,
        moment: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        Some(Box::new(JitFrames { returns: &self.returns, stack, memory: moment.memory }))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let (layout, first_run) = (self.layout.as_ref().ok_or(Gap::UnknownVersion)?, calls.runs.len());
        let mut is_stale = sample.is_in_generated_code();
        for entry in filled_frames(layout, sample)? {
            let name = match entry.kind {
                FRAME => {
                    let position =
                        (entry.place as u32).checked_sub(1).filter(|_| !std::mem::take(&mut is_stale));
                    let read = |memory: &dyn ProcessMemory| {
                        Objects { layout, memory }.function(entry.code, sample.lines)
                    };
                    let key = (
                        entry.fingerprint,
                        Address(entry.code),
                        position.map_or(CodePosition::Unknown, CodePosition::Position),
                    );
                    let function = || self.functions.get(sample, entry, read);
                    let mark =
                        || sample.read_code(entry, |memory| Objects { layout, memory }.column(entry.code));
                    self.functions.label_on_shared_line(sample, key, names, function, mark)
                }
                C_METHOD => {
                    self.functions.label(sample, (entry.fingerprint, CodePosition::Unknown), names, || {
                        let read =
                            || Some(self.c_method(&Objects { layout, memory: sample.memory }, entry.code));
                        self.c_methods.get(entry.code, read, |method| Bytes(method.name.len() as u64))
                    })
                }
                CALL => {
                    calls.end_unplaced_run();
                    continue;
                }
                UNFINISHED => return Err(Gap::Inconsistent),
                _ => continue,
            };
            calls.add(name, names);
        }
        // Only methods in C can be below the outermost call, as in the fiber of an enumerator.
        calls.end_run_of_c(first_run);
        let is_inner = |frame: &UserFrame| matches!(frame, UserFrame::Jit(_)) || self.core.holds(frame);
        calls.place_runs(first_run, sample, &self.execute, is_inner);
        // The timer's thread and the idle shared ones wait on behalf of the threads that are on none.
        if calls.runs.len() == first_run && self.has_mn_threads(sample.memory) {
            return Err(Gap::Parked);
        }
        Ok(None)
    }
}
