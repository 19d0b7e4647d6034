// What the programs and the profiler tell each other. `wire.rs` is the other side.
#pragma once
#include "processor.h"

enum scope { SCOPE_PROCESSES, SCOPE_CGROUP, SCOPE_MACHINE };

// Fixed before loading, so the verifier drops the code that a recording does not need.
struct settings {
    u32 scope;
    u32 follow_children;
    u32 pid_namespace;
    u32 copy_user_stacks;
    u64 times_waits;
    // What a tick of the timer earns for deep stacks, and the most that can be saved up. `budget.h` has the
    // rest.
    u32 tick_allowance_ns, max_credit_ns;
    // A sample stands for its event's period.
    u32 counts_events;
    u32 own_pid;
    // One hit in this many is kept; or else the next three, unless they are zero, set a budget.
    u64 period;
    u32 hits_per_window, hits_in_a_burst, sampled_per_window;
    // A bit for each type of inode.
    u32 file_kinds;
    u16 tracks_frees, times_io;
    u32 names_files;
    // An amount is sampled at no less than one in 2^max_shift.
    u32 max_shift;
    // The workspaces that follow those of the CPUs.
    u32 first_spare, spares;
    // Before Linux 6.15, an NMI gives up on the ring if another CPU holds its lock.
    u32 ring_tries;
    // The most time that an NMI should take on average, and the interval at which they should come.
    u64 nmi_budget_ns, interval_ns;
    // The ring has its first size, and the profiler will give a larger one if it is asked.
    u32 ring_can_grow;
    // Hits are only added up, so those that are alike need not be sent.
    u16 counts_repeats;
    // Hits are allocations or I/O, of which only so many a second are kept.
    u16 has_quota;
    // Task storage cannot be made safely under the scheduler's locks.
    u64 has_thread_table;
};
const volatile struct settings settings = {};

struct switches {
    // Set while a hardware event samples, in an interrupt that has to be short.
    u64 in_nmi;
    // Set while waits are being timed.
    u64 timing;
    // The time since which probes count, or zero.
    u64 probing;
};
MAP(switches, BPF_MAP_TYPE_ARRAY, u32, struct switches, 1);

enum counter {
    LOST_SAMPLES,
    LOST_WAIT_NS,
    LOST_HITS,
    LOST_HIT_WEIGHT,
    UNSAMPLED_HITS,
    // These are switches of a target's thread for which there was no room to keep its state.
    MISSED_SWITCHES,
    // The time that whole periods of a hardware event took, and their number.
    TIMED_PERIOD_NS,
    TIMED_PERIODS,
    MISSED_TICKS,
    // These are for the estimate of what the target lost.
    PROGRAM_NS,
    TICKS,
    TICK_DELAY_NS,
    NMIS,
    SWITCHES,
    KERNEL_HITS,
    USER_HITS,
    // These are the interrupts of a hardware event, for any process.
    OVERFLOWS,
    // These are samples and waits whose deep stacks lost their draw.
    PASSED_OVER,
    COUNTERS
};
MAP(counters, BPF_MAP_TYPE_PERCPU_ARRAY, u32, u64, COUNTERS);

INLINE void add_to(u32 counter, u64 amount)
{
    u64 *total = bpf_map_lookup_elem(&counters, &counter);
    if (total)
        __sync_fetch_and_add(total, amount);
}

// This is quicker, and may miss one that interrupts it.
INLINE void count_one(u32 counter)
{
    u64 *total = bpf_map_lookup_elem(&counters, &counter);
    if (total)
        ++*total;
}

enum record_kind {
    RECORD_PIECE,
    RECORD_SAMPLE,
    RECORD_WAIT,
    RECORD_WAKER,
    RECORD_LISTED,
    RECORD_STACK_OF_HIT,
    RECORD_HIT,
    RECORD_SCRIPT,
    RECORD_NEEDS_ROOM,
    // This ends with its weight.
    RECORD_IN_DRAW
};

// Unknown for a wait that began before we came.
enum reason { REASON_UNKNOWN, REASON_SLEEP, REASON_DISK, REASON_RUNNABLE };

// A stack goes out as pieces, then one record that says whose they were. All have the same header,
// but for the kind.
struct header {
    u32 kind;
    // In a listing, which has no pieces, the size of the record.
    u32 writer;
    u64 time;
};

#define PIECE_BYTES (4 * PAGE)
struct piece {
    struct header header;
    u64 address;
    u8 bytes[PIECE_BYTES];
};

enum {
    HAS_USER_STACK = 1,
    MAY_BE_CUT = 2,
    // The sample had to be thinned or cut, to keep an NMI short.
    CAPPED = 4,
    ON_CPU = 8,
    USER_ONLY = 16,
    SCRIPT_IS_CUT = 32,
    REGISTERS_ARE_UNSAVED = 64,
    WITHOUT_SCRIPTS = 128,
    // The waker was itself last woken through the futex that it now wakes.
    ON_SAME_FUTEX = 256
};

#define KERNEL_FRAMES 127
struct stack_record {
    struct header header;
    u32 pid, tid;
    // Samples; or the nanoseconds that a wait stands for; or a listed thread's count of switches.
    u64 weight;
    // A wait has its start here, and a waker the end of the last wait from which a futex call woke it.
    u64 since;
    // The waits of this thread that were lost since its last record.
    u64 lost_ns;
    union {
        struct {
            u32 woken_pid, woken_tid;
        };
        // A listed thread has this.
        u64 thread_pointer;
    };
    u32 reason;
    u32 flags;
    u64 goroutine_sp, system_sp;
    struct pt_regs regs;
    // Only the part in use is sent.
    u64 kernel[KERNEL_FRAMES];
};
