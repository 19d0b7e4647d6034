//! PHP, in builds that are not thread-safe: the command, FPM and the module for Apache alike.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::functions::{CodePosition, Function, Functions, TOP_LEVEL, text};
use super::loops::{NativeCode, exported_function};
use super::offsets::Offsets;
use super::{Activity, Calls, Gap, Language, Loader, Moment, Names, Request, Runtime, ScriptSample};
use crate::arch::{self, Register, Registers};
use crate::elf::{Binary, Elf, SymbolTable};
use crate::machine::page_size;
use crate::memory::ProcessMemory;
use crate::sys::walker::{ScriptEntry, WalkerLayout, packed};
use crate::units::{Address, Bytes, LinkAddress};
use crate::unwind::{Failure, InterpreterFrames, UserStack};
use crate::vocabulary::php::ARENAS;

/// This is a frame at line `place`. `code` is its name, or zero for a top level; `link` is its file, or zero for a
/// function in C; `more` is its class's name, and `size` its first line.
const FRAME: u32 = (b'H' as u32) << 8;
/// This follows each frame of a script, and has its address in `place`. Unless `size` is zero, it ends the frames of one
/// call to the interpreter.
const CALL: u32 = FRAME + 1;
const UNFINISHED: u32 = FRAME + 2;
/// Stands for the generators that have delegated to the last frame.
const DELEGATION: u32 = FRAME + 3;

pub static LANGUAGE: Language = Language {
    name: "PHP",
    programs: &["php"],
    known_versions: "only PHP 7.4 to 8.5 is understood, and no thread-safe build",
    has_native_frames: true,
    for_inlined_leaves: None,
    arena: |request| {
        // A chunk that is not aligned is mapped again, with room to align it.
        let chunks = [Bytes::mib(2), Bytes(Bytes::mib(4).0 - page_size().0)];
        chunks.map(Request::Mapping).contains(&request).then_some(&ARENAS)
    },
    detect,
};

/// `struct php_layout` in `walker.h`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PhpLayout {
    pub top_frame: u64,
    pub file: u64,
}

impl PhpLayout {
    fn of(elf: &Elf) -> Option<Self> {
        const MARK: &[u8] = b"X-Powered-By: PHP/";
        let globals = SymbolTable::exported(elf, "executor_globals")?;
        let constants = elf.contents_of(".rodata")?;
        let version = constants.get(memchr::memmem::find(&constants, MARK)? + MARK.len()..)?.get(..4)?;
        let table =
            Offsets::of(include_str!("offsets.txt"), str::from_utf8(version).ok()?.strip_suffix('.')?)?;
        Some(Self { top_frame: globals.0.checked_add(table.get("top_frame")?)?, file: table.get("file")? })
    }
}

fn function(memory: &dyn ProcessMemory, entry: &ScriptEntry) -> Option<Function> {
    // An anonymous class has its place in the source after a null, and from 8.4 on a closure has it after a colon.
    let string = |address: u64| {
        let whole = text(memory, address.wrapping_add(24), memory.word(address, 16u8))?;
        Some(if whole.starts_with("{closure:") {
            "{closure}".into()
        } else {
            whole.split('\0').next()?.to_owned()
        })
    };
    let name = match (entry.code, entry.more) {
        (0, _) => TOP_LEVEL.into(),
        (name, 0) => string(name)?,
        (name, class) => format!("{}::{}", string(class)?, string(name)?),
    };
    Some(if entry.link == 0 {
        Function::in_c(name)
    } else {
        Function::in_file(name, string(entry.link)?, entry.size)
    })
}

fn detect(binary: &Binary) -> Option<Loader> {
    const HYBRID: u32 = 4;
    let elf = binary.elf()?;
    SymbolTable::exported(elf, "zend_execute")?;
    let (layout, execute) = (PhpLayout::of(elf), exported_function(binary, "execute_ex"));
    let kind =
        exported_function(binary, "zend_vm_kind").and_then(|kind| arch::constant_returned(binary, &kind));
    let dispatch =
        execute.as_ref().filter(|_| kind == Some(HYBRID)).and_then(|it| arch::first_dispatch(binary, it));
    let loops = NativeCode::of(binary, execute);
    Some(Box::new(move |bias| {
        let placed = |layout: PhpLayout| PhpLayout {
            top_frame: bias.apply(LinkAddress(layout.top_frame)).0,
            ..layout
        };
        Arc::new(Php {
            loops: loops.clone(),
            dispatch: dispatch.map(|at| bias.apply(at)),
            ..Php::new(layout.map(placed))
        })
    }))
}

#[derive(Default)]
pub struct Php {
    layout: Option<PhpLayout>,
    loops: NativeCode,
    /// The loop jumps to the JIT's code from places like this one.
    dispatch: Option<Address>,
    functions: Functions,
}

impl Php {
    pub fn new(layout: Option<PhpLayout>) -> Self {
        Self { layout, ..Self::default() }
    }
}

/// The JIT's code runs in the native frame of the loop that jumped to it.
struct JitFrames<'a> {
    dispatch: Address,
    script: &'a [ScriptEntry],
}

impl InterpreterFrames for JitFrames<'_> {
    fn is_only_generated(&self) -> bool {
        true
    }

    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        _: bool,
    ) -> Option<Result<Registers, Failure>> {
        let Some(frame) = is_generated.then(|| registers.get(arch::native::PHP_FRAME))? else {
            return Some(Err(Failure::UnknownRegister));
        };
        // Compiled regular expressions are generated too, but have other uses for that register.
        self.script.iter().find(|entry| entry.kind == CALL && entry.place == frame)?;
        let mut in_loop = *registers;
        in_loop.set(Register::IP, Some(self.dispatch.0));
        Some(Ok(in_loop))
    }
}

impl Runtime for Php {
    fn walker_layout(&self) -> Option<WalkerLayout> {
        self.layout.map(packed)
    }

    fn native_frames<'a>(
        &'a self,
        stack: &'a UserStack,
        _: Moment<'a>,
    ) -> Option<Box<dyn InterpreterFrames + 'a>> {
        Some(Box::new(JitFrames { dispatch: self.dispatch?, script: &stack.script }))
    }

    fn read(
        &self,
        sample: &ScriptSample<'_>,
        names: &mut Names,
        calls: &mut Calls,
    ) -> Result<Option<Activity>, Gap> {
        let first_run = self.layout.map(|_| calls.runs.len()).ok_or(Gap::UnknownVersion)?;
        let mut is_stale = sample.is_in_generated_code();
        for entry in sample.entries()? {
            match entry.kind {
                FRAME => {
                    let function = || self.functions.get(sample, entry, |memory| function(memory, entry));
                    let place = if std::mem::take(&mut is_stale) {
                        CodePosition::Unknown
                    } else {
                        CodePosition::Line(entry.place as u32)
                    };
                    calls.add(
                        self.functions.label(sample, (entry.fingerprint, place), names, function),
                        names,
                    );
                }
                CALL if entry.size != 0 => calls.end_unplaced_run(),
                DELEGATION => calls.frames.push(names.remark("[yield from]")),
                UNFINISHED => return Err(Gap::Inconsistent),
                _ => {}
            }
        }
        calls.end_open_run();
        calls.place_runs(first_run, sample, &self.loops, |_| false);
        Ok(None)
    }
}
