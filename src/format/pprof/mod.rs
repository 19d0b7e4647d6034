//! pprof's protocol buffers.

pub mod messages;
mod read;
mod write;

pub use read::{is_pprof, read};
pub use write::{Scheme, encode, write};

/// The mappings of frames that are in no file.
const KERNEL_MAPPING: &str = "[kernel.kallsyms]";
const JIT_MAPPING: &str = "[jit]";
const TASK_MAPPING: &str = "[task]";
/// The comment that holds the title starts with this.
const TITLE: &str = "title: ";
/// So does the one that holds `Profile::grain`.
const GRAIN: &str = "weight of all heavy samples, and of a typical one: ";
/// The label, and its value, on the samples that are time off the CPU.
const WAITING: (&str, &str) = ("state", "off-cpu");
/// The type of a weight whose unit is not known.
const UNKNOWN_TYPE: &str = "weight";
