//! The other end of a process's TCP connections.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::host;
use crate::procfs;
use crate::units::{Inode, Pid, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// This process is in the socket's network namespace.
    owner: Pid,
    own: SocketAddr,
    pub peer: SocketAddr,
    /// Its own port is one that is listened on, so the peer is a client.
    pub is_accepted: bool,
    /// It has sent something lately, or something that is not yet answered. This is absent until `asking` has found out.
    pub has_asked: Option<bool>,
}

impl Connection {
    pub fn asking(self, inode: Inode, lately: Duration) -> Self {
        let judge = |info: Vec<u8>| {
            // These are places in `struct tcp_info`, whose times are in milliseconds before now.
            let field = |offset: usize| Some(u32::from_ne_bytes(*info.get(offset..)?.first_chunk()?));
            let (last_sent, last_received, unsent, received, sent) =
                (field(44)?, field(52)?, field(144)?, field(152)?, field(156)?);
            Some(
                unsent > 0
                    || sent > 0
                        && (received == 0
                            || last_sent < last_received
                            || u128::from(last_sent) < lately.as_millis()),
            )
        };
        Self { has_asked: self.tcp_info(inode).and_then(judge), ..self }
    }

    /// The request is an `inet_diag_req_v2`, and the reply an `inet_diag_msg` with attributes after it, as in `sock_diag(7)`.
    fn tcp_info(self, inode: Inode) -> Option<Vec<u8>> {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        const INET_DIAG_INFO: u8 = 2;
        const HEADER_BYTES: usize = 16;
        const BODY_BYTES: usize = 72;
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(four) => [&four.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(six) => six.octets().into(),
        };
        let family = if self.peer.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let header = [
            &72u32.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
        ]
        .concat();
        let (kind, any_state) =
            ([family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0], [0xff; 4]);
        let (ports, any_interface, any_cookie) =
            ([self.own, self.peer].map(|end| end.port().to_be_bytes()).concat(), [0; 4], [0xff; 8]);
        let request = [
            &header[..],
            &kind,
            &any_state,
            &ports,
            &octets(self.own),
            &octets(self.peer),
            &any_interface,
            &any_cookie,
        ]
        .concat();
        let reply = host().ask_about_socket(self.owner, &request).ok()?;
        let (body, mut attributes) = reply.get(HEADER_BYTES..)?.split_at_checked(BODY_BYTES)?;
        (u64::from(u32::from_ne_bytes(*body.last_chunk()?)) == inode.0).then_some(())?;
        loop {
            let [low, high, kind, _] = *attributes.first_chunk()?;
            let length = usize::from(u16::from_ne_bytes([low, high])).max(4);
            if kind == INET_DIAG_INFO {
                return attributes.get(4..length).map(Vec::from);
            }
            attributes = attributes.get(length.next_multiple_of(4)..)?;
        }
    }
}

/// These are all in the process's network namespace, by their sockets' inodes.
pub fn connections(pid: Pid) -> FxHashMap<Inode, Connection> {
    parse(
        pid,
        &["net/tcp", "net/tcp6"]
            .map(|table| host().read_text(procfs::path(Tid(pid.0), table)).unwrap_or_default())
            .concat(),
    )
}

fn parse(owner: Pid, tables: &str) -> FxHashMap<Inode, Connection> {
    const LISTENING: &str = "0A";
    let row = |line: &str| {
        let [_, own, peer, state, _, _, _, _, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        Some((Inode(inode.parse().ok()?), address(own)?, address(peer)?, state == LISTENING))
    };
    let (listening, connected): (Vec<_>, Vec<_>) =
        tables.lines().filter_map(row).partition(|&(.., listens)| listens);
    let ports = FxHashSet::from_iter(listening.into_iter().map(|(_, own, ..)| own.port()));
    connected
        .into_iter()
        .map(|(inode, own, peer, _)| {
            (
                inode,
                Connection { owner, own, peer, is_accepted: ports.contains(&own.port()), has_asked: None },
            )
        })
        .collect()
}

/// The kernel writes each word of an address as a number of this machine's.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |start| u32::from_str_radix(words.get(start..start + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
        .ok()?;
    Some(SocketAddr::new(host.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_told_from_a_server() {
        let found = parse(
            Pid(1),
            "sl local_address rem_address st\n0: 0100007F:0050 00000000:0000 0A 0:0 0:0 0 0 0 7\n\
             1: 0100007F:0050 0100007F:9C40 01 0:0 0:0 0 0 0 8\n\
             2: 0000000000000000FFFF00000100007F:9C41 0000000000000000FFFF00000200000A:1538 01 0:0 0:0 0 0 0 9",
        );
        let shown = |inode| found.get(&Inode(inode)).map(|one| (one.peer.to_string(), one.is_accepted));
        assert_eq!(
            [7, 8, 9].map(shown),
            [None, Some(("127.0.0.1:40000".into(), true)), Some(("10.0.0.2:5432".into(), false))]
        );
    }
}
