//! What is known of a sample beside its stack. A new tag is a variant here, with the box that it is drawn as.

use std::fmt;
use std::sync::Arc;

use super::subject::Subject;
use crate::locks::Lock;
use crate::process::Placement;
use crate::profile::role::Arena;
use crate::profile::{Frame, FrameOrigin, Marker};
use crate::units::{Address, Inode};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Tag {
    Cgroup(Arc<Placement>),
    Process(Arc<str>),
    Thread(Arc<str>),
    /// The process has a heap that is not seen, and that is drawn under this name.
    UnseenHeap(&'static str),
    /// The memory is this arena's. It has no stack, since whoever needs it first is not who goes on to fill it.
    Arena(&'static Arena),
    Event(Arc<str>),
    File(File),
    /// The arguments of a wait, until its stack has the names that tell what they mean.
    WaitsOn(Subject),
    /// It has its kind and, unless there are too many locks, its address. That gives way to a name where it can.
    KernelLock(&'static str, Option<Address>),
    Lock(Lock),
    /// Describes who has kept the lock's waiters in this process waiting the most.
    Holder(Arc<str>),
    Purpose(Purpose),
    /// The wait is for a CPU.
    Runnable,
    /// The weight has no stack, for this reason.
    Missing(Marker),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum File {
    /// This is a path, or the kernel's word for a file that has none.
    Named(Arc<str>),
    Socket(Inode),
    /// It has stood for several files, or was closed before it was looked at.
    Descriptor(u32),
}

/// What a wait is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// It has the name of the function that waits for work.
    Idle(Arc<str>),
    /// The thread queues for a resource, such as a pooled connection, in the middle of its work.
    Queued,
    /// It may be either.
    InDoubt,
}

/// Where a tag's box is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Beneath,
    OnTop,
}

impl Tag {
    /// Boxes on one side are drawn in the order in which their tags were given.
    pub fn as_box(&self) -> Option<(Side, Frame)> {
        let named = |name: &Arc<str>| Frame::of(name.clone(), FrameOrigin::Tag);
        let remark = |text: &str| Frame::of(text, FrameOrigin::Remark);
        Some(match self {
            Self::Process(name) | Self::Thread(name) => (Side::Beneath, named(name)),
            Self::UnseenHeap(marker) => (Side::Beneath, remark(marker)),
            Self::Arena(arena) => (Side::OnTop, remark(arena.name)),
            Self::Event(name) => (Side::OnTop, named(name)),
            Self::File(file) => (Side::OnTop, named(&file.to_string().into())),
            Self::Lock(lock) => (Side::OnTop, remark(&format!("[{}]", lock.name))),
            Self::Runnable => (Side::OnTop, Marker::Runnable.into()),
            Self::Missing(marker) => (Side::OnTop, (*marker).into()),
            Self::Cgroup(_)
            | Self::WaitsOn(_)
            | Self::KernelLock(..)
            | Self::Holder(_)
            | Self::Purpose(_) => return None,
        })
    }

    /// Tells whether it says whose a sample is.
    pub fn is_of_the_task(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Process(_) | Self::Thread(_))
    }
}

impl File {
    pub fn path(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(&**name).filter(|name| name.starts_with('/')) } else { None }
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Socket(inode) => write!(f, "socket:[{}]", inode.0),
            Self::Descriptor(number) => write!(f, "descriptor {number}"),
        }
    }
}
