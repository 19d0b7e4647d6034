// Timing the short runs of a program. Reading the clock twice would double their cost, so only some are
// timed.
#pragma once
#include "shared.h"

// A prime, so that it keeps step with no short cycle of events.
#define RUNS_A_TIMING 61
// A run that takes longer was interrupted.
#define LONGEST_RUN_NS 20000

// Returns zero for a run that is not timed.
INLINE u64 start_stopwatch(u32 *runs)
{
    if (++*runs < RUNS_A_TIMING)
        return 0;
    *runs = 0;
    // The second reading takes the clock's own time off the result.
    u64 first = bpf_ktime_get_ns();
    return 2 * bpf_ktime_get_ns() - first;
}

// `copying_ns` is the part of the run that was timed anyway.
INLINE void stop_stopwatch(u64 start, u64 copying_ns)
{
    if (!start)
        return;
    u64 took = bpf_ktime_get_ns() - start - copying_ns;
    if (took < LONGEST_RUN_NS)
        add_to(PROGRAM_NS, took * RUNS_A_TIMING);
}
