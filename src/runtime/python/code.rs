//! A code object's name, file and lines.

use super::layout::PythonLayout;
use crate::memory::ProcessMemory;
use crate::profile::{Frame, Mark};
use crate::units::Bytes;
use crate::vocabulary;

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
    mark: Option<Mark>,
}

impl Code {
    /// Returns `None` unless there is a living code object at `address`.
    pub fn read(layout: &PythonLayout, memory: &dyn ProcessMemory, address: u64) -> Option<Self> {
        let more = layout.frames.more_header;
        let type_name = memory.bytes(memory.word(memory.word(address, TYPE + more), TYPE_NAME + more), 5)?;
        let table = memory.word(address, layout.line_table);
        let mut code = Self {
            name: string(layout, memory, memory.word(address, layout.frames.name))?,
            file: string(layout, memory, memory.word(address, layout.frames.file))?,
            first_line: memory.word(address, layout.first_line) as u32,
            line_table: memory
                .bytes(table.wrapping_add(BYTES_START + u64::from(more)), memory.word(table, SIZE + more))
                .unwrap_or_default(),
            minor: layout.minor,
            mark: None,
        };
        // A lambda or a comprehension may share its line with another, and code from a string shares its file.
        let is_generated = code.file.starts_with('<') && !code.file.starts_with("<frozen ");
        if (is_generated || code.name.ends_with('>')) && code.name != "<module>" {
            code.mark = match layout.minor {
                ..=10 => digest(layout, memory, address).map(Mark::Digest),
                // The bytecode changes as it runs, but each instruction's place in the source does not.
                _ if is_generated => Some(Mark::Digest(crc32fast::hash(&code.line_table))),
                _ => code.first_column().map(Mark::Column),
            };
        }
        (type_name == b"code\0" && Self::is_alive(layout, memory, address)).then_some(code)
    }

    /// A freed object keeps all its fields but this one, while the strings that they point to become others.
    pub fn is_alive(layout: &PythonLayout, memory: &dyn ProcessMemory, address: u64) -> bool {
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

    /// Returns `None` for code that is no function of the program.
    pub fn frame(&self, line: Option<u32>) -> Option<Frame> {
        (!vocabulary::python::is_shim(&self.name, &self.file))
            .then(|| Frame::script(&self.name, &self.file, line.unwrap_or(self.first_line), self.mark))
    }

    /// `address` is the code's own, and `instruction` is a frame's field.
    pub fn line_of(
        &self,
        layout: &PythonLayout,
        memory: &dyn ProcessMemory,
        address: u64,
        instruction: u64,
    ) -> Option<u32> {
        self.line_at(Self::offset_in_any_copy(layout, memory, address, instruction))
    }

    /// Without the global lock, each thread may run a copy of the bytecode.
    pub fn offset_in_any_copy(
        layout: &PythonLayout,
        memory: &dyn ProcessMemory,
        code: u64,
        instruction: u64,
    ) -> u64 {
        let in_copy = Self::offset_in_copy(layout, memory, code, instruction);
        in_copy.unwrap_or_else(|| Self::offset_of(layout, code, instruction))
    }

    /// Returns the offset in the bytecode that a frame's field for its instruction stands for.
    pub fn offset_of(layout: &PythonLayout, code: u64, instruction: u64) -> u64 {
        match layout.frames.has_heap_frames != 0 {
            // It is negative before the first instruction, and in 3.10 counts pairs of bytes.
            true => ((instruction as i32).max(0) as u64) << u8::from(layout.minor == 10),
            false => instruction.wrapping_sub(code).wrapping_sub(layout.bytecode.into()),
        }
    }

    /// Returns the offset of an instruction that may be in one thread's copy of the bytecode.
    fn offset_in_copy(
        layout: &PythonLayout,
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

    /// Only the first byte of an entry has its high bit set.
    fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.line_table.chunk_by(|_, next| next & 0x80 == 0)
    }

    /// Returns the column of the first expression that runs. The instructions before that have none, or an empty range.
    fn first_column(&self) -> Option<u32> {
        self.entries().find_map(|entry| {
            let (start, end) = match (entry[0] >> 3 & 15, &entry[1..]) {
                (kind @ 0..=9, &[bits, ..]) => {
                    let start = i64::from(kind << 3 | bits >> 4);
                    (start, start + i64::from(bits & 15))
                }
                (10..=12, &[start, end, ..]) => (start.into(), end.into()),
                (14, rest) => {
                    let mut columns = numbers(rest).skip(2).map(|column| column - 1);
                    (columns.next()?, columns.next()?)
                }
                _ => return None,
            };
            u32::try_from(start + 1).ok().filter(|_| end > 0)
        })
    }

    /// `offset` is in bytes of bytecode. Each entry of the table covers some instructions, and moves the line.
    fn line_at(&self, offset: u64) -> Option<u32> {
        if self.minor <= 10 {
            return self.line_by_pairs(offset);
        }
        let (mut line, mut end) = (i64::from(self.first_line), 0);
        for entry in self.entries() {
            let kind = entry[0] >> 3 & 15;
            line += match kind {
                10..=12 => i64::from(kind - 10),
                13 | 14 => {
                    let number = numbers(&entry[1..]).next()?;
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

/// Each number has six bits in a byte, lowest first, and a flag on all bytes but its last.
fn numbers(bytes: &[u8]) -> impl Iterator<Item = i64> {
    let whole = bytes.split_inclusive(|byte| byte & 0x40 == 0).take_while(|number| number.len() <= 6);
    whole.map(|number| number.iter().rev().fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f)))
}

/// Until 3.10, code has no columns. This sums up its bytecode, constants and names, and those of the code within it.
fn digest(layout: &PythonLayout, memory: &dyn ProcessMemory, code: u64) -> Option<u32> {
    const BYTECODE: u64 = 48;
    const MAX_OBJECTS: usize = 64;
    const MAX_BYTES: u64 = 1024;
    let (mut digest, mut pending) = (crc32fast::Hasher::new(), vec![code]);
    for _ in 0..MAX_OBJECTS {
        let Some(object) = pending.pop() else { break };
        let (size, items) = (memory.word(object, SIZE), object.wrapping_add(24));
        let type_name = memory.bytes(memory.word(memory.word(object, TYPE), TYPE_NAME), 4)?;
        match &type_name[..] {
            b"code" => pending.extend(memory.words::<3>(object.wrapping_add(BYTECODE))?.into_iter().rev()),
            b"tupl" => {
                pending.extend((0..size.min(MAX_OBJECTS as u64)).map(|index| memory.word(items, 8 * index)))
            }
            b"byte" => digest.update(&memory.bytes(object.wrapping_add(BYTES_START), size.min(MAX_BYTES))?),
            b"str\0" => digest.update(string(layout, memory, object)?.as_bytes()),
            b"int\0" | b"bool" if size != 0 => {
                digest.update(&memory.bytes(object.wrapping_add(SIZE.into()), 12)?)
            }
            b"floa" => digest.update(&size.to_le_bytes()),
            other => digest.update(other),
        }
    }
    Some(digest.finalize())
}

pub fn string(layout: &PythonLayout, memory: &dyn ProcessMemory, address: u64) -> Option<String> {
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
