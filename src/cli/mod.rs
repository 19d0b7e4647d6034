//! The command line: flags to a plan; messages, progress and exit status.

mod args;
mod console;
mod output;
mod record;
mod signals;
mod values;

use std::process::ExitCode;

use clap::Parser;

use self::args::Arguments;
use self::console::Console;
use crate::symbolize::helper;

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == helper::ARGUMENT) {
        // It ends when the profiler closes its socket, and has nobody to complain to.
        let _ = helper::serve();
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    let console = Console::new(arguments.quiet, arguments.verbose);
    record::run(&arguments, &console).unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(bad_usage) => bad_usage.exit(),
        Err(error) => {
            console.error(&error);
            ExitCode::FAILURE
        }
    })
}

/// An error that ends the program with status 2.
fn bad_usage(message: impl std::fmt::Display) -> anyhow::Error {
    use clap::CommandFactory;
    Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, message).into()
}
