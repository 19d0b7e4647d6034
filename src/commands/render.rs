//! `profile render` and `profile diff`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::format::read::comparable::with_stable_names;
use crate::format::read::{self, ReadOptions, Sink};
use crate::format::{Document, Format};
use crate::presenter::{Presenter, check_something_is_left};
use crate::profile::{
    Comparison, FrameKind, Pair, Profile, Unit, only_scripts, with_roots_as_tasks, without_scripts,
};
use crate::report::Console;
use crate::report::window::is_a_level;
use crate::sink::{Output, OutputOptions};
use crate::stacks::Level;
use crate::text::{percent, printable_path, shortened};
use crate::units::Weight;
use crate::warning::bad_usage;

const STANDARD_INPUT: &str = "-";
const NO_WEIGHT: &str = "all the weights are zero\nCheck that the tool which wrote them recorded something.";

/// What `render` and `diff` have in common.
pub struct Options {
    pub read: ReadOptions,
    /// The weights are multiplied by this.
    pub factor: f64,
    pub level: Level,
    pub presenter: Presenter,
    pub output: OutputOptions,
}

impl Options {
    fn profile_of(&self, mut sink: Sink, decimals: u32) -> Result<Profile> {
        let why_weightless = sink.why_weightless.take().unwrap_or(NO_WEIGHT.into());
        let mut profile = sink.into_profile(self.factor, decimals)?;
        ensure!(profile.stacks.total() > Weight::ZERO, why_weightless);
        let shown = match self.level {
            Level::Both => return Ok(profile),
            Level::Native => without_scripts(&profile.stacks),
            Level::Script => {
                ensure!(
                    profile.stacks.frames().iter().any(|frame| frame.kind() == FrameKind::Jit),
                    "no frame is marked as a script's\nLeave out --frames script."
                );
                profile.replace_stacks(with_roots_as_tasks(&profile.stacks));
                only_scripts(&profile.stacks)
            }
        };
        profile.replace_stacks(shown);
        Ok(profile)
    }
}

pub fn render(paths: &[PathBuf], options: Options) -> Result<ExitCode> {
    let (outputs, Options { factor, presenter, .. }) = (outputs(&options.output)?, &options);
    let (console, is_chart) = (&presenter.console, options.read.keeps_order);
    if paths.is_empty() && io::stdin().is_terminal() {
        return Err(bad_usage("no input: name a file, or pipe stacks in"));
    }
    if is_chart && !outputs.iter().any(|output| output.format == Format::Svg) {
        return Err(bad_usage("--flamechart is only for SVG"));
    }
    let paths = if paths.is_empty() { &[PathBuf::from(STANDARD_INPUT)] } else { paths };
    let mut files = Files::new(&options);
    files.may_be_empty = paths.len() > 1;
    let mut merged = files.read(&paths[0])?;
    if let Some(before) = merged.before.take().filter(|_| paths.len() == 1) {
        console.note(
            "each line has two counts, so they are compared; --counts 1 takes the first for part of a name",
        );
        let sinks = Pair { before: *before, after: merged };
        compare(sinks, files.unit(), name(&paths[0]), false, &options, &outputs)?;
        return Ok(ExitCode::SUCCESS);
    }
    for path in &paths[1..] {
        merged.merge(files.read(path)?)?;
    }
    ensure!(
        paths.len() == 1 || !files.has_comparison,
        "a file with two counts on each line cannot be merged"
    );
    if paths.len() > 1 && is_a_level(merged.quantity.as_deref()) {
        console.note("each file has all that was held at its end, so periods of one process count a block more than once; draw the last alone");
    }
    merged.unit = presenter.unit.clone().unwrap_or(files.unit());
    let (decimals, shows_lines) = (decimals(&[&merged], *factor, console), merged.shows_lines);
    let mut profile = options.profile_of(merged, decimals)?;
    if is_chart {
        profile.title = "Flame chart".into();
    }
    let mut presenter = presenter.clone();
    presenter.style.lines |= shows_lines;
    let profile = presenter.profile(profile);
    check_something_is_left(profile.stacks.total())?;
    // The process is about to end, and freeing a million names takes a while.
    let profile = ManuallyDrop::new(profile);
    presenter.write(Document::Profile(&profile), &outputs).map(|()| ExitCode::SUCCESS)
}

