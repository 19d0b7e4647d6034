//! The names and lines of Ruby's methods and blocks.

use super::{RubyLayout, encodings};
use crate::cursor::Cursor;
use crate::memory::ProcessMemory;
use crate::profile::Mark;
use crate::runtime::functions::{Function, MAX_NAME_BYTES, without_addresses};
use crate::units::Address;

const TYPE_MASK: u64 = 31;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
/// A string with this flag has its text elsewhere, and an array with it has its elements in itself.
const EMBED_FLAG: u64 = 1 << 13;

pub struct Objects<'a> {
    pub layout: &'a RubyLayout,
    pub memory: &'a dyn ProcessMemory,
}

impl Objects<'_> {
    fn string(&self, object: u64) -> Option<String> {
        let [flags, _, length, elsewhere] =
            self.memory.words::<4>(object).filter(|[flags, ..]| flags & TYPE_MASK == STRING)?;
        let embedded = object.wrapping_add(self.layout.embedded_text.into());
        let (start, length) = match flags & EMBED_FLAG {
            0 => (embedded, if self.layout.is_3_1() { flags >> 14 & 31 } else { length }),
            _ => (elsewhere, length),
        };
        Some(encodings::decode(&self.memory.bytes(start, length.min(MAX_NAME_BYTES))?, flags))
    }

    fn element(&self, array: u64, index: u64) -> Option<u64> {
        let [flags, _, length, _, elsewhere] =
            self.memory.words::<5>(array).filter(|[flags, ..]| flags & TYPE_MASK == ARRAY)?;
        let (start, length) = match flags & EMBED_FLAG {
            0 => (elsewhere, length),
            _ => (array.wrapping_add(16), flags >> 15 & if self.layout.is_3_1() { 3 } else { 127 }),
        };
        (index < length).then(|| self.memory.word(start, index.wrapping_mul(8)))
    }

    /// `table` may be the variable that has the names of all symbols, in arrays of pairs.
    pub fn symbol(&self, table: Address, id: u64) -> Option<String> {
        const PAIRS_IN_AN_ARRAY: u64 = 512;
        /// An operator's id is its serial number. Any other's has four bits below that.
        const MAX_OPERATOR: u64 = 1024;
        let serial = if id < MAX_OPERATOR { id } else { id >> 4 };
        let pairs = self.element(self.memory.word(table.0, 0u8), serial / PAIRS_IN_AN_ARRAY)?;
        self.string(self.element(pairs, 2 * (serial % PAIRS_IN_AN_ARRAY))?)
    }

    pub fn function(&self, body: u64, with_lines: bool) -> Option<Function> {
        let field = |offset: u8| self.memory.word(body, offset);
        let path = field(self.layout.path);
        // The second of two paths is the whole one, which code from a string lacks.
        let paths = [self.element(path, 1), self.element(path, 0), Some(path)];
        let file = paths.into_iter().find_map(|path| self.string(path?))?;
        // In 3.1 it is a tagged integer.
        let first_line = (field(self.layout.first_line) >> u8::from(self.layout.is_3_1())) as u32;
        let label = self.string(field(self.layout.label))?;
        let [name, file] =
            [without_serial(&label), &file].map(|text| without_addresses(text, || "0x".into()));
        let function = Function::in_file(name, file, first_line.max(1));
        Some(Function {
            lines: with_lines.then(|| self.lines(body)).flatten().unwrap_or_default(),
            ..function
        })
    }

    /// A body's location ends in the line and column of its start, and those of its end. Its table of lines comes next.
    pub fn column(&self, body: u64) -> Option<Mark> {
        let padding = if self.layout.is_3_1() { 4 } else { 0 };
        let column = self.memory.word(body, self.layout.line_entries.checked_sub(12 + padding)?) as i32;
        Some(Mark::Column(u32::try_from(column).ok()? + 1))
    }

    /// The index gives each position the number of entries up to it: outright for the first few, and then as one bit each.
    fn lines(&self, body: u64) -> Option<Vec<(u32, u32)>> {
        const OUTRIGHT: u64 = 54;
        const BLOCK_BITS: u64 = 512;
        const BLOCK_BYTES: u64 = 80;
        const ENTRY_BYTES: u64 = 12;
        const MAX_POSITIONS: u64 = 1 << 20;
        let positions = (self.memory.word(body, 0u8) >> 32).min(MAX_POSITIONS);
        let [entries, _, count] = self.memory.words(body.wrapping_add(self.layout.line_entries.into()))?;
        let entries = self.memory.bytes(entries, ENTRY_BYTES * u64::from(count as u32))?;
        let (head, blocks) = (
            8 * positions.min(OUTRIGHT).div_ceil(9),
            positions.saturating_sub(OUTRIGHT).div_ceil(BLOCK_BITS),
        );
        let index =
            self.memory.bytes(self.memory.word(body, self.layout.line_index), head + BLOCK_BYTES * blocks)?;
        let word = |offset| Cursor::at(&index, offset)?.u64();
        let (mut lines, mut rank) = (Vec::new(), 0);
        for position in 0..positions {
            let next = match position.checked_sub(OUTRIGHT) {
                None => word(position / 9 * 8)? >> (position % 9 * 7) & 127,
                Some(bit) => {
                    rank + (word(head + bit / BLOCK_BITS * BLOCK_BYTES + 16 + bit % BLOCK_BITS / 64 * 8)?
                        >> (bit % 64)
                        & 1)
                }
            };
            if next > std::mem::replace(&mut rank, next) {
                lines.push((position as u32, Cursor::at(&entries, ENTRY_BYTES * (rank - 1))?.u32()?));
            }
        }
        Some(lines)
    }
}

/// A compiled template's method ends in numbers that differ between runs: a hash and an id in Rails, and a thread's id in
/// Tilt. Its file tells it from the others.
fn without_serial(label: &str) -> &str {
    const MIN_HASH_DIGITS: usize = 10;
    let method = label.rsplit(' ').next().unwrap_or(label);
    let stem = label.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let is_of_rails = method.starts_with('_')
        && label[stem.len()..]
            .rsplit_once("__")
            .and_then(|(_, numbers)| numbers.split_once('_'))
            .is_some_and(|(hash, id)| hash.len() >= MIN_HASH_DIGITS && id.parse::<u64>().is_ok());
    if is_of_rails || method.starts_with("__tilt_") { stem } else { label }
}
