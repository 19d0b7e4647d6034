//! Safe wrappers for what the kernel offers only through `unsafe`.
#![allow(unsafe_code)]

pub mod bpf;
pub mod bpf_ring;
pub mod mapping;
pub mod names;
pub mod perf_event;
pub mod perf_ring;
pub mod process;
pub mod ptrace;
pub mod signal;
pub mod walker;

use std::io;

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
