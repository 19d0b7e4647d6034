//! A file by its identity: segments, symbols, unwind tables and debug files. It knows nothing of processes.

mod binary;
pub mod core;
pub mod debug_file;
pub mod debuginfod;
pub mod dwarf;
pub mod go;
mod greenlet;
pub mod headers;
mod symbol_table;
pub mod symbols;

pub use binary::{Binary, Copied, Version, read_eh_frame};
pub use headers::Elf;
pub use symbol_table::SymbolTable;
