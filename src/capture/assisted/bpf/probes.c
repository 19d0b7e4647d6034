// Assisted capture with probes. It is an object of its own, so that other recordings load less.
#define WITH_PROBES
#include "allocation.h"
#include "capture.c"
#include "io.h"

// A program on a user's function can be preempted, so each takes a workspace for as long as it runs.
INLINE struct workspace *take_workspace(u32 *context)
{
#pragma unroll
    for (u32 candidate = IN_PROBE; candidate < CONTEXTS; candidate++) {
        *context = candidate;
        struct workspace *space = map_lookup(&workspaces, context);
        if (space && !__sync_lock_test_and_set(&space->is_taken, 1))
            return space;
    }
    return NULL;
}

// Fills in the hit, and returns what to send.
VERIFIED_ONCE int consider(u32 context, u32 id)
{
    struct workspace *space = map_lookup(&workspaces, &context);
    struct handler *handler = map_lookup(&handlers, &id);
    if (!space || !handler)
        return SEND_NOTHING;
    struct hit *hit = &space->hit;
    hit->handler = id;
    hit->weight = 1;
    hit->texts = hit->unreadable = hit->text_bytes = 0;
    hit->count = handler->fetch_count;
#pragma nounroll
    for (u32 slot = 0; slot < SLOTS && slot < handler->fetch_count; slot++)
        if (!fetch(context, id, slot))
            return SEND_NOTHING;
    locate_frame(hit, handler);
    switch (handler->action) {
    case ALLOCATE:
    case MAP_MEMORY:
        return allocating(hit, handler);
    case ALLOCATED:
        return allocated(hit);
    case BEGIN_IO:
        return begin_io();
    case END_IO:
        return end_io(context);
    case COUNT:
        hit->weight = paced(1);
        return hit->weight ? SEND_STACK : SEND_NOTHING;
    }
    return SEND_STACK;
}

INLINE void send_hit(void *program_context, u32 context, struct workspace *space, u32 stack, u32 pid)
{
    struct hit *hit = &space->hit;
    u64 time = hit->header.time;
    bool is_sent = true;
    if (stack != NO_STACK) {
        measure_stack(context, pid);
        if (stack == TOP_OF_STACK)
            cap_copy(space, 512);
        space->record.flags = (space->record.flags & ~CAPPED) | (stack == WHOLE_STACK ? 0 : USER_ONLY);
        space->record.lost_ns = 0;
        is_sent = send_stack(program_context, context, space, RECORD_STACK_OF_HIT, time);
    }
    hit->header = (struct header){RECORD_HIT, current_cpu() * CONTEXTS + context, time};
    hit->pid = pid;
    hit->tid = tid_of(current_task());
    current_name(hit->name, sizeof(hit->name));
    struct budget_of_hits *budget = hit_budget();
    if (!budget)
        return;
    hit->losses = budget->losses;
    u64 size = __builtin_offsetof(struct hit, text) + (hit->text_bytes & (2 * TEXT_ROOM - 1));
    if (is_sent && size <= sizeof(*hit) && !ring_output(&records, hit, size, ring_flags(false)))
        return;
    __sync_fetch_and_add(&budget->losses, 1);
    count_lost(LOST_HITS, 1);
    count_lost(LOST_HIT_WEIGHT, hit->weight);
}

// `source` is the address of the registers, or of a tracepoint's fields.
INLINE void handle(void *program_context, u32 id, void *source)
{
    u32 first = 0, context, pid = pid_of(current_task());
    struct handler *handler = map_lookup(&handlers, &id);
    struct switches *now = map_lookup(&switches, &first);
    if (!handler || !now || !now->probing)
        return;
    // The profiler's own work on an event would cause the next.
    bool is_ours = pid != settings.own_pid && is_target(pid);
    if (!is_ours && !handler->is_anywhere)
        return;
    struct workspace *space = take_workspace(&context);
    if (!space)
        return count_lost(LOST_HITS, 1);
    space->source = (u64)source;
    space->hit.header.time = monotonic_ns();
    int verdict = consider(context, id);
    if (verdict != SEND_NOTHING)
        send_hit(program_context, context, space, verdict == SEND_STACK ? handler->stack : NO_STACK, pid);
    __sync_lock_test_and_set(&space->is_taken, 0);
}

SECTION("kprobe/any")
int on_probe(struct pt_regs *registers)
{
    handle(registers, attach_cookie(registers), registers);
    return 0;
}

// Returning zero would hide the event from every other tracer.
SECTION("tracepoint/any/any")
int on_tracepoint(void *fields)
{
    handle(fields, attach_cookie(fields), fields);
    return 1;
}

// For each system call's entry, and then its exit: one more than its handler, or zero.
#define SYSTEM_CALLS 1024
MAP(system_calls, MAP_ARRAY, u32, u32, 2 * SYSTEM_CALLS);

INLINE int on_system_call(u64 *arguments, u64 number, u32 is_exit)
{
    const u64 code_of_64_bit_programs = 0x33;
    struct pt_regs *registers = (void *)arguments[0];
    u32 index = 2 * number + is_exit;
    u32 *handler = number < SYSTEM_CALLS ? map_lookup(&system_calls, &index) : NULL;
    if (handler && *handler && KERNEL(registers->cs) == code_of_64_bit_programs)
        handle(arguments, *handler - 1, registers);
    return 0;
}

SECTION("raw_tp/sys_enter")
int on_system_call_entry(u64 *arguments)
{
    return on_system_call(arguments, arguments[1], false);
}

SECTION("raw_tp/sys_exit")
int on_system_call_exit(u64 *arguments)
{
    return on_system_call(arguments, KERNEL(((struct pt_regs *)arguments[0])->orig_ax), true);
}
