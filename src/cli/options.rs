//! From flags to the options of the commands.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::args::{
    DiagnoseFlags, PeriodFlags, PresentationFlags, PushFlags, ReadFlags, RecordFlags, SessionFlags,
    TargetFlags, TopFlags,
};
use super::modes;
use crate::analysis::slow_watch::SlowWatch;
use crate::commands::{diagnose, record, render, top};
use crate::format::Style;
use crate::format::read::ReadOptions;
use crate::periods::flight::FlightOptions;
use crate::periods::trigger::Trigger;
use crate::presenter::Presenter;
use crate::probe::ProbePlan;
use crate::process::TaskNaming;
use crate::profile::View;
use crate::recorder::RecordOptions;
use crate::report::Console;
use crate::scope::Selection;
use crate::session::SessionOptions;
use crate::sink::OutputOptions;
use crate::sink::push::{Client, Credentials, LONGEST_PERIOD, Labels, PushOptions, Pyroscope, Scheme};
use crate::stacks::{Level, StackOptions};
use crate::symbolize::NameOptions;
use crate::units::Hertz;
use crate::warning::bad_usage;

impl TargetFlags {
    fn session(
        &self,
        time: Option<Duration>,
        level: Level,
        lines: bool,
        debug_dirs: &[PathBuf],
    ) -> Result<SessionOptions> {
        let selection = (!self.pid.is_empty())
            .then(|| Selection::Pids(self.pid.clone()))
            .or(self.name.clone().map(Selection::Name))
            .or(self.cgroup.clone().map(Selection::Cgroup))
            .or(self.all.then_some(Selection::Machine));
        if selection.is_none() && self.command.is_empty() {
            return Err(bad_usage("no target: give -p PID, --name NAME, --cgroup PATH, -a, or -- COMMAND"));
        }
        let stacks = StackOptions { level, script_lines: lines, ..StackOptions::default() };
        Ok(SessionOptions {
            selection,
            with_descendants: self.children,
            follows_children: !self.no_inherit,
            command: self.command.clone(),
            run_as: self.run_as.clone(),
            silences_command: false,
            time,
            record: RecordOptions { stacks, ..RecordOptions::default() },
            names: NameOptions { inlined: true, lines },
            debug_dirs: debug_dirs.into(),
        })
    }
}

impl SessionFlags {
    pub fn options(&self) -> Result<SessionOptions> {
        self.target.session(self.time, self.level, self.lines, &self.debug_dir)
    }
}

impl DiagnoseFlags {
    pub fn options(&self, console: &Console) -> Result<diagnose::Options> {
        let mut session = self.target.session(Some(self.time), Level::Both, false, &self.debug_dir)?;
        (session.record.rate, session.record.allows_bpf) =
            (Hertz::new(if self.target.all { 99 } else { 199 }), !self.no_bpf);
        let (view, style) = (View::default(), Style::default());
        Ok(diagnose::Options {
            session,
            as_json: self.json,
            output: OutputOptions { paths: self.output.clone(), format: None },
            presenter: Presenter {
                view,
                style,
                title: None,
                subtitle: None,
                unit: None,
                console: console.clone(),
            },
        })
    }
}

impl RecordFlags {
    pub fn options(&self, console: &Console) -> Result<record::Options> {
        let Self { target, sampling, frames, presentation, .. } = self;
        let presenter = presentation.presenter(console);
        let mut session =
            target.session(sampling.time, frames.level, presenter.style.lines, &frames.debug_dir)?;
        let (mode, record) = (modes::chosen(self)?, &mut session.record);
        // A clock's period is in nanoseconds.
        let period =
            mode.needs().counter.filter(|(counter, _)| counter.is_a_clock()).and_then(|(_, period)| period);
        let by_period = period.map(|nanos| Hertz::new((1_000_000_000 / nanos) as u32));
        let for_all = (target.all && self.weights.during.is_none()).then_some(Hertz::new(99));
        record.rate = sampling.rate.or(by_period).or(for_all).unwrap_or(record.rate);
        record.stack_size = sampling.stack_size;
        record.allows_bpf = !sampling.no_bpf;
        record.naming = TaskNaming { threads: frames.threads, pids: frames.pids, cgroups: false };
        record.stacks.call_graph = sampling.call_graph;
        record.stacks.without_user_frames = frames.kernel && !frames.user;
        record.stacks.without_kernel_frames = frames.user && !frames.kernel;
        session.names.inlined = !frames.no_inline;
        Ok(record::Options {
            session,
            mode,
            presenter,
            output: presentation.output(),
            every: None,
            push: None,
            flight: None,
        })
    }
}

