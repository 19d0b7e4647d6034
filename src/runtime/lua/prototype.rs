//! A Lua function's file, lines and bytecode, and the names that those give away.

use crate::cursor::Cursor;
use crate::memory::ProcessMemory;
use crate::profile::Mark;
use crate::runtime::Freed;
use crate::runtime::cache::Cache;
use crate::runtime::functions::{MAX_NAME_BYTES, decoded, without_addresses};
use crate::units::Bytes;

pub const HEADER_WORDS: usize = 13;
pub const HEADER_BYTES: u64 = 8 * HEADER_WORDS as u64;
const TYPE_STRING: u8 = 4;
const STRING_START: u64 = 24;

const MOVE: u8 = 18;
const GET_UPVALUE: u8 = 45;
const NEW_CLOSURE: u8 = 51;
const GET_GLOBAL: u8 = 54;
const SET_GLOBAL: u8 = 55;
const GET_FIELD: u8 = 57;
const SET_FIELD: u8 = 61;
const CALLS: [u8; 2] = [65, 66];
/// `FIRST_CONSTANTS` in `walker.h`.
const FINGERPRINTED_CONSTANTS: u64 = 16;
/// How many instructions before a call are looked at.
const MAX_CALL_LENGTH: usize = 2000;

/// It is one block of memory, with all its parts after its header.
pub struct Prototype {
    address: u64,
    header: [u64; HEADER_WORDS],
    block: Vec<u8>,
    pub chunk: String,
    pub first_line: u32,
    /// What the line table counts from. A whole file starts at zero.
    lines_from: u32,
    /// This is the name that its source gives it.
    pub defined_as: Option<String>,
    /// A function that has no such name may share its line with another.
    pub mark: Option<Mark>,
    /// The code of a string may be freed and made again with other constants, of which its fingerprint covers this many.
    checked_constants: u64,
    strings: Cache<u64, String>,
}

pub enum Source {
    Upvalue(u64),
    /// This is the address of the name of a field or a global, which is not in the function's block.
    Constant(u64),
}

pub fn type_of(second_word: u64) -> u8 {
    (second_word >> 8) as u8
}

pub fn string(memory: &dyn ProcessMemory, address: u64) -> Option<String> {
    Some(decoded(&string_bytes(memory, address, MAX_NAME_BYTES)?))
}

fn string_bytes(memory: &dyn ProcessMemory, address: u64, most: u64) -> Option<Vec<u8>> {
    const MAX_BYTES: u64 = 1 << 20;
    let [_, _, hash_and_length] =
        memory.words(address).filter(|words: &[u64; 3]| type_of(words[1]) == TYPE_STRING)?;
    memory.bytes(address.wrapping_add(STRING_START), (hash_and_length >> 32).min(most).min(MAX_BYTES))
}

/// Sums up a function's length, constants and instructions. Loops and returns change as it is compiled, and are left out.
fn digest(memory: &dyn ProcessMemory, header: &[u64; HEADER_WORDS], block: &[u8]) -> u32 {
    const FIRST_PATCHED: u8 = 69;
    const MAX_CONSTANTS: u64 = 256;
    let (constants, [objects, numbers]) = (header[4], [header[6] & 0xffff_ffff, header[6] >> 32]);
    let mut digest = crc32fast::Hasher::new_with_initial((header[1] >> 32) as u32);
    let bytecode = block.get(HEADER_BYTES as usize..).unwrap_or_default().as_chunks::<4>().0;
    for instruction in bytecode.iter().take((header[1] >> 32) as usize).filter(|one| one[0] < FIRST_PATCHED) {
        digest.update(instruction);
    }
    digest.update(&memory.bytes(constants, 8 * numbers.min(MAX_CONSTANTS)).unwrap_or_default());
    for index in 1..=objects.min(MAX_CONSTANTS) {
        let object = memory.word(constants.wrapping_sub(8 * index), 0u8);
        digest.update(&string_bytes(memory, object, MAX_NAME_BYTES).unwrap_or_default());
    }
    digest.finalize()
}

