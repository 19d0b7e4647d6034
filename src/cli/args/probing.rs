//! The flags for events, memory, I/O and spans.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};

use super::TargetFlags;
use crate::analysis::io::IoKind;
use crate::cli::values;
use crate::probe::allocators::Allocator;
use crate::probe::spec::Watch;
use crate::stacks::Level;
use crate::units::{Hertz, Pid};

pub const LATENCY_EXAMPLES: &str = "\
Examples:
  profile latency handle_request -p 1234 -t 10
  profile latency event-loop -p 1234 --slower-than 50ms
  profile latency syscall:fsync --name postgres --json
  profile latency 'uprobe:open_request..uprobe:close_request' --key arg0 -p 1234";

pub const TRACE_EXAMPLES: &str = "\
Examples:
  profile trace syscall:openat -p 1234 --filter 'filename ~ \"/etc/*\"'
  profile trace 'syscalls:sys_enter_*' --count-by probe -- make
  profile trace uprobe:getenv --print 'str(arg0)' --stack -p 1234";

pub const LIST_EXAMPLES: &str = "\
Examples:
  profile list 'sched:*'
  profile list -p 1234 alloc
  profile list 'usdt:/usr/bin/python3:*'";

#[derive(Args)]
#[command(next_help_heading = "Other weights")]
#[command(group(ArgGroup::new("heap").args(["alloc", "leaks"])), group(ArgGroup::new("moving").args(["io", "io_time"])))]
pub struct WeightFlags {
    /// Count events: page-faults, cache-misses, GROUP:NAME, uprobe:[FILE:]FUNCTION,
    /// usdt:[FILE:]PROVIDER:NAME or kprobe:FUNCTION; probes may be repeated
    #[arg(short, long, value_name = "EVENT")]
    pub event: Vec<String>,
    /// Take a stack for one event in this many
    #[arg(short = 'c', long = "count", value_name = "PERIOD", requires = "event", conflicts_with = "rate")]
    #[arg(value_parser = value_parser!(u64).range(1..1 << 62))]
    pub period: Option<u64>,
    /// Show the bytes that are asked of allocators
    #[arg(long)]
    pub alloc: bool,
    /// Show the bytes that are allocated, and still held at the end
    #[arg(long)]
    pub leaks: bool,
    /// Watch this allocator, in place of malloc and mmap; may be repeated
    #[arg(long, value_name = "ALLOC:SIZE_ARG[,FREE[:ARG]]", value_parser = Allocator::parse, requires = "heap")]
    pub allocator: Vec<Allocator>,
    /// Show the bytes that are read and written
    #[arg(long)]
    pub io: bool,
    /// Show the time in reads and writes, in microseconds
    #[arg(long)]
    pub io_time: bool,
    /// What to count reads and writes of [default: file]
    #[arg(long, value_parser = values::io_kind(), value_name = "KIND", requires = "moving")]
    pub io_kind: Option<IoKind>,
    /// Only reads
    #[arg(long, requires = "moving")]
    pub reads: bool,
    /// Only writes
    #[arg(long, requires = "moving")]
    pub writes: bool,
    /// Put the file's name on top of each stack
    #[arg(long, requires = "moving")]
    pub files: bool,
    /// Show wall-clock time within spans: FUNCTION, syscall:NAME, event-loop or START..END
    #[arg(long, value_name = "SPAN", value_parser = Watch::parse_span)]
    pub during: Option<Watch>,
    /// Only spans that take longer: 50ms
    #[arg(long, value_name = "DURATION", value_parser = values::span_length, requires = "during")]
    pub slower_than: Option<Duration>,
    #[command(flatten)]
    pub selection: EventSelection,
}

#[derive(Args)]
pub struct EventSelection {
    /// Only events and spans for which this holds: 'arg2 > 4096 && comm ~ "ngi*"'
    #[arg(long, value_name = "EXPR")]
    pub filter: Option<String>,
    /// Pair START with END by this field, and not by thread; or by one field of each, as in retval,arg0
    #[arg(long, value_name = "FIELD")]
    pub key: Option<String>,
}

/// The subcommands that record and draw nothing share these flags.
#[derive(Args)]
pub struct SessionFlags {
    /// How long to record: 5, 2.5, 500ms, 2m [default: until Ctrl-C or the target's end]
    #[arg(short, long, value_name = "DURATION", value_parser = values::recording_time)]
    pub time: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Add the source file and line to each frame
    #[arg(long)]
    pub lines: bool,
    /// Whether to show the functions of scripts, or their interpreter's
    #[arg(long = "frames", value_parser = values::level(), default_value = "both", value_name = "LEVEL")]
    pub level: Level,
    /// Look for debug files here too; may be repeated
    #[arg(long, value_name = "DIR", value_parser = values::directory)]
    pub debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub selection: EventSelection,
    #[command(flatten)]
    pub target: TargetFlags,
}

#[derive(Args)]
pub struct LatencyFlags {
    /// FUNCTION, syscall:NAME, event-loop, or START..END between two probes
    #[arg(value_parser = Watch::parse_span)]
    pub span: Watch,
    /// Also list each span that takes longer, with what it was doing: 50ms
    #[arg(long, value_name = "DURATION", value_parser = values::span_length)]
    pub slower_than: Option<Duration>,
    /// Show these fields of each slow span
    #[arg(long, value_name = "FIELD[,FIELD]", requires = "slower_than")]
    pub print: Vec<String>,
    /// Show when each slow START..END span passed this probe; after an @, the field that holds its key
    #[arg(long, value_name = "PROBE[@FIELD]", requires = "slower_than")]
    pub mark: Vec<String>,
    /// Samples a second, for the stacks of slow spans [default: 999]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = values::rate, requires = "slower_than")]
    pub rate: Option<Hertz>,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args)]
pub struct TraceFlags {
    /// GROUP:NAME, syscall:NAME, uprobe:[FILE:]FUNCTION, usdt:[FILE:]PROVIDER:NAME, kprobe:FUNCTION or a
    /// span; names may be globs
    #[arg(value_name = "PROBE", value_parser = Watch::parse, required = true)]
    pub probes: Vec<Watch>,
    /// The fields to print: a probe's own, arg0 to arg5, retval, duration, time, comm, pid, tid, probe,
    /// *(FIELD+OFFSET), i32(FIELD), str(FIELD[, LENGTH])
    #[arg(long, value_name = "FIELD[,FIELD]", conflicts_with_all = ["count_by", "hist"])]
    pub print: Vec<String>,
    /// Count the events that have each value of these fields
    #[arg(long, value_name = "FIELD[,FIELD]")]
    pub count_by: Vec<String>,
    /// Print a histogram of this field
    #[arg(long, value_name = "FIELD")]
    pub hist: Option<String>,
    /// Add each event's stack
    #[arg(long)]
    pub stack: bool,
    #[command(flatten)]
    pub session: SessionFlags,
}

#[derive(Args)]
pub struct ListFlags {
    /// A glob, or any part of a name
    pub pattern: Option<String>,
    /// List the functions and USDT probes of this process
    #[arg(short, long, value_parser = values::pid)]
    pub pid: Option<Pid>,
}
