//! The subcommands, one file each. They take options that have been checked, and know nothing of flags.

pub mod diagnose;
pub mod doctor;
pub mod dump;
pub mod heap;
pub mod latency;
pub mod list;
pub mod print;
pub mod record;
pub mod render;
pub mod shdict;
pub mod top;
pub mod trace;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

pub fn print(text: &[u8]) -> Result<ExitCode> {
    print_with(|out| out.write_all(text))
}

/// For a result that is too large to hold. A reader such as `head` may have had all that it wants.
fn print_with(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>) -> Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
