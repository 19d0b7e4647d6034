//! The deck as the product's sources of events.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::io;
use std::mem::take;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use flame_profile::capture::{
    Attachment, CapturePlan, CaptureReport, Event, EventKind, Feedback, LiveSources, Scheduling, Source,
    Sources, Value,
};
use flame_profile::host::{Host, host};
use flame_profile::procfs;
use flame_profile::scope::Scope;
use flame_profile::units::{Address, Pid, Timestamp};
use flame_profile::unwind::RawStack;
use flame_profile::warning::Warning;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tape::{Cause, SourceId};
use super::{Deck, bypassed};

struct TapeSource {
    deck: &'static Deck,
    id: SourceId,
    /// The rest serve saving alone.
    live: Option<Box<dyn Source>>,
    members: BTreeSet<Pid>,
}

impl Sources for &'static Deck {
    fn open(
        &self,
        scope: &Scope,
        plan: &CapturePlan,
        warnings: &mut Vec<Warning>,
    ) -> Result<Box<dyn Source>> {
        let driver = self.become_driver();
        let id = {
            let opened = &mut self.state().positions[driver].sources_opened;
            *opened += 1;
            (driver, *opened - 1)
        };
        let mut source = TapeSource { deck: self, id, live: None, members: BTreeSet::new() };
        let mut said = Vec::new();
        if self.is_saving {
            source.live = Some(bypassed(|| LiveSources.open(scope, plan, &mut said))?);
            source.members.extend(bypassed(|| scope.processes_now()));
            self.save_spare_answers(&source.members);
        }
        let question = format!("source {id:?} {}", describe(plan));
        warnings
            .extend(self.answer(question.clone(), || Ok(said)).with_context(|| format!("no {question}"))?);
        Ok(Box::new(source))
    }
}

/// Names what decides which events come, so that no replay gets the events of another mode.
fn describe(plan: &CapturePlan) -> String {
    let parts = [
        (plan.samples_cpu, format!("samples at {}", plan.rate.get())),
        (plan.counter.is_some(), "a counter".into()),
        (plan.probes.is_some(), "probes".into()),
        (plan.times_waits, "waits".into()),
        (plan.finds_wakers, "wakers".into()),
        (!plan.allow_bpf, "no BPF".into()),
    ];
    Vec::from_iter(parts.into_iter().filter_map(|(is_so, words)| is_so.then_some(words))).join(", ")
}

impl Deck {
    /// Asks what other flags than those of the saved run may want to know of the processes.
    fn save_spare_answers(&self, processes: &BTreeSet<Pid>) {
        let asked = take(&mut self.state().tape.answers);
        for &pid in processes {
            let path = |name: &str| procfs::path(pid.main_thread().tid, name);
            for name in ["cmdline", "cgroup", "maps", "stat", "status", "io"] {
                let _ = self.read(&path(name));
            }
            let _ = self.read_link(&path("exe"));
            procfs::threads(pid).into_iter().for_each(|task| _ = procfs::thread_name(task));
            for descriptor in host().names_in(path("fd")).flat_map(|name| name.parse()) {
                procfs::open_file(pid.main_thread(), descriptor);
            }
        }
        let state = &mut *self.state();
        let spare = std::mem::replace(&mut state.tape.answers, asked);
        state.spare_answers.extend(spare);
    }
}

impl TapeSource {
    fn answer<T: Serialize + DeserializeOwned>(
        &self,
        question: &str,
        live: impl FnOnce() -> T,
    ) -> io::Result<T> {
        self.deck.answer(format!("source {:?} {question}", self.id), || Ok(bypassed(live)))
    }

    fn live<T>(&mut self, call: impl FnOnce(&mut dyn Source) -> T) -> Option<T> {
        self.live.as_mut().map(|live| bypassed(|| call(&mut **live)))
    }

    /// A source tells of other processes too, and a capture must hold nothing of those.
    fn is_ours(&mut self, event: &Event) -> bool {
        match &event.kind {
            EventKind::Fork { parent } if self.members.contains(&parent.pid) => {
                self.members.insert(event.task.pid);
                true
            }
            EventKind::Scheduling(Scheduling::WokenBy(waker, stack)) => {
                self.members.contains(&waker.pid) || stack.user.is_none() && is_of_the_kernel(waker.pid)
            }
            EventKind::Scheduling(_) | EventKind::Gap => true,
            _ => self.members.contains(&event.task.pid),
        }
    }

    fn save_drain(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.live(|live| live.drain(&mut events));
        events.sort_by_key(|event| event.time);
        events.retain(|event| self.is_ours(event));
        let names_kernel = self.live(|live| live.report().names_kernel) == Some(true);
        for address in events.iter().flat_map(kernel_addresses) {
            self.deck.state().kernel_addresses.insert(address);
            if names_kernel {
                self.kernel_function(Address(address));
            }
        }
        events
    }
}

