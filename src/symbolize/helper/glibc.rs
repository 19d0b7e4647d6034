//! Names for those of glibc's inner functions that tell what a thread waits for, when it has no symbols for them.
//!
//! `sem_wait` and its like end by jumping to such a function, so their own frames are gone by the time that the thread
//! sleeps. The library's instructions show which exported function leads where.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::arch::{Branch, MachineCode, branches};
use crate::units::LinkAddress;

/// The code to which one of these jumps is the rest of that function, and gets its name.
const WITH_A_SLOW_PATH: [&str; 8] = [
    "sem_wait",
    "sem_timedwait",
    "sem_clockwait",
    "pthread_mutex_lock",
    "pthread_once",
    "system",
    "malloc",
    "free",
];

/// Both functions of each pair jump to one body, which gets the name that it has in glibc's source.
const WITH_ONE_BODY: [([&str; 2], &str); 2] = [
    (["pthread_join", "pthread_timedjoin_np"], "__pthread_clockjoin_ex"),
    (["pthread_mutex_timedlock", "pthread_mutex_clocklock"], "__pthread_mutex_clocklock_common"),
];

pub trait Exports {
    /// Returns the start of each version of an exported function.
    fn starts_of(&self, name: &str) -> Vec<LinkAddress>;
    fn has_name(&self, address: LinkAddress) -> bool;
    /// Returns the function that holds `address`, whether or not it has a name.
    fn extent(&self, address: LinkAddress) -> Option<Range<LinkAddress>>;
}

type Functions = BTreeSet<LinkAddress>;

/// Returns the start of each function with its name, and nothing for any other library.
pub fn inner_functions(code: &impl MachineCode, exports: &impl Exports) -> Vec<(LinkAddress, &'static str)> {
    if exports.starts_of("gnu_get_libc_version").is_empty() {
        return Vec::new();
    }
    let unnamed_targets = |functions: &Functions, are_calls: bool| -> Functions {
        let bodies = functions.iter().filter_map(|&start| exports.extent(start));
        let all = bodies.flat_map(|body| branches(code, &body));
        all.filter(|&(branch, _)| (branch == Branch::Call) == are_calls)
            .filter_map(|(_, target)| Some(exports.extent(target)?.start))
            .filter(|&start| !exports.has_name(start))
            .collect()
    };
    let callees = |functions: &Functions| unnamed_targets(functions, true);
    let tails = |functions: &Functions| unnamed_targets(functions, false);
    let exported = |name| Functions::from_iter(exports.starts_of(name));

    let mut found = Vec::new();
    let mut name =
        |functions: Functions, name| found.extend(functions.into_iter().map(|start| (start, name)));
    for ([one, other], body) in WITH_ONE_BODY {
        name(&tails(&exported(one)) & &tails(&exported(other)), body);
    }
    // A condition variable takes its mutex again as it wakes, and only these two functions tell that from its own wait.
    let sleep = (exported("__lll_lock_wait_private").first())
        .zip(exported("__lll_lock_wake_private").first())
        .and_then(|(&before, &after)| {
            callees(&exported("pthread_mutex_lock")).into_iter().find(|start| (before..after).contains(start))
        });
    if let Some(sleep) = sleep {
        let mut retaking = callees(&exported("pthread_cond_wait"));
        retaking.retain(|&start| callees(&[start].into()).contains(&sleep));
        name([sleep].into(), "__lll_lock_wait");
        name(&retaking | &tails(&retaking), "__pthread_mutex_cond_lock");
    }
    for function in WITH_A_SLOW_PATH {
        name(tails(&exported(function)), function);
    }
    // Code that has got two names is shared, and neither is sure to be right.
    let is_unique = |start| found.iter().filter(|&&(other, _)| other == start).count() == 1;
    found.iter().copied().filter(|&(start, _)| is_unique(start)).collect()
}
