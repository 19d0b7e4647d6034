// Which tasks belong to the target, and what the profiler calls them.
#pragma once
#include "scripts.h"

// The processes that the profiler named.
MAP(roots, BPF_MAP_TYPE_HASH, u32, u8, 1);
// A bit for each possible PID, set if it descends from a root. Each fork rewrites the child's bit,
// so nothing needs removing, and there is no limit to reach. For a cgroup, the profiler writes its members
// here.
#define PID_LIMIT (1 << 22)
struct pid_bits {
    u64 words[512];
};
MAP(descendants, BPF_MAP_TYPE_ARRAY, u32, struct pid_bits, PID_LIMIT / 64 / 512);
MAP(cgroup, BPF_MAP_TYPE_CGROUP_ARRAY, u32, u32, 1);

#define FIRST_PID_NAMESPACE 0xeffffffcu
#define PID_NAMESPACE_DEPTH 33

// Returns zero if the profiler's namespace has no number for it.
VERIFIED_ONCE u32 number_in_our_namespace(u64 pid_address)
{
    struct pid *pid = (void *)pid_address;
    u32 deepest = KERNEL(pid->level);
    struct upid *first = pid->numbers;
    for (u32 level = 0; level < PID_NAMESPACE_DEPTH && level <= deepest; level++) {
        struct upid *number = (void *)first + level * sizeof(struct upid);
        struct pid_namespace *space = KERNEL(number->ns);
        if (KERNEL(space->ns.inum) == settings.pid_namespace)
            return KERNEL(number->nr);
    }
    return 0;
}

INLINE u32 tid_of(struct task_struct *task)
{
    if (settings.pid_namespace == FIRST_PID_NAMESPACE)
        return KERNEL(task->pid);
    return number_in_our_namespace((u64)KERNEL(task->thread_pid));
}

INLINE u32 pid_of(struct task_struct *task)
{
    if (settings.pid_namespace == FIRST_PID_NAMESPACE)
        return KERNEL(task->tgid);
    return tid_of(KERNEL(task->group_leader));
}

// The running task's fields can be loaded directly, which is quicker.
INLINE u32 current_tid(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return settings.pid_namespace == FIRST_PID_NAMESPACE ? task->pid : tid_of(task);
}

INLINE u32 current_pid(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return settings.pid_namespace == FIRST_PID_NAMESPACE ? task->tgid : pid_of(task);
}

INLINE u64 *descendant_word(u32 pid)
{
    u32 index = pid / 64 / 512;
    struct pid_bits *bits = bpf_map_lookup_elem(&descendants, &index);
    return bits ? &bits->words[pid / 64 % 512] : NULL;
}

INLINE bool is_followed(u32 pid)
{
    u64 *word = descendant_word(pid);
    return (word && *word >> pid % 64 & 1) || bpf_map_lookup_elem(&roots, &pid);
}

// `pid` is that of the running task.
INLINE bool is_target(u32 pid)
{
    if (!pid)
        return false;
    if (settings.scope == SCOPE_CGROUP)
        return bpf_current_task_under_cgroup(&cgroup, 0) == 1;
    return settings.scope == SCOPE_MACHINE || is_followed(pid);
}

// For a task that is not running, whose cgroup the kernel does not tell.
INLINE bool is_listed(u32 pid)
{
    return pid && (settings.scope == SCOPE_MACHINE || is_followed(pid));
}

// Runs before the child first does.
SEC("raw_tp/sched_process_fork") int on_fork(struct task_struct **parent_and_child)
{
    struct task_struct *child = parent_and_child[1];
    if (KERNEL(child->pid) != KERNEL(child->tgid))
        return 0;
    u32 pid = pid_of(child);
    u64 *word = descendant_word(pid);
    if (!pid || !word)
        return 0;
    // If a root had this PID, it has ended.
    bpf_map_delete_elem(&roots, &pid);
    // A child has its parent's interpreters, at the same addresses.
    u32 parent = pid_of(parent_and_child[0]);
    struct walker_plan *inherited = settings.follow_children ? bpf_map_lookup_elem(&runtimes, &parent) : NULL;
    if (inherited)
        bpf_map_update_elem(&runtimes, &pid, inherited, 0);
    u64 wanted = settings.follow_children && is_followed(parent);
    u64 change = wanted - (*word >> pid % 64 & 1);
    if (change)
        __sync_fetch_and_add(word, change << pid % 64);
    return 0;
}
