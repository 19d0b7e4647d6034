// Runs the walkers on the host, over memory that `walker.rs` reads for them.
#include "types.h"

static long bpf_probe_read_user(void *to, u32 size, u64 from);
#include "../runtime/plan.h"

struct host {
    void *state;
    long (*read)(void *state, void *to, u32 size, u64 from);
    void (*add)(void *state, const struct entry *entry);
    const struct walker_plan *plan;
    u64 thread_pointer;
};

static _Thread_local struct host *host;
static _Thread_local struct walk walk;
static _Thread_local struct thread_cache cache;

static long bpf_probe_read_user(void *to, u32 size, u64 from)
{
    return host->read(host->state, to, size, from);
}

INLINE struct walk *walk_of(u32 context)
{
    return &walk;
}

INLINE struct thread_cache *thread_cache(u32 slot)
{
    cache = (struct thread_cache){0};
    return &cache;
}

INLINE u64 thread_pointer(void)
{
    return host->thread_pointer;
}

INLINE u32 thread_id(void)
{
    return 0;
}

VERIFIED_ONCE u64 highest_register(u32 context, u64 low, u64 high)
{
    return high;
}

VERIFIED_ONCE int add_entry(u32 context)
{
    host->add(host->state, &walk.next);
    return 0;
}

VERIFIED_ONCE int must_stop(u32 context, u32 reads)
{
    return false;
}

#define FUNCTIONS_OF(name) {walk_##name, name##_entry_fingerprint},
static const struct {
    int (*walk)(u32 context);
    u64 (*fingerprint)(u32 context, const struct entry *entry);
} walkers[WALKERS] = {EACH_WALKER(FUNCTIONS_OF)};

void profile_run_walkers(struct host *given, u64 from, u64 to)
{
    host = given;
    begin_walk(0, &walk, from, to);
    for (u32 number = 0; (number = begin_walker(&walk, host->plan, number)) < WALKERS; number++)
        walkers[number].walk(0);
}

// Returns zero unless the plan has that walker.
u64 profile_fingerprint(struct host *given, u32 number, const struct entry *entry)
{
    host = given;
    if (number >= WALKERS || begin_walker(&walk, host->plan, number) != number)
        return 0;
    return walkers[number].fingerprint(0, entry);
}
