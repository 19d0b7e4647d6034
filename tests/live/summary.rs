//! Whether the summary and the text say what the user has to know.

use crate::support::precedence::take_precedence;
use crate::support::programs::start_redis;
use crate::support::{Capture, Lab, Running, require_installed};

fn an_interpreter_that_cannot_be_read_is_named() {
    require_installed("lua5.4 pypy3 redis-server");
    let lab = Lab::with_bpf();
    take_precedence();
    lab.sh("$PROFILE -f -- lua5.4 -e 'for _ = 1, 1e8 do end'").assert_says("for PUC Lua that cannot be read");
    let pypy = lab.start(r#"pypy3 -c $'print("ready", flush=True)\nwhile True: sum(range(1000))'"#);
    check_unread(&lab, &pypy, "PyPy");
    drop(pypy);
    let (redis, port) = start_redis(&lab);
    let _client = lab.start(&format!(
        "sh -c 'echo ready; exec redis-cli -h 127.0.0.1 -p {port} -r -1 eval \"for _ = 1, 1e7 do end\" 0 > /dev/null'"
    ));
    check_unread(&lab, &redis, "PUC Lua");
}

fn check_unread(lab: &Lab, target: &Running, runtime: &str) {
    let (pid, mark) = (target.pid(), format!("[unread {runtime} frames]"));
    let profile = lab.profile(Capture::Bpf, &format!("-F 499 -t 0.3 -p {pid}"));
    profile.stacks().assert_share(&mark, 0.9);
    let diagnosis = lab.sh(&format!("$PROFILE diagnose -t 0.5 -p {pid}")).stdout;
    let doctor = lab.sh(&format!("$PROFILE doctor -p {pid}")).stdout;
    assert!(doctor.contains(&format!("runtime: {runtime}")), "{doctor}");
    let mut dumps = std::iter::repeat_with(|| lab.dump(&format!("-p {pid}"))).take(3);
    let dump = dumps.find(|dump| !dump.with("threads", &mark).is_empty()).expect("a dump has the mark");
    for said in [profile.stderr, diagnosis, dump.stderr] {
        assert!(said.contains("stacks are in") && said.contains(runtime), "{said}");
        assert!(
            ["--call-graph", "sudo", "as root", "--no-bpf"].iter().all(|hint| !said.contains(hint)),
            "{said}"
        );
    }
}

crate::tests! {
    an_interpreter_that_cannot_be_read_is_named,
}
