//! One named box of a stack.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Identity, Mark};
use crate::text::printable;
use crate::units::FileOffset;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: Arc<str>,
    pub kind: FrameKind,
    /// These three are behind pointers, since a file may have a million frames with none.
    pub source: Option<Arc<SourceLine>>,
    pub code: Option<CodePlace>,
    pub identity: Option<Arc<Identity>>,
}

pub type CodePlace = Arc<(Arc<Object>, FileOffset)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

/// A program or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub path: String,
    /// In hexadecimal; empty if it has none.
    pub build_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrameKind {
    /// A process or a thread.
    Task,
    Native,
    Inlined,
    Jit,
    Kernel,
    /// No code, but a fact about the measurement, such as `[truncated]`.
    Marker,
    /// The leaf of a wait for a CPU.
    Runnable,
}

impl FrameKind {
    /// Folded text marks the kind with this.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Kernel => "_[k]",
            Self::Inlined => "_[i]",
            Self::Jit => "_[j]",
            _ => "",
        }
    }
}

impl Frame {
    /// Parts a sleeper's stack from its waker's.
    pub const WAKER_FOLLOWS: &str = "--";

    pub fn new(name: impl Into<Arc<str>>, kind: FrameKind) -> Self {
        Self { name: name.into(), kind, source: None, code: None, identity: None }
    }

    /// The mark is shown only if another function has this name.
    pub fn marked(self, mark: Option<Mark>) -> Self {
        Self { identity: mark.map(|mark| Identity::Script(mark).into()), ..self }
    }

    /// Stands for frames that are there, or may be, and that were not read.
    pub fn unread(what: &str) -> Self {
        Self::new(format!("[unread {what}]"), FrameKind::Marker)
    }

    /// A script's function goes by its file and line too, since many have the same name or none. A file whose
    /// own name says nothing goes by its directory.
    pub fn script(function: &str, path: &str, line: u32) -> Self {
        let (function, path) = (printable(function), printable(path));
        let mut parts = path.rsplit('/');
        let name = match (parts.next().unwrap_or_default(), parts.next()) {
            (file @ ("__init__.py" | "__main__.py" | "init.lua"), Some(directory)) => {
                format!("{function} ({directory}/{file}:{line})")
            }
            (file, _) => format!("{function} ({file}:{line})"),
        };
        Self {
            source: Some(SourceLine { file: path.into(), line }.into()),
            ..Self::new(name, FrameKind::Jit)
        }
    }

    /// Reads a frame from a file, in which only a suffix or a well-known name tells the kind.
    pub fn from_text(text: &str) -> Self {
        const ARENA_ENDINGS: [&str; 4] = [" arenas]", " heap]", " pools]", " contexts]"];
        let marked = [FrameKind::Kernel, FrameKind::Inlined, FrameKind::Jit]
            .into_iter()
            .find_map(|kind| Some(Self::new(text.strip_suffix(kind.suffix())?, kind)));
        marked.unwrap_or_else(|| {
            let kind = match text {
                "[runnable]" => FrameKind::Runnable,
                "[truncated]" | "[lost]" | "[unsampled]" | "[no stack]" | "[waker not seen]"
                | "[interrupt]" | "[native code]" | "-" | "--" => FrameKind::Marker,
                _ if text.starts_with('[') && ARENA_ENDINGS.iter().any(|end| text.ends_with(end)) => {
                    FrameKind::Marker
                }
                _ if text.starts_with("[unread ") => FrameKind::Marker,
                _ => FrameKind::Native,
            };
            Self::new(text, kind)
        })
    }

    /// Generated code is of the same kind, and its names have no line.
    pub fn is_script(&self) -> bool {
        let place = self.name.strip_suffix(')').and_then(|name| name.rsplit_once(':'));
        let has_line = place.is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        self.kind == FrameKind::Jit && (has_line || self.name.ends_with(" [C]"))
    }

    /// A runtime's built-ins are script frames too, but have no source.
    pub fn is_written_in_script(&self) -> bool {
        self.is_script() && !self.name.ends_with(" [C]")
    }

    /// The function, wherever in it the thread was.
    pub fn function(&self) -> Self {
        Self::new(self.name.clone(), self.kind)
    }

    /// The name, with the file and line if it has them and they are wanted.
    pub fn label(&self, with_line: bool) -> String {
        match self.source.as_deref().filter(|_| with_line && self.kind != FrameKind::Jit) {
            Some(SourceLine { file, line }) => {
                format!("{} ({}:{line})", self.name, file.rsplit('/').next().unwrap_or(file))
            }
            None => self.name.to_string(),
        }
    }
}