impl Prototype {
    pub fn read(memory: &dyn ProcessMemory, bytecode: u64) -> Option<Self> {
        let address = bytecode.wrapping_sub(HEADER_BYTES);
        let header = memory.words::<HEADER_WORDS>(address)?;
        let (block, chunk) = (memory.bytes(address, header[7] & 0xffff_ffff)?, string(memory, header[8])?);
        let first_line = header[9] as u32;
        let line = || match chunk.strip_prefix('@') {
            Some(path) => memory.source_line(path, first_line),
            None => chunk.lines().nth(first_line.checked_sub(1)? as usize).map(String::from),
        };
        let has_lines = header[10] != 0;
        let defined_as = if first_line == 0 && has_lines {
            Some("[main chunk]".into())
        } else {
            line().and_then(|line| defined_on(&line))
        };
        let checked_constants = if chunk.starts_with('@') { u64::MAX } else { FINGERPRINTED_CONSTANTS };
        let chunk = match chunk.strip_prefix(['@', '=']) {
            // Without either mark, the chunk's name is its own text.
            None if chunk.contains(char::is_whitespace) => {
                format!("[string #{:08x}]", crc32fast::hash(&string_bytes(memory, header[8], u64::MAX)?))
            }
            name => without_addresses(name.unwrap_or(&chunk), || {
                format!("#{:08x}", digest(memory, &header, &block))
            }),
        };
        let (chunk, first_line, defined_as) = match within_configuration(&chunk) {
            Some((directive, file, start)) if first_line == 0 => {
                (file.into(), start - 1, Some(directive.into()))
            }
            Some((_, file, start)) => (file.into(), first_line.saturating_add(start - 1), defined_as),
            None => (chunk, first_line, defined_as),
        };
        let mark = defined_as.is_none().then(|| Mark::Digest(digest(memory, &header, &block)));
        let lines_from = first_line;
        let first_line = first_line.saturating_add((header[9] as u32 == 0 && has_lines).into());
        Some(Self {
            address,
            header,
            block,
            chunk,
            first_line,
            lines_from,
            defined_as,
            mark,
            checked_constants,
            strings: Cache::default(),
        })
    }

    pub fn bytecode(&self) -> u64 {
        self.address.wrapping_add(HEADER_BYTES)
    }

    pub fn size(&self) -> Bytes {
        Bytes(self.block.len() as u64)
    }

    fn at(&self, address: u64) -> Option<Cursor<'_>> {
        Cursor::at(&self.block, address.checked_sub(self.address)?)
    }

    /// Its operation and its operands A, C and B.
    fn instruction(&self, index: u64) -> Option<[u8; 4]> {
        Cursor::at(&self.block, HEADER_BYTES + 4 * index)?.u32().map(u32::to_le_bytes)
    }

    /// Returns the index of the instruction before `position`.
    fn index_before(&self, position: u64) -> Option<u64> {
        (position.checked_sub(self.address)?.checked_sub(HEADER_BYTES)? / 4)
            .checked_sub(1)
            .filter(|&index| index < self.header[1] >> 32)
    }

    pub fn operand_before(&self, position: u64) -> Option<u8> {
        Some(self.instruction(self.index_before(position)?)?[1])
    }

    pub fn line_at(&self, position: u64) -> Option<u32> {
        let index = self.index_before(position)?.checked_sub(1)?;
        let offset = match self.header[9] >> 32 {
            0..256 => self.at(self.header[10].checked_add(index)?)?.u8()?.into(),
            256..65_536 => self.at(self.header[10].checked_add(2 * index)?)?.u16()?.into(),
            _ => self.at(self.header[10].checked_add(4 * index)?)?.u32()?,
        };
        self.lines_from.checked_add(offset)
    }

    /// Returns one of its strings. It is kept, since the process may have ended by the time that another worker asks.
    pub fn constant(&self, address: u64, string_at: &dyn Fn(u64) -> Option<String>) -> Result<String, Freed> {
        let string = self.strings.get(address, || string_at(address), |text| Bytes(text.len() as u64))?;
        Ok((*string).clone())
    }

    fn constant_at(&self, index: u64) -> Option<u64> {
        self.at(self.header[4].checked_sub(8 * (index + 1))?)?.u64()
    }

    /// Returns the constant with the name of the field or global that this function defines another as.
    pub fn field_defined_as(&self, bytecode: u64) -> Option<u64> {
        let mut closures =
            (1..self.header[1] >> 32).map_while(|index| Some((index, self.instruction(index)?)));
        let (index, [_, slot, ..]) = closures.find(|&(_, [operation, _, low, high])| {
            operation == NEW_CLOSURE
                && self.constant_at(u16::from_le_bytes([low, high]).into())
                    == bytecode.checked_sub(HEADER_BYTES)
        })?;
        let name = match self.instruction(index + 1)? {
            [SET_FIELD, from, name, _] if from == slot => name.into(),
            [SET_GLOBAL, from, low, high] if from == slot => u16::from_le_bytes([low, high]).into(),
            _ => return None,
        };
        self.constant_at(Some(name).filter(|&name| name < self.checked_constants)?)
    }

    /// Returns what the call before `position` has loaded its function from, unless that is a local variable.
    pub fn callee_at(&self, position: u64) -> Option<Source> {
        let call = self.index_before(position)?;
        let mut slot = match self.instruction(call)? {
            [operation, slot, ..] if CALLS.contains(&operation) => slot,
            _ => return None,
        };
        for index in (1..call).rev().take(MAX_CALL_LENGTH) {
            let [operation, target, low, high] = self.instruction(index)?;
            let wide = u64::from(u16::from_le_bytes([low, high]));
            match operation {
                // Each of these leaves results from its operand up.
                44 | 63 | 65..=73 | 77..=84
                    if slot >= target && (operation != 44 || u64::from(slot) <= wide) =>
                {
                    return None;
                }
                _ if target != slot => {}
                MOVE if self.variable(index, low).is_none() => slot = low,
                GET_GLOBAL => return self.constant_at(wide).map(Source::Constant),
                GET_FIELD => return self.constant_at(low.into()).map(Source::Constant),
                GET_UPVALUE => return Some(Source::Upvalue(wide)),
                12 | 13 | MOVE..=43 | 51..=59 => return None,
                _ => {}
            }
        }
        None
    }

    pub fn upvalue(&self, index: u64) -> Option<String> {
        let mut names = self.at(self.header[11])?;
        let name = std::iter::from_fn(|| names.c_string()).nth(index as usize)?;
        Some(decoded(name)).filter(|name: &String| !name.is_empty())
    }

    pub fn variable_before(&self, position: u64, slot: u8) -> Option<String> {
        self.variable(self.index_before(position)?, slot)
    }

    /// The variables are listed in the order in which they begin, and those that live take the first slots.
    fn variable(&self, index: u64, slot: u8) -> Option<String> {
        /// Lower first bytes stand for the hidden variables of loops.
        const FIRST_NAME: u8 = 7;
        let (mut rest, mut start, mut alive) = (self.at(self.header[12])?, 0u64, 0);
        loop {
            let name = match *rest.0.first()? {
                0 => return None,
                FIRST_NAME.. => rest.c_string(),
                _ => rest.u8().and(None),
            };
            let mut number = || {
                let length = rest.0.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
                Some(
                    rest.take(length as u64)?
                        .iter()
                        .rev()
                        .fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)),
                )
            };
            start = Some(start + number()?).filter(|&start| start <= index)?;
            if index < start + number()? {
                if alive == slot {
                    return name.map(decoded);
                }
                alive += 1;
            }
        }
    }
}

