//! Weighted stacks of named frames.

mod tree;

use std::sync::Arc;

pub use tree::{FrameId, NodeId, Tally, Tree, Visit};

#[derive(Clone, Debug)]
pub struct Profile {
    pub title: String,
    pub subtitle: String,
    pub unit: Unit,
    pub stacks: Tree<Frame>,
}

impl Profile {
    pub fn new(unit: Unit, stacks: Tree<Frame>) -> Self {
        Self { title: "Flame graph".into(), subtitle: String::new(), unit, stacks }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Samples,
    Microseconds,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Microseconds => "microseconds",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: Arc<str>,
    pub kind: FrameKind,
    pub source: Option<SourceLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

impl Frame {
    /// Parts a sleeper's stack from its waker's.
    pub const WAKER_FOLLOWS: &str = "--";

    pub fn new(name: impl Into<Arc<str>>, kind: FrameKind) -> Self {
        Self { name: name.into(), kind, source: None }
    }

    /// The name, with the file and line if it has them.
    pub fn label(&self) -> String {
        match &self.source {
            Some(SourceLine { file, line }) => {
                format!("{} ({}:{line})", self.name, file.rsplit('/').next().unwrap_or(file))
            }
            None => self.name.to_string(),
        }
    }
}