impl PeriodFlags {
    pub fn options(&self, record: &RecordFlags, console: &Console) -> Result<record::Options> {
        const USUAL_LAST: Duration = Duration::from_secs(10);
        const USUAL_MAX_TRIGGERS: u32 = 10;
        let mut options =
            record::Options { every: self.every, push: self.push.options()?, ..record.options(console)? };
        if options.push.is_some() && self.every > Some(LONGEST_PERIOD) {
            return Err(bad_usage("a store refuses old profiles, so with --push give --every at most 30m"));
        }
        for trigger in &self.trigger {
            let Trigger::Span(span, limit) = trigger else { continue };
            if options.mode.needs().probes.is_some() {
                return Err(bad_usage(
                    "only one span can be a trigger, and only beside CPU time, waits or a counter",
                ));
            }
            let probes = ProbePlan { watches: vec![span.clone()], ..ProbePlan::default() };
            options.mode = Box::new(SlowWatch::new(options.mode, probes, &span.to_string(), *limit));
        }
        let last = self.last.or((!self.trigger.is_empty()).then_some(USUAL_LAST));
        options.flight = last.map(|last| FlightOptions {
            last,
            triggers: self.trigger.clone(),
            rest: self.rearm_after.unwrap_or(last),
            max_firings: self.max_triggers.unwrap_or(USUAL_MAX_TRIGGERS),
        });
        Ok(options)
    }
}

impl PushFlags {
    fn options(&self) -> Result<Option<PushOptions>> {
        let Some(url) = &self.push else { return Ok(None) };
        let files = [(Scheme::Basic, &self.basic_auth_file), (Scheme::Bearer, &self.bearer_token_file)];
        let file = files.into_iter().find_map(|(scheme, path)| Some((scheme, path.as_deref()?)));
        let (labels, credentials) = (Labels::parse(&self.label)?, Credentials::find(file)?);
        let client =
            Client::new(&Pyroscope, url, self.tenant.as_deref(), self.ca_file.as_deref(), credentials)?;
        Ok(Some(PushOptions { client, labels }))
    }
}

impl TopFlags {
    pub fn options(&self, console: &Console) -> Result<top::Options> {
        let last = self.last.unwrap_or(self.every * 3);
        Ok(top::Options { record: self.record.options(console)?, interval: self.every, last })
    }
}

impl ReadFlags {
    /// A flag that is given once holds for every file.
    pub fn range(&self, file: usize) -> Result<Option<Range<Duration>>> {
        let [from, to] = [&self.from, &self.to].map(|times| times.get(file).or(times.first()).copied());
        match from.unwrap_or_default()..to.unwrap_or(Duration::MAX) {
            range if range.is_empty() => Err(bad_usage("--from has to be earlier than --to")),
            range => Ok(from.or(to).map(|_| range)),
        }
    }

    pub fn options(
        &self,
        keeps_order: bool,
        max_ranges: usize,
        presentation: &PresentationFlags,
        console: &Console,
    ) -> Result<render::Options> {
        if self.from.len().max(self.to.len()) > max_ranges {
            return Err(bad_usage("--from and --to go once, or with diff once for each file"));
        }
        let mut presenter = presentation.presenter(console);
        presenter.style.memory = self.max_memory;
        let has_two_counts = self.counts.map(|counts| counts == 2);
        let read = ReadOptions {
            weight: self.weight.clone(),
            has_two_counts,
            keeps_order,
            memory: self.max_memory,
            range: self.range(0)?,
        };
        Ok(render::Options {
            read,
            factor: self.factor,
            level: self.level,
            presenter,
            output: presentation.output(),
        })
    }
}
