//! The pool that unwinds stacks, and its queue.

use std::hash::{Hash, Hasher};
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::carried::Handover;
use super::quality::Outcome;
use super::worker::{Unwound, Worker};
use super::{PendingStack, StackOptions, UnnamedStacks};
use crate::capture::Feedback;
use crate::profile::NodeId;
use crate::symbolize::NamePool;
use crate::units::Bytes;
use crate::unwind::{Unwinder, UserFrame};

const BATCH_JOBS: usize = 256;
const BATCH_BYTES: Bytes = Bytes::kib(512);
/// When the queue is full the rings fill up, and the kernel counts what it then drops.
const QUEUED_BATCHES_PER_WORKER: usize = 8;

/// Stands for a stack from the moment that it is submitted. It holds for one period, unless it is carried.
#[derive(Clone, Default)]
pub struct StackId(Arc<OnceLock<StackPlace>>);

/// Where a worker has put a stack, and how its unwinding went.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackPlace {
    pub(super) worker: u8,
    pub(super) node: NodeId,
    pub outcome: Outcome,
}

impl StackId {
    pub(super) fn settle(&self, place: StackPlace) {
        let _ = self.0.set(place);
    }

    /// Returns `None` until a worker has got to the stack.
    pub fn place(&self) -> Option<StackPlace> {
        self.0.get().copied()
    }
}

/// Two ids are equal if one is a copy of the other.
impl PartialEq for StackId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for StackId {}

impl Hash for StackId {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

pub(super) type Job = (PendingStack, StackId);

pub struct StackPool {
    pub options: StackOptions,
    pub names: NamePool,
    pub feedback: Receiver<Feedback>,
    queues: Vec<Sender<Vec<Job>>>,
    batch: Vec<Job>,
    batch_bytes: Bytes,
    threads: Vec<JoinHandle<Unwound>>,
    /// This serves `peek`.
    unwinder: Option<Box<Unwinder>>,
    pub handover: Handover,
}

impl StackPool {
    pub fn start(options: StackOptions, names: NamePool) -> io::Result<Self> {
        let count = (options.cpus / 8).clamp(2, 16);
        let (queues, jobs): (Vec<_>, Vec<Receiver<Vec<Job>>>) =
            (0..count).map(|_| bounded(QUEUED_BATCHES_PER_WORKER)).unzip();
        let (feedback_sender, feedback) = bounded(1024);
        let start_one = |(jobs, index): (Receiver<_>, u8)| {
            let (requests, feedback) = (names.requests.clone(), feedback_sender.clone());
            thread::Builder::new().name("unwind".into()).spawn(move || {
                let mut worker = Worker::new(index, options, requests, feedback);
                jobs.iter().for_each(|batch| worker.work(batch));
                worker.finish()
            })
        };
        let threads = jobs.into_iter().zip(0..).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self {
            options,
            names,
            feedback,
            queues,
            batch: Vec::new(),
            batch_bytes: Bytes(0),
            threads,
            unwinder: None,
            handover: Handover::default(),
        })
    }

    pub fn submit(&mut self, stack: PendingStack) -> StackId {
        let id = StackId::default();
        self.batch_bytes.0 += stack.raw.as_ref().map_or(0, |raw| raw.copied_bytes()) as u64;
        self.batch.push((stack, id.clone()));
        if self.batch.len() >= BATCH_JOBS || self.batch_bytes >= BATCH_BYTES {
            self.flush();
        }
        id
    }

    /// Unwinds a stack at once, as far as its copy goes, and by the best means, whatever is to be drawn.
    /// The frames are leaf first.
    pub fn peek(&mut self, stack: &PendingStack) -> Vec<UserFrame> {
        let mut frames = Vec::new();
        if let Some(user) = stack.raw.as_ref().and_then(|raw| raw.user.as_ref()) {
            let unwinder = self.unwinder.get_or_insert_default();
            let _ = unwinder.unwind(user, true, &*stack.code.space, &mut frames);
        }
        frames
    }

    pub fn flush(&mut self) {
        self.batch_bytes = Bytes(0);
        // The first worker that keeps up gets all the work, so that only one has to learn the code.
        if let Some(queue) =
            self.queues.iter().min_by_key(|queue| queue.len()).filter(|_| !self.batch.is_empty())
        {
            // If a worker has died, these stacks get no place, and are drawn as lost.
            let next = Vec::with_capacity(self.batch.len().next_power_of_two());
            let _ = queue.send(std::mem::replace(&mut self.batch, next));
        }
    }

    pub fn finish(mut self) -> UnnamedStacks {
        self.flush();
        drop(self.queues);
        let parts = self.threads.into_iter().map(|thread| thread.join().unwrap_or_default()).collect();
        UnnamedStacks { parts, names: self.names, kernel: None, locates_code: self.options.locates_code }
    }
}
