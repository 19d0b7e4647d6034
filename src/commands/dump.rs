//! `profile dump`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::print_with;
use crate::arch::Processor;
use crate::capture::snapshot::ThreadReader;
use crate::inferior::Inferior;
use crate::inspect::dump::{Contents, Dump};
use crate::inspect::file_locks::FileLocks;
use crate::presenter::Presenter;
use crate::report;
use crate::runtime::{Loaded, SuspendedTask, TaskReader, Tasks};
use crate::session::inspection::{Source, ensure_is_there};
use crate::sink::{Output, OutputOptions};
use crate::stacks::StackOptions;
use crate::symbolize::{NameOptions, NamePlan};
use crate::warning::Warning;

pub struct Options {
    pub source: Source,
    pub with_tasks: bool,
    pub allows_bpf: bool,
    pub stacks: StackOptions,
    pub names: NameOptions,
    pub form: Form,
    pub presenter: Presenter,
}

pub enum Form {
    Text,
    Json,
    Graph { output: OutputOptions, by_thread: bool },
}

pub fn run(
    Options { source, with_tasks, allows_bpf, stacks, names, form, presenter }: Options,
) -> Result<ExitCode> {
    let console = &presenter.console;
    let outputs = if let Form::Graph { output, .. } = &form { Output::prepare(output)? } else { Vec::new() };
    let (inferior, told) = source.open(console)?;
    let (runtimes, mut warnings) = (Loaded::of(&inferior), Vec::new());
    let contents = source.read(&inferior, console, |pause| {
        let readers = TaskReaders::open(&inferior, &runtimes, &mut warnings);
        let of_tasks = readers.opened.iter().map(|(_, reader)| &**reader).collect();
        let threads =
            ThreadReader::new(&inferior, &runtimes, of_tasks).all_threads(pause, allows_bpf, &mut warnings);
        let mut tasks =
            if with_tasks { readers.suspended(!source.is_held_still(), &mut warnings) } else { Vec::new() };
        tasks.extend(parked_threads(&inferior, &runtimes, &mut warnings));
        Contents { file_locks: FileLocks::read_for(&threads), threads, tasks }
    })?;
    ensure!(!contents.threads.is_empty(), "process {} has ended", inferior.pid);
    let names = NamePlan {
        options: names,
        debug_dirs: inferior.debug_dirs.clone(),
        program: "/proc/self/exe".into(),
        progress: Arc::new(console.clone()),
    };
    let mut dump = Dump::of(&inferior, &runtimes, contents, stacks, &names)?;
    // Script frames get their names from the process.
    ensure_is_there(&inferior)?;
    warnings.append(&mut dump.warnings);
    warnings.extend(report::dump::shortcomings(&dump, &inferior, source.is_held_still()));
    if inferior.processor != Processor::default() && Loaded::would_be_in(&inferior) {
        warnings.push(
            Warning::new("script frames are not read from another processor's core")
                .remedy("run this on a machine of that kind"),
        );
    }
    let written = match form {
        Form::Text => print_with(|out| report::dump::write_text(&dump, &inferior, names.options.lines, out)),
        Form::Json => print_with(|out| {
            report::dump::write_json(&dump, &inferior, &[told, warnings.clone()].concat(), out)
        }),
        Form::Graph { by_thread, .. } => {
            let mut profile = report::dump::profile(&dump, &inferior, by_thread);
            profile.about.warnings = warnings.iter().map(Warning::to_string).collect();
            presenter.show(profile, &outputs).map(|()| ExitCode::SUCCESS)
        }
    };
    warnings.iter().for_each(|warning| console.note(warning));
    written
}

/// A language's own threads are shown without `--tasks`, since the user takes them for threads.
fn parked_threads(inferior: &Inferior, runtimes: &Loaded, warnings: &mut Vec<Warning>) -> Vec<SuspendedTask> {
    let mut parked = Vec::new();
    for (language, runtime) in runtimes.runtimes() {
        match runtime.parked_threads(inferior) {
            Ok(found) => parked.extend(found),
            Err(error) => warnings.push(
                Warning::new(format!(
                    "any {} threads that are on no native thread were not read",
                    language.language().name
                ))
                .because(error.to_string()),
            ),
        }
    }
    parked
}

/// The readers of a process's tasks, each with the name of its language.
#[derive(Default)]
struct TaskReaders<'a> {
    opened: Vec<(&'static str, Box<dyn TaskReader + 'a>)>,
    /// The languages that have no reader.
    unread: Vec<&'static str>,
}

impl<'a> TaskReaders<'a> {
    /// A failure is told even without `--tasks`, since threads may then lack their second stacks.
    fn open(inferior: &'a Inferior, runtimes: &'a Loaded, warnings: &mut Vec<Warning>) -> Self {
        let mut readers = Self::default();
        for (language, runtime) in runtimes.runtimes() {
            let name = language.language().name;
            match runtime.task_reader(inferior) {
                None => readers.unread.push(name),
                Some(Ok(reader)) => readers.opened.push((name, reader)),
                Some(Err(error)) => warnings.push(Warning::new(error.to_string())),
            }
        }
        readers
    }

    /// Says in `warnings` what was not read.
    fn suspended(&self, can_pause: bool, warnings: &mut Vec<Warning>) -> Vec<SuspendedTask> {
        let mut all = Tasks { lists: Vec::new(), unread: self.unread.clone() };
        let mut has_failed = false;
        for (name, reader) in &self.opened {
            match reader.suspended() {
                Ok(Tasks { lists, unread }) => {
                    all.lists.extend(lists);
                    all.unread.extend(unread);
                }
                Err(error) => {
                    has_failed = true;
                    warnings.push(
                        Warning::new(format!("{name}'s tasks are missing"))
                            .because(error.to_string().replace('\n', ". ")),
                    );
                }
            }
        }
        if !has_failed || !all.lists.is_empty() || !all.unread.is_empty() {
            warnings.extend(report::tasks::shortcomings(&all, can_pause));
        }
        all.lists.into_iter().flat_map(|list| list.found).collect()
    }
}
