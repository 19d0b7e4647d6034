//! The memory that a perf event shares with the kernel.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::perf_event::PerfEvent;
use crate::units::Bytes;

pub struct PerfRing {
    /// One page of positions, then the data.
    map: MmapRaw,
    page: usize,
}

impl PerfRing {
    /// `size` must be a power of two, of at least a page.
    pub fn map(owner: &PerfEvent, size: Bytes) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let map = MmapOptions::new().len(page + size.0 as usize).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { map, page })
    }

    /// Lends out the unread bytes, in two parts if they wrap, and then frees their space.
    pub fn consume(&mut self, read: impl FnOnce(&[u8], &[u8])) {
        let head = self.position(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.position(offset_of!(perf_event_mmap_page, data_tail));
        let size = self.map.len() - self.page;
        let unread = (head.wrapping_sub(tail.load(Ordering::Relaxed)) as usize).min(size);
        let start = tail.load(Ordering::Relaxed) as usize % size;
        let first = unread.min(size - start);
        // SAFETY: both parts lie in the data pages, and the kernel does not write between tail
        // and head until the tail moves, which is after the borrows end.
        let (first, second) = unsafe {
            let data = self.map.as_ptr().add(self.page);
            (
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, unread - first),
            )
        };
        read(first, second);
        tail.store(head, Ordering::Release);
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned u64 in the first page, which lives as long as
        // `self`, and which both sides only access atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
