// What is kept for each of the target's threads while waits are timed.
//
// It is made under the run queue's lock. Before Linux 6.4, task storage comes from the slab allocator, which
// can wake kswapd, which needs that lock. So those kernels get a table whose memory is all allocated when it
// is made.
#pragma once
#include "workspace.h"

struct thread {
    // This is zero while it runs.
    u64 since;
    u64 lost_ns;
    // Its CPU time when it last left a CPU.
    u64 runtime_ns;
    // Of its deep waits.
    struct stratum stratum;
    // The weight of this wait, in 256ths of its length, if the draw for it was held when its waker was
    // copied.
    u64 scale;
    // When it was last woken, and the longest that it has lately taken from there to a CPU.
    u64 woken_at, delay_ns;
    // These are the futex through which another thread last woke it, and when it came back from that wait.
    // Where waits are sampled, nothing else tells since when it has held a lock.
    u64 hand_over_futex, handed_over_at;
    // How far it has waited towards its next sampled wait, as a fraction.
    u32 phase;
    u8 reason;
    // A wait shorter than 2^shift ns is sampled.
    u8 shift;
    bool is_known, has_scale;
};

struct {
    int (*type)[BPF_MAP_TYPE_TASK_STORAGE];
    int (*map_flags)[BPF_F_NO_PREALLOC];
    int *key;
    struct thread *value;
} threads SEC(".maps");

// The loader sets its size.
MAP(thread_table, BPF_MAP_TYPE_HASH, u64, struct thread, 1);
// This stays all zeros. It saves the stack the room for a new entry.
MAP(blank_thread, BPF_MAP_TYPE_ARRAY, u32, struct thread, 1);

// An id alone may be another thread's later, if the end of this one was missed.
INLINE u64 key_of(struct task_struct *task)
{
    return task->start_time << 22 | task->pid;
}

INLINE struct thread *state_of(struct task_struct *task)
{
    if (!settings.has_thread_table)
        return bpf_task_storage_get(&threads, task, NULL, 0);
    u64 key = key_of(task);
    return bpf_map_lookup_elem(&thread_table, &key);
}

// Returns null if there is no room.
INLINE struct thread *new_state(struct task_struct *task)
{
    if (!settings.has_thread_table)
        return bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    u32 first = 0;
    u64 key = key_of(task);
    struct thread *blank = bpf_map_lookup_elem(&blank_thread, &first);
    if (blank)
        bpf_map_update_elem(&thread_table, &key, blank, BPF_NOEXIST);
    return bpf_map_lookup_elem(&thread_table, &key);
}

// Task storage goes with its task.
INLINE void drop_state(struct task_struct *task)
{
    u64 key = key_of(task);
    if (settings.has_thread_table)
        bpf_map_delete_elem(&thread_table, &key);
}
