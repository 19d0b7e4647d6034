//! Attaching the BPF programs to probes. All is held by descriptors, so nothing outlives the profiler.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Receiver, Sender, unbounded};
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};
use rustc_hash::{FxHashMap, FxHashSet};

use super::programs::Programs;
use crate::capture::kernel::Kernel;
use crate::capture::tracefs::Tracefs;
use crate::capture::{Attachment, HandlerId, Point};
use crate::host::own_path;
use crate::machine::Machine;
use crate::procfs::{self, Stat};
use crate::sys::bpf::{self, ProgramKind};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::units::{Cpu, FileKey, Pid};

/// A link, and then its event if it has one.
type Attached = (OwnedFd, Option<PerfEvent>);

/// A file that has been probed in single processes. Zero stands for any other place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct FileNumber(u32);

/// Where some sites are attached.
#[derive(Clone, Copy)]
struct Reach {
    process: Option<Pid>,
    file: FileNumber,
}

impl Reach {
    /// `is_in_force` in `c/probes.c` reads this.
    fn cookie(self, handler: HandlerId) -> u64 {
        u64::from(self.process.is_none()) << 63 | u64::from(self.file.0) << 32 | u64::from(handler.0)
    }
}

pub struct Probes {
    by_process: FxHashMap<Option<Pid>, Vec<(FileNumber, Attached)>>,
    files: FxHashMap<FileKey, FileNumber>,
    written: FxHashSet<HandlerId>,
    /// This tells whether the entries of all system calls are watched, and whether their exits are.
    watches_system_calls: [bool; 2],
    /// A probe that is not one process's needs a CPU to belong to, and works on all of them.
    any_cpu: Cpu,
    /// One link can take all of a file's probes.
    has_uprobe_multi: bool,
    /// The kernel takes up to a tenth of a second to remove a link, so other threads wait for that.
    closing: Option<Sender<Attached>>,
    closers: Vec<JoinHandle<()>>,
}

impl Probes {
    pub fn new(any_cpu: Cpu) -> io::Result<Self> {
        const CLOSERS: usize = 8;
        let (closing, queue) = unbounded();
        let start = |queue: Receiver<Attached>| {
            thread::Builder::new().name("probes".into()).spawn(move || queue.iter().for_each(drop))
        };
        let closers = std::iter::repeat_n(queue, CLOSERS).map(start).collect::<io::Result<_>>()?;
        Ok(Self {
            by_process: FxHashMap::default(),
            files: FxHashMap::default(),
            written: FxHashSet::default(),
            watches_system_calls: [false; 2],
            any_cpu,
            has_uprobe_multi: Kernel::running().has_uprobe_multi(),
            closing: Some(closing),
            closers,
        })
    }

