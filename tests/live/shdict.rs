//! `profile shdict`, and the waiting requests of Debian's stripped nginx.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::programs::{Site, get, start_nginx};
use crate::support::{Lab, Running, openresty, require_installed, run};

const STORE: &str = r#"
    local cache = ngx.shared.cache
    for key = 1, 500 do cache:set("key" .. key, key) end
    cache:set("text", "a\27[2J\255", 1000, 7) cache:set("truth", true) cache:set("gone", 1, 0.001)
    cache:rpush("list", "first") cache:rpush("list", 2.5) cache:set("hot", string.rep("a", 3000))
    ngx.shared.other:set("free", ngx.shared.cache:free_space())"#;
/// It overwrites one value in place, and makes the tree turn.
const CHURN: &str = r#"
    location /churn { content_by_lua_block {
        local cache = ngx.shared.cache
        cache:set("hot", string.rep(string.char(math.random(97, 122)), 3000))
        cache:set("passing" .. math.random(200), "x") cache:delete("passing" .. math.random(200))
    } }
    location /wait { content_by_lua_block { local function await_backend() ngx.sleep(100) end await_backend() } }"#;

fn nginx(lab: &Lab) -> (Running, u16) {
    let top = &openresty::modules();
    let http =
        &format!("lua_shared_dict cache 2m; lua_shared_dict other 64k; init_by_lua_block {{ {STORE} }}");
    start_nginx(lab, Site { top, http, server: CHURN, ..Site::default() })
}

fn what_lua_stored_is_read_back_live_and_from_a_core() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    let (nginx, _) = nginx(&lab);
    for source in lab.live_and_dumped(&nginx) {
        let shdict = |flags: &str| lab.sh(&format!("$PROFILE shdict {source} {flags}")).stdout;
        let as_json =
            |flags: &str| serde_json::from_str::<Value>(&shdict(&format!("--json {flags}"))).unwrap();
        let free = as_json("--dict other --key free")["value"].as_f64().unwrap() as u64;
        assert_eq!(
            as_json("")[0],
            json!({"name": "cache", "size": 2 << 20, "free": free, "keys": 504, "expired": 1})
        );
        let keys = shdict("--dict cache");
        assert!(
            keys.lines().count() == 505
                && keys.contains("gone\tnumber\t8\texpired\n")
                && keys.contains("key7\tnumber\t8\tnever\n"),
            "{keys}"
        );
        let text = shdict("--dict cache --key text");
        assert!(
            text.starts_with("value: \"a\\u{1b}[2J\\xff\"\ntype: string\nflags: 7\nexpires: in "),
            "{text}"
        );
        assert_eq!(shdict("--dict cache --key text --raw | od -An -tx1").trim(), "61 1b 5b 32 4a ff");
        assert_eq!(
            ["truth", "list"].map(|key| as_json(&format!("--dict cache --key {key}"))["value"].clone()),
            [json!(true), json!(["first", 2.5])]
        );
        let fails = |flags| run(&mut lab.shell(&format!("$PROFILE shdict {source} {flags}")));
        fails("--dict cache --key txet").assert_fails(1, &["no such key", "Did you mean text"]);
        fails("--dict cash").assert_fails(1, &["The dictionaries are cache, other"]);
    }
}

fn a_value_is_whole_under_load() {
    require_installed("wrk");
    let lab = Lab::with_bpf();
    let (nginx, port) = nginx(&lab);
    let _load =
        Running::start(&mut lab.shell(&format!("exec wrk -t1 -c8 -d60 http://127.0.0.1:{port}/churn")));
    let shdict = format!("$PROFILE shdict -p {} --dict cache", nginx.pid());
    let said = lab.sh(&format!("for key in $(seq 60); do {shdict} --key hot --raw; echo \" $({shdict} --key key$key --raw)\"; done")).stdout;
    let mut letters = Vec::new();
    for (line, key) in said.lines().zip(1..) {
        assert_eq!(line, format!("{} {key}", line[..1].repeat(3000)));
        letters.push(&line[..1]);
    }
    letters.dedup();
    assert!(letters.len() > 20, "{letters:?}");
    assert_eq!(lab.sh(&format!("{shdict} | grep -c ^key")).stdout, "500\n");
}

fn a_workers_waiting_requests_are_tasks() {
    let lab = Lab::with_bpf();
    let (nginx, port) = nginx(&lab);
    let clients = Vec::from_iter((0..4).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()));
    clients.iter().for_each(|mut client| client.write_all(b"GET /wait HTTP/1.0\r\n\r\n").unwrap());
    get(port, "/churn");
    nginx.wait_until_asleep();
    let dump = lab.dump(&format!("--tasks -p $(cat /proc/{0}/task/{0}/children)", nginx.pid()));
    let waiting = dump.with("tasks", "sleep [C]");
    assert!(
        waiting.len() == 4
            && waiting[0]["frames"][1]["name"].as_str().unwrap().starts_with("await_backend (nginx.conf:"),
        "{dump:?}"
    );
}

crate::tests! {
    what_lua_stored_is_read_back_live_and_from_a_core,
    a_value_is_whole_under_load,
    a_workers_waiting_requests_are_tasks,
}
