//! One worker: it unwinds stacks, and keeps each distinct one once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};

use crossbeam_channel::Sender;
use rustc_hash::{FxHashMap, FxHashSet};

use super::quality::Outcome;
use super::table::{Stack, StackTable, TableCopy};
use super::tail_calls::TailCalls;
use super::{Level, PendingStack, RawFrame, Splicer, StackId, StackOptions, hidden_callers};
use crate::capture::Feedback;
use crate::elf::Binary;
use crate::profile::{Frame, FrameKind, Marker};
use crate::runtime::{Moment, Names};
use crate::symbolize::NameRequests;
use crate::units::{BinaryId, FileOffset, PeriodNumber};
use crate::unwind::{Failure, RawStack, Unwinder, UserFrame};

/// This is the kernel's usual limit, at which it cuts its own stack without a word.
const MAX_KERNEL_FRAMES: usize = 127;

pub type Job = (PendingStack, StackId);

pub enum Order {
    Unwind(Vec<Job>),
    /// The reply also has the number of stacks that the period has lost to panics.
    EndPeriod(Sender<(TableCopy, u64)>),
}

pub struct Worker {
    options: StackOptions,
    unwinder: Unwinder,
    splicer: Splicer,
    tail_calls: TailCalls,
    requests: NameRequests,
    feedback: Sender<Feedback>,
    table: StackTable,
    period: PeriodNumber,
    panics: u64,
    user_frames: Vec<UserFrame>,
    leaf_first: Vec<RawFrame>,
    stack: Vec<RawFrame>,
    /// These addresses were first seen in this batch.
    unnamed: FxHashMap<BinaryId, (Arc<Binary>, Vec<FileOffset>)>,
}

impl Worker {
    pub fn new(index: u8, options: StackOptions, requests: NameRequests, feedback: Sender<Feedback>) -> Self {
        Self {
            options,
            unwinder: Unwinder::new(options.call_graph),
            splicer: Splicer::new(options.script_lines),
            tail_calls: TailCalls::default(),
            requests,
            feedback,
            table: StackTable::new(index),
            period: PeriodNumber::default(),
            panics: 0,
            user_frames: Vec::new(),
            leaf_first: Vec::new(),
            stack: Vec::new(),
            unnamed: FxHashMap::default(),
        }
    }

    pub fn carry_out(&mut self, order: Order) {
        match order {
            Order::Unwind(batch) => self.work(batch),
            Order::EndPeriod(reply) => _ = reply.send((self.end_period(), std::mem::take(&mut self.panics))),
        }
    }

    fn work(&mut self, batch: Vec<Job>) {
        for (pending, id) in batch {
            let stack = catch_unwind(AssertUnwindSafe(|| self.add(&pending))).ok();
            if stack.is_none() {
                self.unwinder = Unwinder::new(self.options.call_graph);
                self.panics += 1;
            }
            id.settle(stack);
            pending.raw.into_iter().for_each(RawStack::recycle);
        }
        self.unnamed
            .drain()
            .for_each(|(_, (binary, offsets))| self.requests.in_file(self.period, binary, offsets));
    }

    fn end_period(&mut self) -> TableCopy {
        let labels = self.table.drop_unheld(&self.splicer.names.labels);
        self.splicer.names = Names::with(labels.clone());
        self.period = self.period.next();
        let file_of = |frame: &RawFrame| if let RawFrame::File(id, _) = frame { Some(*id) } else { None };
        for id in FxHashSet::from_iter(self.table.frames().iter().filter_map(file_of)) {
            self.requests.keep(self.period, id);
        }
        self.table.copy(labels)
    }

    fn add(&mut self, pending: &PendingStack) -> Stack {
        self.stack.clear();
        let outcome = if pending.is_waker { self.push_waker(pending) } else { self.push_frames(pending) };
        let known = self.table.frames().len();
        let stack = self.table.add(&self.stack, outcome);
        self.ask_for_names(known, pending);
        stack
    }

    /// Its kernel frames are needed even if they are not shown, to tell an interrupt from the task that it happened to land on.
    fn push_waker(&mut self, waker: &PendingStack) -> Outcome {
        let outcome = self.push_user_frames(waker, true);
        self.tail_calls.restore(&mut self.stack, &waker.code.space);
        let (is_shown, kernel) =
            (!self.options.without_kernel_frames, waker.raw.iter().flat_map(|raw| &raw.kernel));
        self.stack.extend(
            kernel.rev().map(|address| RawFrame::WakerKernel { address: address.offset(-1), is_shown }),
        );
        outcome
    }

