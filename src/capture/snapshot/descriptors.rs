//! Thread pointers, which `/proc` does not give, from the lists that glibc 2.34 and later describe for debuggers.

use rustc_hash::FxHashMap;

use crate::arch::native::DESCRIPTOR_IS_UNDER_THREAD_POINTER;
use crate::inferior::Inferior;
use crate::units::{Address, Tid};

/// The ids are those of the process's own PID namespace.
pub fn thread_pointers(inferior: &Inferior) -> FxHashMap<Tid, Address> {
    const MAX_THREADS: usize = 1 << 17;
    let memory = &*inferior.memory;
    // A field is described by its size, its count and its offset.
    let described = |name: &str, index: u8| {
        Some(memory.word(inferior.exported(&format!("_thread_db_{name}"))?.0, 4 * index) & 0xffff_ffff)
    };
    let find = || {
        let global = memory.word(inferior.exported("__nptl_rtld_global")?.0, 0u8);
        let (link, tid) = (described("pthread_list", 2)?, described("pthread_tid", 2)?);
        let size = if DESCRIPTOR_IS_UNDER_THREAD_POINTER { described("sizeof_pthread", 0)? } else { 0 };
        let lists =
            [described("rtld_global__dl_stack_used", 2)?, described("rtld_global__dl_stack_user", 2)?];
        let links = lists.map(|list| global.wrapping_add(list)).into_iter().flat_map(|head| {
            let all = std::iter::successors(Some(head), |&link| Some(memory.word(link, 0u8)));
            all.skip(1).take_while(move |&link| link != head && link != 0).take(MAX_THREADS)
        });
        let descriptors = links.map(|at| at.wrapping_sub(link));
        Some(
            descriptors
                .map(|at| (Tid(memory.word(at, tid) as u32), Address(at.wrapping_add(size))))
                .collect(),
        )
    };
    find().unwrap_or_default()
}
