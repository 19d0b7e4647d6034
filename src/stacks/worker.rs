//! One worker: it unwinds stacks, and keeps each distinct one once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError};

use crossbeam_channel::Sender;
use rustc_hash::{FxHashMap, FxHashSet};

use super::quality::Outcome;
use super::table::{Stack, StackTable, TableCopy};
use super::tail_calls::TailCalls;
use super::{Level, Marker, PendingStack, RawFrame, Splicer, StackId, StackOptions, Top, hidden_callers};
use crate::capture::Feedback;
use crate::elf::Binary;
use crate::profile::{Frame, FrameKind};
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
            // A stack that panics is never settled, and so is drawn as lost.
            match catch_unwind(AssertUnwindSafe(|| self.add(&pending))) {
                Ok(stack) => id.settle(stack),
                Err(_) => {
                    self.unwinder = Unwinder::new(self.options.call_graph);
                    self.panics += 1;
                }
            }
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
        if let Top::Beneath(name) = pending.top {
            self.push_label(name.into(), FrameKind::Marker);
        }
        let has_frames = !matches!(pending.top, Top::Alone(_));
        let (outcome, mut waker) = (if has_frames { self.push_frames(pending) } else { Ok(()).into() }, None);
        let mut top = &pending.top;
        while let Top::After(text, rest) = top {
            self.push_label(text.clone(), FrameKind::Task);
            top = rest;
        }
        match top {
            Top::Nothing | Top::Beneath(_) | Top::After(..) => {}
            Top::Alone(name) => self.push_label((*name).into(), FrameKind::Marker),
            Top::Label(text) => self.push_label(text.clone(), FrameKind::Task),
            Top::Runnable => self.stack.push(RawFrame::Marker(Marker::Runnable)),
            Top::Waker(None) => {
                self.stack.extend([Marker::WakerFollows, Marker::NoWaker].map(RawFrame::Marker))
            }
            Top::Waker(Some(seen)) => self.push_waker(waker.insert(&**seen)),
        }
        let known = self.table.frames().len();
        let stack = self.table.add(&self.stack, outcome);
        self.ask_for_names(known, [Some(pending), waker]);
        stack
    }

    fn push_label(&mut self, text: Arc<str>, kind: FrameKind) {
        self.stack.push(RawFrame::Label(self.splicer.names.labels.id(&Frame::new(text, kind))));
    }

    /// A waker's stack goes leaf first, so that it continues from the sleeper's leaf. Its kernel frames are needed
    /// even if they are not shown, to tell an interrupt from the task that it happened to land on.
    fn push_waker(&mut self, waker: &PendingStack) {
        self.stack.push(RawFrame::Marker(Marker::WakerFollows));
        let start = self.stack.len();
        for name in [&waker.task.process].into_iter().chain(&waker.task.thread) {
            self.push_label(name.clone(), FrameKind::Task);
        }
        // A failure shows in the stack, and the summary counts the sleepers'.
        let _ = self.push_user_frames(waker, true);
        self.tail_calls.restore(&mut self.stack, start, &waker.code.space);
        let (is_shown, kernel) =
            (!self.options.without_kernel_frames, waker.raw.iter().flat_map(|raw| &raw.kernel));
        self.stack.extend(
            kernel.rev().map(|address| RawFrame::WakerKernel { address: address.offset(-1), is_shown }),
        );
        self.stack[start..].reverse();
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
            raw.kernel_names
                .iter()
                .rev()
                .for_each(|name| self.push_label(name.as_str().into(), FrameKind::Kernel));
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

    /// Asks about the frames after the first `known`, which are all from these stacks.
    fn ask_for_names(&mut self, known: usize, sources: [Option<&PendingStack>; 2]) {
        for frame in &self.table.frames()[known..] {
            match *frame {
                RawFrame::Kernel(_) | RawFrame::WakerKernel { .. } => self.requests.in_kernel(self.period),
                RawFrame::File(id, offset) => {
                    let mut binaries =
                        sources.iter().flatten().flat_map(|source| source.code.space.binaries());
                    if let Some(binary) = binaries.find(|binary| binary.id == id) {
                        self.unnamed.entry(id).or_insert_with(|| (binary.clone(), Vec::new())).1.push(offset);
                    }
                }
                _ => {}
            }
        }
    }
}
