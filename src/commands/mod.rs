//! The subcommands, one file each. They take options that have been checked, and know nothing of flags.

pub mod diagnose;
pub mod doctor;
pub mod dump;
mod flight;
pub mod heap;
pub mod latency;
pub mod list;
mod presenter;
pub mod print;
mod push;
pub mod record;
pub mod render;
mod rotation;
mod session;
pub mod shdict;
mod shutdown;
mod signals;
mod source;
pub mod top;
pub mod trace;
mod trigger;
mod window;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use self::flight::FlightOptions;
pub use self::presenter::Presenter;
pub use self::session::SessionOptions;
pub use self::signals::prepare_for_signals;
pub use self::source::{Origin, Source};
pub use self::trigger::Trigger;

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
