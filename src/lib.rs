//! The parts of the `profile` program, for its tests and benchmarks. This is not an offered API.
#![doc(hidden)]

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little"
)))]
compile_error!("profile runs on Linux on x86-64 and arm64");

pub mod analysis;
pub mod arch;
pub mod capture;
pub mod cli;
mod commands;
mod cursor;
mod demangle;
pub mod diagnosis;
pub mod elf;
pub mod format;
pub mod host;
mod http;
pub mod inferior;
pub mod inspect;
mod launch;
mod locks;
mod lookups;
pub mod machine;
pub mod memory;
pub mod meters;
mod nearest;
mod periods;
mod presenter;
pub mod probe;
pub mod process;
pub mod procfs;
pub mod profile;
pub mod recorder;
pub mod report;
pub mod rows;
pub mod runtime;
pub mod scope;
mod session;
pub mod sink;
pub mod stacks;
pub mod symbolize;
pub mod sys;
mod text;
pub mod types;
pub mod units;
pub mod unwind;
pub mod vocabulary;
pub mod warning;
