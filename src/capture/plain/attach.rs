//! Opening an event on every thread of a running target, without stopping it.

use std::io;
use std::os::fd::AsFd;

use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashSet;

use super::is_accepted;
use crate::capture::perf_event::rings::{Ring, Rings};
use crate::procfs;
use crate::scope::{ProcessSet, Scope};
use crate::sys::perf_event::{PerfEvent, Reading, Watched};
use crate::units::{CountingTimes, Cpu, Pid};

pub struct Attachment {
    pub by_cpu: Vec<(Cpu, PerfEvent)>,
    /// This tells whether a thread may have both inherited an event and been given one.
    pub may_overlap: bool,
    /// Before Linux 5.13, events that threads inherit go to child processes too. These are then the wanted ones.
    only_processes: Option<FxHashSet<Pid>>,
    /// The descendants that were there at the start, and are not part of the target.
    left_out: FxHashSet<Pid>,
    scope: Scope,
    attr_on: Box<dyn Fn(Cpu) -> perf_event_attr>,
}

impl Attachment {
    /// A target that never stops making threads gives new ones at each scan, but by now they come
    /// from threads that have events to pass on.
    const USUAL_SCANS: usize = 6;
    /// Threads that end before they get events may each have started the next, so scanning goes on if that has happened.
    const MAX_SCANS: usize = 40;
    /// Bounds the descriptors that those further scans take.
    const MAX_FURTHER_EVENTS: usize = 512;

    pub fn open(
        scope: &Scope,
        rings: &Rings,
        attr_on: impl Fn(Cpu) -> perf_event_attr + 'static,
    ) -> io::Result<Self> {
        let inherits_too_much = |set: &&ProcessSet| {
            !set.follow_children
                && !is_accepted(|attr| {
                    attr.set_inherit(1);
                    attr.set_inherit_thread(1);
                })
        };
        let left_out =
            scope.processes().filter(|set| !set.with_descendants).map(|set| procfs::descendants(&set.roots));
        let mut attachment = Self {
            by_cpu: Vec::new(),
            may_overlap: false,
            only_processes: scope
                .processes()
                .filter(inherits_too_much)
                .map(|set| set.members_now().into_iter().collect()),
            left_out: left_out.into_iter().flatten().collect(),
            scope: scope.clone(),
            attr_on: Box::new(attr_on),
        };
        attachment.add(&Vec::from_iter(rings.iter()), ProcessSet::members_now)?;
        Ok(attachment)
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.by_cpu.iter().map(|(_, event)| event)
    }

    /// `readings` are those of the events. A thread's event for one CPU counts as enabled while the thread runs on
    /// any, so only one CPU's events tell that time.
    pub fn counting_times(&self, readings: &[Reading]) -> CountingTimes {
        let all: CountingTimes = readings.iter().map(|reading| reading.times).sum();
        let first_cpu = self.by_cpu.first().map(|(cpu, _)| cpu);
        let on_first = readings.iter().zip(&self.by_cpu).filter(|(_, (cpu, _))| Some(cpu) == first_cpu);
        match self.scope {
            Scope::Processes(_) => {
                CountingTimes { enabled: on_first.map(|(reading, _)| reading.times.enabled).sum(), ..all }
            }
            Scope::Cgroup(..) | Scope::Machine => all,
        }
    }

    pub fn admits(&self, pid: Pid) -> bool {
        self.only_processes.as_ref().is_none_or(|wanted| wanted.contains(&pid))
    }

    /// For a CPU that has come online. A thread's events outlast a CPU's absence, and a CPU's own do not.
    pub fn add_cpu(&mut self, ring: &Ring) -> io::Result<()> {
        if self.scope.processes().is_some() && self.by_cpu.iter().any(|(cpu, _)| *cpu == ring.cpu) {
            return Ok(());
        }
        let (first, left_out) = (self.by_cpu.len(), self.left_out.clone());
        self.add(&[ring], |set| {
            let mut members =
                ProcessSet { with_descendants: set.with_descendants || set.follow_children, ..set.clone() }
                    .members_now();
            members.retain(|pid| !left_out.contains(pid));
            members
        })?;
        self.events().skip(first).try_for_each(PerfEvent::enable)
    }

    fn add(&mut self, rings: &[&Ring], members: impl Fn(&ProcessSet) -> Vec<Pid>) -> io::Result<()> {
        match self.scope.clone() {
            Scope::Processes(set) => self.add_threads(rings, || members(&set)),
            Scope::Cgroup(directory, _) => self.add_events(rings, Watched::Cgroup(directory.as_fd())),
            Scope::Machine => self.add_events(rings, Watched::Everything),
        }
    }

    fn add_events(&mut self, rings: &[&Ring], watched: Watched<'_>) -> io::Result<()> {
        for ring in rings {
            let mut attr = (self.attr_on)(ring.cpu);
            if let Some(set) = self.scope.processes() {
                attr.set_enable_on_exec(set.from_exec.into());
                attr.set_inherit(1);
                attr.set_inherit_thread(u64::from(!set.follow_children && self.only_processes.is_none()));
            }
            self.by_cpu.push((ring.cpu, ring.add(&attr, watched)?));
        }
        Ok(())
    }

    /// A thread born before its creator has events inherits none, so scan until there is no new one.
    fn add_threads(&mut self, rings: &[&Ring], members: impl Fn() -> Vec<Pid>) -> io::Result<()> {
        let (mut seen, mut was_too_late, mut most_events) = (FxHashSet::default(), false, usize::MAX);
        for scan in 0..Self::MAX_SCANS {
            if scan == Self::USUAL_SCANS {
                most_events = self.by_cpu.len() + Self::MAX_FURTHER_EVENTS;
            }
            if scan >= Self::USUAL_SCANS && (!was_too_late || self.by_cpu.len() >= most_events) {
                break;
            }
            let threads = members().into_iter().flat_map(procfs::threads);
            let new: Vec<_> = threads.filter(|task| seen.insert(task.tid)).collect();
            if new.is_empty() {
                break;
            }
            self.may_overlap |= scan > 0;
            for task in new {
                match self.add_events(rings, Watched::Thread(task.tid)) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => was_too_late = true,
                    // The kernel refuses to say anything of a thread that is on its way out.
                    Err(_) if procfs::Stat::of_thread(task).is_none_or(|stat| stat.is_dead_thread()) => {
                        was_too_late = true
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}
