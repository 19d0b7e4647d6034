// Counting hits that are only to be added up. The first of its kind is sent, and the rest are counted here.
#pragma once
#include "copy.h"

struct repeats {
    u64 first_time, count;
};

// Nothing leaves it. Once it is full, hits of new kinds are all sent. The loader sets its size.
MAP(repeats, BPF_MAP_TYPE_HASH, struct repeat, struct repeats, 1);

// Returns whether the hit is one that can be counted here.
INLINE bool describe_repeat(struct repeat *repeat, struct hit *hit, u32 pid)
{
    *repeat = (struct repeat){.pid = pid, .tid = current_tid(), .handler = hit->handler, .count = hit->count};
    bpf_get_current_comm(repeat->name, sizeof(repeat->name));
#pragma unroll
    for (u32 slot = 0; slot < REPEAT_SLOTS; slot++)
        repeat->values[slot] = slot < hit->count ? hit->values[slot] : 0;
    return hit->count <= REPEAT_SLOTS && !hit->texts && !hit->unreadable;
}

INLINE bool count_repeat(struct repeat *repeat, u64 weight)
{
    struct repeats *known = bpf_map_lookup_elem(&repeats, repeat);
    if (known)
        __sync_fetch_and_add(&known->count, weight);
    return known;
}

INLINE void expect_repeats(struct repeat *repeat, u64 time)
{
    struct repeats none = {.first_time = time};
    bpf_map_update_elem(&repeats, repeat, &none, BPF_NOEXIST);
}
