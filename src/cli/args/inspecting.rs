//! The flags for looking into one process or its core.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};

use super::PresentationFlags;
use crate::cli::values;
use crate::commands::dump::{self, Form};
use crate::commands::{heap, print, shdict};
use crate::inspect::values::Request;
use crate::report::Console;
use crate::session::inspection::{Origin, Source};
use crate::stacks::{Level, StackOptions};
use crate::symbolize::NameOptions;
use crate::units::Pid;
use crate::warning::bad_usage;

pub const DUMP_EXAMPLES: &str = "\
Examples:
  profile dump -p 1234
  profile dump -p 1234 --tasks -o tasks.svg
  profile dump --core core.1234 --lines
  profile dump --core core.zst --sysroot image/ --json";

pub const PRINT_EXAMPLES: &str = "\
Examples:
  profile print -p 1234 'config->listeners[2].port'
  profile print -p 1234 '*config' 'workers[0]@4' --json
  profile print --core core.1234 '*(struct request *)0x5581f2a0'";

pub const HEAP_EXAMPLES: &str = "\
Examples:
  profile heap -p 1234 > heap.svg
  profile heap --core core.1234 --format text
  profile heap -p 1234 -o after.folded && profile diff --no-normalize before.folded after.folded > grew.svg";

pub const SHDICT_EXAMPLES: &str = "\
Examples:
  profile shdict -p 1234
  profile shdict -p 1234 --dict cache
  profile shdict -p 1234 --dict cache --key user:42 --raw > value";

#[derive(Args)]
#[command(next_help_heading = "Source", group(ArgGroup::new("source").args(["pid", "core"]).required(true)))]
struct SourceFlags {
    /// A running process, which is read without being stopped
    #[arg(short, long, value_parser = values::pid)]
    pid: Option<Pid>,
    /// A core dump from the kernel, gcore or systemd
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// Stop the process while it is read, so that all is of one moment
    #[arg(long, conflicts_with = "core")]
    pause: bool,
    /// The directory under which the paths in the core are found
    #[arg(long, value_name = "DIR", conflicts_with = "pid")]
    sysroot: Option<PathBuf>,
    /// Also look here for debug files, and for a core's program and libraries; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl SourceFlags {
    fn source(&self) -> Source {
        let origin = match &self.core {
            Some(path) => Origin::Core { path: path.clone(), sysroot: self.sysroot.clone() },
            None => Origin::Live { pid: self.pid.unwrap_or_default(), pauses: self.pause },
        };
        Source { origin, debug_dirs: self.debug_dir.clone() }
    }
}

#[derive(Args)]
pub struct DumpFlags {
    /// Add what is on no thread: goroutines, suspended Lua coroutines and asyncio tasks
    #[arg(long)]
    tasks: bool,
    /// Write JSON
    #[arg(long, conflicts_with_all = ["output", "folded", "format", "focus", "ignore", "reverse", "fold_recursion", "short_names"])]
    json: bool,
    /// Leave out the kernel's frames
    #[arg(short, long)]
    user: bool,
    /// Whether to show the functions of scripts, or the native ones
    #[arg(long = "frames", value_parser = values::level(), default_value = "both", value_name = "LEVEL")]
    level: Level,
    /// Leave out inlined functions
    #[arg(long)]
    no_inline: bool,
    /// In a graph, give each thread's name a frame
    #[arg(long)]
    threads: bool,
    /// Load no BPF program, and make do with the registers that /proc gives
    #[arg(long)]
    no_bpf: bool,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    presentation: PresentationFlags,
}

impl DumpFlags {
    pub fn options(&self, console: &Console) -> dump::Options {
        let presenter = self.presentation.presenter(console);
        let form = match (self.json, self.presentation.asks_for_a_profile()) {
            (true, _) => Form::Json,
            (_, true) => Form::Graph { output: self.presentation.output(), by_thread: self.threads },
            _ => Form::Text,
        };
        dump::Options {
            source: self.source.source(),
            with_tasks: self.tasks,
            allows_bpf: !self.no_bpf,
            stacks: StackOptions {
                level: self.level,
                script_lines: true,
                without_kernel_frames: self.user,
                ..StackOptions::default()
            },
            names: NameOptions { inlined: !self.no_inline, lines: presenter.style.lines },
            form,
            presenter,
        }
    }
}

#[derive(Args)]
pub struct PrintFlags {
    /// A global's name, with any of ->, ., [N], *, &, (TYPE), +N and str(); VALUE@N is N values in a row
    #[arg(value_name = "EXPRESSION", required = true)]
    expressions: Vec<String>,
    /// Write a line of JSON for each expression
    #[arg(long)]
    json: bool,
    /// Show at most this many items of an array, or characters of a string
    #[arg(long, value_name = "N", default_value = "200", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    max_items: u64,
    #[command(flatten)]
    source: SourceFlags,
}

impl PrintFlags {
    pub fn options(&self) -> Result<print::Options> {
        let parse = |text: &String| {
            Request::parse(text).map_err(|error| bad_usage(format!("bad expression: {error}")))
        };
        let requests = self.expressions.iter().map(parse).collect::<Result<_>>()?;
        Ok(print::Options {
            source: self.source.source(),
            requests,
            is_json: self.json,
            max_items: self.max_items,
        })
    }
}

#[derive(Args)]
pub struct HeapFlags {
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    presentation: PresentationFlags,
}

impl HeapFlags {
    pub fn options(&self, console: &Console) -> heap::Options {
        heap::Options {
            source: self.source.source(),
            presenter: self.presentation.presenter(console),
            output: self.presentation.output(),
        }
    }
}

#[derive(Args)]
pub struct ShdictFlags {
    /// List this dictionary's keys, each with its type, length and expiry
    #[arg(long, value_name = "NAME")]
    dict: Option<String>,
    /// Show this key's value, type, flags and expiry
    #[arg(long)]
    key: Option<OsString>,
    /// Write only the value's bytes
    #[arg(long, requires = "key", conflicts_with = "json")]
    raw: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: SourceFlags,
}

impl ShdictFlags {
    pub fn options(&self) -> shdict::Options {
        let key = self.key.as_ref().map(|key| key.as_bytes().to_vec());
        shdict::Options {
            source: self.source.source(),
            dictionary: self.dict.clone(),
            key,
            is_json: self.json,
            is_raw: self.raw,
        }
    }
}
