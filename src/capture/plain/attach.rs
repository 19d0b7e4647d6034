//! Opening an event on every thread of a running target, without stopping it.

use std::io;
use std::os::fd::AsFd;

use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashSet;

use crate::capture::perf::rings::Rings;
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::target::{ProcessSet, Scope, procfs};
use crate::units::Cpu;

#[derive(Default)]
pub struct Attachment {
    pub by_cpu: Vec<(Cpu, PerfEvent)>,
    /// Whether a thread may have both inherited an event and been given one.
    pub may_overlap: bool,
}

impl Attachment {
    /// A target that never stops making threads gives new ones at each scan, but by now they come
    /// from threads that have events to pass on.
    const MAX_SCANS: usize = 6;

    pub fn open(scope: &Scope, rings: &Rings, attr_on: impl Fn(Cpu) -> perf_event_attr) -> io::Result<Self> {
        let mut attachment = Self::default();
        match scope {
            Scope::Processes(set) => attachment.add_threads(set, rings, attr_on)?,
            Scope::Cgroup(directory, _) => {
                attachment.add(Watched::Cgroup(directory.as_fd()), rings, attr_on)?
            }
            Scope::Machine => attachment.add(Watched::Everything, rings, attr_on)?,
        }
        Ok(attachment)
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.by_cpu.iter().map(|(_, event)| event)
    }

    fn add(
        &mut self,
        watched: Watched<'_>,
        rings: &Rings,
        attr_on: impl Fn(Cpu) -> perf_event_attr,
    ) -> io::Result<()> {
        for ring in rings.iter() {
            self.by_cpu.push((ring.cpu, ring.add(&attr_on(ring.cpu), watched)?));
        }
        Ok(())
    }

    /// A thread born before its creator has events inherits none, so scan until there is no new one.
    fn add_threads(
        &mut self,
        set: &ProcessSet,
        rings: &Rings,
        attr_on: impl Fn(Cpu) -> perf_event_attr,
    ) -> io::Result<()> {
        let inherited_on = |cpu| {
            let mut attr = attr_on(cpu);
            attr.set_enable_on_exec(set.from_exec.into());
            attr.set_inherit(1);
            attr.set_inherit_thread(u64::from(!set.follow_children));
            attr
        };
        let mut seen = FxHashSet::default();
        for scan in 0..Self::MAX_SCANS {
            let threads = set.members_now().into_iter().flat_map(procfs::threads);
            let new: Vec<_> = threads.filter(|task| seen.insert(task.tid)).collect();
            if new.is_empty() {
                break;
            }
            self.may_overlap = scan > 0;
            for task in new {
                match self.add(Watched::Thread(task.tid), rings, inherited_on) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    // The kernel refuses to say anything of a thread that is on its way out.
                    Err(_) if procfs::Stat::of_thread(task).is_none_or(|stat| stat.is_dead_thread()) => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}
