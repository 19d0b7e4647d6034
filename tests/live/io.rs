//! `--io` and `--io-time`.

use crate::harness::figures::assert_time;
use crate::support::Lab;

fn the_bytes_really_moved_are_exact_for_each_kind_and_direction() {
    const NAMES: [&str; 6] = ["save", "load", "serve", "batch", "receive", "await;read"];
    let lab = Lab::with_bpf();
    lab.build("io");
    for (flags, expected) in [
        ("", [10_300, 10_000, 700, 0, 0, 0]),
        ("--writes", [10_300, 0, 0, 0, 0, 0]),
        ("--io-kind socket", [0, 0, 700, 30, 730, 0]),
        ("--io-kind all --reads", [0, 10_000, 700, 0, 730, 9]),
    ] {
        for profile in lab.launched_and_attached(&format!("-f --no-inline --io {flags}"), "./io") {
            let stacks = profile.stacks();
            assert_eq!(
                NAMES.map(|name| stacks.weight(&format!("main;{name}")) as u32),
                expected,
                "{flags} {stacks:?}"
            );
        }
    }
}

fn a_files_name_can_be_the_leaf() {
    let lab = Lab::with_bpf();
    lab.build("io");
    let stacks = lab.sh("$PROFILE -f --io --io-kind all --files -- ./io < /dev/null").stacks();
    let path = lab.path("").canonicalize().unwrap().join("a:file").display().to_string();
    assert_eq!(stacks.weight(&path), 21_000.0 - 700.0, "{stacks:?}");
    assert_eq!(stacks.weight("await;*;[pipe]"), 9.0, "{stacks:?}");
    assert_eq!(
        stacks.weight_where(|stack| stack.contains(";receive;") && stack.ends_with("socket];")),
        730.0,
        "{stacks:?}"
    );
}

fn time_in_a_call_is_what_the_program_measured() {
    let lab = Lab::with_bpf();
    lab.build("io");
    for profile in lab.launched_and_attached("-f --no-inline --io-time --io-kind all", "./io") {
        assert_time(profile.stacks().weight("await;read"), profile.measured("await"), profile.stacks());
    }
}

crate::tests! {
    #[sleeps] the_bytes_really_moved_are_exact_for_each_kind_and_direction,
    a_files_name_can_be_the_leaf,
    #[sleeps] time_in_a_call_is_what_the_program_measured,
}
