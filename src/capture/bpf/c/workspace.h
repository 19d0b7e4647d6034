// The memory that the programs work in, which is too large for their stack.
#pragma once
#include "extent.h"
#ifdef WITH_PROBES
#include "hit.h"
#endif

// Each CPU has a workspace for each of these, since they can interrupt or preempt each other. The kernel
// keeps two runs of one kind from overlapping on a CPU, except for uprobes, which take theirs or else a spare
// one.
enum program_kind {
    IN_SAMPLE,
    IN_SWITCH,
    IN_WAKING,
#ifdef WITH_PROBES
    IN_SYSTEM_CALL_ENTRY,
    IN_SYSTEM_CALL_EXIT,
    IN_KERNEL_PROBE,
    IN_UPROBE,
#endif
    PROGRAM_KINDS
};

// Only one thread of the profiler lists threads.
#define IN_LISTING 0

INLINE u32 workspace_for(enum program_kind kind)
{
    return 1 + bpf_get_smp_processor_id() * PROGRAM_KINDS + kind;
}

#ifdef WITH_PROBES
#define SPARES_TRIED 31
#else
#define SPARES_TRIED 0
#endif

// Each thread tries the spare workspaces in an order of its own, which a walker can follow.
INLINE u32 spare_workspace(u32 attempt)
{
    u64 hash = mix(0, (u64)bpf_get_current_task_btf()->pid << 8 | attempt);
    return settings.first_spare + (hash >> 40 & (settings.spares - 1));
}

#define ENTRIES 64

struct script_copy {
    struct header header;
    struct entry entries[ENTRIES];
    struct walk walk;
    // While walkers run, the address of the context that the kernel gave their caller; otherwise zero.
    u64 caller;
    // The number of the walker whose turn it is.
    u32 walker;
    u32 count;
    bool is_lost, has_news, is_cut;
    // The time by which the copy has to end, or zero.
    u64 deadline;
};

struct stratum {
    u64 size, left;
    // This wraps round once the point has been passed.
    u64 to_point;
    u64 ends_at;
};

enum cost_kind { OF_TICK, OF_COUNTER, OF_WAIT, OF_HIT };

// The books of the copy that is under way.
struct copy_cost {
    struct stratum stratum;
    // The event's own weight, and what it stands for after a draw.
    u64 amount, weight;
    u64 start, deep_since;
    // How often the task had been preempted at the start.
    u64 switches;
    u32 kind;
    bool needs_draw, is_passed_over;
    // The copy will probably not be needed, so in debt it is given up without a draw.
    bool is_optional;
};

struct nmi_history {
    // A running average over the samples that were taken.
    u64 handler_ns;
    // The last NMI's time, its task, and how often that had been switched.
    u64 time, task, switches;
};

struct workspace {
    struct piece piece;
    struct stack_record record;
    struct extent extent;
    struct script_copy script;
    struct copy_cost cost;
    struct nmi_history nmi;
    // These samples were too deep for the first ring.
    u64 put_off;
#ifdef WITH_PROBES
    u64 is_taken, source, stopwatch, copying_ns;
    u32 runs;
    struct hit hit;
    struct repeat repeat;
#endif
};
// The loader sets their number.
MAP(workspaces, BPF_MAP_TYPE_ARRAY, u32, struct workspace, 1);
