// The programs of assisted capture. After a change, run build.sh beside this file.
#include "pacing.h"
#include "waits.h"

// The helpers that read memory are only offered under a licence that is compatible with the GPL.
char licence[] SECTION("license") = "Dual MIT/GPL";

// Of the stacks that are up to 2^n times the budget, one in 2^n is taken. Zero for the others.
INLINE u64 weight_for_depth(struct workspace *space, u64 bytes)
{
    u32 class = 0;
#pragma nounroll
    while (class < WEIGHT_CLASSES - 1 && bytes > settings.bytes_per_sample << class)
        class ++;
    u32 weight = 1u << class;
    // Taking the middle one of each run favours neither the start nor the end of the recording.
    return (space->seen_in_class[class]++ & (weight - 1)) == weight / 2 ? weight : 0;
}

// Past half full, each further eighth of the ring halves the samples that are taken. They are chosen
// at random, where a full ring would drop whole stretches of time, and deep stacks first.
INLINE bool is_shed(void)
{
    u64 eighths = 8 * ring_query(&records, RING_UNREAD_BYTES) / ring_query(&records, RING_SIZE);
    return eighths >= 4 && random_u32() & ((1 << (eighths - 3)) - 1);
}

// Returns zero, so that the perf event writes no sample of its own.
SECTION("perf_event") int on_sample(struct sample_context *program_context)
{
    u32 pid = pid_of(current_task()), context = IN_SAMPLE, first = 0;
    if (!is_target(pid))
        return 0;
    struct workspace *space = map_lookup(&workspaces, &context);
    struct switches *now = map_lookup(&switches, &first);
    if (!space || !now)
        return 0;
    u64 bytes = measure_stack(context, pid), weight = 1;
    if (now->cap_copies && bytes > CAP)
        cap_copy(space, CAP);
    else
        weight = weight_for_depth(space, bytes);
    if (settings.counts_events)
        weight *= paced(program_context->period);
    space->record.weight = weight;
    if (!weight)
        return 0;
    struct thread *thread = settings.times_waits ? task_storage(&threads, current_task(), NULL, 0) : NULL;
    space->record.lost_ns = thread ? thread->lost_ns : 0;
    if (is_shed() || !send_stack(program_context, context, space, RECORD_SAMPLE, monotonic_ns()))
        count_lost(LOST_SAMPLES, weight);
    else if (thread)
        thread->lost_ns = 0;
    return 0;
}

struct symbol {
    char text[256];
};
MAP(symbol, MAP_ARRAY, u32, struct symbol, 1);

// Attached to nothing: the profiler runs it for each address. That is much quicker than reading
// /proc/kallsyms, and the kernel knows where each function ends, which that list does not say.
SECTION("raw_tp/unattached") int name_address(u64 *arguments)
{
    static const char pattern[] = "%ps";
    u32 first = 0;
    u64 address = arguments[0];
    struct symbol *found = map_lookup(&symbol, &first);
    return !found || format(found->text, sizeof(found->text), pattern, &address, sizeof(address)) < 0;
}
