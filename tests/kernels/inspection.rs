//! The checks of `dump`, `heap` and typed fields, where a kernel or a processor can make a difference.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::checks::{Check, INSPECTION, TRACEPOINTS, USER_PROBES, assert_near};
use crate::support::dump::Dump;
use crate::support::{Finished, Lab};

/// Runs the commands with the target's id in `$pid`, once it is ready.
fn beside(target: &str, commands: &str) -> String {
    format!(
        "rm -f said; sleep 600 | {target} > said & pid=$!; until grep -qs ready said; do sleep 0.2; done; sleep 0.5
         {commands}; status=$?; kill $pid; cat said >&2; exit $status"
    )
}

fn assert_each_line_has_the_deadlock(said: &Finished, lines: usize) {
    let dumps = Vec::from_iter(said.stdout.lines().map(|line| Dump::parse(line, &said.stderr)));
    assert_eq!(dumps.len(), lines, "{}", said.stderr);
    dumps.iter().for_each(Dump::assert_transfer_and_audit_are_deadlocked);
}

/// The guest hands over a core and its program, which are then read on this machine.
fn assert_foreign_core_is_read(said: &Finished) {
    let lab = Lab::in_new_directory();
    std::fs::write(lab.path("both.tgz"), BASE64_STANDARD.decode(said.stdout.replace('\n', "")).unwrap())
        .unwrap();
    lab.sh("tar xf both.tgz");
    let source = concat!(
        "--core core --debug-dir . --sysroot ",
        env!("CARGO_MANIFEST_DIR"),
        "/target/ci-tools/kernels/arm64-root"
    );
    let dump = lab.dump(source);
    dump.assert_transfer_and_audit_are_deadlocked();
    assert!(
        dump.json["signal"]["address"] == "0x18"
            && dump.thread_in("crash;read_through") == &dump.list("threads")[0],
        "{dump:?}"
    );
    assert!(dump.with("threads", "[truncated]").is_empty(), "{dump:?}");
    assert_eq!(
        lab.sh(&format!("$PROFILE print {source} accounts.__data.__lock")).stdout,
        "accounts.__data.__lock = 2\n"
    );
}

pub fn all() -> Vec<Check> {
    const CRASH: &str = "ulimit -c unlimited; hung fault 1 > /dev/null";
    let each_way = format!(
        "profile dump --json -p $pid && profile dump --json --pause -p $pid; ({CRASH}); profile dump --json --core core"
    );
    let typed =
        "--print 'r->uri,status,r->config->listeners[0].bias,curtask->comm' --filter 'r->method == POST'";
    let in_kernel = "profile trace kprobe:vfs_read --filter 'count == 100' --print 'curtask->group_leader->comm,count,(file->f_mode)' -- crowd fetch 1 1";
    vec![
        Check::new("dump", INSPECTION, &beside("hung deadlock 3", &each_way), |said| assert_each_line_has_the_deadlock(said, 3))
            .only_on(&["5.10", "6.1", "7-full", "arm64-6.1", "arm64-7"]),
        Check::new("typed-fields", USER_PROBES, &format!("profile trace handle {typed} -- globals < /dev/null && profile trace widest --print a,last -- globals < /dev/null"), |said| {
            assert_eq!(said.stdout.replace("ready\n", ""), "/login\t-2\t-3\tglobals\n1\t-128\n")
        })
        .only_on(&["6.1", "7", "arm64-6.1"]),
        Check::new("kernel-types", TRACEPOINTS, in_kernel, |said| {
            const FMODE_READ: u32 = 1;
            let mode = said.stdout.strip_prefix("crowd\t100\t").and_then(|mode| mode.trim().parse::<u32>().ok());
            assert_eq!(mode.map(|mode| mode & 3), Some(FMODE_READ), "{}", said.stdout)
        })
        .only_on(&["6.1", "7"]),
        Check::new("foreign-core", INSPECTION, &format!("({CRASH}); cp /bin/hung .; tar cz core hung | base64"), assert_foreign_core_is_read).only_on(&["arm64-6.1"]),
        Check::new("lua-heap", INSPECTION, &beside("luajit swollen.lua 2000", "profile heap -f -p $pid"), |said| {
            assert_near(said.stacks().weight("_G;sessions"), said.measured("sessions"), 0.03, said.stacks())
        })
        .only_on(&["arm64-6.1"]),
        Check::new("go-panic", INSPECTION, "ulimit -c unlimited; GOTRACEBACK=crash go-parked crash 2> /dev/null; profile dump -f --core core", |said| {
            assert_eq!(said.stacks().weight("runtime.goexit;runtime.main;main.main;main.readThrough;runtime.sigpanic"), 1.0, "{:?}", said.stacks())
        })
        .only_on(&["arm64-6.1"]),
        Check::new("parked-goroutines", INSPECTION, &beside("go-parked", "profile dump --tasks -f -p $pid"), |said| {
            assert_eq!(said.stacks().weight("goroutines: chan receive;runtime.goexit;*;main.awaitReply"), 30.0, "{:?}", said.stacks())
        })
        .only_on(&["arm64-6.1"]),
    ]
}
