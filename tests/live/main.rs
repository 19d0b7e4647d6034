//! The profiler, run as a user would on programs whose truth is known.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod cookbook;
mod cores;
mod cost;
mod cpu;
mod debug_files;
mod diagnose;
mod dump;
mod events;
mod faults;
mod flight;
mod graph;
mod heap;
mod holders;
mod idle;
mod io;
mod java;
mod launching;
mod locks;
mod manual;
mod memory;
mod names;
mod openresty;
mod periods;
mod push;
mod push_access;
mod python;
mod queues;
mod real_programs;
mod report;
mod runtimes;
mod script_names;
mod scripts;
mod shdict;
mod signals;
mod spans;
mod stacks;
mod summary;
mod targets;
mod tool_chains;
mod top;
mod values;
mod waits;
mod witnesses;

use libtest_mimic::Arguments;

/// Lists a module's tests. One that is left out is dead code, which the lint step refuses.
macro_rules! tests {
    ($($test:ident,)*) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("live::");
            vec![$(crate::support::trial(format!("{module}::{}", stringify!($test)), $test)),*]
        }
    };
}
use tests;

fn main() {
    support::debug_package::hide();
    let modules = [
        budget::trials,
        cookbook::trials,
        cores::trials,
        cost::trials,
        cpu::trials,
        debug_files::trials,
        diagnose::trials,
        dump::trials,
        events::trials,
        faults::trials,
        flight::trials,
        graph::trials,
        heap::trials,
        holders::trials,
        idle::trials,
        io::trials,
        java::trials,
        launching::trials,
        locks::trials,
        manual::trials,
        memory::trials,
        names::trials,
        openresty::trials,
        periods::trials,
        push::trials,
        push_access::trials,
        python::trials,
        queues::trials,
        real_programs::trials,
        report::trials,
        runtimes::trials,
        script_names::trials,
        scripts::trials,
        shdict::trials,
        signals::trials,
        spans::trials,
        stacks::trials,
        summary::trials,
        targets::trials,
        tool_chains::trials,
        top::trials,
        values::trials,
        waits::trials,
        witnesses::trials,
    ];
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, modules.into_iter().flat_map(|trials| trials()).collect()).exit()
}
