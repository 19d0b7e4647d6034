//! The target's processes over time: their names, their mappings, and the code that they generate.

pub mod as_owner;
mod binaries;
mod heaviest;
mod image;
pub mod jit;
mod moved_code;
mod placement;
mod space;
mod state;
mod table;
mod title;

pub use self::binaries::{Binaries, Owner, without_deleted_mark};
pub use self::heaviest::Heaviest;
pub use self::placement::Placement;
pub use self::space::{AddressSpace, Contents};
pub use self::state::{Process, Runtimes, TaskName, TaskNaming};
pub use self::table::{PeriodOfProcesses, ProcessTable, Snapshot};
