//! A file, or a runtime's log, has only the name of a frame, and perhaps its kind. Here the rest is read back out of the name, once.

use std::sync::LazyLock;

use regex::Regex;

use super::{Frame, FrameKind, FrameOrigin, Marker, ScriptCode, endings};

impl Frame {
    /// Only a suffix or a well-known name tells the kind.
    pub fn from_text(text: &str) -> Self {
        const ARENA_ENDINGS: [&str; 4] = [" arenas]", " heap]", " pools]", " contexts]"];
        let marked = [FrameKind::Kernel, FrameKind::Inlined, FrameKind::Jit]
            .into_iter()
            .find_map(|kind| Some(Self::new(text.strip_suffix(kind.suffix())?, kind)));
        let by_name = || {
            let is_an_arena = text.starts_with('[') && ARENA_ENDINGS.iter().any(|end| text.ends_with(end));
            match marker_named(text).filter(|&marker| marker != Marker::UnrecordedInlining) {
                Some(marker) => marker.into(),
                None if is_an_arena || text == "-" || text.starts_with("[unread ") => {
                    Self::of(text, FrameOrigin::Remark)
                }
                None => Self::new(text, FrameKind::Native),
            }
        };
        marked.unwrap_or_else(by_name).as_read()
    }

    /// Gives a frame of which only the kind is known the origin that its name shows.
    pub fn as_read(self) -> Self {
        let marker = || marker_named(&self.name).filter(|&marker| Self::from(marker).kind() == self.kind());
        let origin = match self.origin {
            FrameOrigin::Remark => marker().map(FrameOrigin::Marker),
            FrameOrigin::Generated => marker().map(FrameOrigin::Marker).or_else(|| script_origin(&self)),
            _ => None,
        };
        Self { origin: origin.unwrap_or(self.origin), ..self }
    }
}

fn marker_named(name: &str) -> Option<Marker> {
    Marker::ALL.into_iter().find(|marker| marker.name() == name)
}

fn script_origin(frame: &Frame) -> Option<FrameOrigin> {
    if frame.name.ends_with(" [C]") {
        return Some(FrameOrigin::BuiltIn);
    }
    let (rest, line) = frame.name.strip_suffix(')')?.rsplit_once(':')?;
    let line = line.parse().ok()?;
    // The whole path settles where the function's name ends, since either may have brackets.
    let whole_path = frame.source.iter().flat_map(|source| endings(&source.file));
    let mut by_source =
        whole_path.filter_map(|path| Some((rest.strip_suffix(path)?.strip_suffix(" (")?, path)));
    // A Ruby block has brackets before its file.
    let is_the_file = |&(_, after): &(&str, &str)| {
        !after.split_once(')').is_some_and(|(inner, _)| inner.ends_with(" levels"))
    };
    let by_text =
        || rest.match_indices(" (").map(|(start, _)| (&rest[..start], &rest[start + 2..])).find(is_the_file);
    Some(match by_source.next().or_else(by_text) {
        Some((function, path)) => FrameOrigin::Script(
            ScriptCode { function: function.into(), path: path.into(), line, mark: None }.into(),
        ),
        // Another tool's script frame is still a script's, though its file cannot be told.
        None => FrameOrigin::BuiltIn,
    })
}

/// Cuts `text` at the last round bracket that it leaves open.
fn before_open_bracket(text: &str) -> Option<&str> {
    let mut depth = 1;
    let (start, _) = text.rmatch_indices(['(', ')']).find(|&(_, bracket)| {
        depth += if bracket == ")" { 1 } else { -1 };
        depth == 0
    })?;
    Some(&text[..start])
}

/// Returns the name that a frame from a file would have without its namesakes, if that is another.
pub fn plain_name(frame: &Frame) -> Option<String> {
    static SCRIPT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(@\d+|#[0-9a-f]{8})( \(.*)$").ok());
    static NATIVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^(.+?)(?:(\))(?: const| volatile| ?&&?)*)?(?: \[[^\[\]]+\])?( \([^()]+:\d+\))?$").ok()
    });
    let name = &*frame.name;
    name.contains([')', ']']).then_some(())?;
    let plain = match frame.kind() {
        FrameKind::Jit => SCRIPT.as_ref()?.replace(name, "$2").into_owned(),
        FrameKind::Native | FrameKind::Inlined => {
            let parts = NATIVE.as_ref()?.captures(name)?;
            let (mut function, line) =
                (parts.get(1)?.as_str(), parts.get(3).map_or("", |line| line.as_str()));
            if parts.get(2).is_some() {
                function = before_open_bracket(function).filter(|rest| !rest.ends_with("operator"))?;
            }
            format!("{function}{line}")
        }
        _ => return None,
    };
    (plain != name).then_some(plain)
}
