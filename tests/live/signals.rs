//! Signals at each stage of a recording, and the loss of its terminal.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Lab, Running, has_ended, require, require_installed, wait_until};

/// A signal that comes this long after another is a new request.
const AGAIN: Duration = Duration::from_millis(1500);

fn recording(lab: &Lab, arguments: &str) -> Running {
    // The tests may have been started with a signal ignored, as by nohup.
    Running::until_recording(&mut lab.shell(&format!("exec env --default-signal $PROFILE {arguments}")))
}

/// Starts a program that works in `plan` and `act` for a twentieth of its time.
fn light_work(lab: &Lab) -> Running {
    lab.build("paced");
    lab.start("./paced 100 200 0.05")
}

/// Makes `full`, a pipe that takes nothing more for as long as the result lives.
fn full_pipe(lab: &Lab) -> Running {
    lab.start("sh -c 'mkfifo full; exec 3<> full; dd if=/dev/zero of=full oflag=nonblock bs=1; echo ready; read line'")
}

fn a_second_signal_ends_any_command_that_is_blocked() {
    let lab = Lab::new();
    let (target, _pipe) = (light_work(&lab), full_pipe(&lab));
    lab.sh("for digit in $(seq 0 9); do ln -s full $digit.folded; done");
    let mut cases = vec![
        ("-f", Signal::INT),
        ("--last 1s -f", Signal::TERM),
        ("--every 100ms -o %1f.folded", Signal::HUP),
        ("top --every 100ms", Signal::TERM),
        ("diagnose", Signal::INT),
    ];
    if lab.has_bpf() {
        cases.extend([("trace plan --count-by tid", Signal::TERM), ("latency plan", Signal::HUP)]);
    }
    let check = |arguments: &str, signal: Signal| {
        let mut profiler = recording(&lab, &format!("{arguments} -p {} > full", target.pid()));
        target.wait_for_cpu(0.04);
        profiler.signal(signal);
        sleep(AGAIN);
        assert!(profiler.is_running(), "{arguments}: {}", profiler.finish().stderr);
        profiler.signal(signal);
        wait_until(arguments, || !profiler.is_running());
        assert_eq!(profiler.finish().status.signal(), Some(signal.as_raw()), "{arguments}");
    };
    std::thread::scope(|scope| {
        for (arguments, signal) in cases {
            scope.spawn(move || check(arguments, signal));
        }
    });
}

fn a_double_press_is_not_forgotten_if_nothing_can_be_written() {
    let lab = Lab::new();
    let (target, _pipe) = (light_work(&lab), full_pipe(&lab));
    let mut profiler = recording(&lab, &format!("-f -p {} > full", target.pid()));
    target.wait_for_cpu(0.03);
    for _ in 0..2 {
        sleep(Duration::from_millis(200));
        profiler.signal(Signal::TERM);
    }
    wait_until("the profiler has ended", || !profiler.is_running());
    assert_eq!(profiler.finish().status.signal(), Some(Signal::TERM.as_raw()));
}

fn a_second_signal_leaves_no_command_behind() {
    let lab = Lab::new();
    let stubborn = r#"trap "touch told" TERM; echo $$ > pid; kill -STOP $$; while :; do :; done"#;
    let mut profiler = recording(&lab, &format!("--wall -o out.folded -- sh -c '{stubborn}'"));
    wait_until("the command has stopped", || {
        let pid = fs::read_to_string(lab.path("pid")).unwrap_or_default();
        fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| stat.contains(") T "))
    });
    profiler.signal(Signal::TERM);
    wait_until("it is told, and the profile written", || {
        lab.path("told").exists() && lab.path("out.folded").exists()
    });
    sleep(AGAIN);
    profiler.signal(Signal::TERM);
    wait_until("the profiler has ended", || !profiler.is_running());
    wait_until("the command has ended", || has_ended(&lab.path("pid")));
}

