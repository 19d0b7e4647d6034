//! A code object's name, file and lines.

use super::layout::Layout;
use crate::process::ProcessMemory;
use crate::profile::Frame;
use crate::units::Bytes;

const TYPE: u8 = 8;
const SIZE: u8 = 16;
const STRING_STATE: u8 = 32;
const BYTES_START: u64 = 32;
const TYPE_NAME: u8 = 24;

/// The allocator puts a pointer, or nothing, in a freed object's first word. The last two bytes of a count may be flags.
fn counts_references(first_word: u64) -> bool {
    first_word as u32 != 0 && (first_word >> 32) as u16 == 0
}

pub struct Code {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    line_table: Vec<u8>,
    minor: u8,
}

impl Code {
    /// Returns `None` unless there is a living code object at `address`.
    pub fn read(layout: &Layout, memory: &dyn ProcessMemory, address: u64) -> Option<Self> {
        let more = layout.frames.more_header;
        let type_name = memory.bytes(memory.word(memory.word(address, TYPE + more), TYPE_NAME + more), 5)?;
        let table = memory.word(address, layout.line_table);
        let code = Self {
            name: string(layout, memory, memory.word(address, layout.frames.name))?,
            file: string(layout, memory, memory.word(address, layout.frames.file))?,
            first_line: memory.word(address, layout.first_line) as u32,
            line_table: memory
                .bytes(table.wrapping_add(BYTES_START + u64::from(more)), memory.word(table, SIZE + more))
                .unwrap_or_default(),
            minor: layout.minor,
        };
        (type_name == b"code\0" && Self::is_alive(layout, memory, address)).then_some(code)
    }

    /// A freed object keeps all its fields but this one, while the strings that they point to become others.
    pub fn is_alive(layout: &Layout, memory: &dyn ProcessMemory, address: u64) -> bool {
        if layout.frames.more_header > 0 {
            // Without the global lock, one count is the owning thread's, and one is above two flags.
            return memory
                .words(address)
                .is_some_and(|[_, local, shared]| local >> 32 != 0 || shared >> 2 != 0);
        }
        counts_references(memory.word(address, 0u8))
    }

    pub fn size(&self) -> Bytes {
        Bytes((self.name.len() + self.file.len() + self.line_table.len()) as u64)
    }

    /// Returns `None` for the code that the interpreter puts under `__init__`.
    pub fn frame(&self, line: Option<u32>) -> Option<Frame> {
        (self.name != "__init__" || self.file != "__init__")
            .then(|| Frame::script(&self.name, &self.file, line.unwrap_or(self.first_line)))
    }

    /// `address` is the code's own, and `instruction` is a frame's field.
    pub fn line_of(
        &self,
        layout: &Layout,
        memory: &dyn ProcessMemory,
        address: u64,
        instruction: u64,
    ) -> Option<u32> {
        let in_copy = Self::offset_in_copy(layout, memory, address, instruction);
        self.line_at(in_copy.unwrap_or_else(|| Self::offset_of(layout, address, instruction)))
    }

    /// Returns the offset in the bytecode that a frame's field for its instruction stands for.
    pub fn offset_of(layout: &Layout, code: u64, instruction: u64) -> u64 {
        match layout.frames.has_heap_frames != 0 {
            // It is negative before the first instruction, and in 3.10 counts pairs of bytes.
            true => ((instruction as i32).max(0) as u64) << u8::from(layout.minor == 10),
            false => instruction.wrapping_sub(code).wrapping_sub(layout.bytecode.into()),
        }
    }

    /// Returns the offset of an instruction that may be in one thread's copy of the bytecode.
    fn offset_in_copy(
        layout: &Layout,
        memory: &dyn ProcessMemory,
        code: u64,
        instruction: u64,
    ) -> Option<u64> {
        const MAX_COPIES: u64 = 8192;
        let (array, units) =
            (memory.word(code, layout.bytecode_copies?), memory.word(code, SIZE + layout.frames.more_header));
        let copies = memory.bytes(array.wrapping_add(8), 8 * memory.word(array, 0u8).min(MAX_COPIES))?;
        let mut starts = copies.as_chunks().0.iter().map(|&start| u64::from_le_bytes(start));
        starts.find_map(|start| instruction.checked_sub(start).filter(|offset| offset / 2 < units))
    }

    /// Until 3.10, the table has pairs: a step in the bytecode, and one in the lines.
    fn line_by_pairs(&self, offset: u64) -> Option<u32> {
        const NO_LINE: i8 = -128;
        let (mut line, mut end) = (self.first_line, 0);
        for &[length, step] in self.line_table.as_chunks().0 {
            end += u64::from(length);
            // In 3.10 a pair covers the bytecode that it steps over, and before that it starts a line after it.
            if self.minor < 10 && offset < end {
                break;
            }
            let has_line = self.minor < 10 || step as i8 != NO_LINE;
            line = line.checked_add_signed(if has_line { (step as i8).into() } else { 0 })?;
            if offset < end {
                return has_line.then_some(line);
            }
        }
        Some(line)
    }

    /// `offset` is in bytes of bytecode. Each entry of the table covers some instructions, and moves the line.
    fn line_at(&self, offset: u64) -> Option<u32> {
        if self.minor <= 10 {
            return self.line_by_pairs(offset);
        }
        let (mut line, mut end) = (i64::from(self.first_line), 0);
        // Only the first byte of an entry has its high bit set.
        for entry in self.line_table.chunk_by(|_, next| next & 0x80 == 0) {
            let kind = entry[0] >> 3 & 15;
            line += match kind {
                10..=12 => i64::from(kind - 10),
                13 | 14 => {
                    let length =
                        entry[1..].iter().position(|byte| byte & 0x40 == 0).filter(|&length| length < 6)? + 1;
                    let number = entry[1..=length]
                        .iter()
                        .rev()
                        .fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
                    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
                }
                _ => 0,
            };
            end += 2 * (u64::from(entry[0] & 7) + 1);
            if offset < end {
                return line.try_into().ok().filter(|_| kind != 15);
            }
        }
        None
    }
}

pub fn string(layout: &Layout, memory: &dyn ProcessMemory, address: u64) -> Option<String> {
    const MAX_LENGTH: u64 = 4096;
    const COMPACT: u64 = 1 << 5;
    const ASCII: u64 = 1 << 6;
    // Without the global lock, from 3.14 on, the first field of the state takes a whole byte.
    let shift = if layout.frames.more_header > 0 && layout.minor >= 14 { 6 } else { 0 };
    let length = memory.word(address, SIZE + layout.frames.more_header).min(MAX_LENGTH);
    let state = memory.word(address, STRING_STATE + layout.frames.more_header) >> shift;
    let width = Some(state >> 2 & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
    // Other strings keep a copy in UTF-8 too, and until 3.11 a length in wide characters.
    let more =
        if state & (ASCII | COMPACT) == ASCII | COMPACT { 0 } else { 16 + 8 * u64::from(layout.minor <= 11) };
    let end = address.wrapping_add(u64::from(layout.frames.ascii) + more);
    // An instance of a subclass points to its characters.
    let bytes =
        memory.bytes(if state & COMPACT != 0 { end } else { memory.word(end, 0u8) }, length * width)?;
    let mut text = String::new();
    for unit in bytes.chunks(width as usize) {
        let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        match char::from_u32(number) {
            Some(character) => text.push(character),
            // A surrogate stands for a byte of a file's name that is not UTF-8. Python escapes it in the same way.
            None => text += &format!("\\u{number:04x}"),
        }
    }
    Some(text)
}
