//! One recording, from its flags to its exit status.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::args::Arguments;
use super::bad_usage;
use super::console::Console;
use super::output::Output;
use super::signals::Signals;
use crate::capture::{self, CapturePlan, Reason};
use crate::measure::selection::WaitSelection;
use crate::profile::Profile;
use crate::record::{Mode, RecordPlan, Recording, Session, WaitPlan};
use crate::report::{histogram, summary};
use crate::symbolize::{NameOptions, NamePlan, Patience};
use crate::target::Target;
use crate::target::launch::{HeldCommand, RunningCommand};
use crate::target::machine::{Machine, raise_open_file_limit};
use crate::text::{duration, shortened};
use crate::units::{Hertz, Weight};

/// The person at the terminal.
struct User {
    console: Console,
    signals: Signals,
}

impl Patience for User {
    fn show_progress(&self, activity: &str) {
        self.console.show_activity(activity);
    }

    fn has_run_out(&self) -> bool {
        self.signals.asked_to_hurry()
    }
}

pub fn run(arguments: &Arguments, console: &Console) -> Result<ExitCode> {
    let (flags, time) = (&arguments.target, arguments.sampling.time);
    let selection = flags.selection();
    if selection.is_none() && flags.command.is_empty() {
        return Err(bad_usage("no target: give -p PID, --name NAME, --cgroup PATH, -a, or -- COMMAND"));
    }
    let waits = &arguments.waits;
    if waits.min.zip(waits.max).is_some_and(|(min, max)| min > max) {
        return Err(bad_usage("--min is above --max, which leaves nothing"));
    }
    let outputs = if waits.distr && arguments.output.is_unset() {
        Vec::new()
    } else {
        Output::prepare(&arguments.output)?
    };
    raise_open_file_limit();
    let selected = selection
        .map(|selection| Target::select(&selection, flags.children, !flags.no_inherit))
        .transpose()?;
    // Before we catch signals, so that the command gets them as we were given them.
    let takes_stdout = waits.distr || outputs.iter().any(Output::is_stdout);
    let held =
        (!flags.command.is_empty()).then(|| HeldCommand::fork(&flags.command, takes_stdout)).transpose()?;
    let user = Arc::new(User {
        console: console.clone(),
        signals: Signals::catch().context("cannot catch signals")?,
    });
    let launched =
        || held.as_ref().map(|held| Target::launched(held.pid(), held.description(), !flags.no_inherit));
    let mut target = selected.or_else(launched).context("no target")?;

    let plan = record_plan(arguments, user.clone());
    let source = capture::open(&target.scope, &capture_plan(arguments, &plan), &mut target.notes)?;
    let report = source.report();
    ensure!(
        report.sees_kernel || plan.user_frames,
        "-k needs the right to see the kernel\nRun with sudo, or leave out -k."
    );
    target.notes.iter().for_each(|note| console.note(note));
    let mut session = Session::start(source, &target.scope, &plan)?;
    let until = match (time, &held) {
        (Some(time), _) => format!("for {}", duration(time)),
        (None, Some(_)) => "until the command ends".into(),
        (None, None) => "until Ctrl-C".into(),
    };
    console.say(&format!("recording {} {until}", shortened(&target.description, 100)));
    let mut command = held.map(HeldCommand::release).transpose()?;
    // A bar would be drawn over by a command's own output.
    if command.is_none() || time.is_some() {
        console.start_progress(time);
    }
    loop {
        let left = time.map_or(Duration::MAX, |time| time.saturating_sub(session.elapsed()));
        if left.is_zero()
            || user.signals.asked_to_stop()
            || command.as_ref().is_some_and(RunningCommand::has_exited)
            || target.has_ended()
        {
            break;
        }
        session.advance(user.signals.alarm(), left);
        console.show_progress(session.elapsed(), || summary::total(plan.mode, session.weight_so_far()));
    }
    let stopped = session.stop();
    let status = command.as_mut().and_then(|command| command.finish(time_to_react(&user.signals)));
    user.signals.recording_has_stopped();
    let recording = stopped.finish();
    console.end_progress();
    let histogram =
        waits.distr.then(|| histogram::text("Off-CPU time distribution", &recording.wait_lengths));
    user.signals.let_signals_kill_soon();
    let status = deliver(recording, &target, &outputs, console, status);
    match histogram {
        Some(text) if outputs.iter().any(Output::is_stdout) => console.tell(text.trim_end()),
        Some(text) => io::stdout().write_all(text.as_bytes()).context("cannot write the histogram")?,
        None => {}
    }
    Ok(status)
}

/// A Ctrl-C goes to the command too, which then ends in its own way.
fn time_to_react(signals: &Signals) -> Duration {
    if signals.asked_to_stop() { Duration::from_millis(200) } else { Duration::ZERO }
}

fn record_plan(arguments: &Arguments, user: Arc<User>) -> RecordPlan {
    let frames = &arguments.frames;
    let waits = &arguments.waits;
    RecordPlan {
        mode: match (waits.off_cpu, waits.wall) {
            (true, _) => Mode::OffCpu,
            (_, true) => Mode::Wall,
            _ => Mode::OnCpu,
        },
        waits: WaitPlan {
            selection: WaitSelection {
                reasons: waits.state.clone(),
                shortest: waits.min,
                longest: waits.max,
            },
            hide_idle: waits.hide_idle,
            wakers: waits.wakers,
            lengths: waits.distr,
        },
        call_graph: arguments.sampling.call_graph,
        user_frames: frames.user || !frames.kernel,
        kernel_frames: frames.kernel || !frames.user,
        thread_names: frames.threads,
        pids: frames.pids,
        names: NamePlan {
            options: NameOptions { inlined: !frames.no_inline, lines: frames.lines },
            debug_dirs: frames.debug_dir.as_slice().into(),
            program: "/proc/self/exe".into(),
            patience: user,
        },
        cpus: Machine::this().online_cpus().len(),
    }
}

fn capture_plan(arguments: &Arguments, plan: &RecordPlan) -> CapturePlan {
    let (sampling, reasons) = (&arguments.sampling, &plan.waits.selection.reasons);
    CapturePlan {
        rate: sampling.rate.unwrap_or(Hertz::new(if arguments.target.all { 99 } else { 999 })),
        samples_cpu: plan.mode != Mode::OffCpu,
        times_waits: plan.mode != Mode::OnCpu,
        finds_wakers: plan.waits.wakers,
        needs_disk_state: reasons.contains(&Reason::Disk) && !reasons.contains(&Reason::Sleep),
        copy_user_stacks: plan.user_frames,
        stack_size: sampling.stack_size,
        allow_bpf: !sampling.no_bpf,
    }
}

fn deliver(
    recording: Recording,
    target: &Target,
    outputs: &[Output],
    console: &Console,
    status: Option<ExitStatus>,
) -> ExitCode {
    let status =
        status.map_or(0, |status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8);
    recording.notes.iter().for_each(|note| console.note(note));
    if recording.stacks.total() == Weight::ZERO {
        console.error(&anyhow!(summary::why_empty(&recording)));
        return status.max(1).into();
    }
    summary::lines(&recording, console.verbose).iter().for_each(|line| console.say(line));
    let (title, subtitle) = (summary::title(&recording), summary::subtitle(&recording, &target.description));
    let profile = Profile { title, subtitle, unit: recording.mode.unit(), stacks: recording.stacks };
    let errors: Vec<_> = outputs.iter().filter_map(|output| output.write(&profile, console).err()).collect();
    errors.iter().for_each(|error| console.error(error));
    if errors.is_empty() { status.into() } else { ExitCode::FAILURE }
}
