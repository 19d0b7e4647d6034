//! The helpers that the other tests trust.

pub mod figures;
pub mod troubles;

use crate::support::{Lab, Running, bounds, has_ended, lacking_in, wait_until};

/// The limits were worked out from the distributions' formulas in exact fractions, for tails of 2e-6.
fn bounds_are_the_exact_tails() {
    let shares = (0..=1000).filter(|&hits| bounds::share(hits.into(), 1000.0, 0.3).verify(0.1).is_ok());
    assert_eq!(Vec::from_iter(shares), Vec::from_iter(235..=368));
    let counts = (0..=1000).filter(|&found| bounds::count(found.into(), 100.0).verify(0.7).is_ok());
    assert_eq!(Vec::from_iter(counts), Vec::from_iter(57..=149));
    assert!(bounds::count(1000.0, 100.0).or_more().verify(0.7).is_ok());
    assert!(bounds::share(999.0, 1000.0, 1.0).verify(0.1).is_err());
    assert!(bounds::measured(103.0, 100.0).allowing(0.04, "the clock").verify(0.1).is_ok());
    assert!(bounds::measured(105.0, 100.0).allowing(0.04, "the clock").verify(0.1).is_err());
}

fn a_check_that_could_not_catch_its_error_is_refused() {
    for check in [
        bounds::share(50.0, 100.0, 0.5),
        bounds::share(0.0, 0.0, 0.5),
        bounds::count(1000.0, 1000.0),
        bounds::measured(0.0, 0.0),
        bounds::measured(1.0, 1.0).allowing(0.2, "the clock"),
    ] {
        assert!(check.verify(0.1).is_err());
    }
}

fn a_missing_tool_is_a_need_and_a_missing_fixture_is_a_failure() {
    fn sh(line: &str) {
        Lab::in_new_directory().sh(line);
    }
    assert_eq!(lacking_in(|| sh("no-such-tool")), ["no-such-tool"]);
    assert_eq!(lacking_in(|| sh("exec no-such-tool")), ["no-such-tool"]);
    assert_eq!(lacking_in(|| sh("/usr/bin/no-such-tool")), ["/usr/bin/no-such-tool"]);
    assert_eq!(lacking_in(|| sh("echo 'int main() {}' | cc -xc - -lno-such")), ["-lno-such"]);
    assert!(std::panic::catch_unwind(|| lacking_in(|| sh("./no-such-fixture"))).is_err());
}

fn a_killed_run_leaves_no_process() {
    let lab = Lab::in_new_directory();
    if let Some(pid_file) = std::env::var_os("ORPHANS_PID_FILE") {
        lab.sh(&format!("set -m; sleep 600 &> /dev/null & echo $! > pid; mv pid {pid_file:?}; wait"));
    }
    let mut run = lab.command(std::env::current_exe().unwrap());
    run.arg("harness::a_killed_run_leaves_no_process").env("ORPHANS_PID_FILE", lab.path("orphan"));
    let run = Running::start(run.env("TEST_TIMES", "/dev/null"));
    wait_until("the inner run starts a process", || lab.path("orphan").exists());
    drop(run);
    wait_until("that process ends", || has_ended(&lab.path("orphan")));
}

crate::tests! {
    bounds_are_the_exact_tails,
    a_check_that_could_not_catch_its_error_is_refused,
    a_missing_tool_is_a_need_and_a_missing_fixture_is_a_failure,
    #[sleeps] a_killed_run_leaves_no_process,
}
