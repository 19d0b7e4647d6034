//! What becomes of a command that the profiler starts.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{Lab, Running, Stat, has, is_root, require, run, wait_until};

fn ctrl_c_leaves_a_server_to_clean_up() {
    let lab = Lab::new();
    lab.build("server");
    for (is_to_group, status) in [(true, 3), (false, 0)] {
        let recording = Running::until_recording(&mut lab.profiler(lab.captures()[0], "-- ./server"));
        let server = || {
            recording.children().into_iter().any(|pid| {
                let is_the_server =
                    std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "server\n");
                is_the_server && Stat::of(pid).is_some_and(|stat| stat.cpu_seconds() > 0.2)
            })
        };
        wait_until("the server has worked", server);
        if is_to_group {
            recording.signal_group(Signal::INT)
        } else {
            recording.signal(Signal::INT)
        }
        let profile = recording.finish();
        assert_eq!((profile.status.code(), profile.stderr.contains("saved 1")), (Some(status), is_to_group));
        profile.stacks().assert_all_in("main;serve");
    }
}

fn under_sudo_a_command_can_run_as_the_user() {
    let lab = Lab::new();
    require(has(is_root(), "root, to become another user"));
    let build = |flags: &str, file: &str| {
        let command = format!("sh -c 'id -G; head -c 20M /dev/zero | sha1sum > {file}'");
        let said = lab.sh(&format!("SUDO_USER=nobody $PROFILE -o graph.svg {flags} -- {command}"));
        (lab.path(file).metadata().unwrap().uid(), said.stdout, said.stderr.contains("--run-as nobody"))
    };
    assert!(matches!(build("", "roots"), (0, _, true)));
    assert_eq!(build("--run-as nobody", "theirs"), (65_534, "65534\n".into(), false));
    run(&mut lab.shell("$PROFILE -f --run-as no-such-user -- true")).assert_fails(2, &["no such user"]);
    run(&mut lab.unprivileged_shell("$PROFILE -f --run-as root -- true")).assert_fails(1, &["only root"]);
}

/// For a probe, the profiler asks the program's loader which libraries it needs. This loader notes who has run it.
fn a_command_for_another_user_has_its_loader_run_as_that_user() {
    let lab = Lab::with_bpf();
    require(has(is_root(), "root, to become another user"));
    lab.sh(r#"printf '#!/bin/sh\nid -u > asked-by\n' > loader; chmod +x loader
              echo 'int main() {}' | cc -xc - -o program -Wl,--dynamic-linker=$PWD/loader"#);
    run(&mut lab.shell("$PROFILE -f -e main --run-as nobody -- ./program"));
    assert_eq!(lab.sh("cat asked-by").stdout, "65534\n");
}

fn a_process_that_is_not_dumpable_is_said_to_be_so() {
    let lab = Lab::new();
    lab.build("server");
    let target = Running::until_ready(&mut lab.unprivileged_shell("exec ./server private"));
    run(&mut lab.unprivileged_shell(&format!("$PROFILE -f -t 0.2 -p {}", target.pid())))
        .assert_fails(1, &["is yours, but is not dumpable", "sudo"]);
}

crate::tests! {
    ctrl_c_leaves_a_server_to_clean_up,
    under_sudo_a_command_can_run_as_the_user,
    a_command_for_another_user_has_its_loader_run_as_that_user,
    a_process_that_is_not_dumpable_is_said_to_be_so,
}
