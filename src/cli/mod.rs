//! The command line: flags to a plan; messages, progress and exit status.

mod args;
mod console;
mod doctor;
mod latency;
mod list;
mod manual;
mod output;
mod plan;
mod presenter;
mod record;
mod render;
mod rotation;
mod signals;
mod subject;
mod trace;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use self::args::{Arguments, Job};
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
    let outcome = match &arguments.job {
        None => record::run(&arguments.record, &console),
        Some(Job::Render(flags)) => render::render(flags, &console),
        Some(Job::Diff(flags)) => render::diff(flags, &console),
        Some(Job::Latency(flags)) => latency::run(flags, &console),
        Some(Job::Trace(flags)) => trace::run(flags, &console),
        Some(Job::List(flags)) => list::run(flags, &console),
        Some(Job::Doctor { pid }) => doctor::run(*pid),
        Some(Job::Completions { shell }) => print(&manual::completions(*shell)),
        Some(Job::Man) => manual::page().and_then(|page| print(&page)),
    };
    outcome.unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(bad_usage) => bad_usage.exit(),
        Err(error) => {
            console.error(&error);
            ExitCode::FAILURE
        }
    })
}

/// An error that ends the program with status 2.
fn bad_usage(message: impl std::fmt::Display) -> anyhow::Error {
    Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, message).into()
}

/// A reader such as `head` may have had all that it wants.
fn print(text: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write to standard output")
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}
