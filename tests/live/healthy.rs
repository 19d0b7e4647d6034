//! `profile diagnose`, on servers that have no trouble.

use crate::harness::troubles::{AT_LENGTH, BRIEFLY};
use crate::support::diagnosis::Diagnosis;
use crate::support::precedence::turn_to_be_busy;
use crate::support::programs::{
    HELLO, free_port, javas, slow_peer, start_nginx, start_postgres, start_redis,
};
use crate::support::runtimes::{Language, SYSTEM_PYTHON, require_interpreters};
use crate::support::sampling::at_once;
use crate::support::{Lab, Running, all_versions, representative, require_installed};

#[track_caller]
fn assert_no_finding_while_idle(lab: &Lab, server: &Running) {
    server.wait_until_asleep();
    let idle = Diagnosis::of(lab, server, AT_LENGTH);
    assert_eq!(idle.own_troubles().count(), 0, "{idle:?}");
}

/// The server first gets `warm_up` seconds of CPU time, to compile its hot code and fill its heap.
#[track_caller]
fn assert_only_cpu_under_load(lab: &Lab, server: &Running, load: &str, warm_up: f64) {
    require_installed(load.split(' ').next().unwrap());
    let _load = Running::start(&mut lab.shell(&format!("exec {load} > /dev/null")));
    server.wait_for_family_cpu(warm_up);
    let busy = Diagnosis::of(lab, server, if all_versions() { AT_LENGTH } else { BRIEFLY });
    assert!(busy.own_troubles().all(|finding| finding.kind() == "cpu"), "{load}: {busy:?}");
}

fn wrk(port: u16) -> String {
    format!("wrk -t1 -c8 -d60 http://127.0.0.1:{port}/")
}

fn a_subscriber_that_only_listens_gets_no_finding_in_any_network() {
    require_installed("ip unshare");
    require_interpreters("python");
    let lab = Lab::with_bpf();
    lab.build("troubles");
    let listen =
        "import os, socket; os.system('ip link set lo up'); s = socket.create_server(('127.0.0.1', 7000))";
    let subscribe = "s.set_inheritable(True); os.execl('troubles', 'troubles', 'subscriber', '7000')";
    let programs = [
        format!("./troubles subscriber {}", slow_peer(0)),
        format!("unshare --net {SYSTEM_PYTHON} -c \"{listen}; {subscribe}\""),
    ];
    at_once(programs, |program| assert_no_finding_while_idle(&lab, &lab.start(&program)));
}

fn what_a_process_does_after_its_loop_has_ended_is_no_stall() {
    require_interpreters("python");
    let script = "import asyncio, time\nasyncio.run(asyncio.sleep(0.2))\nwhile time.process_time() < 0.8: sum(range(9999))";
    let diagnosis = Diagnosis::with(&Lab::with_bpf(), &format!("-- {SYSTEM_PYTHON} -c '{script}'"));
    assert!(diagnosis.findings().all(|finding| finding.kind() != "stall"), "{diagnosis:?}");
}

fn nginx_and_redis_get_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let ((nginx, http), (redis, port)) = (start_nginx(&lab, HELLO), start_redis(&lab));
    at_once([&nginx, &redis], |server| assert_no_finding_while_idle(&lab, server));
    let loads = [(&nginx, wrk(http)), (&redis, format!("redis-benchmark -p {port} -q -l -t get,set"))];
    for (server, load) in representative(1, loads) {
        assert_only_cpu_under_load(&lab, server, &load, 0.05);
    }
}

fn postgres_gets_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let (postgres, client) = start_postgres(&lab);
    lab.sh(&format!("pgbench -qi {client} postgres && psql {client} -c checkpoint postgres"));
    assert_no_finding_while_idle(&lab, &postgres.program);
    let load = format!("pgbench -n -S -c 2 -T 60 {client} postgres");
    assert_only_cpu_under_load(&lab, &postgres.program, &load, 0.2);
}

fn node_and_java_get_no_finding_but_cpu_under_load() {
    let lab = Lab::with_bpf();
    let node = Language::Node.usual().map(|node| format!("{} $FIXTURES/programs/troubles.js", node.command));
    let java = format!("{} -Xmx64m Troubles", javas(&lab)[0].0);
    let start = |program| {
        let port = free_port();
        (lab.start(&format!("{program} serve {port}")), port)
    };
    let servers = Vec::from_iter(node.into_iter().chain([java]).map(start));
    // A JVM's compilers are still at work, and queue for their lock if its holder has no CPU.
    let turn = turn_to_be_busy();
    at_once(&servers, |(server, _)| assert_no_finding_while_idle(&lab, server));
    drop(turn);
    for (server, port) in representative(1, &servers) {
        assert_only_cpu_under_load(&lab, server, &wrk(*port), if all_versions() { 3.0 } else { 1.0 });
    }
}

crate::tests! {
    #[sleeps] a_subscriber_that_only_listens_gets_no_finding_in_any_network,
    what_a_process_does_after_its_loop_has_ended_is_no_stall,
    nginx_and_redis_get_no_finding_but_cpu_under_load,
    #[long] #[slow] postgres_gets_no_finding_but_cpu_under_load,
    #[long] #[slow] node_and_java_get_no_finding_but_cpu_under_load,
}
