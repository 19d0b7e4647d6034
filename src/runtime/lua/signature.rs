//! Recognising LuaJIT without symbols, by its interpreter's instructions.

use std::ops::Range;

use object::elf::PT_GNU_EH_FRAME;

use crate::arch::native::luajit as abi;
use crate::elf::{Binary, Elf};
use crate::units::{Address, Bytes, LinkAddress, LoadBias};

const VM_STATE: u16 = 184;

#[derive(Clone, Debug)]
pub struct Signature {
    /// This is absent in a build that we do not know.
    pub(super) interpreter: Option<Interpreter<LinkAddress>>,
}

#[derive(Clone, Debug, Default)]
pub struct Interpreter<At> {
    pub code: Range<At>,
    /// Where a trace is left, with all its registers on the stack.
    pub exit_handler: Range<At>,
    /// Where the shared state has the running coroutine. Releases differ.
    pub current_thread: u16,
    /// The instructions that make or undo its frame, each with the frame as it is there.
    pub partial_frames: Vec<(At, PartialFrame)>,
}

#[derive(Clone, Copy, Debug)]
pub struct PartialFrame {
    pub size: u8,
    /// This many registers are in it.
    pub saved: u8,
}

impl Interpreter<LinkAddress> {
    pub fn placed(&self, bias: LoadBias) -> Interpreter<Address> {
        let place = |address| bias.apply(address);
        let [code, exit_handler] =
            [&self.code, &self.exit_handler].map(|range| place(range.start)..place(range.end));
        let partial_frames = self.partial_frames.iter().map(|&(at, frame)| (place(at), frame)).collect();
        Interpreter { code, exit_handler, current_thread: self.current_thread, partial_frames }
    }
}

impl Signature {
    pub fn of(binary: &Binary) -> Option<Self> {
        let elf = binary.elf()?;
        let Some(code) = interpreter_in(elf) else {
            return binary.name().starts_with("libluajit").then_some(Self { interpreter: None });
        };
        let bytes = elf.loaded_contents(code.start, Bytes(code.end.0.wrapping_sub(code.start.0)))?;
        let place = |offset: usize| LinkAddress(code.start.0.wrapping_add(offset as u64));
        let partial = |(at, size, saved)| (place(at), PartialFrame { size, saved });
        let partial_frames = abi::partial_frames(&bytes).into_iter().map(partial).collect();
        let exit_handler =
            abi::exit_handler(&bytes).map_or(code.clone(), |part| place(part.start)..place(part.end));
        let interpreter = abi::current_thread(&bytes, VM_STATE).map(|current_thread| Interpreter {
            code,
            exit_handler,
            current_thread,
            partial_frames,
        });
        Some(Self { interpreter })
    }
}

/// It is one long stretch with one entry in the index of unwind tables.
fn interpreter_in(elf: &Elf) -> Option<Range<LinkAddress>> {
    const LENGTHS: Range<i64> = 12_000..32_000;
    const INDEX_HEADER: usize = 12;
    let index = elf.segment(PT_GNU_EH_FRAME)?;
    let bytes = elf.segment_contents(index)?;
    let start_of = |&[a, b, c, d, ..]: &[u8; 8]| i64::from(i32::from_le_bytes([a, b, c, d]));
    let place = |offset| LinkAddress(index.address.0.wrapping_add_signed(offset));
    let entries = bytes.get(INDEX_HEADER..)?.as_chunks().0;
    entries
        .windows(2)
        .map(|pair| start_of(&pair[0])..start_of(&pair[1]))
        .filter(|code| LENGTHS.contains(&(code.end - code.start)))
        .map(|code| place(code.start)..place(code.end))
        .find(|code| {
            elf.loaded_contents(code.start, Bytes(12)).is_some_and(|start| abi::starts_interpreter(&start))
        })
}
