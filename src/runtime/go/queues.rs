//! What a goroutine queues for.

use crate::profile::Frame;
use crate::runtime::Awaited;
use crate::vocabulary::go::GoWait;

impl Awaited {
    /// Tells from a goroutine's reason for waiting whether its stack is worth naming.
    pub(super) fn may_be(reason: &str) -> bool {
        reason.contains("Mutex") || ["semacquire", "select", "chan send", "chan receive"].contains(&reason)
    }

    /// `frames` are leaf first. Older versions give a WaitGroup the same reason as a mutex.
    pub(super) fn of(reason: &str, frames: &[&Frame]) -> Option<Self> {
        let GoWait { is_on_a_mutex, is_in_a_pool, is_in_a_request } = GoWait::of(frames)?;
        match reason {
            _ if !Self::may_be(reason) => None,
            _ if is_on_a_mutex => Some(Self::Mutex),
            _ if is_in_a_pool => Some(Self::Pool),
            "chan send" => Some(Self::Channel),
            "chan receive" if is_in_a_request => Some(Self::Channel),
            _ => None,
        }
    }
}
