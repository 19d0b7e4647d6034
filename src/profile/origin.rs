//! Where a frame's code comes from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::marker::Marker;
use crate::units::{BinaryId, FileOffset, Pid};

/// The details are behind pointers, since a file may have a million frames with none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FrameOrigin {
    /// A box that is made of a tag, such as a process or a file.
    Tag,
    Native(Option<Arc<NativeCode>>),
    Inlined(Option<Arc<NativeCode>>),
    Kernel,
    Script(Arc<ScriptCode>),
    /// A function that a script calls, and that its runtime implements.
    BuiltIn,
    /// Code that a runtime has generated, or a part of the runtime that stands among a script's frames.
    Generated,
    /// The frame's name stands in for one that was not found.
    Unnamed(Arc<NameGap>, Option<Arc<NativeCode>>),
    Marker(Marker),
    /// A marker with words of its own, such as the name of a lock.
    Remark,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NativeCode {
    /// A recording keeps this only if something needs it, since it makes a frame of each address.
    pub place: Option<CodePlace>,
    pub identity: Option<Identity>,
}

pub type CodePlace = (Arc<Object>, FileOffset);

/// A program or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub path: String,
    /// In hexadecimal; empty if it has none.
    pub build_id: String,
}

/// What is known of a native function beside its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub binary: BinaryId,
    /// A program's own functions have none.
    pub library: Option<Arc<str>>,
    pub origin: Provenance,
}

/// What a binary says of one of its functions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Provenance {
    /// The symbol of a function in C++, which has its parameters.
    pub mangled: Option<String>,
    /// The file and line of its definition, from DWARF.
    pub definition: Option<(String, u32)>,
    /// The file that was compiled, from the symbol table. The function may be from a header of that.
    pub unit: Option<String>,
    /// Only the code of its own unit can call it.
    pub is_local: bool,
    /// A digest of its instructions. Code that may be one of several unlike copies of a function has none.
    pub code: Option<u32>,
}

/// A script's function goes by its file and line too, since many have the same name or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptCode {
    pub function: Box<str>,
    /// As much of the end of the path as is shown.
    pub path: Box<str>,
    pub line: u32,
    /// This is shown only if another function has the same name.
    pub mark: Option<Mark>,
}

/// What tells a script's function from the others on its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// Columns count from one.
    Column(u32),
    Digest(u32),
}

impl std::fmt::Display for Mark {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Column(column) => write!(out, "@{column}"),
            Self::Digest(digest) => write!(out, "#{digest:08x}"),
        }
    }
}

/// Why a frame has no name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NameGap {
    File {
        path: String,
        is_readable: bool,
        is_supported: bool,
    },
    /// It has a remedy if the runtime is known, and could log more than it has.
    Jit {
        pid: Pid,
        remedy: Option<String>,
        has_log: bool,
        language: Option<&'static str>,
    },
    Kernel {
        is_hidden: bool,
    },
    Unmapped,
}
