//! The functions by which a lock's waiters and holders are named.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

use crate::analysis::own_code::OwnCode;
use crate::profile::Frame;

/// A program's own functions of these names only pass a call on, or take or let go a lock for their callers.
const WRAPPERS: &[&str] = &[
    "*$$Lambda*",
    "*_unlock",
    "*::unlock",
    "*Unlock",
    "*.unlock (*",
    "*Unlock::operator()*",
    "*mutex_lock",
    "*mutex_enter",
    "*mutex_leave",
    "*::lock",
    "*::Lock",
    "*.lock (*",
    "*Lock.acquire (*",
    "*Lock.release (*",
    "*__enter__ (*",
    "*__exit__ (*",
    // These are the constructors and destructors of guards.
    "*Lock::*Lock",
    "*Locker::*Locker",
    "*Guard::*Guard",
    "*_guard::*_guard",
    "~*Lock",
    "~*Guard",
    "*Guard*Drop>::drop",
];

#[derive(Default)]
pub struct LockUsers {
    own_code: OwnCode,
    are_wrappers: FxHashMap<Arc<str>, bool>,
}

impl LockUsers {
    /// `frames` are leaf first, and so is the result. It starts with the function that uses the lock.
    pub fn outward(&mut self, frames: &[&Frame]) -> Vec<Arc<str>> {
        static PATTERNS: LazyLock<Vec<WildMatch>> =
            LazyLock::new(|| WRAPPERS.iter().map(|pattern| WildMatch::new(pattern)).collect());
        // A generator that `contextlib` drives takes and lets go the lock for the function that has the `with`.
        let is_with = |frame: &&Frame| {
            ["__enter__ (contextlib.py", "__exit__ (contextlib.py"]
                .iter()
                .any(|name| frame.name.contains(name))
        };
        let caller = self
            .own_code
            .innermost(frames)
            .and_then(|own| (own + 1..frames.len()).find(|&place| frames[place].is_written_in_script()));
        let own =
            self.own_code.stack(&frames[caller.filter(|&place| is_with(&frames[place])).unwrap_or(0)..]);
        let mut is_a_wrapper = |frame: &Frame| {
            let matches = || PATTERNS.iter().any(|pattern| pattern.matches(&frame.name));
            *self.are_wrappers.entry(frame.name.clone()).or_insert_with(matches)
        };
        let first = own.iter().position(|frame| !is_a_wrapper(frame)).unwrap_or(0);
        own[first..].iter().map(|frame| name(frame)).collect()
    }

    pub fn innermost(&mut self, frames: &[&Frame]) -> Option<Arc<str>> {
        self.outward(frames).into_iter().next()
    }
}

/// In C++, the body of every lambda and function object is `operator()`, and GCC gives the type of an inlined lambda no name.
fn name(frame: &Frame) -> Arc<str> {
    match frame.name.trim_end_matches(" const").strip_suffix("operator()") {
        Some(scope) if scope.is_empty() || scope.ends_with("{unnamed type}::") => {
            Frame { name: "{lambda}".into(), ..frame.clone() }.label(true).into()
        }
        Some(scope) => scope.trim_end_matches("::").into(),
        None => frame.name.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_no_wrapper_and_no_operator() {
        for (stack, user) in [
            (
                "main;db::Table::Compact;db::MutexLock::~MutexLock;db::port::Mutex::Unlock;pthread_mutex_unlock",
                "db::Table::Compact",
            ),
            (
                "main;db::Table::Get;db::MutexLock::MutexLock;db::port::Mutex::Lock;pthread_mutex_lock",
                "db::Table::Get",
            ),
            ("main;db::Block::ReadBlock;pthread_mutex_lock", "db::Block::ReadBlock"),
            ("main;save;shop::Unlock::operator();std::mutex::unlock", "save"),
            ("main;unlock_account;pthread_mutex_unlock", "unlock_account"),
            ("serve (a.py:1)_[j];Timed.__exit__ (a.py:9)_[j];sem_post", "serve (a.py:1)"),
            (
                "Cache::reload()::{lambda()#1}::operator() const;std::mutex::unlock",
                "Cache::reload()::{lambda()#1}",
            ),
            (
                "serve (a.py:1)_[j];_GeneratorContextManager.__exit__ (contextlib.py:9)_[j];locked (a.py:7)_[j];sem_post",
                "serve (a.py:1)",
            ),
            ("release_unlock;pthread_mutex_unlock", "release_unlock"),
        ] {
            let frames = Vec::from_iter(stack.rsplit(';').map(Frame::from_text));
            assert_eq!(LockUsers::default().innermost(&Vec::from_iter(&frames)).as_deref(), Some(user));
        }
    }
}