/// Lets the workers keep up, as they do with a real clock. Which of them unwinds a stack decides how weights are rounded.
fn wait_for_other_threads() {
    let is_running = |thread: &DirEntry| {
        fs::read(thread.path().join("stat")).is_ok_and(|stat| memchr::memmem::find(&stat, b") R ").is_some())
    };
    while fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter(is_running).count() > 1 {
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn is_of_the_kernel(pid: Pid) -> bool {
    pid.0 == 0 || fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| words.is_empty())
}

/// A return address is named by the byte before it, so those are among them.
fn kernel_addresses(event: &Event) -> Vec<u64> {
    let mut found = Vec::new();
    let mut add =
        |stack: &RawStack| found.extend(stack.kernel.iter().flat_map(|at| [at.0, at.0.saturating_sub(1)]));
    match &event.kind {
        EventKind::Sample { stack, .. } => add(stack),
        EventKind::Scheduling(change) => _ = change.clone().map_stack(|_, stack| add(&stack)),
        EventKind::Hit(hit) => {
            hit.stack.iter().for_each(|stack| add(stack));
            found.extend(hit.values.iter().filter_map(|value| match value {
                Value::Word(word) if word >> 32 == 0xffff_ffff => Some(word),
                _ => None,
            }));
        }
        _ => {}
    }
    found
}

impl Source for TapeSource {
    fn start(&mut self) -> Result<Timestamp> {
        let time = self.live(|live| live.start()).transpose()?;
        self.deck.tick(Cause::Start);
        Ok(self.answer("start", || time.unwrap())?)
    }

    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        self.live.iter().flat_map(|live| live.alarms()).collect()
    }

    fn time_to_next_drain(&self) -> Option<Duration> {
        bypassed(|| self.live.as_ref()?.time_to_next_drain())
    }

    fn drain(&mut self, events: &mut Vec<Event>) {
        let saved = self.deck.is_saving.then(|| self.save_drain());
        let (before, mut state) = (events.len(), self.deck.state());
        let now = state.positions[self.id.0].tick;
        let drains = state.tape.drains.entry(self.id).or_default();
        if let Some(saved) = saved {
            events.extend_from_slice(&saved);
            return drains.push_back((now, saved));
        }
        while let Some((_, drained)) = drains.pop_front_if(|(tick, _)| *tick <= now) {
            events.extend(drained);
        }
        drop(state);
        if self.id.0 == 0 && events.len() > before {
            wait_for_other_threads();
        }
    }

    fn stop(&mut self) -> Timestamp {
        let time = self.live(|live| live.stop());
        let is_early = !self.deck.is_saving && self.deck.state().next_cause(self.id.0) != Some(Cause::Stop);
        // A flight recorder stops before the end of its capture, and must not see the rest.
        if is_early && self.id.0 == 0 {
            return self.deck.now();
        }
        self.deck.tick(Cause::Stop);
        self.answer("stop", || time.unwrap()).unwrap()
    }

    fn checkpoint(&mut self) {
        self.live(|live| live.checkpoint());
        if self.deck.is_saving || self.deck.state().next_cause(self.id.0) == Some(Cause::Checkpoint) {
            self.deck.tick(Cause::Checkpoint);
        }
    }

    fn feedback(&mut self, feedback: Feedback) {
        self.live(|live| live.feedback(feedback));
    }

    fn take_warnings(&mut self) -> Vec<Warning> {
        let warnings = self.live(|live| live.take_warnings());
        self.answer("warnings", || warnings.unwrap()).unwrap_or_default()
    }

    fn attach(&mut self, process: Option<Pid>, probes: &[Attachment<'_>]) -> Result<()> {
        self.live(|live| live.attach(process, probes)).unwrap_or(Ok(()))
    }

    fn detach(&mut self, pid: Pid) {
        self.live(|live| live.detach(pid));
    }

    /// A name is the same at any time, so it is saved once.
    fn kernel_function(&mut self, address: Address) -> Option<String> {
        let question = format!("kernel function {:#x}", address.0);
        let known = self.deck.state().tape.answers.get(&question).map(|answers| answers[0].outcome.clone());
        match known {
            Some(outcome) => postcard::from_bytes(&outcome.ok()?).unwrap(),
            None => self
                .deck
                .answer(question, || Ok(self.live(|live| live.kernel_function(address)).flatten()))
                .ok()?,
        }
    }

    fn losses(&self) -> u64 {
        self.answer("losses", || self.live.as_ref().unwrap().losses()).unwrap_or(0)
    }

    fn report(&self) -> CaptureReport {
        self.answer("report", || self.live.as_ref().unwrap().report()).unwrap()
    }
}

impl Drop for TapeSource {
    fn drop(&mut self) {
        bypassed(|| self.live = None);
    }
}
