//! The functions by which a lock's waiters and holders are named.

use std::sync::Arc;

use super::own_code;
use crate::profile::Frame;
use crate::profile::role::Trait;

/// `frames` are leaf first, and so is the result. It starts with the function that uses the lock.
pub fn outward(frames: &[&Frame]) -> Vec<Arc<str>> {
    // A generator that is driven as a context takes and lets go the lock for the function that has the `with`.
    let caller = own_code::innermost(frames)
        .and_then(|own| (own + 1..frames.len()).find(|&place| frames[place].script_code().is_some()));
    let own = own_code::stack(
        &frames[caller.filter(|&place| frames[place].role.has(Trait::DrivesContext)).unwrap_or(0)..],
    );
    let first = own.iter().position(|frame| !frame.role.has(Trait::LockWrapper)).unwrap_or(0);
    own[first..].iter().map(|frame| name(frame)).collect()
}

pub fn innermost(frames: &[&Frame]) -> Option<Arc<str>> {
    outward(frames).into_iter().next()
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
            let frames = crate::vocabulary::recorded(stack);
            assert_eq!(innermost(&Vec::from_iter(frames.iter().rev())).as_deref(), Some(user));
        }
    }
}
