//! The BPF sampler without the command line, for tests of what only its events and its report show.

use flame_profile::capture::bpf::BpfSource;
use flame_profile::capture::perf_event::clock::Clock;
use flame_profile::capture::{CapturePlan, Source};
use flame_profile::machine::Machine;
use flame_profile::scope::{Selection, Target};
use flame_profile::units::{Hertz, Pid};

pub fn start(pid: u32, clock: Clock, machine: &Machine) -> BpfSource {
    let target = Target::select(&Selection::Pids(vec![Pid(pid)]), false, true).unwrap();
    let plan = CapturePlan::on_cpu(clock.rate);
    let mut source = BpfSource::open(&target.scope, &plan, machine, clock).unwrap();
    source.start().unwrap();
    source
}

/// A timer that has the sampler run the code for hardware events, which few test machines have.
pub fn posing_as_hardware(rate: Hertz) -> Clock {
    let mut clock = Clock::timer(rate);
    clock.is_hardware = true;
    clock
}
