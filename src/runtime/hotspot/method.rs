//! A Java method's name, file and lines.

use std::ops::Range;

use super::layout::{JvmLayout, SourceFile};
use super::pool::Pool;
use super::stream::Encoding;
use crate::cursor::Cursor;
use crate::demangle::java::stable_name;
use crate::memory::ProcessMemory;
use crate::profile::{Frame, FrameKind};
use crate::runtime::recheck::{Found, Witness};
use crate::text::printable;
use crate::units::{Address, Bytes};

/// A place in a method's bytecode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BytecodeIndex(pub u32);

pub struct Method {
    /// Tells it from any other that was ever at its address.
    pub serial: u64,
    name: String,
    file: Option<String>,
    pub bytecode: Range<u64>,
    /// Each line, with where it starts.
    lines: Vec<(BytecodeIndex, u32)>,
}

impl Method {
    pub fn read(layout: &JvmLayout, memory: &dyn ProcessMemory, address: Address) -> Option<Found<Self>> {
        const HAS_LINES: u16 = 1;
        let (at, pointer) =
            (&layout.method, |base: u64, offset| Witness::of(memory, base.checked_add(offset)?, !0));
        let constant_part = pointer(address.0, at.constant_part)?;
        let start = constant_part.value();
        let header = memory.bytes(start, at.constant_part_size)?;
        let field = |offset| Cursor::at(&header, offset);
        let pool = Pool { layout: at, memory, address: field(at.pool)?.u64()? };
        let class = pool.class();
        let name = Witness::of(memory, pool.slot(field(at.name_index)?.u16()?)?, !0)?;
        let class_name = pointer(class, at.class_name)?;
        let class_text = pool.symbol(class_name.value())?.replace('/', ".");
        let purpose = pool.purpose(&class_text).map(|purpose| format!(" [{purpose}]")).unwrap_or_default();
        let full_name = format!("{class_text}.{}{purpose}", pool.symbol(name.value())?);
        let full_name = printable(&*stable_name(&full_name));
        let file_index = match at.source_file {
            SourceFile::InPool(offset) => memory.word(pool.address, offset),
            SourceFile::InClass(offset) => memory.word(class, offset),
        } as u16;
        let first_byte = start.checked_add(at.constant_part_size)?;
        let bytecode = first_byte..first_byte.checked_add(field(at.code_size)?.u16()?.into())?;
        let end = start.checked_add(8 * u64::from(field(at.total_words)?.u32()?))?;
        let table = memory.bytes(bytecode.end, end.checked_sub(bytecode.end)?)?;
        let has_lines = field(at.flags)?.u16()? & HAS_LINES != 0;
        let lines = if has_lines { lines(&table, layout.encoding) } else { Vec::new() };
        // A class that is loaded in the place of another may get all the same addresses, but not the same name.
        let length = pool.symbol_length(class_name.value())?;
        let last_letters = (length + at.symbol_text).saturating_sub(8);
        let mask = if length < 8 { !0 << (8 * (8 - length)) } else { !0 };
        let letters = Witness::of(memory, class_name.value().checked_add(last_letters)?, mask)?;
        Some(Found {
            range: address..address.offset(1),
            size: Bytes((full_name.len() + size_of_val(&lines[..])) as u64),
            value: Self {
                serial: fastrand::u64(..),
                name: full_name,
                file: Some(file_index).filter(|&index| index != 0).and_then(|index| pool.text(index)),
                bytecode,
                lines,
            },
            witnesses: vec![constant_part, name, class_name, letters],
        })
    }

    pub fn index_of(&self, pointer: u64) -> Option<BytecodeIndex> {
        self.bytecode.contains(&pointer).then(|| BytecodeIndex((pointer - self.bytecode.start) as u32))
    }

    /// Without an index, it has its first line.
    pub fn frame(&self, index: Option<BytecodeIndex>) -> Frame {
        let current = self.lines.iter().filter(|(start, _)| Some(*start) <= index).max();
        match (current.or(self.lines.iter().min()), &self.file) {
            (Some(&(_, line)), Some(file)) => Frame::script(&self.name, file, line, None),
            _ if self.bytecode.is_empty() => Frame::built_in(&self.name),
            _ => Frame::new(&*self.name, FrameKind::Jit),
        }
    }
}

/// A byte moves the index by its top five bits and the line by the others, unless it announces two long numbers.
fn lines(table: &[u8], encoding: Encoding) -> Vec<(BytecodeIndex, u32)> {
    let (mut bytes, mut index, mut line) = (Cursor(table), 0u32, 0u32);
    let next = || {
        let (index_step, line_step) = match bytes.u8()? {
            0 => return None,
            0xff => (encoding.signed(&mut bytes)?, encoding.signed(&mut bytes)?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (index, line) = (index.wrapping_add_signed(index_step), line.wrapping_add_signed(line_step));
        Some((BytecodeIndex(index), line))
    };
    std::iter::from_fn(next).collect()
}
