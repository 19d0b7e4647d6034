//! The names that glibc's waits get from its instructions, where it has no symbols for them.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use flame_profile::elf::Elf;
use flame_profile::symbolize::helper::symbols::Symbols;
use flame_profile::units::LinkAddress;

#[test]
#[ignore = "needs g++-aarch64-linux-gnu"]
fn on_arm64_too_the_functions_in_which_threads_wait_have_names() {
    let elf = Elf::open(Arc::new(File::open("/usr/aarch64-linux-gnu/lib/libc.so.6").unwrap())).unwrap();
    let (symbols, text) = (Symbols::read(&elf, None, false), elf.section(".text").unwrap().addresses());
    assert!(!symbols.is_complete);
    let names =
        (text.start.0..text.end.0).step_by(16).filter_map(|address| symbols.name(LinkAddress(address), &elf));
    let names = BTreeSet::from_iter(names);
    for inner in [
        "__pthread_clockjoin_ex",
        "__pthread_mutex_clocklock_common",
        "__pthread_mutex_cond_lock",
        "__lll_lock_wait",
    ] {
        assert!(names.contains(inner), "{inner}");
    }
}
