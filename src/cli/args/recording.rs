//! The flags of a recording.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::{PresentationFlags, TargetFlags, WeightFlags};
use crate::capture::Reason;
use crate::cli::values;
use crate::periods::trigger::Trigger;
use crate::stacks::Level;
use crate::units::{Bytes, Hertz};
use crate::unwind::CallGraph;

#[derive(Args)]
#[command(group(ArgGroup::new("mode").args(["off_cpu", "wall", "locks", "kernel_locks", "event", "alloc", "leaks", "io", "io_time", "during"])))]
#[command(group(ArgGroup::new("with_waits").args(["off_cpu", "wall", "locks", "during"])))]
pub struct RecordFlags {
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    pub waits: WaitFlags,
    #[command(flatten)]
    pub weights: WeightFlags,
    #[command(flatten)]
    pub sampling: SamplingFlags,
    #[command(flatten)]
    pub frames: FrameFlags,
    #[command(flatten)]
    pub presentation: PresentationFlags,
}

/// These cut a recording into periods.
#[derive(Args)]
#[command(next_help_heading = "Long recordings")]
#[command(group(ArgGroup::new("destination").args(["output", "push"]).multiple(true)))]
pub struct PeriodFlags {
    /// Write or push each period; -o then needs a time pattern, such as cpu-%H%M%S.pb.gz
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    #[arg(requires = "destination", conflicts_with_all = ["distr", "last", "trigger"])]
    pub every: Option<Duration>,
    /// Keep only the most recent samples [default with --trigger: 10s]
    #[arg(long, value_name = "DURATION", value_parser = values::period, conflicts_with_all = ["distr", "leaks"])]
    pub last: Option<Duration>,
    /// Wait for 'cpu>80%', 'rss>2G', 'SPAN>200ms' or SIGUSR1, and then write what led up to it; may be repeated
    #[arg(long, value_name = "CONDITION", value_parser = values::trigger, conflicts_with = "distr")]
    pub trigger: Vec<Trigger>,
    /// With a time pattern in -o, the pause before the trigger can fire again [default: that of --last]
    #[arg(long, value_name = "DURATION", value_parser = values::period, requires = "trigger")]
    pub rearm_after: Option<Duration>,
    /// With a time pattern in -o, stop once the trigger has fired this often [default: 10]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..), requires = "trigger")]
    pub max_triggers: Option<u32>,
    #[command(flatten)]
    pub push: PushFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Pushing to Pyroscope")]
pub struct PushFlags {
    /// Send each period of --every to the store at this address
    #[arg(long, value_name = "URL", requires = "every", conflicts_with_all = ["distr", "last", "trigger"])]
    pub push: Option<String>,
    /// Add a label to each series, or set one such as service_name; may be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "push")]
    pub label: Vec<String>,
    /// Send this id as X-Scope-OrgID
    #[arg(long, value_name = "ID", requires = "push")]
    pub tenant: Option<String>,
    /// Read USER:PASSWORD from this file [default: $PROFILE_BASIC_AUTH has it]
    #[arg(long, value_name = "FILE", requires = "push", conflicts_with = "bearer_token_file")]
    pub basic_auth_file: Option<PathBuf>,
    /// Read a bearer token from this file [default: $PROFILE_BEARER_TOKEN has it]
    #[arg(long, value_name = "FILE", requires = "push")]
    pub bearer_token_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file, and not the system's
    #[arg(long, value_name = "FILE", requires = "push")]
    pub ca_file: Option<PathBuf>,
}

pub const DIAGNOSE_EXAMPLES: &str = "\
Examples:
  profile diagnose -p 1234
  profile diagnose --name nginx -t 30 -o report.html
  profile diagnose -a --json";

#[derive(Args)]
pub struct DiagnoseFlags {
    /// How long to watch: 5, 2.5, 2m
    #[arg(short, long, value_name = "DURATION", value_parser = values::recording_time, default_value = "10")]
    pub time: Duration,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Write the recording too; a report in .html has the findings above its timeline
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    /// Use plain capture even where BPF is allowed
    #[arg(long)]
    pub no_bpf: bool,
    /// Look for debug files here too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = values::directory)]
    pub debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub target: TargetFlags,
}

pub const TOP_EXAMPLES: &str = "\
Examples:
  profile top -p 1234
  profile top --off-cpu --hide-idle -p 1234 --children
  profile top -a -t 10 | less";

#[derive(Args)]
pub struct TopFlags {
    /// How often to show a new table
    #[arg(long, value_name = "DURATION", value_parser = values::period, default_value = "1s", conflicts_with = "distr")]
    pub every: Duration,
    /// How much time each table is of [default: three times --every]
    #[arg(long, value_name = "DURATION", value_parser = values::period, conflicts_with = "leaks")]
    pub last: Option<Duration>,
    #[command(flatten)]
    pub record: RecordFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Waiting", group(ArgGroup::new("waiting").args(["off_cpu", "wall"])))]
pub struct WaitFlags {
    /// Show where threads wait, in microseconds
    #[arg(long)]
    pub off_cpu: bool,
    /// Show both running and waiting, in microseconds
    #[arg(long)]
    pub wall: bool,
    /// Show the waits for locks, each with its lock on top, in microseconds
    #[arg(long)]
    pub locks: bool,
    /// Show the waits for the kernel's own locks, with the time spent spinning
    #[arg(long)]
    pub kernel_locks: bool,
    /// Leave out event loops and pool threads that only wait for work
    #[arg(long, requires = "waiting")]
    pub hide_idle: bool,
    /// Only waits for these reasons
    #[arg(long, value_parser = values::reason(), value_delimiter = ',', requires = "waiting")]
    pub state: Vec<Reason>,
    /// Only waits of at least this long: 100, 5ms
    #[arg(long, value_name = "US", value_parser = values::wait_length, requires = "waiting")]
    pub min: Option<Duration>,
    /// Only waits of at most this long
    #[arg(long, value_name = "US", value_parser = values::wait_length, requires = "waiting")]
    pub max: Option<Duration>,
    /// Add to each wait the stack of the code that ended it; with --locks, those of the lock's holders
    #[arg(long, requires = "with_waits")]
    pub wakers: bool,
    /// Print a histogram of the waits' lengths; with -o or -f, write the stacks too
    #[arg(long, requires = "waiting")]
    pub distr: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingFlags {
    /// How long to record: 5, 2.5, 500ms, 2m [default: until Ctrl-C or the target's end]
    #[arg(short, long, value_name = "DURATION", value_parser = values::recording_time)]
    pub time: Option<Duration>,
    /// Samples a second [default: 999, or 99 with -a]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = values::rate)]
    pub rate: Option<Hertz>,
    /// How to find callers
    #[arg(long, value_parser = values::call_graph(), default_value = "auto", value_name = "METHOD")]
    pub call_graph: CallGraph,
    /// Use plain capture even where BPF is allowed
    #[arg(long)]
    pub no_bpf: bool,
    /// How much of each stack plain capture copies: 8192, 32k [default: up to 64k, as memory allows]
    #[arg(long, value_name = "BYTES", value_parser = values::stack_size)]
    pub stack_size: Option<Bytes>,
    /// Accepted for those used to perf; stacks are always recorded
    #[arg(short = 'g')]
    _call_graphs: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Frames")]
pub struct FrameFlags {
    /// User frames only
    #[arg(short, long)]
    pub user: bool,
    /// Kernel frames only
    #[arg(short, long)]
    pub kernel: bool,
    /// Whether to show the functions of scripts and of Java, or their interpreter's
    #[arg(long = "frames", value_parser = values::level(), default_value = "both", value_name = "LEVEL")]
    pub level: Level,
    /// Add a frame for each thread name
    #[arg(long)]
    pub threads: bool,
    /// Root each process at name-PID, with its arguments
    #[arg(long)]
    pub pids: bool,
    /// Leave out inlined functions
    #[arg(long)]
    pub no_inline: bool,
    /// Look for debug files here too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = values::directory)]
    pub debug_dir: Vec<PathBuf>,
}
