//! Ids, addresses and quantities, each with a type of its own.

use std::fmt;
use std::fs::Metadata;
use std::iter::Sum;
use std::num::NonZeroU32;
use std::ops::{Add, AddAssign, Sub};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

macro_rules! integer_types {
    ($($(#[$doc:meta])* $name:ident($inner:ty) as $format:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    )*};
}

integer_types! {
    /// A process, as numbered in the profiler's PID namespace.
    Pid(u32) as "{}";
    /// A thread, as numbered in the profiler's PID namespace.
    Tid(u32) as "{}";
    Cpu(u32) as "{}";
    /// A place in a process's memory, or in the kernel's.
    Address(u64) as "{:#x}";
    /// A position in a file on disk.
    FileOffset(u64) as "{:#x}";
    /// The address that an ELF file's own tables use, before it is moved by loading.
    LinkAddress(u64) as "{:#x}";
    /// What loading has added to a file's link addresses.
    LoadBias(u64) as "{:#x}";
    /// One version of one mapped file.
    BinaryId(u32) as "{}";
    Inode(u64) as "{}";
    /// Counts the periods of a recording, from zero.
    PeriodNumber(u32) as "{}";
    /// Nanoseconds on the kernel's `CLOCK_MONOTONIC`, which a time namespace does not move.
    Timestamp(u64) as "{}";
    /// An amount in the unit of its profile.
    Weight(u64) as "{}";
    Bytes(u64) as "{}";
}

/// A file, whatever its names are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileKey {
    pub device: u64,
    pub inode: Inode,
}

impl FileKey {
    pub fn new(major: u32, minor: u32, inode: u64) -> Self {
        Self { device: rustix::fs::makedev(major, minor), inode: Inode(inode) }
    }

    pub fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: Inode(file.ino()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
}

impl Task {
    pub fn new(pid: u32, tid: u32) -> Self {
        Self { pid: Pid(pid), tid: Tid(tid) }
    }

    pub fn is_main_thread(self) -> bool {
        self.pid.0 == self.tid.0
    }
}

impl Pid {
    pub fn main_thread(self) -> Task {
        Task::new(self.0, self.0)
    }
}

impl PeriodNumber {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Address {
    pub fn offset(self, by: i64) -> Self {
        Self(self.0.wrapping_add_signed(by))
    }
}

impl LoadBias {
    pub fn apply(self, address: LinkAddress) -> Address {
        Address(address.0.wrapping_add(self.0))
    }
}

impl Bytes {
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }
}

impl Timestamp {
    pub const END_OF_TIME: Self = Self(u64::MAX);

    /// Returns zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(length.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(length.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Weight {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);

    /// From 0 to 1; nothing is no share of nothing.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole == Self::ZERO { 0.0 } else { self.0 as f64 / whole.0 as f64 }
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::ZERO, Add::add)
    }
}

/// A hardware event runs for less time than it is enabled when it has to share a counter with others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CountingTimes {
    pub enabled: Duration,
    pub running: Duration,
}

impl CountingTimes {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    /// The share is from 0 to 1. The two times are read a moment apart, so a trace of a share is none.
    pub fn missed_share(self) -> f64 {
        let share = self.enabled.saturating_sub(self.running).div_duration_f64(self.enabled);
        if share > 0.001 { share } else { 0.0 }
    }
}

impl Sum for CountingTimes {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::default(), |sum, more| Self {
            enabled: sum.enabled + more.enabled,
            running: sum.running + more.running,
        })
    }
}

/// Samples a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hertz(NonZeroU32);

impl Hertz {
    /// Zero becomes one.
    pub fn new(rate: u32) -> Self {
        Self(NonZeroU32::new(rate).unwrap_or(NonZeroU32::MIN))
    }

    pub fn get(self) -> u32 {
        self.0.get()
    }

    pub fn interval(self) -> Duration {
        Duration::from_secs(1) / self.get()
    }
}

impl fmt::Display for Hertz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Hz", self.0)
    }
}