    fn push_frames(&mut self, pending: &PendingStack) -> Outcome {
        let Some(raw) = &pending.raw else {
            self.stack.push(RawFrame::Marker(Marker::Truncated));
            return Err(Failure::NotCaught).into();
        };
        let outcome = self.push_user_frames(pending, pending.is_waiting || pending.has_kernel_frames());
        if !self.options.without_kernel_frames {
            if raw.kernel.len() >= MAX_KERNEL_FRAMES {
                self.stack.push(RawFrame::Marker(Marker::Truncated));
            }
            let calls =
                raw.kernel.iter().enumerate().map(|(depth, address)| address.offset(-i64::from(depth > 0)));
            self.stack.extend(calls.rev().map(RawFrame::Kernel));
            for name in raw.kernel_names.iter().rev() {
                self.stack.push(RawFrame::Label(
                    self.splicer.names.labels.id(&Frame::new(name.as_str(), FrameKind::Kernel)),
                ));
            }
        }
        outcome
    }

    fn push_user_frames(&mut self, pending: &PendingStack, in_kernel: bool) -> Outcome {
        let Some(user) = pending
            .raw
            .as_ref()
            .and_then(|raw| raw.user.as_ref())
            .filter(|_| !self.options.without_user_frames)
        else {
            return Ok(()).into();
        };
        if user.are_registers_unsaved {
            self.stack.push(RawFrame::Marker(Marker::Truncated));
            return Err(Failure::RegistersUnsaved).into();
        }
        let interpreters = pending.code.runtimes.0.as_deref();
        let known_frames = Vec::from_iter(interpreters.into_iter().flat_map(|all| {
            let moment = Moment { memory: &*all.memory, time: pending.time };
            all.runtimes.iter().filter_map(move |(_, runtime)| runtime.native_frames(user, moment))
        }));
        let native = self.unwinder.unwind_with(
            (!known_frames.is_empty()).then_some(&known_frames),
            user,
            in_kernel,
            &*pending.code.space,
            &mut self.user_frames,
        );
        let native =
            native.map_err(|failure| failure.refined(self.options.call_graph, self.user_frames.last()));
        match native {
            Ok(()) => {}
            // In exec, the registers still point into the program that has gone.
            Err(Failure::UnmappedCode) if in_kernel && user.memory.is_empty() => return Ok(()).into(),
            Err(failure) => {
                self.stack.push(RawFrame::Marker(Marker::Truncated));
                if failure == Failure::StackCut {
                    let _ = self.feedback.try_send(Feedback::CopyMoreStack(pending.task.id.pid));
                }
            }
        }
        let jit = pending
            .code
            .jit
            .as_ref()
            .map(|(id, symbols)| (*id, symbols.read().unwrap_or_else(PoisonError::into_inner)));
        self.leaf_first.clear();
        self.leaf_first.extend(self.user_frames.iter().enumerate().map(|(depth, frame)| {
            let is_leaf = depth == 0;
            match (*frame, &jit) {
                (UserFrame::File(binary, offset), _) => RawFrame::File(binary, offset),
                (UserFrame::Jit(address), &Some((jit, ref symbols))) => {
                    match symbols.find(address, pending.time) {
                        Some(entry) => RawFrame::Jit { jit, entry, is_leaf },
                        None => RawFrame::UnloggedJit { jit, address, is_leaf, period: self.period },
                    }
                }
                _ => RawFrame::Unmapped,
            }
        }));
        let function_at = |address| jit.as_ref()?.1.find(address, pending.time);
        let is_in_leaf =
            |address| function_at(address).is_some_and(|it| function_at(user.registers.ip()) == Some(it));
        let doubtful = hidden_callers::find(
            (user, &self.unwinder.walked),
            &self.leaf_first,
            &*pending.code.space,
            is_in_leaf,
        );
        let script = interpreters.filter(|_| self.options.level != Level::Native).and_then(|interpreters| {
            self.splicer.splice(
                interpreters,
                (user, pending.time),
                (&self.unwinder.walked, &self.user_frames),
                native.is_ok(),
                &mut self.leaf_first,
            )
        });
        hidden_callers::mark(&mut self.leaf_first, &doubtful);
        self.stack.extend(self.leaf_first.iter().rev());
        Outcome { native, script }
    }

    /// Asks about the frames after the first `known`, which are all from this stack.
    fn ask_for_names(&mut self, known: usize, source: &PendingStack) {
        for frame in &self.table.frames()[known..] {
            match *frame {
                RawFrame::Kernel(_) | RawFrame::WakerKernel { .. } => self.requests.in_kernel(self.period),
                RawFrame::File(id, offset) => {
                    if let Some(binary) = source.code.space.binaries().find(|binary| binary.id == id) {
                        self.unnamed.entry(id).or_insert_with(|| (binary.clone(), Vec::new())).1.push(offset);
                    }
                }
                _ => {}
            }
        }
    }
}
