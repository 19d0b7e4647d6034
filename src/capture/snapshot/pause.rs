//! Holding a process still, for `--pause`.
//!
//! A thread of ours traces the target, and the kernel lets the target go when that thread ends. So resuming takes the
//! same way whether we finish or are killed. The stops are never waited for, since that would take from the target a
//! signal that it was about to get.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Sender, bounded};
use object::elf::{NT_ARM_TLS, NT_PRSTATUS};
use rustc_hash::FxHashSet;

use super::{ThreadSnapshot, describe};
use crate::elf::core::CoreThread;
use crate::machine::rights;
use crate::procfs::{self, Status};
use crate::sys::ptrace::{register_set, seize_and_interrupt};
use crate::units::{Address, Pid, Task};

pub struct Pause {
    /// Each is as it was just before. It has no registers if it is in a sleep that nothing interrupts.
    pub(super) threads: Vec<(ThreadSnapshot, Option<CoreThread>)>,
    started: Instant,
    tracer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Pause {
    pub fn begin(pid: Pid) -> Result<Self> {
        let ((report, stopped), (release, released), started) = (bounded(1), bounded(0), Instant::now());
        let trace = move || {
            let _ = report.send(stop_all(pid));
            let _ = released.recv();
        };
        let tracer = thread::Builder::new().name("pause".into()).spawn(trace)?;
        let mut pause = Self { threads: Vec::new(), started, tracer: Some((release, tracer)) };
        pause.threads = stopped.recv().context("cannot pause the process")??;
        Ok(pause)
    }

    /// Returns how long it lasted.
    pub fn end(self) -> Duration {
        self.started.elapsed()
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some((release, tracer)) = self.tracer.take() {
            drop(release);
            let _ = tracer.join();
        }
    }
}

fn stop_all(pid: Pid) -> Result<Vec<(ThreadSnapshot, Option<CoreThread>)>> {
    const PATIENCE: Duration = Duration::from_millis(500);
    let (mut known, mut threads, start) = (FxHashSet::default(), Vec::new(), Instant::now());
    loop {
        // A thread can start others until it has stopped.
        let new = Vec::from_iter(
            procfs::threads(pid).into_iter().filter(|&task| known.insert(task)).filter_map(describe),
        );
        if new.is_empty() {
            return Ok(threads);
        }
        for thread in &new {
            if let Err(error) = seize_and_interrupt(thread.task.tid)
                && describe(thread.task).is_some()
            {
                return Err(refusal(thread.task, &error));
            }
        }
        for thread in new {
            let tid = thread.task.tid;
            let mut registers = register_set(tid, NT_PRSTATUS);
            while registers.is_err() && start.elapsed() < PATIENCE && describe(thread.task).is_some() {
                thread::sleep(Duration::from_micros(100));
                registers = register_set(tid, NT_PRSTATUS);
            }
            let thread_pointer =
                register_set(tid, NT_ARM_TLS).ok().and_then(|words| words.first().copied().map(Address));
            threads.push((
                thread,
                registers.ok().map(|registers| CoreThread { tid, registers, thread_pointer }),
            ));
        }
    }
}

fn refusal(task: Task, error: &std::io::Error) -> anyhow::Error {
    match Status::of_thread(task).ok().and_then(|status| status.last::<u32>("TracerPid")) {
        Some(tracer @ 1..) => anyhow!(
            "cannot pause process {}, since process {tracer} traces it\nEnd that debugger, or leave out --pause.",
            task.pid
        ),
        _ => anyhow!(
            "cannot pause process {}: {error}\n{}, or leave out --pause.",
            task.pid,
            rights::after_refusal("CAP_SYS_PTRACE")
        ),
    }
}
