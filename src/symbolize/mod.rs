//! Names for addresses, each looked up once.

mod demangle;
pub mod helper;
mod kernel;
mod pool;
mod protocol;
mod supervisor;

pub use demangle::function_name;
pub use kernel::KernelSymbols;
pub use pool::{FileNames, NamePool, Names, Wanted};
pub use protocol::{NameOptions, Place};
pub use supervisor::{NamePlan, Patience};
