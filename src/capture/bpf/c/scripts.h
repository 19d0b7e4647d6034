// Copying the frames that interpreters keep on the heap, at the instant of the sample.
#pragma once
#include "budget.h"

#include "../../../runtime/plan.h"

MAP(runtimes, BPF_MAP_TYPE_HASH, u32, struct walker_plan, 1 << 13);
// This is an array, since an LRU map has a lock that an NMI could find held by its own CPU.
MAP(thread_caches, BPF_MAP_TYPE_ARRAY, u32, struct thread_cache, 1 << THREAD_CACHE_BITS);

// The profiler reads a function's name from outside, and should come before that is freed.
#define SEEN_SLOTS 4096
struct seen {
    u64 fingerprints[SEEN_SLOTS];
};
MAP(seen, BPF_MAP_TYPE_ARRAY, u32, struct seen, 1);

INLINE struct walk *walk_of(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    return space ? &space->script.walk : NULL;
}

INLINE struct thread_cache *thread_cache(u32 slot)
{
    return bpf_map_lookup_elem(&thread_caches, &slot);
}

INLINE u64 thread_pointer(void)
{
    return bpf_get_current_task_btf()->THREAD_POINTER;
}

INLINE u32 thread_id(void)
{
    return bpf_get_current_task_btf()->pid;
}

VERIFIED_ONCE u64 highest_register(u32 context, u64 low, u64 high)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return high;
    u64 *registers = (u64 *)&space->record.regs;
#pragma nounroll
    for (u32 index = 0; index < sizeof(struct pt_regs) / 8; index++)
        low = raised_to(low, registers[index], high);
    return low;
}

INLINE void flush_entries(struct script_copy *copy)
{
    u64 count = copy->count;
    copy->count = 0;
    if (!count)
        return;
    OPAQUE(count);
    if (count <= ENTRIES)
        copy->is_lost |= !send(copy, sizeof(struct header) + count * sizeof(struct entry), BPF_RB_NO_WAKEUP);
}

VERIFIED_ONCE int add_entry(u32 context)
{
    u32 first = 0;
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    struct seen *known = bpf_map_lookup_elem(&seen, &first);
    if (!space || !known)
        return 0;
    struct script_copy *copy = &space->script;
    u64 fingerprint = copy->walk.next.fingerprint, *slot = &known->fingerprints[fingerprint >> 52];
    if (fingerprint && *slot != fingerprint) {
        *slot = fingerprint;
        copy->has_news = true;
    }
    copy->entries[copy->count++ & (ENTRIES - 1)] = copy->walk.next;
    if (copy->count == ENTRIES)
        flush_entries(copy);
    return 0;
}
