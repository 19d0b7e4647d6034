//! One ring for each CPU, which all of a capture's events on that CPU write to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::attr;
use super::decode::{self, EventId, Record};
use crate::capture::{Event, EventKind};
use crate::host::host;
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::sys::perf_ring::PerfRing;
use crate::units::{Bytes, Cpu, Task, Timestamp, Weight};

pub struct Rings {
    rings: Vec<Ring>,
    pub size: Bytes,
    /// Records that did not fit, as far as the kernel has announced them.
    pub lost: u64,
    pub throttles: u64,
    /// This counts the samples that were read, of any task.
    pub samples: u64,
    /// Of each sample, unless that has its own.
    pub weight: Option<Weight>,
    joined: Vec<u8>,
    owners_watch: Watched<'static>,
}

pub struct Ring {
    pub cpu: Cpu,
    /// This event is idle. One on a target's thread would hang up when that exits.
    pub owner: PerfEvent,
    memory: PerfRing,
}

pub enum RingError {
    Refused(io::Error),
    NoLockedMemory,
}

impl Rings {
    const MIN_SIZE: Bytes = Bytes::kib(32);

    /// The rings come as near to `size`, a power of two, as the limit on locked memory allows.
    pub fn open(cpus: &[Cpu], size: Bytes) -> Result<Self, RingError> {
        Self::watching(Watched::CallingThread, cpus, size)
    }

    /// This needs privileges. While any thread has an event of its own, every switch on the machine is a little slower.
    pub fn of_machine(cpus: &[Cpu], size: Bytes) -> Result<Self, RingError> {
        Self::watching(Watched::Everything, cpus, size)
    }

    fn watching(owners_watch: Watched<'static>, cpus: &[Cpu], mut size: Bytes) -> Result<Self, RingError> {
        while size >= Self::MIN_SIZE {
            match cpus.iter().map(|&cpu| Ring::open(cpu, size, owners_watch)).collect() {
                Ok(rings) => {
                    return Ok(Self {
                        rings,
                        size,
                        lost: 0,
                        throttles: 0,
                        samples: 0,
                        weight: Some(Weight::ONE),
                        joined: Vec::new(),
                        owners_watch,
                    });
                }
                Err(RingError::NoLockedMemory) => size.0 /= 2,
                Err(refused) => return Err(refused),
            }
        }
        Err(RingError::NoLockedMemory)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Ring> {
        self.rings.iter()
    }

    /// Opens one for a CPU that has none.
    pub fn of(&mut self, cpu: Cpu) -> Result<&Ring, RingError> {
        let index = self.rings.iter().position(|ring| ring.cpu == cpu).unwrap_or(self.rings.len());
        if index == self.rings.len() {
            self.rings.push(Ring::open(cpu, self.size, self.owners_watch)?);
        }
        Ok(&self.rings[index])
    }

    /// Drains rings that hold changes to processes. A loss is announced only before the next record that fits, which
    /// may never come, so a full ring counts as one.
    pub fn drain_changes(
        &mut self,
        events: &mut Vec<Event>,
        admit: impl FnMut(&Event, Task, Cpu, EventId) -> bool,
    ) {
        let was_full = self.drain(events, admit).is_some();
        events.extend(was_full.then(|| Event::gap(host().now())));
    }

    pub fn alarms(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.owner.as_fd())
    }

    /// `admit` sees each event with the thread, CPU and perf event that wrote it. If a ring is full,
    /// and so may be dropping records, returns the time of the last one that it took.
    pub fn drain(
        &mut self,
        events: &mut Vec<Event>,
        mut admit: impl FnMut(&Event, Task, Cpu, EventId) -> bool,
    ) -> Option<Timestamp> {
        const MAX_RECORD_BYTES: u64 = u16::MAX as u64;
        let mut full_since = None;
        for Ring { cpu, memory, .. } in &mut self.rings {
            let (mut latest, mut unread) = (None, 0);
            let mut take = |bytes: &[u8]| match decode::weighed_record(bytes, self.weight) {
                Some(Record::Event { event, writer, id }) => {
                    latest = Some(event.time);
                    self.samples += u64::from(matches!(event.kind, EventKind::Sample { .. }));
                    events.extend(
                        Some(event).filter(|event| is_visible(event.task) && admit(event, writer, *cpu, id)),
                    );
                }
                Some(Record::Lost { count, time }) => {
                    self.lost = self.lost.saturating_add(count);
                    events.push(Event::gap(time));
                }
                Some(Record::Throttled) => self.throttles += 1,
                None => {}
            };
            memory.consume(|first, second| {
                unread = (first.len() + second.len()) as u64;
                decode::split(first, second, &mut self.joined, &mut take);
            });
            full_since = full_since
                .into_iter()
                .chain(latest.filter(|_| unread + MAX_RECORD_BYTES.min(self.size.0 / 2) > self.size.0))
                .min();
        }
        full_since
    }
}

/// Not the idle task, nor one outside our PID namespace, nor one that has been reaped.
fn is_visible(task: Task) -> bool {
    task.pid.0 != 0 && task.pid.0 != u32::MAX
}

impl Ring {
    fn open(cpu: Cpu, size: Bytes, watched: Watched<'_>) -> Result<Self, RingError> {
        let mut attr = attr::dummy();
        attr.set_watermark(1);
        attr.wakeup_watermark = (size.0 / 4) as u32;
        let owner = PerfEvent::open(&attr, watched, Some(cpu)).map_err(RingError::Refused)?;
        match PerfRing::map(&owner, size) {
            Ok(memory) => Ok(Self { cpu, owner, memory }),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                Err(RingError::NoLockedMemory)
            }
            Err(error) => Err(RingError::Refused(error)),
        }
    }

    pub fn add(
        &self,
        attr: &perf_event_open_sys::bindings::perf_event_attr,
        watched: Watched<'_>,
    ) -> io::Result<PerfEvent> {
        let event = PerfEvent::open(attr, watched, Some(self.cpu))?;
        event.write_to_ring_of(&self.owner)?;
        Ok(event)
    }
}

impl RingError {
    pub fn explain(self, refusal: impl FnOnce(&io::Error) -> anyhow::Error) -> anyhow::Error {
        match self {
            Self::Refused(error) => refusal(&error),
            Self::NoLockedMemory => anyhow::anyhow!(
                "no locked memory is left for the sample buffers\n\
                 {}, stop this user's other profilers, or raise the limit (ulimit -l).",
                crate::machine::rights::after_refusal("CAP_IPC_LOCK")
            ),
        }
    }
}
