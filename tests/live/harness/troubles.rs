//! What the tests of `profile diagnose` share.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::{sleep, spawn};
use std::time::Duration;

use crate::support::diagnosis::Finding;

/// A target that keeps a CPU busy is watched for this many seconds, and one that mostly sleeps for longer.
pub const BRIEFLY: f64 = 0.7;
pub const AT_LENGTH: f64 = 2.0;

/// The name of a trouble for its program, and what is expected: a kind, the end of the stack that is blamed, and words of
/// the sentence. Where either of two ends is right, a `|` parts them.
pub type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

pub fn is_as_expected(finding: Finding<'_>, (_, kind, functions, words): Case<'_>) -> bool {
    finding.kind() == kind
        && functions.split('|').any(|end| finding.functions().ends_with(&Vec::from_iter(end.split(';'))))
        && finding.summary().contains(words)
}

/// Starts a server that answers each byte but `?` after 60 ms, and returns its port.
pub fn slow_peer() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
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
