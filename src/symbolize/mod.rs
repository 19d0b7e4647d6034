//! Names for addresses, each looked up once.

mod definitions;
pub mod helper;
mod kernel;
mod pool;
mod protocol;
mod supervisor;

pub use kernel::{KernelSymbols, kernel_globals};
pub use pool::{FileNames, NamePool, NameRequests, Names, PeriodNames};
pub use protocol::{NameOptions, SourceFunction};
pub use supervisor::{NamePlan, Progress};
