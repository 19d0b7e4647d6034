//! Dropping the second copy of a thread's records.

use rustc_hash::FxHashMap;

use crate::capture::perf_event::decode::EventId;
use crate::capture::{Event, EventKind};
use crate::units::{Cpu, Task, Tid};

/// A thread born while we attach can have two events on a CPU. The first to speak is believed.
#[derive(Default)]
pub struct OneEventEach {
    believed: FxHashMap<Tid, Vec<(Cpu, EventId)>>,
}

impl OneEventEach {
    pub fn admits(&mut self, event: &Event, writer: Task, cpu: Cpu, id: EventId) -> bool {
        if event.kind == EventKind::Exit {
            self.believed.remove(&writer.tid);
            return true;
        }
        let believed = self.believed.entry(writer.tid).or_default();
        match believed.iter().find(|(known, _)| *known == cpu) {
            Some((_, first)) => *first == id,
            None => {
                believed.push((cpu, id));
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{Timestamp, Weight};

    #[test]
    fn a_thread_with_two_events_on_a_cpu_counts_once() {
        let task = Task::new(1, 2);
        let kind = EventKind::Sample { stack: Box::default(), weight: Weight::ONE };
        let sample = Event { time: Timestamp(1), task, kind };
        let mut filter = OneEventEach::default();
        let admitted = [(0, 10), (0, 20), (1, 21), (0, 10), (1, 11)]
            .map(|(cpu, id)| filter.admits(&sample, task, Cpu(cpu), EventId(id)));
        assert_eq!(admitted, [true, false, true, true, false]);
    }
}
