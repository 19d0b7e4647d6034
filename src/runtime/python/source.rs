//! A function's source, for what memory does not record. It is read by its indentation, and is not parsed.

use rustc_hash::FxHashMap;

use super::code::Code;
use super::objects::Objects;

/// The source of each function that has been asked for, by its code object and the line that was running.
#[derive(Default)]
pub struct Sources(FxHashMap<(u64, u32), Option<Source>>);

pub struct Source {
    /// These go from the function's first line to the one that is running.
    pub so_far: Vec<String>,
    /// These follow, and may go on past the function's end.
    pub ahead: Vec<String>,
}

impl Sources {
    pub fn of(&mut self, objects: &Objects<'_>, frame: u64) -> Option<&Source> {
        /// Bounds the time of a dump, since each takes a reading of a file.
        const MAX_SOURCES: usize = 256;
        const LINES_AHEAD: u32 = 200;
        let (layout, memory, address) = (objects.layout, objects.memory, objects.code_of(frame));
        let code = Code::read(layout, memory, address)?;
        let line = code.line_of(layout, memory, address, memory.word(frame, layout.frames.instruction))?;
        let has_room = self.0.len() < MAX_SOURCES;
        let read = || {
            let count = line.checked_sub(code.first_line).filter(|_| has_room)? as usize + 1;
            let mut so_far =
                memory.source_lines(&code.file, code.first_line..=line.saturating_add(LINES_AHEAD));
            let ahead = (so_far.len() >= count).then(|| so_far.split_off(count))?;
            Some(Source { so_far, ahead })
        };
        self.0.entry((address, line)).or_insert_with(read).as_ref()
    }
}

/// Leaves out comments and blank lines.
pub fn code_in(source: &[String]) -> impl DoubleEndedIterator<Item = &str> {
    let lines = source.iter().map(|line| line.split('#').next().unwrap_or_default());
    lines.filter(|line| !line.trim().is_empty())
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

pub fn starts(line: &str, words: &[&str]) -> bool {
    words.iter().any(|word| line.trim_start().starts_with(word))
}

pub fn is_a_loop(line: &str) -> bool {
    starts(line, &["for ", "while ", "while(", "async for "])
}

/// A path is a variable and its attributes, as in `self.pool.lock`.
pub fn is_in_a_path(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '.'
}
