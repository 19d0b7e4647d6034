//! What could hang a kernel, or what an old one needs done differently.

use crate::checks::{Check, MEMORY, SCRIPTS, WAITS, assert_near};
use crate::support::Finished;

const LOW_MEMORY: &[&str] = &["6.1-low-memory"];

/// Any allocation under the run queue's lock hangs this guest for good.
fn under_pressure(name: &str, arguments: &str, verify: fn(&Finished)) -> Check {
    let line = format!(
        "rm -f ready go said; IN_GUEST=1 pressure >&2 & target=$!
         until [ -e ready ]; do sleep 0.2; done
         profile {arguments} -t 200 -p $target 2> said & profiler=$!
         until grep -qs ^recording said; do sleep 0.2; done
         touch go; wait $target && wait $profiler; status=$?; cat said >&2; exit $status"
    );
    Check::new(name, WAITS, &line, verify).only_on(LOW_MEMORY)
}

fn assert_all_were_served(said: &Finished) {
    assert_eq!(said.measured("served"), 8000.0);
}

pub fn all() -> Vec<Check> {
    // The profiler takes Ubuntu's file for the true version, so a /proc made of links can give it any.
    let as_5_14 = "sleep 60 & target=$!; sleep 1; mkdir -p real
                   /usr/bin/unshare -m sh -c \"mount -t proc none real; mount -t tmpfs none /proc; ln -s /tmp/real/* /proc
                       ln -sfn \\$\\$ /proc/self
                       echo Ubuntu 5.14.0-1 5.14.0 > /proc/version_signature
                       RUST_LOG=flame_profile=debug exec profile -f -u --off-cpu -t 2 -p $target\"
                   status=$?; kill $target; exit $status";
    let without_jit = "setting=/proc/sys/net/core/bpf_jit_enable; echo 0 > $setting || exit
                       profile -f -u -F 99 -- luajit ./handlers_main.lua split 2; status=$?; echo 1 > $setting; exit $status";
    vec![
        under_pressure("off-cpu", "-f -u --off-cpu", |said| {
            assert_all_were_served(said);
            said.stacks().assert_at_least("serve", 0.9);
            assert!(!said.stderr.contains("skipped"), "{}", said.stderr);
        }),
        under_pressure("diagnose", "diagnose", assert_all_were_served),
        Check::new("vendor-number", WAITS, as_5_14, |said| {
            said.assert_says("find_vmap_area was called 0 times");
            assert_near(said.stacks().total(), 2e6, 0.1, said.stacks());
        })
        .only_on(&["6.1"]),
        // A kernel that interprets BPF refuses a tail call in a function, so the walkers are part of their caller.
        Check::new("without-jit", SCRIPTS, without_jit, |said| {
            said.stacks().assert_at_least("main;*;only_in_heavy (handlers.lua:20)_[j]", 0.3)
        })
        .only_on(&["6.1"]),
        // Without a link that takes many probes, a few processes are too many to probe one by one.
        Check::new("pre-fork", MEMORY, "echo | profile -f -u --leaks -- workers 0 12", |said| {
            said.assert_says("pays for its probes");
            assert_near(said.stacks().weight("counted"), 100.0 * said.measured("calls"), 0.01, said.stacks());
        })
        .only_on(&["6.1"]),
    ]
}