fn a_second_signal_settles_for_symbol_tables_and_still_writes() {
    let lab = Lab::new();
    lab.build_with("chain", "-O2 -s -rdynamic -Wl,--build-id");
    let (target, silent_server) = (lab.start("./chain 200"), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = lab.shell(&format!("exec $PROFILE -f -p {}", target.pid()));
    command.env("DEBUGINFOD_URLS", format!("http://{}", silent_server.local_addr().unwrap()));
    let mut profiler = Running::until_recording(&mut command);
    target.wait_for_cpu(0.2);
    target.signal(Signal::STOP);
    profiler.signal(Signal::INT);
    sleep(AGAIN);
    assert!(profiler.is_running(), "{}", profiler.finish().stderr);
    profiler.signal(Signal::INT);
    let said = profiler.finish();
    said.assert_success();
    said.assert_says("gave up on the debug information");
    said.stacks().assert_all_in("main");
}

/// Starts the profiler with a signal that is already pending, which is as early as one can come.
fn with_pending(signal: &str, setup: &str, arguments: &str) -> String {
    format!(
        "exec perl -MPOSIX -e '{setup}; sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIG{signal})); kill {signal} => $$; exec @ARGV' \
         $PROFILE {arguments}"
    )
}

fn a_signal_during_start_up_is_not_lost() {
    require_installed("perl");
    let lab = Lab::new();
    lab.build("chain");
    let target = lab.start("./chain 200");
    let arguments = format!("-f --trigger SIGUSR1 -p {}", target.pid());
    let said = lab.sh(&with_pending("USR1", "1", &arguments));
    said.assert_says("SIGUSR1 came");
    assert!(said.stacks().weight("leaf") > said.stacks().taken() / 2.0, "{:?}", said.stacks());

    // A script's background job has SIGINT ignored.
    for setup in ["$SIG{INT} = q(DEFAULT)", "$SIG{INT} = q(IGNORE)"] {
        let mut profiler = Running::start(&mut lab.shell(&with_pending("INT", setup, "-f -- sleep 200")));
        wait_until(setup, || !profiler.is_running());
    }
}

fn a_command_gets_the_signals_that_we_were_given() {
    let lab = Lab::new();
    let show = "grep -E 'Sig(Blk|Ign)' /proc/self/status";
    lab.sh(&format!("trap '' INT; {show} > given; $PROFILE --wall -o out.svg -- {show} > passed || true"));
    // The signals above 31 are the C library's own.
    let masks = |name| {
        let text = fs::read_to_string(lab.path(name)).unwrap();
        Vec::from_iter(text.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff))
    };
    assert_eq!(masks("given"), masks("passed"));
}

fn the_first_process_of_a_container_heeds_signals() {
    let lab = Lab::new();
    require(lab.has_namespaces());
    let mut outer = Running::start(&mut lab.shell("exec unshare --pid --fork --kill-child $PROFILE render"));
    let child = || fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.pid())).unwrap();
    wait_until("it reads its input", || {
        fs::read_to_string(format!("/proc/{}/wchan", child().trim()))
            .is_ok_and(|place| place.contains("pipe"))
    });
    lab.sh(&format!("kill -TERM {}", child()));
    wait_until("it has ended", || !outer.is_running());
    assert_eq!(outer.finish().status.code(), Some(143));
}

fn sigusr1_is_ignored_unless_it_is_a_trigger() {
    let lab = Lab::new();
    let target = light_work(&lab);
    for (flags, status) in [("", 0), ("--last 5s", 0), ("--trigger 'rss>2G'", 1)] {
        let mut profiler = recording(&lab, &format!("-f {flags} -p {}", target.pid()));
        profiler.signal(Signal::USR1);
        profiler.wait_until_it_says("note: sigusr1 is ignored");
        sleep(Duration::from_millis(800));
        target.wait_for_cpu(0.02);
        assert!(profiler.is_running(), "{flags}");
        profiler.signal(Signal::INT);
        let said = profiler.finish();
        assert_eq!(
            (said.status.code(), said.stdout.contains("plan")),
            (Some(status), status == 0),
            "{}",
            said.stderr
        );
    }
}

fn a_blocked_recording_does_not_outlive_its_terminal() {
    require_installed("script");
    let lab = Lab::new();
    let (target, _pipe) = (light_work(&lab), full_pipe(&lab));
    let session = format!("echo $$ > pid; exec env --default-signal $PROFILE -f -p {} > full", target.pid());
    let terminal =
        Running::until_recording(&mut lab.shell(&format!("exec script -qfc '{session}' /dev/null >&2")));
    target.wait_for_cpu(0.03);
    target.signal(Signal::STOP);
    terminal.signal(Signal::KILL);
    wait_until("it has ended", || has_ended(&lab.path("pid")));
}

crate::tests! {
    #[sleeps] a_second_signal_ends_any_command_that_is_blocked,
    #[sleeps] a_double_press_is_not_forgotten_if_nothing_can_be_written,
    a_second_signal_leaves_no_command_behind,
    #[sleeps] a_second_signal_settles_for_symbol_tables_and_still_writes,
    a_signal_during_start_up_is_not_lost,
    a_command_gets_the_signals_that_we_were_given,
    the_first_process_of_a_container_heeds_signals,
    #[sleeps] sigusr1_is_ignored_unless_it_is_a_trigger,
    #[sleeps] #[long] a_blocked_recording_does_not_outlive_its_terminal,
}
