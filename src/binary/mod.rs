//! The files that processes run, their debug files, and where each is mapped.

pub mod debug_file;
pub mod elf;
mod file;
pub mod go;
mod image;
pub mod jit;
mod root;
mod space;
mod store;

pub use file::{Binary, Version, read_eh_frame};
pub use image::memory_file;
pub use root::{Root, open_regular, own_path};
pub use space::{AddressSpace, Contents};
pub use store::{Binaries, Owner};
