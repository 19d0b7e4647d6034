//! The code that samples in a hardware interrupt. A verifier sees it only if the event is a hardware one, and the emulator
//! has none for x86-64. So this test program goes into the guest, and has the timer pose as one.

use std::process::Command;

use flame_profile::capture::{Event, EventKind, Source};
use flame_profile::machine::Machine;
use flame_profile::units::Hertz;

use crate::checks::{CPU, Check, WITH_ASSISTED_CAPTURE};
use crate::support::sampler;

/// The name by which a guest runs this program.
pub const PROGRAM: &str = "pose-as-hardware";

pub fn check() -> Check {
    Check::new("hardware-event", CPU, PROGRAM, |said| assert_eq!(said.stdout, "sampled\n"))
        .only_on(WITH_ASSISTED_CAPTURE)
}

/// Samples a busy child until a sample has come.
pub fn pose() {
    let mut busy = Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap();
    let clock = sampler::posing_as_hardware(Hertz::new(99));
    let mut source = sampler::start(busy.id(), clock, &Machine::at("/".as_ref()));
    let mut events = Vec::<Event>::new();
    while !events.iter().any(|event| matches!(event.kind, EventKind::Sample { .. })) {
        source.drain(&mut events);
    }
    busy.kill().unwrap();
    busy.wait().unwrap();
    println!("sampled");
}
