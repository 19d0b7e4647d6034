//! Workers that find names while the recording goes on.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rustc_hash::FxHashMap;

use super::KernelSymbols;
use super::definitions::Doubts;
use super::protocol::{Detail, Place};
use super::supervisor::{NamePlan, Supervisor};
use crate::elf::Binary;
use crate::machine::priority::yield_to_target;
use crate::units::{BinaryId, FileOffset};

pub struct NamePool {
    pub requests: NameRequests,
    workers: Vec<JoinHandle<Names>>,
    kernel: JoinHandle<KernelSymbols>,
    /// Each worker hands on its supervisor as it ends, with the debug information that it has parsed.
    supervisors: Vec<Receiver<Supervisor>>,
}

/// Takes the addresses that will need names.
#[derive(Clone)]
pub struct NameRequests {
    /// A file always goes to the same worker, which alone parses it. The queues hold distinct
    /// addresses, so they are no larger than the profile.
    workers: Vec<Sender<(Arc<Binary>, Vec<FileOffset>)>>,
    kernel: Sender<()>,
}

#[derive(Default)]
pub struct Names {
    pub files: FxHashMap<BinaryId, FileNames>,
    pub kernel: KernelSymbols,
    pub notes: Vec<String>,
}

pub struct FileNames {
    pub binary: Arc<Binary>,
    /// A function, then those inlined in it; empty if the offset has no name.
    pub places: FxHashMap<FileOffset, Vec<Place>>,
}

impl NameRequests {
    pub fn in_file(&self, binary: Arc<Binary>, offsets: Vec<FileOffset>) {
        // If the worker has died, these stay without names.
        let _ = self.workers[binary.id.0 as usize % self.workers.len()].send((binary, offsets));
    }

    pub fn in_kernel(&self) {
        let _ = self.kernel.try_send(());
    }
}

impl NamePool {
    pub fn start(plan: &NamePlan, workers: usize, reads_kernel_list: bool) -> io::Result<Self> {
        Self::inheriting(plan, vec![bounded(0).1; workers.max(1)], reads_kernel_list)
    }

    /// A pool that starts on its work once this one has finished.
    pub fn successor(&self, plan: &NamePlan, reads_kernel_list: bool) -> io::Result<Self> {
        Self::inheriting(plan, self.supervisors.clone(), reads_kernel_list)
    }

    fn inheriting(
        plan: &NamePlan,
        inherited: Vec<Receiver<Supervisor>>,
        reads_kernel_list: bool,
    ) -> io::Result<Self> {
        let (mut queues, mut threads, mut supervisors) = (Vec::new(), Vec::new(), Vec::new());
        for inherited in inherited {
            let ((queue, requests), (heir, supervisor)) = (unbounded(), bounded(1));
            let plan = plan.clone();
            threads.push(thread::Builder::new().name("names".into()).spawn(move || {
                yield_to_target();
                let mut supervisor = inherited.recv().unwrap_or_else(|_| Supervisor::new(plan));
                let names = work(&mut supervisor, &requests);
                supervisor.keep_little_but(|binary| names.files.contains_key(&binary));
                let _ = heir.send(supervisor);
                names
            })?);
            queues.push(queue);
            supervisors.push(supervisor);
        }
        let (kernel, kernel_wanted) = bounded(1);
        let read_kernel = move || {
            if reads_kernel_list && kernel_wanted.recv().is_ok() {
                KernelSymbols::read()
            } else {
                KernelSymbols::default()
            }
        };
        Ok(Self {
            requests: NameRequests { workers: queues, kernel },
            supervisors,
            workers: threads,
            kernel: thread::Builder::new().name("kernel names".into()).spawn(read_kernel)?,
        })
    }

    /// Every clone of `requests` must have been dropped.
    pub fn finish(self) -> Names {
        drop(self.requests);
        let mut names = Names { kernel: self.kernel.join().unwrap_or_default(), ..Names::default() };
        for part in self.workers.into_iter().flat_map(JoinHandle::join) {
            names.files.extend(part.files);
            names.notes.extend(part.notes);
        }
        names
    }
}

fn work(supervisor: &mut Supervisor, requests: &Receiver<(Arc<Binary>, Vec<FileOffset>)>) -> Names {
    /// A pause lets addresses gather, since each question wakes a helper. Fewer are new as time goes on.
    const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
    /// Keeps each answer well within the time for which a helper may be silent.
    const MAX_PER_REQUEST: usize = 1024;
    let mut files = FxHashMap::<BinaryId, FileNames>::default();
    let mut doubts = FxHashMap::<BinaryId, Doubts>::default();
    let started = Instant::now();
    let mut due = started;
    while let Ok(first) = requests.recv() {
        let mut questions = FxHashMap::<BinaryId, Vec<FileOffset>>::default();
        let mut request = Some(first);
        while let Some((binary, offsets)) = request {
            let question = questions.entry(binary.id).or_default();
            let file = files.entry(binary.id).or_insert_with(|| {
                // A new file is read at once, before anything can overwrite it.
                due = started;
                FileNames { binary, places: FxHashMap::default() }
            });
            for offset in offsets {
                file.places.entry(offset).or_insert_with(|| {
                    question.push(offset);
                    Vec::new()
                });
            }
            request = requests.recv_deadline(due).ok();
        }
        for (id, offsets) in questions.into_iter().filter(|(_, offsets)| !offsets.is_empty()) {
            let Some(file) = files.get_mut(&id) else { continue };
            for offsets in offsets.chunks(MAX_PER_REQUEST) {
                file.places.extend(offsets.iter().copied().zip(supervisor.look_up(
                    &file.binary,
                    offsets,
                    Detail::Names,
                )));
            }
            let doubts = doubts.entry(id).or_default();
            for offsets in doubts.raise(&file.places).chunks(MAX_PER_REQUEST) {
                for (offset, answer) in
                    offsets.iter().zip(supervisor.look_up(&file.binary, offsets, Detail::Definitions))
                {
                    doubts.settle(file.places.entry(*offset).or_default(), answer);
                }
            }
        }
        due = Instant::now() + started.elapsed().clamp(PAUSES[0], PAUSES[1]);
    }
    Names { files, notes: std::mem::take(&mut supervisor.notes), ..Names::default() }
}
