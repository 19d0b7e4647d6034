//! `perf_event_open` and its ioctls.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::check;
use crate::units::{CountingTimes, Cpu, Tid};

/// What an event watches.
#[derive(Clone, Copy)]
pub enum Watched<'a> {
    CallingThread,
    Thread(Tid),
    Cgroup(BorrowedFd<'a>),
    Everything,
}

#[derive(Debug)]
pub struct PerfEvent(File);

impl PerfEvent {
    pub fn open(attr: &perf_event_attr, watched: Watched<'_>, cpu: Option<Cpu>) -> io::Result<Self> {
        let mut attr = *attr;
        attr.size = size_of::<perf_event_attr>() as u32;
        let (pid, flags) = match watched {
            Watched::CallingThread => (0, 0),
            Watched::Thread(tid) => (tid.0 as libc::pid_t, 0),
            Watched::Cgroup(directory) => (directory.as_raw_fd(), PERF_FLAG_PID_CGROUP),
            Watched::Everything => (-1, 0),
        };
        let cpu = cpu.map_or(-1, |cpu| cpu.0 as libc::c_int);
        let flags = libc::c_ulong::from(flags | PERF_FLAG_FD_CLOEXEC);
        // SAFETY: `attr` is a live, writable struct of the size that it states.
        let fd = check(unsafe { perf_event_open(&mut attr, pid, cpu, -1, flags) })?;
        // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// `name` is the file or the kernel function of a probe.
    pub fn open_probe(
        attr: &perf_event_attr,
        name: Option<&CStr>,
        watched: Watched<'_>,
        cpu: Option<Cpu>,
    ) -> io::Result<Self> {
        let mut attr = *attr;
        attr.__bindgen_anon_3.config1 = name.map_or(0, |name| name.as_ptr() as u64);
        Self::open(&attr, watched, cpu)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open perf event, and the argument is not a pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: as in `enable`.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The event starts the new period from its beginning. Copies that threads have inherited keep the old one.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the kernel reads the period from this address, which is live for the call.
        check(unsafe { ioctls::PERIOD(self.0.as_raw_fd(), &raw const period as u64) }).map(drop)
    }

    pub fn write_to_ring_of(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open perf events.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    pub fn run_on_overflow(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: both descriptors are open; the kernel checks that the second is a BPF program.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// `read_format` must ask for both times.
    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [0u64; 4];
        let [count, enabled, running, lost] =
            (&self.0).read(bytemuck::bytes_of_mut(&mut words)).map(|_| words)?;
        let times =
            CountingTimes { enabled: Duration::from_nanos(enabled), running: Duration::from_nanos(running) };
        Ok(Reading { count, times, lost })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub count: u64,
    pub times: CountingTimes,
    /// This is zero unless `read_format` asks for it.
    pub lost: u64,
}

impl From<OwnedFd> for PerfEvent {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
