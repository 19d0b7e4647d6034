//! Waits without BPF: by switch records where they are allowed and affordable, and otherwise by looking.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, bail};

use super::poller::Poller;
use super::switches::{self, Switches};
use crate::capture::outside::StackReader;
use crate::capture::{Event, EventKind, Scheduling, WaitTiming};
use crate::sys::perf_event::PerfEvent;
use crate::target::{Scope, procfs};
use crate::units::{Task, Timestamp};

pub struct Waits {
    scope: Scope,
    copy_user_stacks: bool,
    sees_kernel: bool,
    pub switches: Option<Switches>,
    poller: Option<Poller>,
}

impl Waits {
    /// Without the right to see the kernel, the switch event would open and then say nothing.
    pub fn new(scope: &Scope, switches: Option<Switches>, copy_user_stacks: bool) -> Result<Self> {
        if switches.is_none() {
            let is_refused = |task| {
                StackReader::default()
                    .read_blocked(task, false)
                    .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            };
            if let Some(task) = scope
                .processes_now()
                .into_iter()
                .flat_map(|pid| procfs::threads(pid).pop())
                .find(|&task| is_refused(task))
            {
                bail!(
                    "cannot see where process {} waits: the rules for ptrace forbid reading its stacks\n\
                     Run with sudo, start it with profile --off-cpu -- COMMAND, or: sudo sysctl kernel.yama.ptrace_scope=0",
                    task.pid
                );
            }
        }
        Ok(Self {
            scope: scope.clone(),
            copy_user_stacks,
            sees_kernel: switches.is_some(),
            switches,
            poller: None,
        })
    }

    pub fn events(&self) -> impl Iterator<Item = &PerfEvent> {
        self.switches.iter().flat_map(|switches| switches.attachment.events())
    }

    fn threads(&self) -> Vec<Task> {
        let is_alive = |&task: &Task| {
            !task.is_main_thread() || procfs::Stat::of_thread(task).is_some_and(|stat| !stat.is_dead_thread())
        };
        self.scope.processes_now().into_iter().flat_map(procfs::threads).filter(is_alive).collect()
    }

    /// The events must be on already.
    pub fn start(&mut self, start: Timestamp, events: &mut Vec<Event>) {
        let threads = self.threads();
        events.extend(threads.iter().map(|&task| Event {
            time: start,
            task,
            kind: Scheduling::Present.into(),
        }));
        match self.switches {
            Some(_) => switches::read_blocked(&threads, self.copy_user_stacks, events),
            None => self.poller = Some(Poller::new(&threads, start, self.copy_user_stacks, self.sees_kernel)),
        }
    }

    pub fn alarms(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.switches.iter().flat_map(Switches::alarms)
    }

    pub fn time_to_next_look(&self) -> Option<Duration> {
        self.poller.as_ref().map(|poller| poller.next_look.since(Timestamp::now()))
    }

    /// `events` ends with `fresh` ones about the target's processes.
    pub fn drain(&mut self, events: &mut Vec<Event>, fresh: usize, is_last: bool) {
        if let Some(poller) = &mut self.poller {
            let follows_children = self.scope.processes().is_none_or(|set| set.follow_children);
            let first = events.len() - fresh;
            events[first..].sort_by_key(|event| event.time);
            events[first..].iter().for_each(|event| poller.note(event, follows_children));
            if is_last || poller.next_look <= Timestamp::now() {
                poller.look(events);
            }
        }
        let Some(last_good) = self.switches.as_mut().and_then(|switches| switches.drain(events)) else {
            return;
        };
        self.events().for_each(|event| _ = event.disable());
        let now = Timestamp::now();
        // Whatever was recorded after that is only part of the story.
        events.retain(|event| event.time <= last_good || !matches!(event.kind, EventKind::Scheduling(_)));
        events.push(Event {
            time: last_good,
            task: Task::new(0, 0),
            kind: Scheduling::BlindUntil(now).into(),
        });
        self.poller = Some(Poller::new(&self.threads(), now, self.copy_user_stacks, self.sees_kernel));
        self.switches = None;
    }

    pub fn timing(&self) -> WaitTiming {
        match &self.poller {
            Some(poller) => {
                WaitTiming::Polled { interval: poller.interval, after_too_many: self.sees_kernel }
            }
            None => WaitTiming::Exact,
        }
    }
}
