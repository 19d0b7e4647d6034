//! The pool that unwinds stacks, and its queue.

use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::naming::UnloggedNames;
use super::worker::{Job, Order, Worker};
use super::{PendingStack, StackId, StackOptions, UnnamedStacks};
use crate::capture::Feedback;
use crate::symbolize::NamePool;
use crate::units::{Bytes, PeriodNumber};
use crate::unwind::{Unwinder, UserFrame};

const BATCH_JOBS: usize = 256;
const BATCH_BYTES: Bytes = Bytes::kib(512);
/// When the queue is full the rings fill up, and the kernel counts what it then drops.
const QUEUED_BATCHES_PER_WORKER: usize = 8;

pub struct StackPool {
    pub options: StackOptions,
    names: NamePool,
    pub feedback: Receiver<Feedback>,
    queues: Vec<Sender<Order>>,
    batch: Vec<Job>,
    batch_bytes: Bytes,
    threads: Vec<JoinHandle<()>>,
    period: PeriodNumber,
    unlogged: UnloggedNames,
    /// This serves `peek`.
    unwinder: Option<Box<Unwinder>>,
}

impl StackPool {
    pub fn start(options: StackOptions, names: NamePool) -> io::Result<Self> {
        let count = (options.cpus / 8).clamp(2, 16);
        let (queues, jobs): (Vec<_>, Vec<Receiver<Order>>) =
            (0..count).map(|_| bounded(QUEUED_BATCHES_PER_WORKER)).unzip();
        let (feedback_sender, feedback) = bounded(1024);
        let start_one = |(jobs, index): (Receiver<_>, u8)| {
            let (requests, feedback) = (names.requests.clone(), feedback_sender.clone());
            thread::Builder::new().name("unwind".into()).spawn(move || {
                let mut worker = Worker::new(index, options, requests, feedback);
                jobs.iter().for_each(|order| worker.carry_out(order));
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
            period: PeriodNumber::default(),
            unlogged: UnloggedNames::default(),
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
            let _ = queue.send(Order::Unwind(std::mem::replace(&mut self.batch, next)));
        }
    }

    /// Waits until all that was submitted is unwound, and returns the stacks that are still held.
    pub fn end_period(&mut self) -> UnnamedStacks {
        self.flush();
        let ask = |queue: &Sender<Order>| {
            let (reply, answer) = bounded(1);
            let _ = queue.send(Order::EndPeriod(reply));
            answer
        };
        let answers = Vec::from_iter(self.queues.iter().map(ask));
        let (tables, panics): (Vec<_>, Vec<_>) = answers.iter().flat_map(Receiver::recv).unzip();
        let period = self.period;
        self.period = period.next();
        UnnamedStacks {
            tables,
            panics: panics.iter().sum(),
            names: self.names.of_period(period),
            last_use: None,
            weights: Vec::new(),
            kernel: None,
            unlogged: self.unlogged.clone(),
            locates_code: self.options.locates_code,
        }
    }

    /// Ends the last period. The helpers end once its stacks have their names.
    pub fn finish(mut self) -> UnnamedStacks {
        let stacks = self.end_period();
        drop(self.queues);
        self.threads.into_iter().for_each(|thread| _ = thread.join());
        UnnamedStacks { last_use: Some(self.names), ..stacks }
    }
}