/// `fail_above` is in points of percent. With `range_after`, the range in the options is that of the first file alone.
pub fn diff(
    paths: Pair<&Path>,
    is_normalised: bool,
    fail_above: Option<f64>,
    range_after: Option<Range<Duration>>,
    options: Options,
) -> Result<ExitCode> {
    let outputs = outputs(&options.output)?;
    if [paths.before, paths.after] == [Path::new(STANDARD_INPUT); 2] {
        return Err(bad_usage("only one of the two can be standard input"));
    }
    let mut files = Files::new(&options);
    files.options.memory = files.options.memory.part(Comparison::SHARE_OF_EACH);
    let before = files.read(paths.before)?;
    files.options.range = range_after.or(files.options.range);
    let sinks = Pair { before, after: files.read(paths.after)? };
    ensure!(
        !files.has_comparison,
        "a file with two counts on each line is a comparison already\nUse profile render."
    );
    let subtitle = format!("from {} to {}", name(paths.before), name(paths.after));
    let both = compare(sinks, files.unit(), subtitle, is_normalised, &options, &outputs)?;
    if let Some((limit, (frame, change))) = fail_above.zip(both.worst_growth())
        && 100.0 * change.growth() > limit + 1e-9
    {
        bail!(
            "{} grew by {:.2} points, from {} to {}, which is more than --fail-above {limit}",
            frame.name,
            100.0 * change.growth(),
            percent(change.shares.before),
            percent(change.shares.after)
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn outputs(options: &OutputOptions) -> Result<Vec<Output>> {
    let mut outputs = Output::prepare(options)?;
    outputs.iter_mut().for_each(|output| output.is_precious = false);
    Ok(outputs)
}

fn compare(
    sinks: Pair<Sink>,
    unit: Unit,
    subtitle: String,
    is_normalised: bool,
    options @ Options { factor, presenter, .. }: &Options,
    outputs: &[Output],
) -> Result<Comparison> {
    if !outputs.iter().all(|output| output.format.shows_comparisons()) {
        return Err(bad_usage("a comparison can be written as svg, folded or text"));
    }
    let decimals = decimals(&[&sinks.before, &sinks.after], *factor, &presenter.console);
    let observations = sinks
        .before
        .observations(&unit)
        .zip(sinks.after.observations(&unit))
        .map(|(before, after)| Pair { before, after });
    let profiles = sinks.map(|mut sink| {
        sink.unit = presenter.unit.clone().unwrap_or(unit.clone());
        options.profile_of(sink, decimals)
    });
    let (before, after) = (profiles.before?, profiles.after?);
    let stacks = Pair { before: before.stacks, after: after.stacks }.map(with_stable_names);
    let both =
        Comparison { observations, ..presenter.comparison(after.unit, stacks, subtitle, is_normalised) };
    check_something_is_left(both.stacks.before.total() + both.stacks.after.total())?;
    presenter.write(Document::Comparison(&both), outputs).map(|()| both)
}

fn decimals(sinks: &[&Sink], factor: f64, console: &Console) -> u32 {
    let decimals = sinks.iter().map(|sink| sink.decimals_needed(factor)).max().unwrap_or(0);
    if decimals > 0 {
        console.note(format!("the weights have fractions, so all are multiplied by {}", 10u64.pow(decimals)));
    }
    decimals
}

fn name(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        "standard input".into()
    } else {
        shortened(&printable_path(path), 200)
    }
}

/// Reads files that have to agree on their unit.
struct Files<'a> {
    options: ReadOptions,
    console: &'a Console,
    countname: Option<Unit>,
    first_with_unit: Option<(String, Unit)>,
    first_with_quantity: Option<(String, String)>,
    period: Option<Duration>,
    has_comparison: bool,
    /// One among several may have nothing in it.
    may_be_empty: bool,
}

impl<'a> Files<'a> {
    fn new(Options { read, presenter, .. }: &'a Options) -> Self {
        Self {
            options: read.clone(),
            console: &presenter.console,
            countname: presenter.unit.clone(),
            first_with_unit: None,
            has_comparison: false,
            first_with_quantity: None,
            period: None,
            may_be_empty: false,
        }
    }

    fn read(&mut self, path: &Path) -> Result<Sink> {
        let name = name(path);
        let sink = if path == Path::new(STANDARD_INPUT) {
            read::read(io::stdin().lock(), &self.options)
        } else {
            let file = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
            read::read(
                file.map_err(|error| anyhow!("cannot open {name}: {error}\nCheck its name."))?,
                &self.options,
            )
        };
        if self.may_be_empty && sink.as_ref().is_err_and(|error| error.is::<read::Empty>()) {
            self.console.note(format!("{name} is empty"));
            return Ok(Sink::new(self.options.keeps_order, self.options.memory));
        }
        let sink = sink.with_context(|| format!("cannot read {name}"))?;
        if let Some(quantity) = &sink.quantity {
            let (first, known) =
                self.first_with_quantity.get_or_insert_with(|| (name.clone(), quantity.clone()));
            ensure!(
                known == quantity,
                "{first} measures {known}, and {name} measures {quantity}\nRender them one at a time."
            );
        }
        if sink.unit == Unit::Samples
            && sink.timing.period.is_some_and(|period| *self.period.get_or_insert(period) != period)
        {
            self.console
                .note(format!("{name} was sampled at another rate, so its samples are not worth the same"));
        }
        sink.notes.iter().for_each(|note| self.console.note(format!("{name}: {note}")));
        self.has_comparison |= sink.before.is_some();
        let unit = self.countname.clone().filter(|_| sink.unit == Unit::Unknown).unwrap_or(sink.unit.clone());
        match &self.first_with_unit {
            Some((first, known)) => ensure!(
                known.shared_with(&unit).is_some(),
                "{first} is in {}, and {name} is in {}\nRender them one at a time.",
                known.name(),
                unit.name()
            ),
            None => self.first_with_unit = (unit != Unit::Unknown).then_some((name, unit)),
        }
        Ok(sink)
    }

    fn unit(&self) -> Unit {
        self.first_with_unit.as_ref().map_or(Unit::Unknown, |(_, unit)| unit.clone())
    }
}
