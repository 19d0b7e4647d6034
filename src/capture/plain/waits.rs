//! Waits without BPF: by switch records where they are allowed and affordable, and otherwise by looking.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, bail};

use super::poller::Poller;
use super::switches::{self, Switches};
use crate::capture::outside::{StackParts, is_forbidden};
use crate::capture::{Event, EventKind, Scheduling, WaitTiming};
use crate::host::host;
use crate::machine::rights;
use crate::procfs;
use crate::scope::Scope;
use crate::sys::perf_event::PerfEvent;
use crate::units::{Task, Timestamp};

pub struct Waits {
    scope: Scope,
    parts: StackParts,
    pub switches: Option<Switches>,
    /// Always knows the target's threads, and looks at them while there are no switch records.
    poller: Poller,
    had_too_many: bool,
}

impl Waits {
    pub fn new(scope: &Scope, switches: Option<Switches>, parts: StackParts) -> Result<Self> {
        let mut one_of_each = scope.processes_now().into_iter().flat_map(|pid| procfs::threads(pid).pop());
        if switches.is_none()
            && let Some(task) = one_of_each.find(|&task| is_forbidden(task))
        {
            bail!(
                "cannot see where process {} waits: the rules for ptrace forbid reading its stacks\n\
                 {}, start it with profile --off-cpu -- COMMAND, or: sudo sysctl kernel.yama.ptrace_scope=0",
                task.pid,
                rights::after_refusal("CAP_SYS_PTRACE")
            );
        }
        Ok(Self { scope: scope.clone(), parts, switches, poller: Poller::new(parts), had_too_many: false })
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.switches.iter().flat_map(|switches| switches.attachment.events())
    }

    /// The events must be on already.
    pub fn start(&mut self, start: Timestamp, events: &mut Vec<Event>) {
        let is_alive = |&task: &Task| {
            !task.is_main_thread() || procfs::Stat::of_thread(task).is_some_and(|stat| !stat.is_dead_thread())
        };
        let threads: Vec<_> =
            self.scope.processes_now().into_iter().flat_map(procfs::threads).filter(is_alive).collect();
        for &task in &threads {
            events.push(Event { time: start, task, kind: Scheduling::Present.into() });
            self.poller.add(task, start);
        }
        if self.switches.is_some() {
            switches::read_blocked(&threads, self.parts, events);
        }
    }

    pub fn alarms(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.switches.iter().flat_map(Switches::alarms)
    }

    pub fn time_to_next_look(&self) -> Option<Duration> {
        self.switches.is_none().then(|| self.poller.next_look.since(host().now()))
    }

    /// `events` ends with `fresh` ones about the target's processes.
    pub fn drain(&mut self, events: &mut Vec<Event>, fresh: usize, is_last: bool) {
        let follows_children = self.scope.processes().is_none_or(|set| set.follow_children);
        let first = events.len() - fresh;
        events[first..].sort_by_key(|event| event.time);
        events[first..].iter().for_each(|event| self.poller.note(event, follows_children));
        let Some(switches) = &mut self.switches else {
            if is_last || self.poller.next_look <= host().now() {
                self.poller.look(is_last, events);
            }
            return;
        };
        let Some(last_good) = switches.drain(events) else { return };
        self.events().for_each(|event| _ = event.disable());
        (self.switches, self.had_too_many) = (None, true);
        let now = host().now();
        // Whatever was recorded after that is only part of the story.
        events.retain(|event| event.time <= last_good || !matches!(event.kind, EventKind::Scheduling(_)));
        events.push(Event {
            time: last_good,
            task: Task::new(0, 0),
            kind: Scheduling::BlindUntil(now).into(),
        });
        self.poller.take_over_at(now);
    }

    pub fn timing(&self) -> WaitTiming {
        match self.switches {
            Some(_) => WaitTiming::Exact,
            None => WaitTiming::Polled {
                interval: self.poller.mean_resolution(),
                after_too_many: self.had_too_many,
            },
        }
    }
}
