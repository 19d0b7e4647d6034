//! Finding the user's own function among those of runtimes and libraries.

use crate::profile::role::Author;
use crate::profile::{Frame, FrameKind};

fn is_own(frame: &Frame) -> bool {
    frame.role.author == Author::User
}

/// Keeps the frames from the innermost of the user's outward, but for those of libraries. Both are leaf first.
pub fn stack<'a>(frames: &[&'a Frame]) -> Vec<&'a Frame> {
    let Some((innermost, callers)) = innermost(frames).and_then(|place| frames[place..].split_first()) else {
        return Vec::new();
    };
    let is_alike = |frame: &Frame| (frame.kind() == FrameKind::Jit) == (innermost.kind() == FrameKind::Jit);
    [*innermost]
        .into_iter()
        .chain(callers.iter().copied().filter(|frame| is_alike(frame) && is_own(frame)))
        .collect()
}

/// Returns the place, in frames that are leaf first, of the innermost that is the user's. Under a script, the native
/// frames are its interpreter's, and under a collector they are the collector's.
pub fn innermost(frames: &[&Frame]) -> Option<usize> {
    let own_script = frames.iter().position(|frame| frame.kind() == FrameKind::Jit && is_own(frame));
    let any_script = || frames.iter().position(|frame| frame.script_code().is_some());
    own_script.or_else(any_script).or_else(|| {
        let collector = frames.iter().rposition(|frame| frame.role.author == Author::Collector);
        (collector.unwrap_or(0)..frames.len()).find(|&place| is_own(frames[place]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vocabulary::with_role;

    /// The stack is root first, and all its native frames are in one file.
    fn blamed(path: &str, stack: &str) -> Option<String> {
        let frames =
            Vec::from_iter(stack.rsplit(';').map(|name| with_role(Frame::from_text(name), Some(path))));
        innermost(&Vec::from_iter(&frames)).map(|place| frames[place].name.to_string())
    }

    #[test]
    fn what_a_collector_calls_is_not_the_users_whatever_its_name() {
        let marking =
            "v8::internal::ConcurrentMarking::RunMajor;StealWork;v8::internal::MarkingVisitor::Visit;Push";
        assert_eq!(blamed("/opt/node", marking), None);
        assert_eq!(blamed("/opt/host", "serve;gc_collect_main;visit_decref").unwrap(), "serve");
        let as_a_task =
            "_start;node::Start;uv_run;v8::internal::Heap::CollectGarbage;PushAllRegistersAndIterateStack";
        assert_eq!(blamed("/opt/node", as_a_task), None);
        let finalizer = "serve (a.py:1)_[j];gc_collect_main;__del__ (a.py:9)_[j];list_sort";
        assert_eq!(blamed("/opt/python", finalizer).unwrap(), "__del__ (a.py:9)");
    }

    #[test]
    fn a_namesake_of_the_jvms_collector_is_the_users() {
        assert_eq!(blamed("/opt/server", "WorkerThread::run;parse").unwrap(), "parse");
        assert_eq!(blamed("/opt/server", "WorkerThread::run").unwrap(), "WorkerThread::run");
        assert_eq!(blamed("/opt/jdk/libjvm.so", "WorkerThread::run;parse"), None);
    }
}
