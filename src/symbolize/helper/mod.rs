//! The process that reads symbols and DWARF.
//!
//! Those files belong to the target's owner, and a parser that is given a bad one can overflow its
//! stack, take all memory, spin, or be killed when the file shrinks under its mapping. In a process of
//! its own, any of these costs one file's names.

mod dwarf;
mod folded;
mod glibc;
mod object;
mod plt;
pub mod symbols;
mod unpacked;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use self::object::Object;
use super::protocol::{self, Reply, Request};
use crate::elf::debuginfod::{Debuginfod, Downloads};
use crate::elf::headers::credible_size;
use crate::host::Root;
use crate::sys::process::release_mapped_files;
use crate::units::Bytes;

/// The first argument of a helper.
pub const ARGUMENT: &str = "--naming-helper";

/// Answers requests on standard input, a socket, until it closes.
pub fn serve() -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let _ = rustix::thread::set_name(c"profile-names");
    // If memory runs out, this process is the one to lose; and its crashes are not worth a core.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let mut context = Context { socket: io::stdin().as_fd().try_clone_to_owned()?.into(), memory: Bytes(0) };
    context.allow_memory(Context::BASE_MEMORY);
    let mut debuginfod = Debuginfod::from_environment();
    let mut objects = FxHashMap::default();
    loop {
        let (request, descriptors): (Request, _) = protocol::receive(&context.socket)?;
        if let (Some(introduction), Ok([file, root])) =
            (request.introduction, <[_; 2]>::try_from(descriptors))
        {
            let object = Object::open(
                file.into(),
                &Root { directory: root, id: None },
                &introduction,
                &mut debuginfod,
                &mut context,
            );
            objects.insert(request.binary, object);
        }
        let names = match objects.get_mut(&request.binary) {
            Some(Some(object)) => object.look_up(&request.offsets, request.detail),
            _ => Vec::new(),
        };
        protocol::send(&context.socket, &Reply::Names(names), &[])?;
        release_mapped_files();
    }
}

struct Context {
    socket: UnixStream,
    memory: Bytes,
}

impl Downloads for Context {
    fn progress(&self, activity: String) {
        self.tell(&Reply::Progress(activity));
    }

    fn problem(&self, note: String) {
        self.tell(&Reply::Note(note));
    }
}

impl Context {
    const BASE_MEMORY: Bytes = Bytes::mib(512);

    fn tell(&self, reply: &Reply) {
        // If the profiler has gone, the next request's absence ends us.
        let _ = protocol::send(&self.socket, reply, &[]);
    }

    fn allow_memory_for(&mut self, file: &File) {
        self.allow_memory(credible_size(file));
    }

    fn allow_memory(&mut self, more: Bytes) {
        self.memory.0 = self.memory.0.saturating_add(more.0);
        let maximum = getrlimit(Resource::Data).maximum;
        let _ = setrlimit(
            Resource::Data,
            Rlimit { current: Some(self.memory.0.min(maximum.unwrap_or(u64::MAX))), maximum },
        );
    }
}
