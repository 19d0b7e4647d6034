//! Real programs under load, all on loopback.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{sleep, spawn};
use std::time::Duration;

use rustix::process::Signal;

use super::runtimes::{require_interpreters, versions};
use super::{Lab, Running, Stacks, all_versions, bounds, fixture, installed, require_installed, wait_until};

const POSTGRES_PATH: &str = "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH";

pub type Start = fn(&Lab) -> Workload;

pub const ALL: [(&str, Start); 10] = [
    ("nginx with TLS", nginx_with_tls),
    ("redis-server", redis),
    ("PostgreSQL", postgres),
    ("CPython", python),
    ("openssl speed", openssl),
    ("rustc", rustc),
    ("Node", node),
    ("Java", java),
    ("Go", go),
    ("Go, stripped", stripped_go),
];

/// It stops by itself after a minute, if it is not dropped before.
pub struct Workload {
    load: Option<Running>,
    pub program: Running,
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.load.take();
        // PostgreSQL's children leave its group, so it has to take them down itself.
        self.program.signal(Signal::INT);
        sleep(Duration::from_millis(300));
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", self.program.pid()));
    }
}

/// By a rule that does not take any profiler's word for it: the stack has a frame that only
/// start-up code has, or it is of a process in exec or exit, which has no user frames.
pub fn whole_share(stacks: &Stacks, more_roots: &[&str]) -> f64 {
    const ROOTS: [&str; 12] = [
        ";__libc_start_main",
        ";start_thread;",
        ";clone3;",
        ";__clone3;",
        ";_start;",
        ";_dl_start",
        ";runtime.goexit",
        ";runtime.mstart",
        ";runtime.mcall",
        ";runtime.morestack",
        ";runtime.sigtramp",
        ";runtime.rt0_go",
    ];
    let is_whole = |stack: &str| {
        let is_kernel_only = stack.split_terminator(';').skip(2).all(|frame| frame.ends_with("_[k]"));
        // Without its debug package, glibc has no names for the two functions that start a thread, nor for the loader's.
        let frames = stack.splitn(3, ';').last().unwrap_or_default();
        let starts_unnamed =
            ["[libc.so.6];[libc.so.6];", "[ld-linux"].iter().any(|root| frames.starts_with(root));
        !stack.contains("[truncated]")
            && (is_kernel_only
                || starts_unnamed
                || ROOTS.iter().chain(more_roots).any(|root| stack.contains(root)))
    };
    let is_taken = |stack: &str| !stack.contains("[unsampled]") && !stack.contains("[lost]");
    stacks.weight_where(|stack| is_taken(stack) && is_whole(stack)) / stacks.taken()
}

/// No more than a share of `rest` of the stacks fail to reach a root.
#[track_caller]
pub fn assert_whole(stacks: &Stacks, rest: f64, what: impl std::fmt::Debug) {
    bounds::share(whole_share(stacks, &[]) * stacks.taken(), stacks.taken(), 1.0)
        .allowing(rest, "code that cannot be unwound")
        .assert(2.0 * rest + 0.02, (what, stacks));
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_for_port(port: u16) {
    wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
}

fn background(lab: &Lab, line: &str) -> Running {
    Running::start(&mut lab.shell(&format!("exec {line}")))
}

/// What to add to each part of nginx's configuration.
#[derive(Default)]
pub struct Site<'a> {
    pub top: &'a str,
    pub http: &'a str,
    pub listen: &'a str,
    pub server: &'a str,
}

/// A master, with one worker unless the site says otherwise.
pub fn start_nginx(lab: &Lab, Site { top, http, listen, server }: Site<'_>) -> (Running, u16) {
    require_installed("/usr/sbin/nginx");
    let port = free_port();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temporary;"))
        .concat();
    let configuration = format!(
        "{top} daemon off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; keepalive_requests 10000; {temporary} {http} server {{ listen 127.0.0.1:{port} {listen}; {server} }} }}"
    );
    std::fs::write(lab.path("nginx.conf"), configuration).unwrap();
    let nginx = background(lab, "/usr/sbin/nginx -e stderr -p . -c nginx.conf");
    wait_for_port(port);
    // The master listens before it forks.
    nginx.wait_until_asleep();
    (nginx, port)
}

