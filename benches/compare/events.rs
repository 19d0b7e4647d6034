//! What each event costs the target, beside the nearest bpftrace script. That takes its stacks by frame
//! pointer and adds them up in the kernel.

use rustix::process::Signal;

use crate::support::{Lab, Running};
use crate::{median, rounds};

/// The fixture's work, our arguments, and the script. `MINE` stands for a test of the process.
const CASES: [(&str, &str, &str); 11] = [
    ("call", "-e uprobe:call -o out.svg", "uprobe:./often:call { @[ustack] = count(); }"),
    (
        "write",
        "-e syscalls:sys_enter_pwrite64 -o out.svg",
        "t:syscalls:sys_enter_pwrite64 MINE { @[kstack, ustack] = count(); }",
    ),
    ("allocate", "--alloc -o out.svg", "uprobe:./libc.so.6:malloc MINE { @[ustack] = sum(arg0); }"),
    (
        "allocate",
        "--leaks -o out.svg",
        "uprobe:./libc.so.6:malloc MINE { @size[tid] = arg0; } \
         uretprobe:./libc.so.6:malloc MINE { @held[retval] = (ustack, @size[tid]); } \
         uprobe:./libc.so.6:free MINE { delete(@held[arg0]); }",
    ),
    ("write", "--io -o out.svg", "t:syscalls:sys_exit_pwrite64 MINE { @[ustack] = sum(args->ret); }"),
    (
        "write",
        "--io-time -o out.svg",
        "t:syscalls:sys_enter_pwrite64 MINE { @at[tid] = nsecs; } \
         t:syscalls:sys_exit_pwrite64 MINE { @[ustack] = sum(nsecs - @at[tid]); }",
    ),
    ("call", "latency call", CALL_LATENCY),
    ("call", "--during call -o out.svg", CALL_LATENCY),
    (
        "poll",
        "latency event-loop",
        "t:syscalls:sys_exit_epoll_wait MINE { @at[tid] = nsecs; } \
         t:syscalls:sys_enter_epoll_wait MINE { @ = hist(nsecs - @at[tid]); }",
    ),
    (
        "write",
        "trace syscalls:sys_enter_pwrite64 --count-by fd",
        "t:syscalls:sys_enter_pwrite64 MINE { @[args->fd] = count(); }",
    ),
    (
        "write",
        "trace syscalls:sys_enter_pwrite64 --print fd",
        r#"t:syscalls:sys_enter_pwrite64 MINE { printf("%d\n", args->fd); }"#,
    ),
];

const CALL_LATENCY: &str =
    "uprobe:./often:call { @at[tid] = nsecs; } uretprobe:./often:call { @ = hist(nsecs - @at[tid]); }";

/// `tracer` is a line of shell that has `$PID` and `$SCRIPT`.
fn nanoseconds(lab: &Lab, work: &str, tracer: Option<&str>, script: &str) -> f64 {
    let mut target = lab.start(&format!("env LD_LIBRARY_PATH=$PWD ./often {work}"));
    let pid = target.pid();
    let script =
        script.replace("MINE", &format!("/pid == {pid}/")).replace("./", &lab.path("").to_string_lossy());
    let start =
        |line| Running::until_recording(lab.shell(line).env("PID", pid.to_string()).env("SCRIPT", script));
    let tracer = tracer.map(start);
    target.go();
    let said = target.finish();
    if let Some(tracer) = tracer {
        tracer.signal_group(Signal::INT);
        tracer.finish();
    }
    said.measured("nanoseconds")
}

pub fn each_mode(lab: &Lab) {
    // It says nothing once it has attached, so a timer does. It needs tracefs, which may not be mounted.
    const BPFTRACE: &str = r#"exec unshare -m bash -c '
        mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
        bpftrace -B line -p $PID -e "$SCRIPT interval:ms:500 { printf(\"recording\n\"); }" | { grep -m1 recording >&2; cat > /dev/null; }'"#;
    lab.build("often");
    // bpftrace patches every process that maps a file, so the fixture gets a C library of its own.
    lab.sh("cp -L $(cc -print-file-name=libc.so.6) .");
    println!("{:52}{:>10}{:>10}{:>10}{:>8}", "added to each event", "bare", "profile", "bpftrace", "ratio");
    for (work, arguments, script) in CASES {
        let ours = format!("exec $PROFILE {arguments} -p $PID > /dev/null");
        let round =
            |_| [None, Some(&*ours), Some(BPFTRACE)].map(|tracer| nanoseconds(lab, work, tracer, script));
        let times = Vec::from_iter((0..rounds(5)).map(round));
        let bare = median(times.iter().map(|round| round[0]));
        let [ours, theirs] = [1, 2].map(|tool| median(times.iter().map(|round| round[tool] - round[0])));
        let ratio = median(times.iter().map(|[bare, ours, theirs]| (ours - bare) / (theirs - bare)));
        println!("{arguments:52}{bare:7.0} ns{ours:7.0} ns{theirs:7.0} ns{ratio:8.2}");
    }
}
