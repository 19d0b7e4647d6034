//! The worker pool: from a raw stack to a `StackId`, and from those to named frames.

mod frames;
mod hidden_callers;
mod naming;
mod pending;
mod pool;
mod quality;
mod splice;
mod table;
mod tail_calls;
mod unread;
mod worker;

pub use self::frames::RawFrame;
pub use self::naming::{NamedStacks, UnnamedStacks};
pub use self::pending::{PendingStack, StackId};
pub use self::pool::StackPool;
pub use self::quality::{Outcome, Quality};
pub use self::splice::Splicer;
pub use self::table::Stack;
use crate::process::ProcessTable;
use crate::runtime::Loaded;
use crate::unwind::CallGraph;

pub type Processes = ProcessTable<Loaded>;

#[derive(Clone, Copy, Debug, Default)]
pub struct StackOptions {
    pub call_graph: CallGraph,
    pub level: Level,
    /// A script's frame shows its current line, and not its function's first.
    pub script_lines: bool,
    pub without_user_frames: bool,
    pub without_kernel_frames: bool,
    /// Each frame keeps its file and its offset there.
    pub locates_code: bool,
    /// The pools are sized for this many CPUs.
    pub cpus: usize,
}

/// Whether to show a script's functions, its interpreter's, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    #[default]
    Both,
    Native,
    Script,
}
