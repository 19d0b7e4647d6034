//! One named box of a stack.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::marker::Marker;
use super::origin::{CodePlace, FrameOrigin, Identity, Mark, NameGap, NativeCode, ScriptCode};
use super::role::Role;
use crate::text::printable;

#[derive(Clone, Debug)]
pub struct Frame {
    /// This is for showing. Only the vocabulary, the readers of files and the user's patterns look into it.
    pub name: Arc<str>,
    pub origin: FrameOrigin,
    pub source: Option<Arc<SourceLine>>,
    /// The vocabulary gives a recording's frames their roles as they are named. Those from files have none.
    pub role: &'static Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

/// What the formats store of a frame's origin, and what its colour says.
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

/// The role follows from the rest.
impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.origin, &self.source) == (&other.name, &other.origin, &other.source)
    }
}

impl Eq for Frame {}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.name, &self.origin, &self.source).hash(hasher);
    }
}

impl From<Marker> for Frame {
    fn from(marker: Marker) -> Self {
        Self::of(marker.name(), FrameOrigin::Marker(marker))
    }
}

impl From<ScriptCode> for Frame {
    fn from(code: ScriptCode) -> Self {
        let name = format!("{} ({}:{})", code.function, code.path, code.line);
        Self::of(name, FrameOrigin::Script(code.into()))
    }
}

impl Frame {
    pub fn of(name: impl Into<Arc<str>>, origin: FrameOrigin) -> Self {
        Self { name: name.into(), origin, source: None, role: &Role::NONE }
    }

    /// Makes a frame of which no more than its kind is known.
    pub fn new(name: impl Into<Arc<str>>, kind: FrameKind) -> Self {
        let origin = match kind {
            FrameKind::Task => FrameOrigin::Tag,
            FrameKind::Native => FrameOrigin::Native(None),
            FrameKind::Inlined => FrameOrigin::Inlined(None),
            FrameKind::Jit => FrameOrigin::Generated,
            FrameKind::Kernel => FrameOrigin::Kernel,
            FrameKind::Marker => FrameOrigin::Remark,
            FrameKind::Runnable => FrameOrigin::Marker(Marker::Runnable),
        };
        Self::of(name, origin)
    }

    /// Stands for frames that are there, or may be, and that were not read.
    pub fn unread(what: &str) -> Self {
        Self::of(format!("[unread {what}]"), FrameOrigin::Remark)
    }

    /// A file whose own name says nothing goes by its directory too.
    pub fn script(function: &str, path: &str, line: u32, mark: Option<Mark>) -> Self {
        let whole = printable(path);
        let mut parts = whole.rsplit('/');
        let path = match (parts.next().unwrap_or_default(), parts.next()) {
            (file @ ("__init__.py" | "__main__.py" | "init.lua"), Some(directory)) => {
                format!("{directory}/{file}").into()
            }
            (file, _) => file.into(),
        };
        let code = ScriptCode { function: printable(function).into(), path, line, mark };
        Self { source: Some(SourceLine { file: whole.into(), line }.into()), ..code.into() }
    }

    pub fn built_in(function: &str) -> Self {
        Self::of(format!("{} [C]", printable(function)), FrameOrigin::BuiltIn)
    }

    pub fn kind(&self) -> FrameKind {
        match &self.origin {
            FrameOrigin::Tag => FrameKind::Task,
            FrameOrigin::Native(_) => FrameKind::Native,
            FrameOrigin::Inlined(_) => FrameKind::Inlined,
            FrameOrigin::Kernel => FrameKind::Kernel,
            FrameOrigin::Script(_) | FrameOrigin::BuiltIn | FrameOrigin::Generated => FrameKind::Jit,
            FrameOrigin::Unnamed(gap, _) => match **gap {
                NameGap::File { .. } | NameGap::Unmapped => FrameKind::Native,
                NameGap::Jit { .. } => FrameKind::Jit,
                NameGap::Kernel { .. } => FrameKind::Kernel,
            },
            FrameOrigin::Marker(Marker::Runnable) => FrameKind::Runnable,
            FrameOrigin::Marker(Marker::UnrecordedInlining) => FrameKind::Jit,
            FrameOrigin::Marker(_) | FrameOrigin::Remark => FrameKind::Marker,
        }
    }

