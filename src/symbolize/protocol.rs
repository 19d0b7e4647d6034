//! What the profiler and its naming helpers say to each other.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::profile::Provenance;
use crate::units::{BinaryId, FileOffset};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NameOptions {
    pub inlined: bool,
    pub lines: bool,
}

/// A function, and where in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFunction {
    pub function: String,
    pub source: Option<(String, u32)>,
    pub origin: Provenance,
    /// Where two places of one name differ in this, their definitions are worth asking for.
    pub clue: Option<u64>,
}

impl SourceFunction {
    pub fn in_function(function: String) -> Self {
        Self { function, source: None, origin: Provenance::default(), clue: None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub binary: BinaryId,
    /// Comes with two descriptors, the file and its root, the first time that a helper hears of it.
    pub introduction: Option<Introduction>,
    pub offsets: Vec<FileOffset>,
    pub detail: Detail,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    Names,
    Definitions,
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub path: Vec<u8>,
    pub debug_dirs: Vec<Vec<u8>>,
    pub options: NameOptions,
    /// Off after DWARF or a download has proved too much.
    pub thorough: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The helper is alive, and this is what takes the time.
    Progress(String),
    Note(String),
    /// Each offset gets its function, then those inlined in it. Empty if it has no name.
    Names(Vec<Vec<SourceFunction>>),
}

const MAX_DESCRIPTORS: usize = 2;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

pub fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    let length = (body.len() as u64).to_le_bytes();
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&body)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut length = [0; 8];
    let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
    })?;
    let length = usize::from_le_bytes(length);
    if received.bytes < 8 || length > MAX_MESSAGE_BYTES {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
}
