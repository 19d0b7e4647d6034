//! `profile heap`.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::machine::priority::yield_to_target;
use crate::presenter::Presenter;
use crate::profile::{Profile, Unit};
use crate::report;
use crate::runtime::Loaded;
use crate::session::inspection::Source;
use crate::sink::{Output, OutputOptions};

pub struct Options {
    pub source: Source,
    pub presenter: Presenter,
    pub output: OutputOptions,
}

pub fn run(Options { source, presenter, output }: Options) -> Result<ExitCode> {
    let (console, outputs) = (&presenter.console, Output::prepare(&output)?);
    let (inferior, _) = source.open(console)?;
    let (runtimes, target) = (Loaded::of(&inferior), inferior.description());
    if !source.is_held_still() {
        yield_to_target();
    }
    let walk = |_: Option<&_>| {
        runtimes.runtimes().find_map(|(id, runtime)| Some((id.language().name, runtime.heap(&inferior)?)))
    };
    let (language, heap) = source.read(&inferior, console, walk)?.with_context(|| {
        format!("{target} has neither LuaJIT nor CPython for this processor\nFor other programs, profile --leaks shows who allocates what is kept.")
    })?;
    let heap = heap.with_context(|| format!("cannot read the {language} heap of {target}"))?;
    let (summary, warning) =
        (report::heap::summary(&heap), report::heap::on_change(&heap, source.is_held_still()));
    console.say(&summary);
    warning.iter().for_each(|warning| console.note(warning));
    let mut profile = Profile {
        title: format!("{language} heap by reference path"),
        subtitle: format!("{target}, {summary}"),
        quantity: Some("inuse_space".into()),
        ..Profile::new(Unit::Bytes, heap.paths)
    };
    (profile.about.target, profile.about.summary) = (target, vec![summary]);
    profile.about.warnings.extend(warning.map(|warning| warning.to_string()));
    presenter.show(profile, &outputs).map(|()| ExitCode::SUCCESS)
}
