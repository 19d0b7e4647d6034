//! From a position in a script to a file and a line. A loader may have run other code than the file has.

use std::ops::Range;

use super::heap::{Heap, Tagged};
use super::source_map::{SourceMap, path_of};
use crate::profile::Mark;
use crate::runtime::functions::Function;
use crate::units::Bytes;

pub const ANONYMOUS: &str = "[anonymous]";
const NO_FILE: &str = "[eval]";

pub struct Script {
    file: String,
    /// The lines that no map covers are not those of `file`.
    is_generated: bool,
    /// The last is one past the end of the script.
    line_starts: Vec<u32>,
    /// The script is a part of its file, and starts after this many lines.
    line_offset: i32,
    map: Option<SourceMap>,
    /// Only its text tells code that has no file from other such code.
    mark: Option<Mark>,
}

/// A place as a programmer would look for it. Lines and columns count from one.
struct Location<'a> {
    file: &'a str,
    is_generated: bool,
    line: u32,
    column: u32,
    /// These are the positions in the script of that line, or of as much of it as is known.
    span: Range<u32>,
}

impl Script {
    const SOURCE: u8 = 8;
    const NAME: u8 = 16;
    const LINE_OFFSET: u8 = 24;
    const ID: u8 = 64;

    /// Tells a script from all others of its process.
    pub fn key(heap: &Heap<'_>, script: Tagged) -> [u64; 3] {
        [heap.thread, heap.field(script, Self::ID).0, heap.length(heap.field(script, Self::SOURCE))]
    }

    /// A name or a source that is being moved would pass for none, and the wrong file or line would be kept.
    pub fn is_being_moved(heap: &Heap<'_>, script: Tagged) -> bool {
        [Self::NAME, Self::SOURCE].into_iter().any(|field| heap.has_moved(heap.field(script, field)))
    }

    /// Code from `eval` has no name, unless a comment gives it `url`.
    pub fn file(heap: &Heap<'_>, script: Tagged, url: Option<&str>) -> String {
        path_of(heap.text(heap.field(script, Self::NAME)).as_deref().or(url).unwrap_or(NO_FILE))
    }

    /// V8 makes its own table of lines only when it needs one.
    pub fn read(heap: &Heap<'_>, script: Tagged) -> Option<Self> {
        const MAX_SOURCE: u64 = 64 << 20;
        const LAST_LINES: usize = 8;
        if Self::is_being_moved(heap, script) {
            return None;
        }
        let source = heap.field(script, Self::SOURCE);
        let (mut line_starts, mut positions) = (vec![0], 1..);
        heap.units(source, 0..MAX_SOURCE, |part| {
            let ends = part.zip(&mut positions).filter(|&(unit, _)| unit == u16::from(b'\n'));
            line_starts.extend(ends.map(|(_, next)| next));
        })?;
        line_starts.push(positions.start);
        let lines = line_starts.array_windows().enumerate().rev().take(LAST_LINES);
        let lines = Vec::from_iter(lines.filter_map(|(index, &[start, next])| {
            Some((index as u32 + 1, heap.part(source, start.into()..u64::from(next) - 1)?))
        }));
        let comment = |start| lines.iter().find_map(|(_, line)| line.trim_start().strip_prefix(start));
        let file = Self::file(heap, script, comment("//# sourceURL=").map(str::trim_end));
        let line_offset = heap.field(script, Self::LINE_OFFSET).integer()? as i32;
        let map = comment("//# sourceMappingURL=").and_then(|url| SourceMap::parse(url, &file, &line_starts));
        let is_generated = match &map {
            Some(map) => map.files.contains(&file),
            None => line_offset == 0 && differs_from_file(heap, &file, positions.start, &lines),
        };
        let mark = (file == NO_FILE).then(|| digest(heap, source)).flatten();
        Some(Self { file, is_generated, line_starts, line_offset, map, mark })
    }

    pub fn size(&self) -> Bytes {
        Bytes((size_of_val(&self.line_starts[..]) + self.map.as_ref().map_or(0, SourceMap::size)) as u64)
    }

    fn locate(&self, position: u32) -> Option<Location<'_>> {
        // The top level starts where its file does, whatever has been put in front of it or taken away.
        let is_top_level = position == 0;
        if let Some(map) = self.map.as_ref().filter(|_| !is_top_level)
            && let Some((origin, start)) = map.origin_of(position)
        {
            return Some(Location {
                file: &map.files[origin.file as usize],
                is_generated: false,
                line: origin.line.checked_add(1)?,
                column: origin.column.checked_add(1)?,
                span: start..position,
            });
        }
        let line = self.line_starts.partition_point(|&start| start <= position);
        let span = self.line_starts[line - 1]..*self.line_starts.get(line)?;
        Some(Location {
            file: &self.file,
            is_generated: self.is_generated && !is_top_level,
            line: (line as u32).saturating_add_signed(self.line_offset).max(1),
            column: position - span.start + 1,
            span,
        })
    }

    /// Returns the line of `position`, if it is in the same file as the function that starts at `start`.
    pub fn line_within(&self, start: u32, position: u32) -> Option<u32> {
        let (function, place) = (self.locate(start)?, self.locate(position)?);
        ((function.file, function.is_generated) == (place.file, place.is_generated)).then_some(place.line)
    }

    /// A function has its column too where its name and line may be another's.
    pub fn function(
        &self,
        heap: &Heap<'_>,
        script: Tagged,
        name: Option<&str>,
        start: u32,
    ) -> Option<Function> {
        /// No programmer writes a longer line.
        const MINIFIED: usize = 500;
        let is_anonymous = name.is_none();
        let mut name = name.unwrap_or(ANONYMOUS).to_owned();
        let place = self.locate(start)?;
        let follows_another = || {
            let before = heap.part(heap.field(script, Self::SOURCE), place.span.start.into()..start.into());
            // The top level starts on the first line.
            place.line == 1 || before.is_some_and(|before| starts_a_function(&before))
        };
        if start > 0 && (place.span.len() > MINIFIED || is_anonymous && follows_another()) {
            name += &format!("@{}", place.column);
        }
        let remark = if place.is_generated { " [generated]" } else { "" };
        let function = Function::in_file(name, format!("{}{remark}", place.file), place.line);
        Some(Function { mark: self.mark, ..function })
    }
}

fn digest(heap: &Heap<'_>, source: Tagged) -> Option<Mark> {
    const MAX_DIGESTED: u64 = 1 << 20;
    Some(Mark::Digest(crc32fast::hash(heap.part(source, 0..MAX_DIGESTED)?.as_bytes())))
}

/// `before` is the text up to a function's parameters, and so may end in that function's own keyword.
fn starts_a_function(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '*']).trim_end_matches("function");
    before.contains("=>") || before.contains("function")
}

/// Code that has been rewritten seldom ends on the same line with as many characters. Node's own stripping of types keeps both.
fn differs_from_file(heap: &Heap<'_>, file: &str, length: u32, last_lines: &[(u32, String)]) -> bool {
    /// A longer file may not be read to its end.
    const MAX_LENGTH: u32 = 2 << 20;
    let is_code = |line: &str| line.contains(char::is_alphanumeric) && !line.starts_with("//#");
    let width = |line: &str| line.trim_matches(['\r', '\u{feff}']).encode_utf16().count();
    let Some((number, line)) = last_lines.iter().find(|(_, line)| is_code(line)) else { return false };
    if !file.starts_with('/') || length > MAX_LENGTH {
        return false;
    }
    match heap.memory.source_line(file, *number) {
        Some(stored) => width(&stored) != width(line),
        None => heap.memory.source_line(file, 1).is_some(),
    }
}
