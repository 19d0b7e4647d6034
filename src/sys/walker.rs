//! The interpreters' walkers, compiled for the host. `runtime/walker.h` has the other side of these types.

use std::ffi::{c_long, c_void};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::units::Address;

/// One thing that an interpreter keeps. Its language's walker says what the fields mean in each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct ScriptEntry {
    pub kind: u32,
    pub size: u32,
    pub place: u64,
    pub code: u64,
    pub fingerprint: u64,
    pub link: u64,
    pub more: u64,
}

/// What one language's walker has to know of one process.
pub type WalkerLayout = [u64; 6];

/// Each walker has a struct of its own, which need not fill a layout.
pub fn packed<Layout: Pod>(layout: Layout) -> WalkerLayout {
    let mut words = WalkerLayout::default();
    bytemuck::bytes_of_mut(&mut words)[..size_of::<Layout>()].copy_from_slice(bytemuck::bytes_of(&layout));
    words
}

/// A process's layouts, by language.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WalkerPlan {
    pub layouts: [WalkerLayout; 6],
}

/// Fills the buffer from a process's memory, or fails.
pub type Read<'a> = &'a dyn Fn(Address, &mut [u8]) -> Option<()>;

struct State<'a> {
    read: Read<'a>,
    entries: Vec<ScriptEntry>,
}

#[repr(C)]
struct Host {
    state: *mut c_void,
    read: unsafe extern "C" fn(*mut c_void, *mut u8, u32, u64) -> c_long,
    add: unsafe extern "C" fn(*mut c_void, *const ScriptEntry),
    plan: WalkerPlan,
    thread_pointer: u64,
}

unsafe extern "C" {
    fn profile_run_walkers(host: &mut Host, from: u64, to: u64);
    fn profile_fingerprint(host: &mut Host, language: u32, entry: &ScriptEntry) -> u64;
}

/// Leaves zeros where it fails, as the kernel's helper does.
unsafe extern "C" fn read(state: *mut c_void, to: *mut u8, size: u32, from: u64) -> c_long {
    // SAFETY: `state` is the one that `Host::new` was given, and the walker has `size` bytes at `to`.
    let (state, buffer) = unsafe {
        to.write_bytes(0, size as usize);
        (&*state.cast::<State<'_>>(), std::slice::from_raw_parts_mut(to, size as usize))
    };
    if (state.read)(Address(from), buffer).is_some() {
        return 0;
    }
    buffer.fill(0);
    -1
}

unsafe extern "C" fn add(state: *mut c_void, entry: *const ScriptEntry) {
    // SAFETY: `state` is the one that `Host::new` was given, and the walker has filled in the entry.
    unsafe { (*state.cast::<State<'_>>()).entries.push(*entry) }
}

impl Host {
    fn new(state: &mut State<'_>, plan: WalkerPlan, thread_pointer: Address) -> Self {
        Self { state: std::ptr::from_mut(state).cast(), read, add, plan, thread_pointer: thread_pointer.0 }
    }
}

impl WalkerPlan {
    /// Makes the copy that BPF would make, of a thread that is not running.
    pub fn walk(self, read: Read<'_>, thread_pointer: Address, stack: Range<Address>) -> Vec<ScriptEntry> {
        let mut state = State { read, entries: Vec::new() };
        // SAFETY: the state outlives the call. The BPF verifier proves that the same code stays within its
        // buffers and ends, whatever it reads and whatever the plan holds.
        unsafe {
            profile_run_walkers(&mut Host::new(&mut state, self, thread_pointer), stack.start.0, stack.end.0)
        };
        state.entries
    }

    /// Returns what the language's walker would put in this entry as its fingerprint now.
    pub fn fingerprint(self, read: Read<'_>, language: u8, entry: &ScriptEntry) -> u64 {
        let mut state = State { read, entries: Vec::new() };
        // SAFETY: as in `walk`.
        unsafe { profile_fingerprint(&mut Host::new(&mut state, self, Address(0)), language.into(), entry) }
    }
}
