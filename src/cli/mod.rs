//! The command line. Only this folder knows clap, and it leaves the work to `commands/`.

mod args;
mod manual;
mod modes;
mod options;
mod probes;
mod short_help;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use log::LevelFilter;

use self::args::{Arguments, Job};
use crate::commands::{
    diagnose, doctor, dump, heap, latency, list, print, record, render, shdict, top, trace,
};
use crate::process::as_owner;
use crate::profile::Pair;
use crate::report::Console;
use crate::symbolize::helper;
use crate::warning::BadUsage;

pub fn main() -> ExitCode {
    crate::session::signals::prepare_for_signals();
    crate::sys::names::keep_to_built_in_services();
    if std::env::args_os().nth(1).is_some_and(|first| first == helper::ARGUMENT) {
        // A helper ends when the profiler closes its socket, and has nobody to complain to.
        let _ = helper::serve();
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == as_owner::ARGUMENT) {
        return as_owner::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let words = Vec::from_iter(std::env::args_os());
    let matches = short_help::command_for(&words).get_matches_from(words);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let level = if arguments.verbose { LevelFilter::Info } else { LevelFilter::Off };
    env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), level)
        .parse_default_env()
        // This one logs every byte of a request, and so its credentials.
        .filter_module("ureq_proto::util", LevelFilter::Off)
        .init();
    let console = Console::new(arguments.quiet, arguments.verbose);
    run(&arguments, &console).unwrap_or_else(|error| match error.downcast::<BadUsage>() {
        Ok(usage) => Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, usage).exit(),
        Err(error) => {
            console.error(&error);
            ExitCode::FAILURE
        }
    })
}

fn run(arguments: &Arguments, console: &Console) -> Result<ExitCode> {
    match &arguments.job {
        None => record::run(arguments.periods.options(&arguments.record, console)?),
        Some(Job::Diagnose(flags)) => diagnose::run(flags.options(console)?),
        Some(Job::Top(flags)) => top::run(flags.options(console)?),
        Some(Job::Render(flags)) => render::render(
            &flags.files,
            flags.reading.options(flags.flamechart, 1, &flags.presentation, console)?,
        ),
        Some(Job::Diff(flags)) => {
            let options = flags.reading.options(false, 2, &flags.presentation, console)?;
            render::diff(
                Pair { before: &flags.before, after: &flags.after },
                !flags.no_normalize,
                flags.fail_above,
                flags.reading.range(1)?,
                options,
            )
        }
        Some(Job::Latency(flags)) => latency::run(flags.options()?, console),
        Some(Job::Trace(flags)) => trace::run(flags.options()?, console),
        Some(Job::List(flags)) => list::run(flags.pattern.as_deref(), flags.pid, console),
        Some(Job::Dump(flags)) => dump::run(flags.options(console)),
        Some(Job::Print(flags)) => print::run(flags.options()?, console),
        Some(Job::Heap(flags)) => heap::run(flags.options(console)),
        Some(Job::Shdict(flags)) => shdict::run(flags.options(), console),
        Some(Job::Doctor { pid }) => doctor::run(*pid),
        Some(Job::Completions { shell }) => print(&manual::completions(*shell)),
        Some(Job::Man) => manual::page().and_then(|page| print(&page)),
    }
}
