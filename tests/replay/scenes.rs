//! What each capture is of. `docs/reference/architecture.md` tells how to save them anew.

pub struct Scene {
    pub name: &'static str,
    /// A line of shell that starts the target. `saving.rs` defines the words that it can use.
    pub start: &'static str,
    /// A replay may have other flags than these, if it needs the same events.
    pub flags: &'static str,
    /// Every replay gets these arguments too. Without `-t`, the fixture is told to go, and is recorded until it ends.
    pub arguments: &'static str,
}

const fn scene(
    name: &'static str,
    start: &'static str,
    flags: &'static str,
    arguments: &'static str,
) -> Scene {
    Scene { name, start, flags, arguments }
}

const SERVICES: &str = "build split; build chain; build troubles; id=$(printf 5e%.0s {1..32})
    mkdir -p /var/log/containers; touch /var/log/containers/cart-x2k_shop_api-$id.log
    serve system.slice/web.service ./split; serve kubepods/pod0f3c5a52-7d1e-4b8a-9c60-2e4f6a8b0c1d/$id ./chain
    serve job-48213 ./troubles churn; idle";

pub const ALL: &[Scene] = &[
    scene("split", "c split", "-f --threads --pids --lines", "-t 1 -F 499"),
    scene("split-plain", "c split", "-f", "-t 1.5 -F 199 --no-bpf"),
    scene("split-periods", "c split", "--every 250ms -o %S.%3f.folded", "-t 1 -F 499"),
    scene("split-stripped", "FLAGS=-s c split", "-f", "-t 0.3 -F 199"),
    scene("chain", "c chain", "-f", "-t 0.2 -F 199"),
    scene(
        "chain-unnamed-leaf",
        "FLAGS= build chain; strip -N leaf chain; run ./chain",
        "-f",
        "-t 0.2 -F 199",
    ),
    scene(
        "deep-cut",
        "FLAGS=-s build deep; echo ready; run ./deep 300 60",
        "-f",
        "-t 0.2 -F 199 --no-bpf --stack-size 1024",
    ),
    scene("jit-frameless", "FLAGS=-fno-omit-frame-pointer c jit frameless", "-f", "-F 199"),
    scene("page-faults", "c calls pages", "-f", "-e page-faults -c 1"),
    scene("tracepoint", "c calls", "-f", "-e syscalls:sys_enter_openat"),
    scene("uprobe", "c calls", "-f", "-e uprobe:sell"),
    scene("waits", "c waits mixed", "--off-cpu -f --threads", ""),
    scene("waits-wakers", "c waits mixed", "--off-cpu --wakers -f", ""),
    scene("waits-plain", "c waits mixed", "--off-cpu -f", "--no-bpf"),
    scene("wall", "c waits wall", "--wall -f --threads", "-F 199"),
    scene("blocked", "c locks", "--off-cpu --hide-idle -f", "-t 0.3"),
    scene("blocked-periods", "c locks", "--off-cpu --every 200ms -o %S.%3f.folded", "-t 0.6"),
    scene("blocked-on-cpu", "c locks", "--every 200ms -o %S.%3f.svg", "-t 0.4"),
    scene("mutex", "c contended mutex 0.3", "--locks -f", ""),
    scene("lock-kinds", "c contended kinds 0.3", "--locks --wakers -f", ""),
    scene("inner-locks", "c inner_locks", "--locks --wakers -f", "-t 0.1"),
    scene("kernel-locks", "c contended kernel 0.3", "--kernel-locks -f", ""),
    scene("alloc", "c heap", "--alloc -f", ""),
    scene("leaks", "c heap", "--leaks -f", ""),
    scene("drip", "c drip", "--leaks --every 500ms -o %S.%3f.folded", ""),
    scene("io", "c io", "-f", "--io --io-kind all --files"),
    scene("io-time", "c io", "-f", "--io-time --io-kind all"),
    scene("during", "c causes", "--during handle --slower-than 100ms -f", "-F 199"),
    scene("latency", "c causes", "latency handle --slower-than 100ms", "-F 199"),
    scene("event-loop", "c loop epoll", "latency event-loop --slower-than 100ms", "-F 199"),
    scene("trace", "c calls", "trace uprobe:sell --print amount", ""),
    scene("trace-stacks", "c calls", "trace uprobe:helper --stack", ""),
    scene("dump", "c hung cycle 2", "dump", ""),
    scene(
        "spikes",
        "c spike 4.5 1.2 1.5",
        "--trigger cpu>80% --trigger rss>2G --last 1s --rearm-after 200ms -o %M%S.%3f.folded",
        "-F 499",
    ),
    scene("spike-span", "c spike 2.2 1.3", "--trigger handle>100ms --last 1s -f", "-F 499"),
    scene("spike", "c spike 10 6.3", "-o report.html", ""),
    scene(
        "commands",
        "build split; build chain; echo './split 0.1 & ./split 0.5 & ./chain 0.2; wait' > jobs
         run /bin/sh -c 'echo ready; read _; /bin/sh jobs; :'",
        "-o report.html",
        "-F 199",
    ),
    scene("services", SERVICES, "--every 300ms --push STORE --pids --threads", "-t 0.9 -F 99 --cgroup"),
    scene("services-wall", SERVICES, "--wall --every 300ms --push STORE", "-t 0.6 -F 99 --cgroup"),
    scene(
        "rival-services",
        "build chain; for name in pr-10234-web pr-10234-db limited unlucky; do serve $name ./chain; done; idle",
        "--every 300ms --push STORE --pids",
        "-t 1.5 -F 49 --cgroup",
    ),
    scene(
        "moving-service",
        "build chain; serve first ./chain; (echo ready; sleep 1; mkdir $CGROUP/second; echo $! > $CGROUP/second/cgroup.procs); idle",
        "--every 200ms --push STORE",
        "-t 2 -F 49 --cgroup",
    ),
    scene(
        "trouble-among-others",
        "build troubles; serve '' ./troubles stall; serve '' ./troubles calm; idle",
        "diagnose",
        "-t 1.5 --cgroup",
    ),
    scene("trouble-cpu", "c troubles cpu", "diagnose", "-t 0.5"),
    scene("trouble-lock", "c troubles lock", "diagnose", "-t 0.5"),
    scene("trouble-lock-plain", "c troubles lock", "diagnose", "-t 0.5 --no-bpf"),
    scene("trouble-deadlock", "c troubles deadlock", "diagnose", "-t 0.5"),
    scene("trouble-network", "c troubles network $SLOW_PEER", "diagnose", "-t 1"),
    scene("trouble-hung-peer", "c troubles hung-peer $SLOW_PEER", "diagnose", "-t 1"),
    scene("trouble-none", "c troubles subscriber $SLOW_PEER", "diagnose", "-t 1"),
    scene("trouble-disk", "c troubles disk", "diagnose", "-t 0.5"),
    scene("trouble-stall", "c troubles stall", "diagnose", "-t 1.5"),
    scene("trouble-allocator", "c troubles gc", "diagnose", "-t 0.4"),
    scene("trouble-syscalls", "c troubles syscalls", "diagnose", "-t 0.4"),
    scene("trouble-churn", "c troubles churn", "diagnose", "-t 0.4"),
    scene("trouble-growth", "c troubles memory-growth", "diagnose", "-t 2"),
    scene("trouble-paging", "c troubles paging", "diagnose", "-t 0.3"),
    scene("trouble-queue", "c pool", "diagnose", "-t 0.5"),
    scene(
        "trouble-starved",
        "build split; taskset -pc 0 $$; for _ in 1 2; do (./split 5 > /dev/null &); done; c troubles cpu",
        "diagnose",
        "-t 1",
    ),
    scene("trouble-throttled", "build troubles; limit_to_a_fifth; run ./troubles cpu", "diagnose", "-t 1"),
    scene("python-gil", "python troubles gil 0", "diagnose", "-t 0.4"),
    scene("python-tasks", "python queues tasks-limited", "diagnose", "-t 0.5"),
    scene("python-long-hold", "python hangs chain", "diagnose", "-t 1.2"),
    scene("python-own-pool", "python hangs own-pool", "diagnose", "-t 1.2"),
    scene("python", "python troubles gil 0", "-f --lines", "-t 0.3 -F 199"),
    scene("go-lock", "go troubles lock", "diagnose", "-t 0.3"),
    scene("go-collector", "go troubles gc", "diagnose", "-t 0.4"),
];
