//! Finding the user's own function among those of runtimes and libraries.

use rustc_hash::FxHashMap;

use crate::profile::{Frame, FrameKind};
use crate::runtime::vocabulary::{self, Chore, Meaning};

/// It remembers its answers, since matching a name is slow.
#[derive(Default)]
pub struct OwnCode(FxHashMap<Frame, Author>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    User,
    Collector,
    Library,
}

fn is_of_the_system(path: &str) -> bool {
    path.starts_with('[')
        || path.contains(".so") && (path.starts_with("/lib") || path.starts_with("/usr/lib"))
        || ["/libjvm.so", "/libc.so", "/libpthread.so", "/ld-musl", "/libstdc++.so"]
            .iter()
            .any(|name| path.contains(name))
}

/// A standard library's templates are compiled into the program, and GCC names some of them without their `std::`.
fn is_from_a_library(frame: &Frame) -> bool {
    let Some(source) = &frame.source else { return false };
    if frame.is_script() {
        return vocabulary::is_library(&source.file);
    }
    source.file.starts_with("/usr/include/") || source.file.contains("/include/c++/")
}

fn judge(frame: &Frame) -> Author {
    let chore = vocabulary::chore(frame);
    // C keeps such names for its library, but in a script they are the likes of `__init__`.
    let is_special_method = frame.is_script() && frame.name.starts_with("__");
    let is_own = (is_special_method
        || matches!(vocabulary::meaning(&frame.name), None | Some(Meaning::StartUp | Meaning::Closure)))
        && !vocabulary::is_library(&frame.name)
        && !frame.code.as_ref().is_some_and(|code| is_of_the_system(&code.0.path))
        && (!frame.name.starts_with('[') || frame.is_script())
        && !is_from_a_library(frame);
    match chore {
        Some(Chore::Collecting) => Author::Collector,
        None if is_own => Author::User,
        _ => Author::Library,
    }
}

impl OwnCode {
    fn author(&mut self, frame: &Frame) -> Author {
        if !matches!(frame.kind, FrameKind::Native | FrameKind::Inlined | FrameKind::Jit) {
            return Author::Library;
        }
        self.0
            .get(frame)
            .copied()
            .unwrap_or_else(|| *self.0.entry(frame.clone()).or_insert_with(|| judge(frame)))
    }

    fn is_own(&mut self, frame: &Frame) -> bool {
        self.author(frame) == Author::User
    }

    /// Keeps the frames from the innermost of the user's outward, but for those of libraries. Both are leaf first.
    pub fn stack<'a>(&mut self, frames: &[&'a Frame]) -> Vec<&'a Frame> {
        let Some((innermost, callers)) =
            self.innermost(frames).and_then(|place| frames[place..].split_first())
        else {
            return Vec::new();
        };
        let is_alike = |frame: &Frame| (frame.kind == FrameKind::Jit) == (innermost.kind == FrameKind::Jit);
        [*innermost]
            .into_iter()
            .chain(callers.iter().copied().filter(|frame| is_alike(frame) && self.is_own(frame)))
            .collect()
    }

    /// Returns the place, in frames that are leaf first, of the innermost that is the user's. Under a script, the native
    /// frames are its interpreter's, and under a collector they are the collector's.
    pub fn innermost(&mut self, frames: &[&Frame]) -> Option<usize> {
        let in_script = |frame: &&Frame| frame.kind == FrameKind::Jit;
        let own_script = frames.iter().position(|frame| in_script(frame) && self.is_own(frame));
        let any_script = || frames.iter().position(|frame| frame.is_written_in_script());
        own_script.or_else(any_script).or_else(|| {
            let collector = frames.iter().rposition(|frame| self.author(frame) == Author::Collector);
            (collector.unwrap_or(0)..frames.len()).find(|&place| self.is_own(frames[place]))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::profile::Object;
    use crate::units::FileOffset;

    /// The stack is root first, and all its native frames are in one file.
    fn blamed(path: &str, stack: &str) -> Option<String> {
        let object = Arc::new(Object { path: path.into(), build_id: String::new() });
        let in_file =
            |name| Frame { code: Some(Arc::new((object.clone(), FileOffset(0)))), ..Frame::from_text(name) };
        let frames = Vec::from_iter(stack.rsplit(';').map(in_file));
        OwnCode::default().innermost(&Vec::from_iter(&frames)).map(|place| frames[place].name.to_string())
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
