//! Workers that find names while the recording goes on. They keep a file's names for as long as stacks have it.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rustc_hash::FxHashMap;

use super::definitions::Doubts;
use super::kernel::KernelSymbols;
use super::protocol::{Detail, SourceFunction};
use super::supervisor::{NamePlan, Supervisor};
use crate::elf::Binary;
use crate::machine::priority::yield_to_target;
use crate::units::{BinaryId, FileOffset, PeriodNumber};

pub struct NamePool {
    pub requests: NameRequests,
    threads: Vec<JoinHandle<()>>,
}

/// Takes the addresses that will need names.
#[derive(Clone)]
pub struct NameRequests {
    /// A file always goes to the same worker, which alone parses it. The queues hold distinct
    /// addresses, so they are no larger than the profile.
    workers: Vec<Sender<Order>>,
    kernel: Sender<KernelOrder>,
}

enum Order {
    Name(PeriodNumber, Arc<Binary>, Vec<FileOffset>),
    Keep(PeriodNumber, BinaryId),
    Report(PeriodNumber, Sender<Names>),
}

enum KernelOrder {
    Read(PeriodNumber),
    Report(Sender<Arc<KernelSymbols>>),
}

/// The names that one period has asked for, some of which may have yet to be found.
pub struct PeriodNames {
    period: PeriodNumber,
    requests: NameRequests,
}

#[derive(Default)]
pub struct Names {
    pub files: FxHashMap<BinaryId, Arc<FileNames>>,
    pub kernel: Arc<KernelSymbols>,
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct FileNames {
    pub binary: Arc<Binary>,
    /// A function, then those inlined in it; empty if the offset has no name.
    pub places: FxHashMap<FileOffset, Vec<SourceFunction>>,
}

impl NameRequests {
    pub fn in_file(&self, period: PeriodNumber, binary: Arc<Binary>, offsets: Vec<FileOffset>) {
        self.send(binary.id, Order::Name(period, binary, offsets));
    }

    /// Says that the period has stacks from before it, with code of that file.
    pub fn keep(&self, period: PeriodNumber, binary: BinaryId) {
        self.send(binary, Order::Keep(period, binary));
    }

    pub fn in_kernel(&self, period: PeriodNumber) {
        let _ = self.kernel.send(KernelOrder::Read(period));
    }

    fn send(&self, binary: BinaryId, order: Order) {
        // If the worker has died, its files stay without names.
        let _ = self.workers[binary.0 as usize % self.workers.len()].send(order);
    }
}

impl NamePool {
    pub fn start(plan: &NamePlan, count: usize, reads_kernel_list: bool) -> io::Result<Self> {
        let (mut workers, mut threads) = (Vec::new(), Vec::new());
        for _ in 0..count.max(1) {
            let (queue, orders) = unbounded();
            let plan = plan.clone();
            threads.push(thread::Builder::new().name("names".into()).spawn(move || {
                yield_to_target();
                NameWorker { supervisor: Supervisor::new(plan), files: FxHashMap::default() }.work(&orders);
            })?);
            workers.push(queue);
        }
        let (kernel, orders) = unbounded();
        if reads_kernel_list {
            threads.push(
                thread::Builder::new().name("kernel names".into()).spawn(move || read_kernel(&orders))?,
            );
        }
        Ok(Self { requests: NameRequests { workers, kernel }, threads })
    }

    /// All of the period's requests must have been made.
    pub fn of_period(&self, period: PeriodNumber) -> PeriodNames {
        PeriodNames { period, requests: self.requests.clone() }
    }