pub const HELLO: Site<'_> =
    Site { top: "", http: "", listen: "", server: "location / { return 200 'hello'; }" };

pub fn nginx(lab: &Lab) -> Workload {
    require_installed("wrk");
    let (program, port) = start_nginx(lab, HELLO);
    Workload { load: Some(background(lab, &format!("wrk -t1 -c16 -d60 http://127.0.0.1:{port}/"))), program }
}

fn nginx_with_tls(lab: &Lab) -> Workload {
    require_installed("openssl wrk");
    lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate; head -c 100000 /dev/urandom > page");
    let server = "ssl_certificate certificate; ssl_certificate_key key; keepalive_requests 20; root .;";
    let (program, port) = start_nginx(lab, Site { listen: "ssl", server, ..Site::default() });
    Workload {
        load: Some(background(lab, &format!("wrk -t1 -c16 -d60 https://127.0.0.1:{port}/page"))),
        program,
    }
}

pub fn start_redis(lab: &Lab) -> (Running, u16) {
    require_installed("redis-server redis-benchmark");
    let port = free_port();
    let program = background(lab, &format!("redis-server --bind 127.0.0.1 --port {port} --save ''"));
    wait_for_port(port);
    (program, port)
}

fn redis(lab: &Lab) -> Workload {
    let (program, port) = start_redis(lab);
    let load = format!(
        "timeout --foreground 60 redis-benchmark -h 127.0.0.1 -p {port} -q -l -P 8 -r 100000 -n 100000 -t set,get,lpush,zadd"
    );
    Workload { load: Some(background(lab, &load)), program }
}

/// Also returns the arguments with which a client reaches it.
pub fn start_postgres(lab: &Lab) -> (Workload, String) {
    require_installed("/usr/lib/postgresql");
    let port = free_port();
    super::succeed(
        &mut lab.unprivileged_shell(&format!(
            "{POSTGRES_PATH}; LC_ALL=C initdb -A trust -U bench --no-sync data"
        )),
    );
    let server = format!("{POSTGRES_PATH}; LC_ALL=C exec postgres -D data -h 127.0.0.1 -p {port} -k '' -F");
    let program = Running::start(&mut lab.unprivileged_shell(&server));
    let client = format!("-h 127.0.0.1 -p {port} -U bench");
    let is_ready = format!("{POSTGRES_PATH}; pg_isready {client}");
    wait_until("PostgreSQL takes clients", || super::run(&mut lab.shell(&is_ready)).status.success());
    (alone(program), client)
}

fn postgres(lab: &Lab) -> Workload {
    let (mut server, client) = start_postgres(lab);
    lab.sh(&format!("{POSTGRES_PATH}; pgbench {client} -i postgres"));
    let load = format!("{POSTGRES_PATH}; exec pgbench {client} -c 4 -T 60 postgres");
    server.load = Some(Running::start(&mut lab.shell(&load)));
    server
}

fn alone(program: Running) -> Workload {
    Workload { load: None, program }
}

