//! Telling which lock a wait is for. A recording and a dump both ask here, and so agree.

use std::sync::Arc;

use crate::profile::role::{LockIdentity, LockKind, Trait};
use crate::profile::{Frame, Marker};
use crate::units::Address;
use crate::vocabulary::native::MUTEX;
use crate::vocabulary::{self, lock_users};

/// What the arguments of a wait on a futex say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FutexWait {
    pub address: Address,
    expects_below_four: bool,
    /// The C library waits so for a mutex, and for its own locks.
    is_contended_word: bool,
    pub inherits_priority: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lock {
    pub kind: LockKind,
    /// Has the kind, and then what tells it from others of that kind.
    pub name: Arc<str>,
    /// It has no name of its own, and so goes by this function, which takes it.
    pub taker: Option<Arc<str>>,
}

impl FutexWait {
    /// Returns `None` unless these could be the first arguments of a call that waits.
    pub fn of(address: u64, operation: u64, expected: u64) -> Option<Self> {
        const FLAGS: u32 = (libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) as u32;
        const LOCK_PI2: i32 = 13;
        let (operation, expected) = ((operation as u32 & !FLAGS) as i32, expected as u32);
        let inherits_priority = [libc::FUTEX_LOCK_PI, LOCK_PI2].contains(&operation);
        let is_a_wait = inherits_priority || [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&operation);
        (is_a_wait && address.is_multiple_of(4)).then_some(Self {
            address: Address(address),
            expects_below_four: expected < 4,
            is_contended_word: operation == libc::FUTEX_WAIT && expected == 2,
            inherits_priority,
        })
    }

    /// Returns where a lock of that kind begins, if its futex tells.
    pub fn start_of(self, LockKind(_, identity): LockKind, is_in_musl: bool) -> Option<Address> {
        let within = match identity {
            LockIdentity::Futex(within) => i64::from(within),
            LockIdentity::PthreadMutex => 4 * i64::from(is_in_musl),
            LockIdentity::PthreadRwLock if is_in_musl => 0,
            // glibc's readers and writers sleep on three of the lock's words, which the alignment and the value that they expect tell apart.
            LockIdentity::PthreadRwLock if self.address.0 & 4 != 0 => 12,
            LockIdentity::PthreadRwLock => 8 * i64::from(self.expects_below_four),
            LockIdentity::Descriptor
            | LockIdentity::Taker
            | LockIdentity::Transaction
            | LockIdentity::Interpreter
            | LockIdentity::Nothing => return None,
        };
        Some(self.address.offset(-within))
    }
}

/// `frames` are those outside the kernel, leaf first.
pub fn kind_awaited(frames: &[&Frame], futex: Option<FutexWait>) -> Option<LockKind> {
    let is_unnamed_in_libc = frames.first().is_some_and(|leaf| leaf.role.has(Trait::UnnamedInLibc));
    let by_call =
        futex.filter(|futex| futex.inherits_priority || futex.is_contended_word && is_unnamed_in_libc);
    vocabulary::built_lock(frames)
        .or_else(|| frames.iter().find_map(|frame| frame.role.lock))
        .or(by_call.map(|_| MUTEX))
}

/// Tells whether a wait that is not known to be for a lock has no names that could show one.
pub fn is_in_doubt(frames: &[&Frame], futex: Option<FutexWait>) -> bool {
    let is_only_the_call =
        |frame: &Frame| frame.role.has(Trait::RawSystemCall) || frame.role.has(Trait::UnnamedInLibc);
    let is_nameless = frames
        .iter()
        .find(|frame| !is_only_the_call(frame))
        .is_none_or(|asker| asker.role.has(Trait::Nameless));
    is_nameless && (futex.is_some() || matches!(frames, [only] if only.is(Marker::Truncated)))
}

impl Lock {
    /// Without a name of its own, it goes by the function among `frames` that takes it.
    pub fn named(kind: LockKind, own_name: Option<String>, frames: &[&Frame]) -> Self {
        let needs_a_taker =
            own_name.is_none() && !matches!(kind.1, LockIdentity::Interpreter | LockIdentity::Nothing);
        let taker = needs_a_taker.then(|| lock_users::innermost(frames)).flatten();
        let name = own_name.or(taker.as_ref().map(|taker| format!("in {taker}")));
        Self { kind, name: name.map_or(kind.0.into(), |name| format!("{} {name}", kind.0).into()), taker }
    }
}