    pub fn is(&self, marker: Marker) -> bool {
        matches!(self.origin, FrameOrigin::Marker(own) if own == marker)
    }

    pub fn is_in_kernel(&self) -> bool {
        self.kind() == FrameKind::Kernel
    }

    pub fn is_user_code(&self) -> bool {
        matches!(self.kind(), FrameKind::Native | FrameKind::Inlined | FrameKind::Jit)
    }

    /// Counts a runtime's built-in functions too, but no other generated code.
    pub fn is_script(&self) -> bool {
        matches!(self.origin, FrameOrigin::Script(_) | FrameOrigin::BuiltIn)
    }

    pub fn script_code(&self) -> Option<&ScriptCode> {
        if let FrameOrigin::Script(code) = &self.origin { Some(code) } else { None }
    }

    pub fn gap(&self) -> Option<&NameGap> {
        if let FrameOrigin::Unnamed(gap, _) = &self.origin { Some(gap) } else { None }
    }

    fn native_code(&self) -> Option<&NativeCode> {
        match &self.origin {
            FrameOrigin::Native(code) | FrameOrigin::Inlined(code) | FrameOrigin::Unnamed(_, code) => {
                code.as_deref()
            }
            _ => None,
        }
    }

    pub fn place(&self) -> Option<&CodePlace> {
        self.native_code()?.place.as_ref()
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.native_code()?.identity.as_ref()
    }

    /// Has no effect on a frame that is not native.
    pub fn with_native_code(mut self, place: Option<CodePlace>, identity: Option<Identity>) -> Self {
        if let FrameOrigin::Native(code) | FrameOrigin::Inlined(code) | FrameOrigin::Unnamed(_, code) =
            &mut self.origin
        {
            *code = (place.is_some() || identity.is_some()).then(|| NativeCode { place, identity }.into());
        }
        self
    }

    /// Has no effect on a frame that is not written in a script.
    pub fn with_script_code(&self, change: impl FnOnce(&ScriptCode) -> ScriptCode) -> Self {
        match self.script_code() {
            Some(code) => Self { source: self.source.clone(), role: self.role, ..change(code).into() },
            None => self.clone(),
        }
    }

    /// `change` is given the function's name, without a script's file and line.
    pub fn renamed(&self, change: impl FnOnce(&str) -> String) -> Self {
        match self.origin {
            FrameOrigin::Script(_) => self.with_script_code(|code| ScriptCode {
                function: change(&code.function).into(),
                ..code.clone()
            }),
            _ => Self { name: change(&self.name).into(), ..self.clone() },
        }
    }

    /// Returns the function, wherever in it the thread was, and whichever of its copies that is.
    pub fn function(&self) -> Self {
        let origin = match &self.origin {
            FrameOrigin::Native(_) | FrameOrigin::Inlined(_) | FrameOrigin::Unnamed(..) => {
                return Self { role: self.role, ..Self::new(self.name.clone(), self.kind()) };
            }
            FrameOrigin::Script(code) if code.mark.is_some() => {
                FrameOrigin::Script(ScriptCode { mark: None, ..ScriptCode::clone(code) }.into())
            }
            other => other.clone(),
        };
        Self { name: self.name.clone(), origin, source: None, role: self.role }
    }

    /// The name, with the file and line if it has them and they are wanted.
    pub fn label(&self, with_line: bool) -> String {
        match self.source.as_deref().filter(|_| with_line && self.kind() != FrameKind::Jit) {
            Some(SourceLine { file, line }) => {
                format!("{} ({}:{line})", self.name, file.rsplit('/').next().unwrap_or(file))
            }
            None => self.name.to_string(),
        }
    }
}