    /// Sites in user code are all in one file, and are put only in `process`, if that is given.
    pub fn attach(
        &mut self,
        programs: &mut Programs,
        process: Option<Pid>,
        sites: &[Attachment<'_>],
    ) -> Result<()> {
        const MAX_CLOSING: usize = 1000;
        ensure!(
            self.closing.iter().all(|closing| closing.len() < MAX_CLOSING),
            "processes come and go too quickly to probe them all"
        );
        for Attachment { site, handler, .. } in
            sites.iter().filter(|one| self.written.insert(one.site.handler))
        {
            programs.set_handler(site.handler, handler)?;
        }
        let reach = Reach { process, file: self.number_of_file(process, sites)? };
        let link = self.link_to_many(programs, reach, sites);
        let attached = match link {
            Some(link) => vec![(link, None)],
            // One at a time, an error also tells which is at fault.
            None => sites
                .iter()
                .filter_map(|site| self.attach_one(programs, reach, site).transpose())
                .collect::<Result<_>>()?,
        };
        self.by_process.entry(process).or_default().extend(attached.into_iter().map(|one| (reach.file, one)));
        if process.is_none() && reach.file != FileNumber::default() {
            programs.widen(reach.file.0)?;
            let single = self.by_process.iter_mut().filter(|(process, _)| process.is_some());
            let replaced =
                single.flat_map(|(_, links)| links.extract_if(.., |(file, _)| *file == reach.file));
            let replaced = Vec::from_iter(replaced);
            self.close(replaced);
        }
        Ok(())
    }

    fn number_of_file(&mut self, process: Option<Pid>, sites: &[Attachment<'_>]) -> io::Result<FileNumber> {
        let Some(Point::Code { file, .. }) = sites.first().map(|one| &one.site.point) else {
            return Ok(FileNumber::default());
        };
        let (key, next) = (FileKey::of(&file.metadata()?), FileNumber(self.files.len() as u32 + 1));
        Ok(match process {
            Some(_) => *self.files.entry(key).or_insert(next),
            None => self.files.get(&key).copied().unwrap_or_default(),
        })
    }

    fn link_to_many(
        &mut self,
        programs: &mut Programs,
        reach @ Reach { process, .. }: Reach,
        sites: &[Attachment<'_>],
    ) -> Option<OwnedFd> {
        let Point::Code { file, .. } = &sites.first()?.site.point else { return None };
        // The kernel finds a process's memory through its main thread.
        if process
            .is_some_and(|pid| Stat::of_thread(pid.main_thread()).is_none_or(|stat| stat.is_dead_thread()))
        {
            return None;
        }
        let program = self
            .has_uprobe_multi
            .then(|| programs.program("on_uprobe_multi", ProgramKind::UprobeMulti).ok())?;
        self.has_uprobe_multi = program.is_some();
        let describe = |Attachment { site, .. }: &Attachment<'_>| match site.point {
            Point::Code { offset, semaphore, .. } => Some((offset, semaphore, reach.cookie(site.handler))),
            _ => None,
        };
        let probes: Vec<_> = sites.iter().map(describe).collect::<Option<_>>()?;
        bpf::link_to_uprobes(program?, &path_of(file).ok()?, process, &probes).ok()
    }

    fn attach_one(
        &mut self,
        programs: &mut Programs,
        reach @ Reach { process, .. }: Reach,
        &Attachment { site, name: probe, .. }: &Attachment<'_>,
    ) -> Result<Option<Attached>> {
        const RETURN: u64 = 1;
        const SEMAPHORE_SHIFT: u32 = 32;
        let kind = |unit: &str, option: &str| {
            Machine::this()
                .event_source(unit)
                .with_context(|| format!("this kernel has no {unit}s\nUse one built with {option}."))
        };
        let mut attr = perf_event_attr::default();
        let (program, name) = match &site.point {
            &Point::SystemCall { number, is_exit } => {
                programs.handle_system_call(number, is_exit, site.handler)?;
                if std::mem::replace(&mut self.watches_system_calls[usize::from(is_exit)], true) {
                    return Ok(None);
                }
                let (tracepoint, raw, by_event) = match is_exit {
                    false => (c"sys_enter", "on_sys_enter", "on_sys_enter_event"),
                    true => (c"sys_exit", "on_sys_exit", "on_sys_exit_event"),
                };
                // A raw tracepoint costs less and needs no tracefs. What it misses is counted.
                let find =
                    || Tracefs::open().ok()?.id(&format!("raw_syscalls:{}", tracepoint.to_string_lossy()));
                let Some(id) = Kernel::running().preempts_raw_tracepoints().then(find).flatten() else {
                    return programs.attach_to_tracepoint(raw, tracepoint).map(|()| None);
                };
                (attr.type_, attr.config) = (PERF_TYPE_TRACEPOINT, id);
                (by_event, None)
            }
            &Point::Tracepoint { id } => {
                (attr.type_, attr.config) = (PERF_TYPE_TRACEPOINT, id);
                ("on_tracepoint", None)
            }
            Point::Code { file, offset, semaphore } => {
                attr.type_ = kind("uprobe", "CONFIG_UPROBE_EVENTS")?;
                attr.config = semaphore.map_or(0, |semaphore| semaphore.0 << SEMAPHORE_SHIFT);
                attr.__bindgen_anon_4.config2 = offset.0;
                ("on_uprobe", Some(path_of(file)?))
            }
            Point::KernelFunction { name, is_return } => {
                (attr.type_, attr.config) =
                    (kind("kprobe", "CONFIG_KPROBE_EVENTS")?, u64::from(*is_return) * RETURN);
                ("on_kprobe", Some(CString::new(name.as_str())?))
            }
        };
        // Never inherited: the kernel would look for the file's name in the target's memory, and fail its forks.
        let open = |watched, cpu| PerfEvent::open_probe(&attr, name.as_deref(), watched, cpu);
        let event = match process {
            None => Some(open(Watched::Everything, Some(self.any_cpu))),
            // Any thread that lives reaches the same memory.
            Some(pid) => {
                let threads =
                    [pid.main_thread()].into_iter().chain([pid].into_iter().flat_map(procfs::threads));
                let has_gone = |outcome: &io::Result<_>| {
                    outcome.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
                };
                threads.map(|task| open(Watched::Thread(task.tid), None)).find(|outcome| !has_gone(outcome))
            }
        };
        let Some(event) = event.transpose().map_err(|error| explain(&error, probe))? else {
            return Ok(None);
        };
        let kind = if name.is_some() { ProgramKind::Kprobe } else { ProgramKind::Tracepoint };
        let link =
            bpf::link_to_event(programs.program(program, kind)?, event.as_fd(), reach.cookie(site.handler));
        Ok(Some((link.map_err(|error| explain(&error, probe))?, Some(event))))
    }

    pub fn detach(&mut self, process: Option<Pid>) {
        let links = self.by_process.remove(&process).unwrap_or_default();
        self.close(links);
    }

    fn close(&self, links: Vec<(FileNumber, Attached)>) {
        for (_, attached) in links {
            self.closing.as_ref().map(|closing| closing.send(attached));
        }
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        Vec::from_iter(self.by_process.keys().copied()).into_iter().for_each(|process| self.detach(process));
        self.closing = None;
        self.closers.drain(..).for_each(|closer| _ = closer.join());
    }
}

fn path_of(file: &File) -> Result<CString> {
    Ok(CString::new(own_path(file).as_os_str().as_bytes())?)
}

fn explain(error: &io::Error, probe: &str) -> anyhow::Error {
    const NOT_SUPPORTED: i32 = 524;
    let remedy = match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => &format!(
            "Probes need CAP_SYS_ADMIN, and a kernel that is not locked down. {}.",
            crate::machine::rights::after_refusal("CAP_SYS_ADMIN")
        ),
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
    anyhow!("cannot attach to {probe}: {error}\n{remedy}")
}
