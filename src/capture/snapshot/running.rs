//! The stacks of threads that are on a CPU, which only a sample can give.

use super::{RunState, ThreadSnapshot};
use crate::capture::counter::Counter;
use crate::capture::{CapturePlan, EventKind, Feedback, Source, sources};
use crate::scope::Scope;
use crate::sys::walker::WalkerPlan;
use crate::units::{Hertz, Pid};
use crate::warning::Warning;

pub struct Sampler(Box<dyn Source>);

impl Sampler {
    pub fn open(pid: Pid, scripts: Option<WalkerPlan>, allow_bpf: bool) -> Result<Self, Warning> {
        let timer = Counter::all().into_iter().find(Counter::is_a_clock).map(|clock| (clock, None));
        let plan = CapturePlan { allow_bpf, counter: timer, ..CapturePlan::on_cpu(Hertz::new(999)) };
        let open = || {
            let mut source = sources().open(&Scope::of_process(pid), &plan, &mut Vec::new())?;
            source.feedback(Feedback::CopyScripts(pid, scripts));
            source.start().map(|_| Self(source))
        };
        open().map_err(|error| {
            let cause = error.to_string();
            Warning::new("running threads cannot be sampled")
                .because(cause.lines().next().unwrap_or_default())
        })
    }

    /// Takes from `threads` those that have been sampled since the last call.
    pub fn catch(&mut self, threads: &mut Vec<ThreadSnapshot>) -> Vec<ThreadSnapshot> {
        let (mut events, mut caught) = (Vec::new(), Vec::new());
        self.0.drain(&mut events);
        for event in events {
            if let EventKind::Sample { stack, .. } = event.kind
                && let Some(index) = threads
                    .iter()
                    .position(|thread| thread.task == event.task && thread.state == RunState::Running)
            {
                caught.push(ThreadSnapshot {
                    is_in_kernel: !stack.kernel.is_empty(),
                    stack: Some(stack),
                    ..threads.swap_remove(index)
                });
            }
        }
        caught
    }
}
