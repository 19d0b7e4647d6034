//! `--locks` and `--kernel-locks`.

use crate::replay::Replay;
use crate::support::assert_within;

fn a_mutex_has_its_name_and_the_time_that_was_waited_for_it() {
    let mutex = Replay::of("mutex");
    let stacks = mutex.stacks("--locks");
    assert_within(stacks.weight("transfer;*;[mutex accounts]"), mutex.measured("waited"), 0.03, &stacks);
    stacks.assert_none("next_job");
    mutex.run("--locks -u --threads -o a.txt -o a.svg");
}

fn each_kind_of_lock_has_its_holder() {
    let kinds = Replay::of("lock-kinds");
    // A few microseconds of the holders' shares differ from run to run, so only the table is compared exactly.
    let stacks = kinds.quietly("-f --locks --wakers -u").stacks();
    let on_heap = format!("{:#x}", kinds.measured("on_heap") as u64);
    for (waiter, lock, holder) in
        [("enqueue", &*on_heap, "enqueue"), ("look_up", "routes", "reload"), ("append", "journal", "append")]
    {
        let is_it = |stack: &str| {
            let above = stack.split_once(&format!(";{waiter};")).and_then(|(_, rest)| rest.split_once(lock));
            above.is_some_and(|(_, above)| above.contains(holder))
        };
        assert!(stacks.weight_where(is_it) > 0.8 * stacks.weight(&format!("worker;{waiter}")), "{stacks:?}");
    }
}

fn the_table_is_the_same_whatever_the_outputs() {
    for name in ["lock-kinds", "inner-locks"] {
        let locks = Replay::of(name);
        locks.run("--locks --wakers -u -o alone.txt");
        for other in ["a.folded", "a.pb.gz", "a.html", "a.svg"] {
            locks.quietly(&format!("--locks --wakers -u -o beside.txt -o {other}"));
            assert_eq!(locks.read("beside.txt"), locks.read("alone.txt"), "beside {other}");
        }
    }
}

fn the_kernels_lock_is_charged_to_the_call_that_waited() {
    let kernel = Replay::of("kernel-locks");
    let stacks = kernel.stacks("--kernel-locks");
    assert_within(stacks.weight("rewind_file"), kernel.measured("waited"), 0.1, &stacks);
    kernel.run("--kernel-locks -o a.txt");
}

crate::tests! {
    a_mutex_has_its_name_and_the_time_that_was_waited_for_it,
    each_kind_of_lock_has_its_holder,
    the_table_is_the_same_whatever_the_outputs,
    the_kernels_lock_is_charged_to_the_call_that_waited,
}