/// nginx calls the code in a block `content_by_lua(nginx.conf:31)`, and counts its lines from there.
fn within_configuration(chunk: &str) -> Option<(&str, &str, u32)> {
    let (directive, place) = chunk.strip_suffix(')')?.split_once('(')?;
    let (file, line) = place.rsplit_once(':').filter(|_| directive.contains("_by_lua"))?;
    Some((directive, file, line.parse().ok().filter(|&line| line > 0)?))
}

/// The name in `function M.name(`, or in `name = function(`, if the line has only that function.
fn defined_on(line: &str) -> Option<String> {
    // LuaJIT takes any byte above 127 for a letter.
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    let code = line.split("--").next()?;
    let is_keyword = |&(at, word): &(usize, &str)| {
        !code[..at].ends_with(is_in_word) && !code[at + word.len()..].starts_with(is_in_word)
    };
    let [(at, keyword)] = Vec::from_iter(code.match_indices("function").filter(is_keyword))[..] else {
        return None;
    };
    let declared = code[at + keyword.len()..].split_once('(')?.0.trim();
    let path = if declared.is_empty() {
        code[..at].trim_end().strip_suffix('=')?.trim_end().trim_end_matches([']', '"', '\''])
    } else {
        declared
    };
    path.rsplit(|c| !is_in_word(c))
        .next()
        .filter(|name| {
            name.starts_with(|c: char| !c.is_ascii_digit()) && !name.contains(char::REPLACEMENT_CHARACTER)
        })
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_nginxs_configuration_is_placed_in_its_file() {
        let found = within_configuration("access_by_lua(conf.d/a:b.conf:31)");
        assert_eq!(found, Some(("access_by_lua", "conf.d/a:b.conf", 31)));
        assert_eq!(["init_by_lua", "copy(a:1)", "set_by_lua(a:0)"].map(within_configuration), [None; 3]);
    }

    #[test]
    fn any_bytes_may_be_taken_for_a_function() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines = 0;
        for _ in 0..5000 {
            let mut word = || [random.u64(..), random.u64(..600), u64::MAX][random.usize(..3)];
            let header = std::array::from_fn(|_| word());
            let mut byte = || [random.u8(..), random.u8(..3), MOVE, GET_UPVALUE, CALLS[0]][random.usize(..5)];
            let block = Vec::from_iter((0..500).map(|_| byte()));
            let lines_from = header[0] as u32;
            let function = Prototype {
                address: 0,
                header,
                block,
                chunk: String::new(),
                first_line: 0,
                lines_from,
                defined_as: None,
                mark: None,
                checked_constants: u64::MAX,
                strings: Cache::default(),
            };
            for position in (0..600).step_by(4) {
                _ = (function.callee_at(position), function.field_defined_as(position));
                lines += usize::from(function.line_at(position).is_some());
            }
        }
        assert!(lines > 1000);
    }

    #[test]
    fn a_definition_gives_its_name_and_nothing_else_does() {
        for line in [
            "local function work(a)",
            "function M.sub:work ()",
            "M.work = function() -- a function",
            "  ['work'] = function(x)",
        ] {
            assert_eq!(defined_on(line).as_deref(), Some("work"), "{line}");
        }
        for line in [
            "return function()",
            "local x = pcall(function()",
            "a = function() end; b = function() end",
            "local my_function = 1",
            "t[1] = function()",
        ] {
            assert_eq!(defined_on(line), None, "{line}");
        }
    }
}
