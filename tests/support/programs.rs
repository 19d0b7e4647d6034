//! Real programs under load, all on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Lab, Running, Stacks, installed, require_installed};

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
        std::thread::sleep(Duration::from_millis(300));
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
    stacks.weight_where(|stack| is_taken(stack) && is_whole(stack)) / stacks.weight_where(is_taken)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn wait_for_port(port: u16) {
    let start = Instant::now();
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(start.elapsed() < Duration::from_secs(30), "nothing listens on port {port}");
        std::thread::sleep(Duration::from_millis(20));
    }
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
    std::thread::sleep(Duration::from_millis(200));
    (nginx, port)
}

pub const HELLO: Site<'_> =
    Site { top: "", http: "", listen: "", server: "location / { return 200 'hello'; }" };

pub fn nginx(lab: &Lab) -> Workload {
    let (program, port) = start_nginx(lab, HELLO);
    Workload { load: Some(background(lab, &format!("wrk -t1 -c16 -d60 http://127.0.0.1:{port}/"))), program }
}

fn nginx_with_tls(lab: &Lab) -> Workload {
    lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out certificate; head -c 100000 /dev/urandom > page");
    let server = "ssl_certificate certificate; ssl_certificate_key key; keepalive_requests 20; root .;";
    let (program, port) = start_nginx(lab, Site { listen: "ssl", server, ..Site::default() });
    Workload {
        load: Some(background(lab, &format!("wrk -t1 -c16 -d60 https://127.0.0.1:{port}/page"))),
        program,
    }
}

pub fn start_redis(lab: &Lab) -> (Running, u16) {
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
    let port = free_port();
    super::succeed(
        &mut lab.unprivileged_shell(&format!(
            "{POSTGRES_PATH}; LC_ALL=C initdb -A trust -U bench --no-sync data"
        )),
    );
    let server = format!("{POSTGRES_PATH}; LC_ALL=C exec postgres -D data -h 127.0.0.1 -p {port} -k '' -F");
    let program = Running::start(&mut lab.unprivileged_shell(&server));
    let client = format!("-h 127.0.0.1 -p {port} -U bench");
    lab.sh(&format!(
        "{POSTGRES_PATH}; for _ in {{1..300}}; do pg_isready {client} && break; sleep 0.1; done"
    ));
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
    alone(lab.start(r#"/usr/bin/python3 "$FIXTURES/programs/busy.py" 60"#))
}

/// A round takes 2 s, so a recording of 4 s has each algorithm twice, wherever it starts.
fn openssl(lab: &Lab) -> Workload {
    let each = "for work in '-evp aes-128-gcm' '-evp chacha20-poly1305' sha256 sha512 sha1 rsa2048 ecdhp256 ecdhx25519; do \
                timeout --foreground 0.25 openssl speed -bytes 8192 $work || true; done";
    alone(Running::start(&mut lab.shell(&format!("while ((SECONDS < 60)); do {each}; done"))))
}

fn rustc(lab: &Lab) -> Workload {
    let compile = r#""$compiler" --edition 2021 -O -g --emit obj -o names.o "$FIXTURES/names.rs""#;
    alone(lab.start(&format!("bash -c 'compiler=$(rustc --print sysroot)/bin/rustc; echo ready; while ((SECONDS < 60)); do {compile}; done'")))
}

pub fn node(lab: &Lab) -> Workload {
    alone(lab.start(r#"node --perf-basic-prof "$FIXTURES/programs/busy.js" 60"#))
}

pub fn java(lab: &Lab) -> Workload {
    lab.sh(r#"javac -Xlint:all -Werror -d . "$FIXTURES/programs/Busy.java""#);
    alone(lab.start("java Busy 60"))
}

pub fn pythons() -> impl Iterator<Item = String> {
    let others = (12..=15).filter_map(|minor| installed(&format!("python3.{minor}/bin/python3")));
    ["/usr/bin/python3".into()].into_iter().chain(others)
}

/// Compiles a class for them all. Returns each with its version. `ALL_VERSIONS` adds those between the oldest and the newest.
pub fn javas(lab: &Lab, class: &str) -> Vec<(String, u32)> {
    require_installed("javac");
    lab.sh(&format!(r#"javac --release 11 -d . "$FIXTURES/programs/{class}.java""#));
    let majors = if std::env::var_os("ALL_VERSIONS").is_some() { &[11, 21, 25][..] } else { &[11, 25] };
    let others =
        majors.iter().filter_map(|&major| Some((installed(&format!("java{major}/bin/java"))?, major)));
    [("/usr/bin/java".into(), 17)].into_iter().chain(others).collect()
}

pub fn build_go(lab: &Lab, flags: &str) {
    lab.sh(&format!(r#"GOCACHE=$PWD/go-cache go build {flags} -o busy "$FIXTURES/programs/busy.go""#));
}

fn go(lab: &Lab) -> Workload {
    build_go(lab, "");
    alone(lab.start("./busy 60"))
}

fn stripped_go(lab: &Lab) -> Workload {
    build_go(lab, "-ldflags '-s -w'");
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
