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
mod hangs;
mod harness;
mod healthy;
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
mod walkers;
mod witnesses;

/// Lists a module's tests. One that is left out is dead code, which the lint step refuses.
/// A mark, such as `#[sleeps]`, is a method of `Test`.
macro_rules! tests {
    ($($(#[$mark:ident])* $test:ident,)*) => {
        pub fn tests() -> Vec<crate::support::runner::Test> {
            let name = |test| format!("{}::{test}", module_path!().trim_start_matches("live::"));
            vec![$(crate::support::runner::Test::new(name(stringify!($test)), $test)$(.$mark())*),*]
        }
    };
}
use tests;

fn main() {
    let modules = [
        budget::tests,
        cookbook::tests,
        cores::tests,
        cost::tests,
        cpu::tests,
        debug_files::tests,
        diagnose::tests,
        dump::tests,
        events::tests,
        faults::tests,
        flight::tests,
        hangs::tests,
        harness::tests,
        healthy::tests,
        heap::tests,
        holders::tests,
        idle::tests,
        io::tests,
        java::tests,
        launching::tests,
        locks::tests,
        manual::tests,
        memory::tests,
        names::tests,
        openresty::tests,
        periods::tests,
        push::tests,
        push_access::tests,
        python::tests,
        queues::tests,
        real_programs::tests,
        runtimes::tests,
        script_names::tests,
        scripts::tests,
        shdict::tests,
        signals::tests,
        spans::tests,
        stacks::tests,
        summary::tests,
        targets::tests,
        tool_chains::tests,
        top::tests,
        values::tests,
        waits::tests,
        walkers::tests,
        witnesses::tests,
    ];
    support::runner::main(modules.into_iter().flat_map(|tests| tests()).collect());
}