    /// Ends the helpers. Every clone of `requests` must have been dropped.
    pub fn finish(self) {
        drop(self.requests);
        self.threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl PeriodNames {
    /// Periods have to be waited for in order.
    pub fn wait(self) -> Names {
        let ((kernel_reply, kernel), (reply, parts)) = (bounded(1), unbounded());
        let _ = self.requests.kernel.send(KernelOrder::Report(kernel_reply));
        for worker in &self.requests.workers {
            let _ = worker.send(Order::Report(self.period, reply.clone()));
        }
        drop(reply);
        let mut names = Names { kernel: kernel.recv().unwrap_or_default(), ..Names::default() };
        for part in parts {
            names.files.extend(part.files);
            names.notes.extend(part.notes);
        }
        names
    }
}

/// Modules come and go, so the list is read anew for each period that has a new address.
fn read_kernel(orders: &Receiver<KernelOrder>) {
    let (mut symbols, mut read_for) = (Arc::default(), None);
    for order in orders {
        match order {
            KernelOrder::Read(period) if Some(period) > read_for => {
                symbols = Arc::new(KernelSymbols::read());
                read_for = Some(period);
            }
            KernelOrder::Read(_) => {}
            KernelOrder::Report(reply) => _ = reply.send(symbols.clone()),
        }
    }
}

struct NameWorker {
    supervisor: Supervisor,
    files: FxHashMap<BinaryId, KnownFile>,
}

struct KnownFile {
    names: Arc<FileNames>,
    doubts: Doubts,
    unasked: Vec<FileOffset>,
    last_period: PeriodNumber,
}

impl NameWorker {
    fn work(mut self, orders: &Receiver<Order>) {
        /// A pause lets addresses gather, since each question wakes a helper. Fewer are new as time goes on.
        const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
        let started = Instant::now();
        let mut due = started;
        while let Ok(first) = orders.recv() {
            let mut next = Some(first);
            while let Some(order) = next {
                match order {
                    Order::Name(period, binary, offsets) => {
                        // A new file is read at once, before anything can overwrite it.
                        if !self.files.contains_key(&binary.id) {
                            due = started;
                        }
                        self.note(period, binary, offsets);
                    }
                    Order::Keep(period, binary) => {
                        self.files
                            .entry(binary)
                            .and_modify(|file| file.last_period = file.last_period.max(period));
                    }
                    Order::Report(period, reply) => _ = reply.send(self.report(period)),
                }
                next = orders.recv_deadline(due).ok();
            }
            self.ask();
            due = Instant::now() + started.elapsed().clamp(PAUSES[0], PAUSES[1]);
        }
    }

    fn note(&mut self, period: PeriodNumber, binary: Arc<Binary>, offsets: Vec<FileOffset>) {
        let file = self.files.entry(binary.id).or_insert_with(|| KnownFile {
            names: Arc::new(FileNames { binary, places: FxHashMap::default() }),
            doubts: Doubts::default(),
            unasked: Vec::new(),
            last_period: period,
        });
        file.last_period = file.last_period.max(period);
        for offset in offsets {
            if !file.names.places.contains_key(&offset) {
                Arc::make_mut(&mut file.names).places.insert(offset, Vec::new());
                file.unasked.push(offset);
            }
        }
    }

    fn ask(&mut self) {
        /// Keeps each answer well within the time for which a helper may be silent.
        const MAX_PER_REQUEST: usize = 1024;
        for file in self.files.values_mut().filter(|file| !file.unasked.is_empty()) {
            let FileNames { binary, places } = Arc::make_mut(&mut file.names);
            for offsets in std::mem::take(&mut file.unasked).chunks(MAX_PER_REQUEST) {
                places.extend(offsets.iter().copied().zip(self.supervisor.look_up(
                    binary,
                    offsets,
                    Detail::Names,
                )));
            }
            for offsets in file.doubts.raise(places).chunks(MAX_PER_REQUEST) {
                for (offset, answer) in
                    offsets.iter().zip(self.supervisor.look_up(binary, offsets, Detail::Definitions))
                {
                    file.doubts.settle(places.entry(*offset).or_default(), answer);
                }
            }
        }
    }

    /// Also lets go of the files that neither this period nor a later one has, since a file that is held keeps its space on disk.
    fn report(&mut self, period: PeriodNumber) -> Names {
        self.files.retain(|_, file| file.last_period >= period);
        self.supervisor.forget_unused(|binary| self.files.contains_key(&binary));
        self.ask();
        Names {
            files: self.files.iter().map(|(&id, file)| (id, file.names.clone())).collect(),
            notes: std::mem::take(&mut self.supervisor.notes),
            ..Names::default()
        }
    }
}
