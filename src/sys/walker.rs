//! The interpreters' walkers, compiled for the host. `runtime/walker.h` and `plan.h` have the other side of these types.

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

/// The folders of `runtime/` that have a walker, as `build.rs` has read them from `walkers.h`.
const FOLDERS: &[&str] = &include!(concat!(env!("OUT_DIR"), "/walkers.rs"));

/// One language's walker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walker(u32);

impl Walker {
    pub const COUNT: usize = FOLDERS.len();

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u32).map(Self)
    }

    pub fn in_folder(folder: &str) -> Option<Self> {
        Self::all().find(|walker| walker.folder() == folder)
    }

    pub fn folder(self) -> &'static str {
        FOLDERS[self.0 as usize]
    }

    /// Returns its place in a plan, and in an array of programs.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// A process's layouts, by walker. A layout's first word is zero if the process lacks that interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WalkerPlan {
    pub layouts: [WalkerLayout; Walker::COUNT],
}

/// Fills the buffer from a process's memory, or fails.
pub type Read<'a> = &'a dyn Fn(Address, &mut [u8]) -> Option<()>;

struct State<'a> {
    read: Read<'a>,
    entries: Vec<ScriptEntry>,
}

#[repr(C)]
struct Host<'a> {
    state: *mut c_void,
    read: unsafe extern "C" fn(*mut c_void, *mut u8, u32, u64) -> c_long,
    add: unsafe extern "C" fn(*mut c_void, *const ScriptEntry),
    plan: &'a WalkerPlan,
    thread_pointer: u64,
}

unsafe extern "C" {
    fn profile_run_walkers(host: &mut Host<'_>, from: u64, to: u64);
    fn profile_fingerprint(host: &mut Host<'_>, walker: u32, entry: &ScriptEntry) -> u64;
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

impl<'a> Host<'a> {
    fn new(state: &mut State<'_>, plan: &'a WalkerPlan, thread_pointer: Address) -> Self {
        Self { state: std::ptr::from_mut(state).cast(), read, add, plan, thread_pointer: thread_pointer.0 }
    }
}

impl FromIterator<(Walker, WalkerLayout)> for WalkerPlan {
    fn from_iter<All: IntoIterator<Item = (Walker, WalkerLayout)>>(layouts: All) -> Self {
        let mut plan = Self::default();
        for (Walker(number), layout) in layouts {
            plan.layouts[number as usize] = layout;
        }
        plan
    }
}

impl WalkerPlan {
    pub fn walkers(&self) -> impl Iterator<Item = Walker> {
        Walker::all().filter(|walker| self.layouts[walker.0 as usize][0] != 0)
    }

    /// Makes the copy that BPF would make, of a thread that is not running.
    pub fn walk(&self, read: Read<'_>, thread_pointer: Address, stack: Range<Address>) -> Vec<ScriptEntry> {
        let mut state = State { read, entries: Vec::new() };
        // SAFETY: the state outlives the call. The BPF verifier proves that the same code stays within its
        // buffers and ends, whatever it reads and whatever the plan holds.
        unsafe {
            profile_run_walkers(&mut Host::new(&mut state, self, thread_pointer), stack.start.0, stack.end.0)
        };
        state.entries
    }

    /// Returns what the walker would put in this entry as its fingerprint now.
    pub fn fingerprint(&self, read: Read<'_>, walker: Walker, entry: &ScriptEntry) -> u64 {
        let mut state = State { read, entries: Vec::new() };
        // SAFETY: as in `walk`.
        unsafe { profile_fingerprint(&mut Host::new(&mut state, self, Address(0)), walker.0, entry) }
    }
}
