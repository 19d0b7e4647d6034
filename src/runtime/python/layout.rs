//! Recognising CPython, and where each version keeps things.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashSet;

use crate::cursor::Cursor;
use crate::elf::{Binary, SymbolTable};
use crate::memory::ProcessMemory;
use crate::runtime::loops::{NativeCode, exported_function};
use crate::runtime::offsets::Offsets;
use crate::units::{Bytes, LinkAddress, LoadBias};

/// `struct python_layout` in `walker.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct FrameLayout {
    pub interpreters: u64,
    pub next_interpreter: u16,
    pub first_thread: u16,
    pub next_thread: u16,
    pub thread_id: u16,
    pub top_frame: u16,
    pub previous: u16,
    pub code: u16,
    pub instruction: u16,
    pub owner: u16,
    pub name: u16,
    pub has_c_frames: u8,
    pub c_frame_top: u8,
    pub c_frame_previous: u8,
    pub has_entry_flags: u8,
    pub has_heap_frames: u8,
    pub ascii: u8,
    pub file: u16,
    pub constant_words: u32,
    pub has_serial: u8,
    pub more_header: u8,
    pub unused: [u8; 6],
}

#[derive(Clone, Copy, Debug)]
pub struct PythonLayout {
    pub frames: FrameLayout,
    pub minor: u8,
    /// Without the global lock, each thread may also run a copy of the bytecode, from an array that is here.
    pub bytecode_copies: Option<u16>,
    pub line_table: u16,
    pub first_line: u16,
    pub bytecode: u16,
}

impl PythonLayout {
    pub fn interpreters<'a>(&'a self, memory: &'a dyn ProcessMemory) -> impl Iterator<Item = u64> + 'a {
        list(memory, memory.word(self.frames.interpreters, 0u8), self.frames.next_interpreter).take(64)
    }

    pub fn thread_states<'a>(&'a self, memory: &'a dyn ProcessMemory) -> impl Iterator<Item = u64> + 'a {
        let FrameLayout { first_thread, next_thread, .. } = self.frames;
        self.interpreters(memory)
            .flat_map(move |interpreter| list(memory, memory.word(interpreter, first_thread), next_thread))
            .take(1 << 16)
    }
}

/// Follows a list, which may go round in a circle.
pub fn list(memory: &dyn ProcessMemory, first: u64, next: u16) -> impl Iterator<Item = u64> {
    let mut seen = FxHashSet::default();
    std::iter::successors(Some(first), move |&item| Some(memory.word(item, next)))
        .take_while(move |&item| item != 0 && seen.insert(item))
}

#[derive(Clone)]
pub struct Signature {
    runtime: LinkAddress,
    /// This has the offset of the list of interpreters in place of its address.
    layout: Option<PythonLayout>,
    /// This is the interpreter's loop, for a version whose frames do not say which call of it runs them.
    pub loops: NativeCode,
}

/// These are the type and the size of a code object, and then its fields up to the table of lines.
const CONSTANT_WORDS: u32 = 0x3_ff06;

pub const PYTHON_3_11: PythonLayout = PythonLayout {
    frames: FrameLayout {
        interpreters: 40,
        next_interpreter: 0,
        first_thread: 16,
        next_thread: 8,
        thread_id: 152,
        top_frame: 56,
        previous: 48,
        code: 32,
        instruction: 56,
        owner: 68,
        name: 128,
        has_c_frames: 1,
        c_frame_top: 8,
        c_frame_previous: 16,
        has_entry_flags: 1,
        has_heap_frames: 0,
        ascii: 48,
        file: 112,
        constant_words: CONSTANT_WORDS,
        has_serial: 0,
        more_header: 0,
        unused: [0; 6],
    },
    minor: 11,
    bytecode_copies: None,
    line_table: 136,
    first_line: 72,
    bytecode: 184,
};

const PYTHON_3_12: PythonLayout = PythonLayout {
    frames: FrameLayout {
        first_thread: 72,
        thread_id: 136,
        previous: 8,
        code: 0,
        owner: 70,
        c_frame_top: 0,
        c_frame_previous: 8,
        has_entry_flags: 0,
        ascii: 40,
        has_serial: 1,
        ..PYTHON_3_11.frames
    },
    minor: 12,
    first_line: 68,
    bytecode: 192,
    ..PYTHON_3_11
};

/// Later versions publish their offsets, in a table whose own layout changes with each. These are where
/// its parts start: those for thread states (and in that, the thread's id), frames, code and strings.
const PUBLISHED: [(u8, [u64; 5]); 3] =
    [(13, [152, 192, 224, 272, 536]), (14, [176, 216, 248, 312, 616]), (15, [176, 240, 312, 376, 712])];

