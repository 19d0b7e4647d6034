//! What a goroutine queues for.

use crate::runtime::Awaited;

const POOLS: [&str; 2] = ["database/sql.(*DB).conn", "golang.org/x/sync/semaphore.(*Weighted).Acquire"];
/// All that an HTTP server does for a request is under this function.
const HANDLER: &str = "net/http.serverHandler.ServeHTTP";

impl Awaited {
    /// Tells from a goroutine's reason for waiting whether its stack is worth naming.
    pub(super) fn may_be(reason: &str) -> bool {
        reason.contains("Mutex") || ["semacquire", "select", "chan send", "chan receive"].contains(&reason)
    }

    /// `frames` are leaf first. Older versions give a WaitGroup the same reason as a mutex.
    pub(super) fn of(reason: &str, frames: &[&str]) -> Option<Self> {
        let asker = frames.iter().find(|name| package(name).is_some())?;
        match reason {
            _ if !Self::may_be(reason) => None,
            _ if frames.iter().take_while(|name| *name != asker).any(|name| name.contains("Mutex).")) => {
                Some(Self::Mutex)
            }
            _ if POOLS.contains(asker) => Some(Self::Pool),
            "chan send" => Some(Self::Channel),
            "chan receive" if frames.contains(&HANDLER) => Some(Self::Channel),
            _ => None,
        }
    }
}

/// Returns a function's package, unless that is one of those that implement waiting.
fn package(function: &str) -> Option<&str> {
    // The arguments of a generic function have packages of their own.
    let plain = function.split('[').next()?;
    let last_part = plain.rfind('/').unwrap_or(0);
    let name = &plain[..last_part + plain[last_part..].find('.')?];
    (!["runtime", "sync", "internal/sync"].contains(&name)).then_some(name)
}
