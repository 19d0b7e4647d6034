//! Attaching the BPF programs to probes. All is held by descriptors, so nothing outlives the profiler.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Sender, unbounded};
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};
use rustc_hash::{FxHashMap, FxHashSet};

use super::programs::Programs;
use crate::binary::own_path;
use crate::probe::{Handler, HandlerId, Point, Site};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::target::machine::Machine;
use crate::units::{Cpu, Pid, Tid};

/// The link goes first, and then the event.
type Attached = (OwnedFd, PerfEvent);

pub struct Probes {
    by_process: FxHashMap<Option<Pid>, Vec<Attached>>,
    written: FxHashSet<HandlerId>,
    /// A probe that is not one process's needs a CPU to belong to, and works on all of them.
    any_cpu: Cpu,
    /// Each takes the kernel milliseconds to remove, so a thread of their own does that.
    closing: Sender<Vec<Attached>>,
}

impl Probes {
    pub fn new(any_cpu: Cpu) -> io::Result<Self> {
        let (closing, queue) = unbounded();
        std::thread::Builder::new().name("probes".into()).spawn(move || queue.iter().for_each(drop))?;
        Ok(Self { by_process: FxHashMap::default(), written: FxHashSet::default(), any_cpu, closing })
    }

    /// A probe in user code is put only in `process`, if that is given.
    pub fn attach(
        &mut self,
        programs: &mut Programs,
        process: Option<Pid>,
        site: &Site,
        handler: &Handler,
    ) -> Result<()> {
        const MOST_CLOSING: usize = 32;
        const RETURN: u64 = 1;
        const SEMAPHORE_SHIFT: u32 = 32;
        ensure!(self.closing.len() < MOST_CLOSING, "processes come and go too quickly to probe them all");
        if self.written.insert(site.handler) {
            programs.set_handler(site.handler, handler)?;
        }
        let kind = |unit: &str, option: &str| {
            Machine::this()
                .event_source(unit)
                .with_context(|| format!("this kernel has no {unit}s\nUse one built with {option}."))
        };
        let mut attr = perf_event_attr::default();
        let (program, name) = match &site.point {
            &Point::SystemCall { number, is_exit } => {
                return programs.handle_system_call(number, is_exit, site.handler);
            }
            &Point::Tracepoint { id } => {
                (attr.type_, attr.config) = (PERF_TYPE_TRACEPOINT, id);
                ("on_tracepoint", None)
            }
            Point::Code { file, offset, semaphore } => {
                attr.type_ = kind("uprobe", "CONFIG_UPROBE_EVENTS")?;
                attr.config = semaphore.map_or(0, |semaphore| semaphore.0 << SEMAPHORE_SHIFT);
                attr.__bindgen_anon_4.config2 = offset.0;
                ("on_probe", Some(CString::new(own_path(file).as_os_str().as_bytes())?))
            }
            Point::KernelFunction { name, is_return } => {
                (attr.type_, attr.config) =
                    (kind("kprobe", "CONFIG_KPROBE_EVENTS")?, u64::from(*is_return) * RETURN);
                ("on_probe", Some(CString::new(name.as_str())?))
            }
        };
        // Never inherited: the kernel would look for the file's name in the target's memory, and fail its forks.
        let (watched, cpu) = process
            .map_or((Watched::Everything, Some(self.any_cpu)), |pid| (Watched::Thread(Tid(pid.0)), None));
        let event = match PerfEvent::open_probe(&attr, name.as_deref(), watched, cpu) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) && process.is_some() => {
                // If only its main thread has gone, another reaches the same memory.
                let mut threads = process.into_iter().flat_map(crate::target::procfs::threads);
                let open = |task: crate::units::Task| {
                    PerfEvent::open_probe(&attr, name.as_deref(), Watched::Thread(task.tid), None).ok()
                };
                let Some(event) = threads.find_map(open) else { return Ok(()) };
                event
            }
            outcome => outcome.map_err(|error| explain(&error, handler))?,
        };
        let link = event
            .link(programs.probe_program(program)?, site.handler.0.into())
            .map_err(|error| explain(&error, handler))?;
        self.by_process.entry(process).or_default().push((link, event));
        Ok(())
    }

    pub fn detach(&mut self, process: Pid) {
        self.by_process
            .remove(&Some(process))
            .into_iter()
            .for_each(|attached| _ = self.closing.send(attached));
    }
}

fn explain(error: &io::Error, handler: &Handler) -> anyhow::Error {
    const NOT_SUPPORTED: i32 = 524;
    let remedy = match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => {
            "Probes need CAP_SYS_ADMIN, and a kernel that is not locked down; run with sudo."
        }
        libc::EMFILE | libc::ENFILE => {
            "Each probe needs two files in each process; raise the hard limit (ulimit -Hn)."
        }
        NOT_SUPPORTED
        | libc::EOPNOTSUPP
        | libc::EINVAL
        | libc::EILSEQ
        | libc::ENOENT
        | libc::EADDRNOTAVAIL => "The kernel cannot probe that place; choose one of its callers.",
        _ => "Linux 5.15 and later are supported.",
    };
    anyhow!("cannot attach to {}: {error}\n{remedy}", handler.name)
}
