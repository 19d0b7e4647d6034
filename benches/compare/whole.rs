//! The share of stacks that reach a root, on real programs, by one rule for every tool.

use std::time::Duration;

use flame_profile::procfs;
use flame_profile::units::Pid;

use crate::support::programs::{self, whole_share};
use crate::support::{Lab, Stacks};
use crate::tools::{OURS, Tool};

/// With inlined frames, perf would take many minutes over rustc.
const TOOLS: [Tool; 4] = [
    OURS,
    Tool::Profile("--no-bpf"),
    Tool::Perf("--call-graph dwarf | --no-inline"),
    Tool::Perf("--call-graph fp | --no-inline"),
];

pub fn real_programs(lab: &Lab) {
    println!("| program | assisted | plain | perf, dwarf | perf, fp |");
    for (name, start) in programs::ALL {
        let workload = start(lab);
        std::thread::sleep(Duration::from_secs(1));
        let share = |tool: Tool| {
            // perf gives up if one of its targets has ended, so a shell's passing child is left out.
            let root = Pid(workload.program.pid());
            let is_shell = procfs::thread_name(root.main_thread()).is_some_and(|name| name == "bash");
            let family =
                [vec![root], if is_shell { Vec::new() } else { procfs::descendants(&[root]) }].concat();
            let attached =
                tool.attach(lab, &Vec::from_iter(family.iter().map(Pid::to_string)).join(","), 1999, true);
            std::thread::sleep(Duration::from_secs(4));
            attached.stop();
            let stacks = Stacks::parse(&std::fs::read_to_string(lab.path("out.folded")).unwrap(), "");
            // Frame pointers lead no further than the caller of `main`.
            format!("{:.2}%", 100.0 * whole_share(&stacks, &[";__libc_start_call_main"]))
        };
        println!("| {name} | {} |", TOOLS.map(share).join(" | "));
    }
}