pub fn python(lab: &Lab) -> Workload {
    require_interpreters("python");
    alone(lab.start(r#"/usr/bin/python3 "$FIXTURES/programs/busy.py" 60"#))
}

/// A round takes 2 s, so a recording of 4 s has each algorithm twice, wherever it starts.
fn openssl(lab: &Lab) -> Workload {
    require_installed("openssl");
    let each = "for work in '-evp aes-128-gcm' '-evp chacha20-poly1305' sha256 sha512 sha1 rsa2048 ecdhp256 ecdhx25519; do \
                timeout --foreground 0.25 openssl speed -bytes 8192 $work || true; done";
    alone(Running::start(&mut lab.shell(&format!("while ((SECONDS < 60)); do {each}; done"))))
}

fn rustc(lab: &Lab) -> Workload {
    let compile = r#""$compiler" --edition 2021 -O -g --emit obj -o names.o "$FIXTURES/names.rs""#;
    alone(lab.start(&format!("bash -c 'compiler=$(rustc --print sysroot)/bin/rustc; echo ready; while ((SECONDS < 60)); do {compile}; done'")))
}

pub fn node(lab: &Lab) -> Workload {
    require_installed("node");
    alone(lab.start(r#"node --perf-basic-prof "$FIXTURES/programs/busy.js" 60"#))
}

pub fn java(lab: &Lab) -> Workload {
    alone(lab.start(&format!("{} Busy 60", javas(lab)[0].0)))
}

/// Gives the Pythons from 3.11 on that have a GIL: the system's and the newest. `ALL_VERSIONS` adds those between.
pub fn pythons() -> impl Iterator<Item = String> {
    versions("python", "system 3.15", "3.12 3.13 3.14").into_iter()
}

/// Compiles the fixtures, and returns the system's JVM with its version. `ALL_VERSIONS` adds older and newer ones.
pub fn javas(lab: &Lab) -> Vec<(String, u32)> {
    const SYSTEM: &str = "/usr/bin/java";
    require_installed(&format!("javac {SYSTEM}"));
    // One run of the compiler takes hardly longer for all of them than for one.
    let names = std::fs::read_dir(fixture("programs")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = BTreeSet::from_iter(
        names.filter_map(|name| name.into_string().ok()).filter(|name| name.ends_with(".java")),
    );
    let sources = String::from_iter(names.iter().map(|name| format!(" $FIXTURES/programs/{name}")));
    lab.build_once(&format!("javac -J-XX:TieredStopAtLevel=1 --release 11 -d .{sources}"));
    let release = std::fs::canonicalize(SYSTEM).unwrap().with_file_name("../release");
    let release = std::fs::read_to_string(release).unwrap();
    let major = release.split_once("JAVA_VERSION=\"").unwrap().1.split(['.', '"', '-']).next().unwrap();
    let majors = if all_versions() { &[11, 21, 25][..] } else { &[] };
    let others =
        majors.iter().filter_map(|&major| Some((installed(&format!("java{major}/bin/java"))?, major)));
    [(SYSTEM.into(), major.parse().unwrap())].into_iter().chain(others).collect()
}

pub fn system_go() -> String {
    require_installed("go");
    "go".into()
}

pub fn newest_go() -> Option<String> {
    installed("go1.26/bin/go")
}

/// Returns the start of a command for `Lab::build_once`. Builds that ran at once would each compile the standard library.
pub fn go_build(go: &str) -> String {
    // conda-forge's Go has no C compiler of its own.
    let with_c = if go == "go" { "" } else { "CC=cc CGO_ENABLED=1" };
    format!(r#"{with_c} flock "$GOCACHE.lock" {go} build"#)
}

/// Compiles `fixtures/programs/NAME.go` to `./NAME`.
pub fn build_go(lab: &Lab, go: &str, flags: &str, name: &str) {
    lab.build_once(&format!("{} {flags} $FIXTURES/programs/{name}.go", go_build(go)));
}

fn go(lab: &Lab) -> Workload {
    build_go(lab, &system_go(), "", "busy");
    alone(lab.start("./busy 60"))
}

fn stripped_go(lab: &Lab) -> Workload {
    build_go(lab, &system_go(), "-ldflags '-s -w'", "busy");
    alone(lab.start("./busy 60"))
}

pub fn get(port: u16, path: &str) {
    let (mut server, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAccept-Encoding: gzip\r\n\r\n");
    server.write_all(request.as_bytes()).unwrap();
    server.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200"), "{path}: {}", String::from_utf8_lossy(&answer));
}

/// Starts a server that answers each byte but `?` after 60 ms, and returns its port. With 0, that is any free one.
pub fn slow_peer(port: u16) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut byte = [0];
            while client.read(&mut byte).is_ok_and(|length| length > 0) {
                sleep(Duration::from_millis(60));
                let _ = client.write_all(if byte == *b"?" { b"" } else { b"y" });
            }
        }
    });
    port
}
