//! The flags that choose a target.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::cli::values;
use crate::units::Pid;

#[derive(Args)]
#[command(next_help_heading = "Target", group(ArgGroup::new("running").args(["pid", "name", "cgroup", "all"])))]
pub struct TargetFlags {
    /// Running processes, with the threads and children that they start
    #[arg(short, long, value_name = "PID[,PID]", value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<Pid>,
    /// All processes with this name
    #[arg(long)]
    pub name: Option<String>,
    /// All processes in this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// The whole machine
    #[arg(short, long)]
    pub all: bool,
    /// Also the descendants that exist already, such as a server's workers
    #[arg(long, conflicts_with_all = ["cgroup", "all"])]
    pub children: bool,
    /// Leave out child processes that start during the recording
    #[arg(long, conflicts_with_all = ["cgroup", "all"])]
    pub no_inherit: bool,
    /// Run the command as this user, and not as root
    #[arg(long, value_name = "USER", requires = "command")]
    pub run_as: Option<String>,
    /// A command to run and profile. After another target, it only sets the duration
    #[arg(last = true)]
    pub command: Vec<OsString>,
}
