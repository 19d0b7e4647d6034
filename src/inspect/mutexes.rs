//! Finding who has what a futex is part of, from the words around it.

use super::owner::Owner;
use crate::capture::snapshot::{Call, Futex};
use crate::locks::{self, FutexWait};
use crate::profile::Frame;
use crate::profile::role::{LockIdentity, LockKind, SyncPrimitive, Trait};
use crate::units::{Address, Tid};
use crate::vocabulary::native::MUTEX;

/// The C library's function is among this many, which may be inlined ones.
const TELLING_FRAMES: usize = 8;
const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;

pub enum Awaited {
    /// It has the address at which it begins, if the futex tells.
    Lock(LockKind, Option<Address>),
    Other(&'static str),
}

/// `frames` are those outside the kernel, leaf first. The owner's id is the one that the process itself uses.
pub fn identify(
    call: &Call,
    futex: &Futex,
    frames: &[&Frame],
    is_musl: bool,
    is_a_thread: impl Fn(Tid) -> bool,
) -> (Awaited, Owner) {
    const CONTENDED: u32 = 2;
    let Futex { address, surroundings, .. } = futex;
    let field = |base: Address, offset: i64| {
        let place = base.offset(offset).0;
        surroundings.word(Address(place & !7)).map_or(0, |word| (word >> (8 * (place & 4))) as u32)
    };
    let [operation, expected] = [1, 2].map(|index| call.arguments[index].unwrap_or_default());
    let wait = FutexWait::of(address.0, operation, expected);
    let (word, expected, recorded) = (field(*address, 0), expected as u32, Tid(field(*address, 8)));
    let in_word = Tid(word & FUTEX_TID_MASK);
    let is_glibc_mutex =
        word == CONTENDED && expected == CONTENDED || word & FUTEX_WAITERS != 0 && in_word == recorded;
    let leaf_is = |wanted| frames.first().is_some_and(|leaf| leaf.role.has(wanted));
    // A stripped static program has the library in it, and only the mutex's own fields can show that it is one.
    let may_be_in_libc = leaf_is(Trait::UnnamedInLibc) || operation & 0x7f == 0 && leaf_is(Trait::Nameless);
    let has_an_owner =
        is_glibc_mutex && is_a_thread(recorded) && field(*address, 12) > 0 && field(*address, 16) < 1024;
    let by_fields = (may_be_in_libc && has_an_owner).then_some(MUTEX);
    let thread = |tid: Tid| if (1..=1 << 22).contains(&tid.0) { Owner::Thread(tid) } else { Owner::Unknown };
    if let Some(kind) = locks::kind_awaited(frames, wait).or(by_fields) {
        let start = wait.and_then(|wait| wait.start_of(kind, is_musl));
        // The C library's own locks are only a word, with data of any kind after it.
        let is_named_a_mutex = frames.iter().any(|frame| frame.role.has(Trait::LocksPthreadMutex));
        let owner = match (kind.1, start) {
            _ if wait.is_some_and(|wait| wait.inherits_priority) => thread(in_word),
            // musl's plain kind records no owner.
            (LockIdentity::PthreadMutex, Some(start)) if is_musl && field(start, 0) & 15 != 0 => {
                thread(in_word)
            }
            _ if is_musl => Owner::Unknown,
            (LockIdentity::PthreadMutex, _) if has_an_owner || is_named_a_mutex && is_glibc_mutex => {
                thread(recorded)
            }
            (LockIdentity::PthreadRwLock, Some(start))
                if field(start, 0) & 1 == 0 && field(start, 0) >> 3 != 0 =>
            {
                Owner::Readers
            }
            (LockIdentity::PthreadRwLock, Some(start)) => thread(Tid(field(start, 24))),
            _ => Owner::Unknown,
        };
        return (Awaited::Lock(kind, start), owner);
    }
    let primitive = frames.iter().take(TELLING_FRAMES).find_map(|frame| frame.role.primitive);
    let may_be_a_join = primitive == Some(SyncPrimitive::Join)
        || primitive.is_none() && leaf_is(Trait::UnnamedInLibc) && word > CONTENDED;
    match primitive {
        _ if may_be_a_join && word == expected && is_a_thread(Tid(word)) && !is_musl => {
            (Awaited::Other("thread"), Owner::Joined(Tid(word)))
        }
        Some(SyncPrimitive::Condition) => (Awaited::Other("condition"), Owner::Unknown),
        Some(SyncPrimitive::Semaphore) => (Awaited::Other("semaphore"), Owner::Unknown),
        Some(SyncPrimitive::Barrier) => (Awaited::Other("barrier"), Owner::Unknown),
        Some(SyncPrimitive::Join) | None => (Awaited::Other(""), Owner::Unknown),
    }
}
