//! Hits in allocators, as bytes asked for or bytes still held.

use rustc_hash::FxHashMap;

use super::Stages;
use crate::capture::{Hit, Value};
use crate::measure::heap::Heap;
use crate::probe::Role;
use crate::record::claims::Claim;
use crate::record::frames::Ticket;
use crate::record::workers::Purpose;
use crate::units::{Address, Bytes, Pid, Task, Weight};

#[derive(Default)]
pub struct Memory {
    calls: FxHashMap<Task, Call>,
    heaps: FxHashMap<Pid, Heap<Claim>>,
}

/// One that has yet to return.
struct Call {
    /// Absent if it was not sampled.
    ticket: Option<Ticket>,
    weight: Weight,
    asks_for_nothing: bool,
    /// Taken out at the entry, since another thread may be given its address before the return.
    replaced: Option<(Address, (Claim, Weight))>,
}

impl Memory {
    pub fn hit(
        &mut self,
        role: Role,
        task: Task,
        hit: &Hit,
        ticket: Option<Ticket>,
        tracks_frees: bool,
        stages: &mut Stages<'_>,
    ) {
        let word = |slot: usize| if let Some(&Value::Word(word)) = hit.values.get(slot) { word } else { 0 };
        let heap = self.heaps.entry(task.pid).or_default();
        let mut claim = |ticket: Option<Ticket>, weight: Weight| match ticket {
            Some(ticket) if tracks_frees => Some(stages.submitter.claim(ticket, Purpose::Running)),
            ticket => ticket.and_then(|ticket| {
                stages.submit(ticket, weight.into(), Purpose::Running);
                None
            }),
        };
        match role {
            Role::Allocate => {
                let replaced = heap.free(Address(word(2))).map(|held| (Address(word(2)), held));
                self.calls.insert(
                    task,
                    Call { ticket, weight: hit.weight, asks_for_nothing: word(0) == 0, replaced },
                );
            }
            Role::Allocated => match (self.calls.remove(&task), word(0)) {
                (Some(Call { replaced: Some((block, (owner, weight))), asks_for_nothing: false, .. }), 0) => {
                    heap.allocate(block, owner, weight)
                }
                (None, _) | (_, 0) => {}

                (Some(call), block) => claim(call.ticket, call.weight)
                    .into_iter()
                    .for_each(|owner| heap.allocate(Address(block), owner, call.weight)),
            },
            Role::Free => _ = (0..hit.values.len()).find_map(|slot| heap.free(Address(word(slot)))),
            Role::Map => {
                let (start, size) = (Address(word(3)), Bytes(word(0)));
                heap.unmap(Address(word(2)), Bytes(word(4)));
                heap.unmap(start, size);
                claim(ticket, hit.weight)
                    .into_iter()
                    .for_each(|owner| heap.map(start, size, owner, hit.weight));
            }
            Role::Unmap => heap.unmap(Address(word(0)), Bytes(word(1))),
            _ => {}
        }
    }

    pub fn thread_ended(&mut self, task: Task) {
        self.calls.remove(&task);
    }

    pub fn process_began(&mut self, pid: Pid, is_exec: bool, stages: &mut Stages<'_>) {
        self.heaps.remove(&pid).filter(|_| !is_exec).into_iter().for_each(|heap| charge(pid, heap, stages));
    }

    pub fn end_period(&mut self, stages: &mut Stages<'_>) {
        self.heaps.drain().for_each(|(pid, heap)| charge(pid, heap, stages));
        self.calls.values_mut().for_each(|call| call.replaced = None);
    }
}

fn charge(pid: Pid, heap: Heap<Claim>, stages: &mut Stages<'_>) {
    for (claim, weight) in heap.into_held() {
        stages.processes.charge(pid, weight);
        stages.submitter.charge(claim, weight.into());
    }
}
