//! What the start of a span and its end have in common.

use std::sync::Arc;

use super::open_spans::Spans;
use crate::capture::Hit;
use crate::probe::field::ColumnId;
use crate::probe::row::{Cell, Row};
use crate::probe::{Resolver, Role};
use crate::units::{Address, Pid, Task};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// A call that an exception has ended leaves its frame to the next.
    Frame {
        function: Arc<str>,
        watch: usize,
        pid: Pid,
        task_stack: Option<Address>,
        sp: Option<Address>,
    },
    Thread {
        watch: usize,
        task: Task,
        task_stack: Option<Address>,
    },
    Key {
        watch: usize,
        process: Option<Pid>,
        key: Cell,
    },
}

#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

impl Pairing {
    pub fn of(probes: &Resolver, role: Role, row: &Row, hit: &Hit, side: Side) -> Option<Self> {
        let (plan, task_stack) = (&probes.plan, hit.task_stack);
        Some(match (role, plan.key) {
            (Role::Entry(watch) | Role::Return(watch), _) => Self::Frame {
                function: row.probe.clone(),
                watch,
                pid: row.task.pid,
                task_stack,
                sp: hit.frame(),
            },
            (Role::Mark(index), _) => {
                let own_key = plan.marks.get(index)?.1;
                return Self::by(probes, own_key.or(plan.key.map(|key| key[0])), 0, row, task_stack);
            }
            (Role::Start(watch) | Role::End(watch) | Role::Lap(watch), key) => {
                return Self::by(probes, key.map(|key| key[side as usize]), watch, row, task_stack);
            }
            _ => return None,
        })
    }

    pub fn nests(&self) -> bool {
        matches!(self, Self::Thread { .. } | Self::Frame { sp: None, .. })
    }

    /// Where the frame of either end is not known, a return ends the task's latest call.
    pub fn end<Start>(&self, spans: &mut Spans<Self, Start>) -> Option<Start> {
        match self {
            Self::Frame { sp: None, .. } => spans.end_latest(|open| open.in_any_frame() == *self),
            Self::Frame { task_stack: Some(_), .. } => {
                spans.end(self).or_else(|| spans.end(&self.in_any_frame()))
            }
            _ => spans.end(self),
        }
    }

    fn in_any_frame(&self) -> Self {
        let mut key = self.clone();
        if let Self::Frame { sp, .. } = &mut key {
            *sp = None;
        }
        key
    }

    fn by(
        probes: &Resolver,
        key: Option<ColumnId>,
        watch: usize,
        row: &Row,
        task_stack: Option<Address>,
    ) -> Option<Self> {
        let plan = &probes.plan;
        Some(match key {
            Some(key) => {
                let key = row.get(key, &plan.columns).filter(|key| *key != Cell::Unreadable)?;
                let key = key.number().map_or(key, |number| Cell::Address(number as u64));
                Self::Key { watch, process: (!probes.ends_anywhere).then_some(row.task.pid), key }
            }
            None => {
                let task = if task_stack.is_some() { row.task.pid.main_thread() } else { row.task };
                Self::Thread { watch, task, task_stack }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_calls_pair_up_although_a_frame_could_not_be_read() {
        let frame = |task_stack, depth: Option<u64>| Pairing::Frame {
            function: "f".into(),
            watch: 0,
            pid: Pid(1),
            task_stack: Some(Address(task_stack)),
            sp: depth.map(Address),
        };
        let mut spans = Spans::new(100);
        for (call, key) in
            [frame(1, Some(1)), frame(1, None), frame(1, Some(3)), frame(2, Some(1))].into_iter().enumerate()
        {
            spans.start(key.clone(), key.nests(), call);
        }
        let returns =
            [frame(1, None), frame(1, Some(2)), frame(1, Some(1)), frame(1, None), frame(2, Some(1))];
        assert_eq!(returns.map(|key| key.end(&mut spans)), [Some(2), Some(1), Some(0), None, Some(3)]);
    }
}