impl Signature {
    pub fn of(binary: &Binary) -> Option<Self> {
        let elf = binary.elf()?;
        let section = elf.section(".PyRuntime").map(|section| section.address);
        let runtime = section.or_else(|| SymbolTable::exported(elf, "_PyRuntime"))?;
        if SymbolTable::exported(elf, "Py_Version").is_none()
            && let Some(evaluate) = exported_function(binary, "_PyEval_EvalFrameDefault")
        {
            // These versions do not export their number, but each added a function.
            let added = [(10, "PyIter_Send"), (9, "PyFrame_GetBack"), (8, "PyCode_NewWithPosOnlyArgs")];
            let minor =
                added.into_iter().find(|(_, function)| SymbolTable::exported(elf, function).is_some());
            let layout = minor.and_then(|(minor, _)| with_heap_frames(minor));
            return Some(Self { runtime, layout, loops: NativeCode::of(binary, [evaluate]) });
        }
        // A program that is linked to the library may have a copy of the variable.
        section?;
        let start = elf.loaded_contents(runtime, Bytes::kib(1)).unwrap_or_default();
        let version = match start.strip_prefix(b"xdebugpy") {
            Some(rest) => Cursor(rest).u32(),
            None => SymbolTable::address_of(elf, b"Py_Version")
                .and_then(|address| Cursor(&elf.loaded_contents(address, Bytes(4))?).u32()),
        };
        // The layout of an alpha or a beta may be any.
        const CANDIDATE: u8 = 0xc0;
        let layout = match version.map(u32::to_be_bytes) {
            Some([3, 11, _, CANDIDATE..=255]) => Some(PYTHON_3_11),
            Some([3, 12, _, CANDIDATE..=255]) => Some(PYTHON_3_12),
            Some([3, minor, _, CANDIDATE..=255]) => published(minor, &start),
            _ => None,
        };
        Some(Self { runtime, layout, loops: NativeCode::default() })
    }

    pub fn layout(&self, bias: LoadBias) -> Option<PythonLayout> {
        let mut layout = self.layout?;
        layout.frames.interpreters = bias.apply(self.runtime).0.wrapping_add(layout.frames.interpreters);
        Some(layout)
    }
}

fn with_heap_frames(minor: u8) -> Option<PythonLayout> {
    let table = Offsets::of(include_str!("offsets.txt"), &format!("3.{minor}"))?;
    let at = |name| table.get::<u16>(name);
    Some(PythonLayout {
        frames: FrameLayout {
            interpreters: at("interpreters")?.into(),
            first_thread: at("first_thread")?,
            next_thread: at("next_thread")?,
            thread_id: at("thread_id")?,
            top_frame: at("top_frame")?,
            previous: at("previous")?,
            code: at("code")?,
            instruction: at("instruction")?,
            owner: at("instruction")?,
            name: at("name")?,
            file: at("file")?,
            has_heap_frames: 1,
            ascii: table.get("ascii")?,
            constant_words: (2 << (at("line_table")? / 8)) - 2,
            ..FrameLayout::default()
        },
        minor,
        line_table: at("line_table")?,
        first_line: at("first_line")?,
        ..PYTHON_3_11
    })
}

fn published(minor: u8, table: &[u8]) -> Option<PythonLayout> {
    let (_, [thread, thread_id, frame, code, string]) =
        PUBLISHED.into_iter().find(|(known, _)| *known == minor)?;
    let at = |position| u16::try_from(Cursor::at(table, position)?.u64()?).ok();
    let is_free_threaded = at(16)? != 0;
    let layout = PythonLayout {
        frames: FrameLayout {
            interpreters: at(40)?.into(),
            next_interpreter: at(64)?,
            first_thread: at(72)?,
            next_thread: at(thread + 16)?,
            top_frame: at(thread + 32)?,
            thread_id: at(thread_id)?,
            previous: at(frame + 8)?,
            code: at(frame + 16)?,
            instruction: at(frame + 24)?,
            owner: at(frame + 40)?,
            name: at(code + 24)?,
            file: at(code + 8)?,
            constant_words: CONSTANT_WORDS << (2 * u32::from(is_free_threaded)),
            ascii: at(string + 24)?.try_into().ok()?,
            has_serial: 1,
            more_header: 16 * u8::from(is_free_threaded),
            ..FrameLayout::default()
        },
        minor,
        bytecode_copies: at(code + 80).filter(|_| is_free_threaded && minor >= 14),
        line_table: at(code + 32)?,
        first_line: at(code + 40)?,
        bytecode: at(code + 72)?,
    };
    let FrameLayout { previous, code, instruction, owner, .. } = layout.frames;
    // The copy of a frame ends with its owner.
    (previous.max(code).max(instruction) < owner && owner < 96).then_some(layout)
}
