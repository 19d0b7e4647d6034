//! `profile diagnose`.

mod faults;
mod snapshots;
mod tasks;
mod wait_reasons;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, ensure};

use self::faults::PageFaults;
use self::snapshots::Snapshots;
use super::print;
use crate::analysis::diagnose::{Diagnose, Forks};
use crate::capture::Backend;
use crate::diagnosis::activity::Activity;
use crate::diagnosis::evidence::{ActivityTime, Program, total};
use crate::diagnosis::{self, Kind};
use crate::format::Document;
use crate::format::json::json_line;
use crate::meters::vitals::{Vitals, VitalsMeter};
use crate::presenter::Presenter;
use crate::procfs::Stat;
use crate::profile::role::RuntimeWork;
use crate::report::cost::Cost;
use crate::report::findings::{self, Diagnosis, Suggestions};
use crate::rows::Rows;
use crate::session::{Session, SessionOptions};
use crate::sink::{Output, OutputOptions};
use crate::units::Pid;

pub struct Options {
    pub session: SessionOptions,
    pub as_json: bool,
    pub output: OutputOptions,
    pub presenter: Presenter,
}

pub fn run(Options { mut session, as_json, output, presenter }: Options) -> Result<ExitCode> {
    let console = &presenter.console;
    let outputs = if output.paths.is_empty() { Vec::new() } else { Output::prepare(&output)? };
    (session.record.keeps_time, session.record.stacks.locates_code) = (true, true);
    let record = session.record.clone();
    let command = if session.selection.is_none() { session.command.clone() } else { Vec::new() };
    let (mut session, recorder) = Session::start(session, Box::new(Diagnose::default()), true, console)?;
    let faults = PageFaults::start(session.target.scope.clone(), &record, session.names.clone())?;
    let (about, mut meter, mut forks) = (session.about(), VitalsMeter::default(), Forks::default());
    // On a busy machine, the time may be up before the first round.
    let mut unjudged_waits = BTreeMap::from_iter(wait_reasons::unjudged(&recorder));
    let period = session.record_and_keep_command(recorder, true, |recorder, left| {
        console.show_progress(recorder.elapsed(), || "watching".into());
        meter.read_if_due(recorder.elapsed(), recorder.living());
        // A process may have ended by the time that it is judged, so its runtimes are asked now.
        unjudged_waits.extend(wait_reasons::unjudged(recorder));
        forks = recorder.analysis().forks;
        Ok(Some(left))
    })?;
    let (faults, vitals) = (faults.finish(), meter.finish());
    let recording = period.finish();
    console.end_progress();
    session.user.signals.writing_has_begun();
    recording.warnings.iter().for_each(|warning| console.note(warning));

    let mut programs = Program::all_in(&recording.rows);
    ensure!(
        !programs.is_empty(),
        "no thread of the target was seen\nWatch for longer, or choose a target that goes on running."
    );
    add_counts(&mut programs, &vitals, forks);
    let snapshots = Snapshots { stacks: record.stacks, names: &session.names, allows_bpf: record.allows_bpf };
    for program in &mut programs {
        program.unjudged_waits = program.processes.keys().find_map(|pid| unjudged_waits.get(pid).copied());
        snapshots.add_to(program);
    }
    session.end_command();
    let (mut found, mut unseen) = (diagnosis::findings(&programs), findings::unseen(&recording, &programs));
    match faults {
        Ok(named) if found.iter().any(|one| one.kind == Kind::MemoryGrowth) => {
            add_page_faults(&mut programs, &named());
            found = diagnosis::findings(&programs);
        }
        Ok(_) => {}
        Err(error) => unseen
            .push(format!("who touches new pages: {}", error.to_string().lines().next().unwrap_or_default())),
    }
    found.iter_mut().for_each(|one| one.processes.retain(|&pid| Stat::of_process(pid).is_some()));

    let suggestions = Suggestions { command, has_bpf: recording.measurement.capture.backend == Backend::Bpf };
    let is_of_many = session.target.scope.processes().is_none();
    let diagnosis = Diagnosis::new(found, &programs, is_of_many, unseen, &suggestions);
    console.say(&Cost::of(&recording.measurement).line());
    let printed = print(if as_json { json_line(&diagnosis.json()) } else { diagnosis.text() }.as_bytes());
    if !outputs.is_empty() {
        let mut profile = presenter.profile(presenter.recording(recording, &about));
        profile.about.findings = diagnosis.for_report();
        presenter.write(Document::Profile(&profile), &outputs)?;
    }
    printed.map(|_| session.status().into())
}

fn add_counts(programs: &mut [Program], vitals: &BTreeMap<Pid, Vitals>, forks: Forks) {
    for program in &mut *programs {
        program.vitals =
            program.processes.keys().filter_map(|pid| Some((*pid, vitals.get(pid)?.clone()))).collect();
    }
    // A fork is not told by its parent, so all go to the program that spends the most on them.
    let spawning = |program: &&mut Program| {
        (total(program.times_where(|one| one.runtime_work == Some(RuntimeWork::Spawning))), program.running())
    };
    programs.iter_mut().max_by_key(spawning).into_iter().for_each(|parent| parent.forks = forks);
}

fn add_page_faults(programs: &mut [Program], faults: &Rows) {
    for (_, row, weight) in faults.iter() {
        if let Some(program) = programs.iter_mut().find(|program| Some(&program.name) == row.process()) {
            program.page_faults.push(ActivityTime::of(Rc::new(Activity::of_row(faults, row)), weight));
        }
    }
}
