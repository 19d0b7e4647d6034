//! Which checks run by default, and which are left to `ALL_VERSIONS=1`.

use crate::checks::Check;
use crate::guest::{Kernel, Machine};
use crate::support::all_versions;

/// With the modes whose weight is conserved, these load each BPF program but Node's walker. A light build takes too long
/// to read Node's symbols in the arm64 guest.
const IN_EACH_USUAL_GUEST: [&str; 9] =
    ["wakers", "latency", "count-by", "bare-cgroup", "lua", "python", "perl", "php", "ruby"];

/// Each guest has the ending that chooses the number of threads in those modes, and its further checks.
const USUAL_GUESTS: [(&str, &str, &[&str]); 3] = [
    (
        "6.1",
        "-2",
        &[
            "attached",
            "event-loop",
            "locks",
            "kernel-locks",
            "vendor-number",
            "without-jit",
            "hardware-event",
            "node",
            "dump",
        ],
    ),
    ("7", "-64", &["time-namespace", "nested", "kernel-types", "hardware-event", "node"]),
    ("arm64-6.1", "-2", &["chain-assisted", "chain-plain", "hard", "go", "dump"]),
];

/// Returns the checks that this run has for a guest, which may be none.
pub fn checks_for(kernel: Kernel) -> Vec<Check> {
    let mut checks = crate::checks::all();
    checks.retain(|check| check.runs_on(kernel));
    if all_versions() {
        // Preemption tells only where there are more threads than CPUs.
        if kernel.machine == (Machine::X86 { is_fully_preemptible: true }) {
            checks.retain(|check| !check.name.ends_with("-2"));
        }
        return checks;
    }
    let Some(&(guest, threads, further)) = USUAL_GUESTS.iter().find(|(guest, ..)| *guest == kernel.name())
    else {
        return Vec::new();
    };
    let names = [&IN_EACH_USUAL_GUEST, further].concat();
    for name in &names {
        assert!(checks.iter().any(|check| check.name == *name), "{guest} has no check called {name}");
    }
    checks.retain(|check| check.name.ends_with(threads) || names.contains(&&*check.name));
    checks
}
