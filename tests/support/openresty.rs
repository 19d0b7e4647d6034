//! Debian's nginx with its Lua module, serving `fixtures/programs/site.conf`.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::programs::{Site, start_nginx};
use super::{Lab, Running, require_installed};

pub const TCP_DELAY: Duration = Duration::from_millis(70);
pub const UDP_DELAY: Duration = Duration::from_millis(20);

/// Returns the directives that load the Lua module, and ends the test where that is not installed.
pub fn modules() -> String {
    let paths = ["ndk_http", "ngx_http_lua"].map(|name| format!("/usr/lib/nginx/modules/{name}_module.so"));
    require_installed(&paths.join(" "));
    paths.map(|path| format!("load_module {path};")).concat()
}

/// `lua` is run at the start.
pub fn start(lab: &Lab, workers: u32, lua: &str) -> (Running, u16) {
    // The workers may have no right to read the checkout.
    lab.sh(r#"cp "$FIXTURES"/programs/{*.lua,site.conf} ."#);
    let top = &format!("{} worker_processes {workers};", modules());
    let scripts = lab.path("?.lua");
    let http = &format!(
        "lua_package_path '{};;'; lua_shared_dict cache 1m; init_by_lua_block {{ {lua} }}",
        scripts.display()
    );
    let server = &format!("set $tcp {}; set $udp {}; include site.conf;", slow_tcp(), slow_udp());
    start_nginx(lab, Site { top, http, server, ..Site::default() })
}

/// The command that asks for the two handlers in turn.
pub fn load(port: u16, seconds: u32) -> String {
    require_installed("wrk");
    format!("wrk -t1 -c16 -d{seconds} -s in_turn.lua http://127.0.0.1:{port}/")
}

fn slow_tcp() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            sleep(TCP_DELAY);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nslow\n");
        }
    });
    port
}

fn slow_udp() -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    spawn(move || {
        while let Ok((_, client)) = socket.recv_from(&mut [0]) {
            sleep(UDP_DELAY);
            let _ = socket.send_to(b"!", client);
        }
    });
    port
}
