//! The source maps that loaders such as tsx, ts-node and Babel put at the end of the code that they generate.

use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

pub struct SourceMap {
    pub files: Vec<String>,
    /// These are positions in the script, in order, each with the place that the code from there on comes from.
    segments: Vec<(u32, Option<Origin>)>,
}

/// All count from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    source_root: Option<String>,
    sources: Vec<String>,
    mappings: String,
}

impl SourceMap {
    /// Returns `None` unless `url` holds the map itself. A map in a file belongs to code that is in a file too.
    pub fn parse(url: &str, script: &str, line_starts: &[u32]) -> Option<Self> {
        let (_, data) = url.strip_prefix("data:application/json")?.split_once("base64,")?;
        let stored: Stored = serde_json::from_slice(&BASE64_STANDARD.decode(data.trim_end()).ok()?).ok()?;
        let root = stored.source_root.unwrap_or_default();
        let files = Vec::from_iter(stored.sources.iter().map(|source| resolve(script, &root, source)));
        let (mut segments, mut origin) = (Vec::new(), Origin { file: 0, line: 0, column: 0 });
        for (line, &start) in stored.mappings.split(';').zip(line_starts) {
            let mut position = start;
            segments.push((start, None));
            for segment in line.split(',').filter(|segment| !segment.is_empty()) {
                let steps = numbers(segment)?;
                position = position.checked_add_signed(*steps.first()?)?;
                if let [_, file, line, column, ..] = steps[..] {
                    origin = Origin {
                        file: origin
                            .file
                            .checked_add_signed(file)
                            .filter(|&file| (file as usize) < files.len())?,
                        line: origin.line.checked_add_signed(line)?,
                        column: origin.column.checked_add_signed(column)?,
                    };
                }
                segments.push((position, (steps.len() > 1).then_some(origin)));
            }
        }
        segments.extend(line_starts.get(stored.mappings.split(';').count()).map(|&start| (start, None)));
        segments.sort_by_key(|&(position, _)| position);
        Some(Self { files, segments })
    }

    /// Also returns the position at which the code from that line of the source starts.
    pub fn origin_of(&self, position: u32) -> Option<(Origin, u32)> {
        /// Bounds the search in a source that is minified.
        const MAX_SEGMENTS: usize = 256;
        let before = &self.segments[..self.segments.partition_point(|&(start, _)| start <= position)];
        let origin = before.last()?.1?;
        let mapped =
            before.iter().rev().take(MAX_SEGMENTS).filter_map(|&(start, other)| Some((start, other?)));
        let same_line =
            mapped.take_while(|(_, other)| (other.file, other.line) == (origin.file, origin.line));
        Some((origin, same_line.last()?.0))
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.segments[..]) + self.files.iter().map(String::len).sum::<usize>()
    }
}

/// A module is named by a URL, in which letters beyond ASCII are escaped and a loader may have put a query.
pub fn path_of(name: &str) -> String {
    match name.strip_prefix("file://").and_then(|url| url.split(['?', '#']).next()) {
        Some(path) => percent_decode_str(path).decode_utf8_lossy().into(),
        None => name.into(),
    }
}

/// A source is a URL, which may be relative to the root, and that to the script.
fn resolve(script: &str, root: &str, source: &str) -> String {
    let source = match root.trim_end_matches('/') {
        _ if source.starts_with('/') || source.contains("://") => path_of(source),
        "" => percent_decode_str(source).decode_utf8_lossy().into(),
        root => path_of(&format!("{root}/{source}")),
    };
    if source.contains("://") {
        return source;
    }
    let mut path = PathBuf::new();
    for part in Path::new(script).with_file_name(source).components() {
        match part {
            Component::ParentDir if path.pop() => {}
            _ => path.push(part),
        }
    }
    path.to_string_lossy().into()
}

/// Each letter has five bits of a number, lowest first, and a bit that says whether more follow. The lowest is its sign.
fn numbers(segment: &str) -> Option<Vec<i32>> {
    let (mut numbers, mut number, mut shift) = (Vec::new(), 0u32, 0);
    for letter in segment.chars() {
        let digit = base64::alphabet::STANDARD.as_str().find(letter)? as u32;
        number |= (digit & 31).checked_shl(shift)?;
        shift += 5;
        if digit & 32 == 0 {
            let size = (number >> 1) as i32;
            numbers.push(if number & 1 == 0 { size } else { -size });
            (number, shift) = (0, 0);
        }
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Option<SourceMap> {
        let url = format!("data:application/json;charset=utf-8;base64,{}", BASE64_STANDARD.encode(json));
        SourceMap::parse(&url, "/srv/dist/app.js", &[0, 100, 200, 300])
    }

    #[test]
    fn a_position_has_the_origin_of_the_last_segment_on_its_line() {
        let map = parse(
            r#"{"sources": ["../src/a%20b.ts", "file:///srv/%C3%A9.ts"], "mappings": ";IAKA,gBAAI;ECFJ,I"}"#,
        )
        .unwrap();
        assert_eq!(map.files, ["/srv/src/a b.ts", "/srv/é.ts"]);
        let at = |position| {
            map.origin_of(position).map(|(origin, start)| [origin.file, origin.line, origin.column, start])
        };
        assert_eq!([104, 150, 203].map(at), [[0, 5, 0, 104], [0, 5, 4, 104], [1, 3, 0, 202]].map(Some));
        assert_eq!([5, 103, 201, 206, 350].map(at), [None; 5]);
    }

    #[test]
    fn a_damaged_map_is_no_map() {
        for mappings in ["ACAA", "AADA", "D", "g", "gggggggggA", "A?"] {
            assert!(
                parse(&format!(r#"{{"sources": ["a.ts"], "mappings": "{mappings}"}}"#)).is_none(),
                "{mappings}"
            );
        }
    }
}
