//! The pool that unwinds stacks and adds them up.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use rustc_hash::FxHashMap;

use super::RecordPlan;
use super::frames::{Marker, RawFrame, Ticket};
use crate::binary::Binary;
use crate::capture::Feedback;
use crate::profile::{Tally, Tree};
use crate::symbolize::Wanted;
use crate::units::{BinaryId, Bytes, FileOffset, Timestamp, Weight};
use crate::unwind::{Failure, Unwinder, UserFrame};

/// The kernel's usual limit, at which it cuts its own stack without a word.
const DEEPEST_KERNEL_STACK: usize = 127;
const BATCH_JOBS: usize = 256;
const BATCH_BYTES: Bytes = Bytes::kib(512);
/// When the queue is full the rings fill up, and the kernel counts what it then drops.
const QUEUED_BATCHES_PER_WORKER: usize = 16;

pub struct Job {
    pub ticket: Ticket,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Unwound {
    pub stacks: Tree<RawFrame>,
    pub whole: Weight,
    pub failures: BTreeMap<Failure, Weight>,
}

pub struct Workers {
    queue: Sender<Vec<Job>>,
    batch: Vec<Job>,
    batch_bytes: Bytes,
    threads: Vec<JoinHandle<Unwound>>,
    pub feedback: Receiver<Feedback>,
}

impl Workers {
    pub fn start(plan: &RecordPlan, count: usize, wanted: &Wanted) -> io::Result<Self> {
        let (queue, jobs) = bounded::<Vec<Job>>(count * QUEUED_BATCHES_PER_WORKER);
        let (feedback_sender, feedback) = bounded(1024);
        let start_one = |_| {
            let (jobs, plan, wanted, feedback) =
                (jobs.clone(), plan.clone(), wanted.clone(), feedback_sender.clone());
            thread::Builder::new().name("unwind".into()).spawn(move || {
                let (done, user_frames, stack, unnamed) = Default::default();
                let unwinder = Unwinder::new(plan.call_graph);
                let mut worker =
                    Worker { plan, unwinder, wanted, feedback, done, user_frames, stack, unnamed };
                jobs.iter().for_each(|batch| worker.work(batch));
                worker.done
            })
        };
        let threads = (0..count).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self { queue, batch: Vec::new(), batch_bytes: Bytes(0), threads, feedback })
    }

    pub fn submit(&mut self, job: Job) {
        self.batch_bytes.0 += job.ticket.stack.copied_bytes() as u64;
        self.batch.push(job);
        if self.batch.len() >= BATCH_JOBS || self.batch_bytes >= BATCH_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.batch_bytes = Bytes(0);
        if !self.batch.is_empty() {
            // If every worker has died, the weight is missed in the end, and reported as lost.
            let _ = self.queue.send(std::mem::take(&mut self.batch));
        }
    }

    pub fn finish(mut self) -> Vec<Unwound> {
        self.flush();
        drop(self.queue);
        self.threads.into_iter().flat_map(JoinHandle::join).collect()
    }
}

struct Worker {
    plan: RecordPlan,
    unwinder: Unwinder,
    wanted: Wanted,
    feedback: Sender<Feedback>,
    done: Unwound,
    user_frames: Vec<UserFrame>,
    stack: Vec<RawFrame>,
    /// Addresses first seen in this batch.
    unnamed: FxHashMap<BinaryId, (Arc<Binary>, Vec<FileOffset>)>,
}

impl Worker {
    fn work(&mut self, batch: Vec<Job>) {
        for Job { ticket, tally } in batch {
            self.stack.clear();
            self.stack.extend([ticket.process].into_iter().chain(ticket.thread).map(RawFrame::Label));
            match self.push_frames(&ticket) {
                Ok(()) => self.done.whole += tally.weight,
                Err(failure) => *self.done.failures.entry(failure).or_default() += tally.weight,
            }
            let known = self.done.stacks.frames().len();
            self.done.stacks.add(&self.stack, tally);
            self.ask_for_names(known, &ticket);
        }
        self.unnamed.drain().for_each(|(_, (binary, offsets))| self.wanted.in_file(binary, offsets));
    }

    fn push_frames(&mut self, ticket: &Ticket) -> Result<(), Failure> {
        let outcome = if self.plan.user_frames { self.push_user_frames(ticket) } else { Ok(()) };
        if self.plan.kernel_frames {
            let kernel = &ticket.stack.kernel;
            if kernel.len() >= DEEPEST_KERNEL_STACK {
                self.stack.push(RawFrame::Marker(Marker::Truncated));
            }
            let in_call =
                |(depth, address): (usize, &crate::units::Address)| address.offset(-i64::from(depth > 0));
            self.stack.extend(kernel.iter().enumerate().map(in_call).rev().map(RawFrame::Kernel));
        }
        outcome
    }

    fn push_user_frames(&mut self, ticket: &Ticket) -> Result<(), Failure> {
        let Some(user) = &ticket.stack.user else { return Ok(()) };
        let in_kernel = !ticket.stack.kernel.is_empty();
        let outcome = self.unwinder.unwind(user, in_kernel, &*ticket.space, &mut self.user_frames);
        match outcome {
            // In exec, the registers still point into the program that has gone.
            Err(Failure::UnmappedCode) if in_kernel && user.memory.is_empty() => return Ok(()),
            Err(failure) => {
                self.stack.push(RawFrame::Marker(Marker::Truncated));
                if failure == Failure::StackCut {
                    let _ = self.feedback.try_send(Feedback::CopyMoreStack(ticket.pid));
                }
            }
            Ok(()) => {}
        }
        let jit = ticket
            .jit
            .as_ref()
            .map(|(id, symbols)| (*id, symbols.read().unwrap_or_else(PoisonError::into_inner)));
        let jit_frame = |address, time: Timestamp| match &jit {
            Some((id, symbols)) => symbols
                .find(address, time)
                .map_or(RawFrame::UnloggedJit(*id, address), |entry| RawFrame::Jit(*id, entry)),
            None => RawFrame::Unmapped,
        };
        self.stack.extend(self.user_frames.iter().rev().map(|frame| match *frame {
            UserFrame::File(binary, offset) => RawFrame::File(binary, offset),
            UserFrame::Jit(address) => jit_frame(address, ticket.time),
            UserFrame::Unmapped => RawFrame::Unmapped,
        }));
        outcome
    }

    /// For the frames after the first `known`, which are all from `ticket`.
    fn ask_for_names(&mut self, known: usize, ticket: &Ticket) {
        for frame in &self.done.stacks.frames()[known..] {
            match *frame {
                RawFrame::Kernel(_) => self.wanted.in_kernel(),
                RawFrame::File(id, offset) => {
                    if let Some(binary) = ticket.space.binaries().find(|binary| binary.id == id) {
                        self.unnamed.entry(id).or_insert_with(|| (binary.clone(), Vec::new())).1.push(offset);
                    }
                }
                _ => {}
            }
        }
    }
}
