//! The subcommands and their flags.

mod files;
mod inspecting;
mod presentation;
mod probing;
mod recording;
mod target;

use clap::{Parser, Subcommand};

pub use self::files::{DiffFlags, ReadFlags, RenderFlags};
use self::inspecting::{DumpFlags, HeapFlags, PrintFlags, ShdictFlags};
pub use self::presentation::PresentationFlags;
pub use self::probing::{EventSelection, LatencyFlags, ListFlags, SessionFlags, TraceFlags, WeightFlags};
pub use self::recording::{DiagnoseFlags, PeriodFlags, PushFlags, RecordFlags, TopFlags};
pub use self::target::TargetFlags;
use super::values;
use crate::units::Pid;

const ABOUT: &str = "Draws flame graphs of running programs, without stopping or rebuilding them";

const EXAMPLES: &str = "\
Examples:
  profile -p 1234 -t 5 > out.svg               where a process spends its CPU time
  profile -p 1234 --children -t 5 -o out.svg   a server with all of its workers
  profile --off-cpu -p 1234 -t 5 > out.svg     where it waits
  profile --leaks -p 1234 -t 60 > out.svg      who holds on to memory
  profile -o out.svg -- make -j8               a command, from start to end
  profile -p 1234 -t 60 -o report.html         when it was slow, with a timeline
  profile -p 1234 -f -- wrk http://localhost/  folded stacks, for as long as a load runs
  perf script | profile render > out.svg       another tool's stacks
  profile diff old.folded new.folded > d.svg   what grew, shrank, came and went
  profile latency event-loop -p 1234           how long an event loop is blocked
  profile diagnose -p 1234                     what is wrong, if you do not know where to look
  profile dump -p 1234                         why it hangs";

/// Shows the examples first.
const LAYOUT: &str = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

#[derive(Parser)]
#[command(
    name = "profile",
    version,
    about = ABOUT,
    before_help = EXAMPLES,
    help_template = LAYOUT,
    override_usage = "profile [OPTIONS] <-p PID | --name NAME | --cgroup PATH | -a | -- COMMAND...>\n       profile SUBCOMMAND ...",
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    subcommand_value_name = "SUBCOMMAND",
    max_term_width = 110
)]
pub struct Arguments {
    #[command(subcommand)]
    pub job: Option<Job>,
    #[command(flatten)]
    pub record: RecordFlags,
    #[command(flatten)]
    pub periods: PeriodFlags,
    /// Print only errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Messages")]
    pub quiet: bool,
    /// Also print why stacks were truncated, and where names are missing
    #[arg(short, long, global = true, help_heading = "Messages")]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Job {
    /// Watch for a few seconds, and name the likely causes of trouble
    #[command(help_template = LAYOUT, before_help = recording::DIAGNOSE_EXAMPLES)]
    Diagnose(Box<DiagnoseFlags>),
    /// Show the hottest functions, live
    #[command(help_template = LAYOUT, before_help = recording::TOP_EXAMPLES)]
    Top(Box<TopFlags>),
    /// Turn other tools' stacks, or ours, into any format
    #[command(help_template = LAYOUT, before_help = files::RENDER_EXAMPLES)]
    Render(Box<RenderFlags>),
    /// Show what grew, shrank, came and went between two profiles
    #[command(help_template = LAYOUT, before_help = files::DIFF_EXAMPLES)]
    Diff(Box<DiffFlags>),
    /// Print a histogram of how long something takes
    #[command(help_template = LAYOUT, before_help = probing::LATENCY_EXAMPLES)]
    Latency(Box<LatencyFlags>),
    /// Print, count or histogram events
    #[command(help_template = LAYOUT, before_help = probing::TRACE_EXAMPLES)]
    Trace(Box<TraceFlags>),
    /// List the events and probes, here or in a process
    #[command(help_template = LAYOUT, before_help = probing::LIST_EXAMPLES)]
    List(ListFlags),
    /// Show every thread's stack now, or in a core, and any deadlock
    #[command(help_template = LAYOUT, before_help = inspecting::DUMP_EXAMPLES)]
    Dump(Box<DumpFlags>),
    /// Print global variables, by their names and types
    #[command(help_template = LAYOUT, before_help = inspecting::PRINT_EXAMPLES)]
    Print(PrintFlags),
    /// Show who holds the memory of LuaJIT or Python
    #[command(help_template = LAYOUT, before_help = inspecting::HEAP_EXAMPLES)]
    Heap(Box<HeapFlags>),
    /// Read the shared dictionaries of nginx's Lua module
    #[command(help_template = LAYOUT, before_help = inspecting::SHDICT_EXAMPLES)]
    Shdict(ShdictFlags),
    /// Say what works on this machine, and how to get the rest
    Doctor {
        /// Also check the symbols and unwind tables of each file that this process has mapped
        #[arg(short, long, value_parser = values::pid)]
        pid: Option<Pid>,
    },
    /// Print a script that makes a shell complete the flags
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

pub fn examples() -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().skip(1).map(str::trim)
}
