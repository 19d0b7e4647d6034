// Assisted capture with probes. It is an object of its own, so that other recordings load less.
#define WITH_PROBES
#include "allocation.h"
#include "capture.c"
#include "io.h"
#include "repeats.h"

// The exit of a system call is sent only if its entry was.
INLINE int begin_call(struct hit *hit, u64 weight)
{
    if (!(hit->weight = weight))
        return SEND_NOTHING;
    struct call *call =
        bpf_task_storage_get(&calls, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!call) {
        lose_hit(hit->weight);
        return SEND_NOTHING;
    }
    call->is_sampled = true;
    return SEND_STACK;
}

INLINE bool end_call(void)
{
    struct call *call = bpf_task_storage_get(&calls, bpf_get_current_task_btf(), NULL, 0);
    if (!call || !call->is_sampled)
        return false;
    call->is_sampled = false;
    return true;
}

INLINE int end_poll(void)
{
    struct call *call =
        bpf_task_storage_get(&calls, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (call)
        call->has_polled = true;
    return end_call() ? SEND_FIELDS : SEND_STACK;
}

INLINE bool has_polled(void)
{
    struct call *call = bpf_task_storage_get(&calls, bpf_get_current_task_btf(), NULL, 0);
    return call && call->has_polled;
}

// Fills in the hit, and returns what to send.
VERIFIED_ONCE int consider(u32 context, u32 id)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    struct handler *handler = bpf_map_lookup_elem(&handlers, &id);
    if (!space || !handler)
        return SEND_NOTHING;
    struct hit *hit = &space->hit;
    hit->handler = id;
    hit->weight = 0;
    hit->texts = hit->unreadable = hit->text_bytes = 0;
    hit->count = handler->fetch_count;
#pragma nounroll
    for (u32 slot = 0; slot < SLOTS && slot < handler->fetch_count; slot++)
        if (!fetch(context, id, slot))
            return SEND_NOTHING;
    hit->owner = goroutine_of(handler);
    hit->sp = frame_of(handler, hit->owner);
    switch (handler->action) {
    case ALLOCATE:
    case ASK:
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
    case THIN_STACKS:
        hit->weight = paced(1);
        return hit->weight ? SEND_STACK : SEND_FIELDS;
    case BEGIN_CALL:
        return begin_call(hit, paced(1));
    case BEGIN_POLL:
        return begin_call(hit, 1);
    case END_POLL:
        return end_poll();
    case BEGIN_PARK:
        return has_polled() ? begin_call(hit, 1) : SEND_NOTHING;
    }
    return SEND_STACK;
}

// Returns whether the ring took it.
INLINE bool send_hit(void *program_context, u32 context, struct workspace *space, u32 stack, u32 pid)
{
    struct hit *hit = &space->hit;
    u64 time = hit->header.time;
    bool is_sent = true;
    if (stack != NO_STACK) {
        begin_copy(space, OF_HIT, stack == TOP_OF_STACK ? 0 : hit->weight, bpf_ktime_get_ns());
        // Where the user has asked for only some stacks, the profiler may give each the count of the hits
        // before it. Then deep ones must not be likelier to go without.
        if (settings.hits_per_window && !settings.has_quota && space->cost.needs_draw &&
            is_over_budget(space))
            hold_draw(context);
        if (!space->cost.is_passed_over) {
            measure_stack(context, pid);
            if (stack == TOP_OF_STACK)
                cap_copy(space, 512);
            space->record.flags = (space->record.flags & ~CAPPED) | (stack == WHOLE_STACK ? 0 : USER_ONLY) |
                                  (stack == TOP_OF_STACK ? WITHOUT_SCRIPTS : 0);
            space->record.lost_ns = 0;
            is_sent = send_stack(program_context, context, space, RECORD_STACK_OF_HIT, time) != RING_FULL;
        }
        if (stack != TOP_OF_STACK)
            hit->weight = space->cost.weight;
        space->copying_ns = end_copy(context);
    }
    hit->header = (struct header){RECORD_HIT, context, time};
    hit->pid = pid;
    hit->tid = current_tid();
    bpf_get_current_comm(hit->name, sizeof(hit->name));
    struct budget_of_hits *budget = hit_budget();
    if (!budget)
        return false;
    hit->losses = budget->losses;
    u64 size = __builtin_offsetof(struct hit, text) + (hit->text_bytes & (2 * TEXT_ROOM - 1));
    is_sent = is_sent && size <= sizeof(*hit) && send(hit, size, ring_flags(false));
    if (!is_sent)
        lose_hit(hit->weight);
    return is_sent;
}

// Returns null unless the running task's hits count.
INLINE struct handler *wanted_handler(u32 id, u32 pid)
{
    u32 first = 0;
    struct handler *handler = bpf_map_lookup_elem(&handlers, &id);
    struct switches *now = bpf_map_lookup_elem(&switches, &first);
    if (!handler || !now || !now->probing)
        return NULL;
    // The profiler's own work on an event would cause the next.
    bool is_ours = pid != settings.own_pid && is_target(pid);
    return is_ours || handler->is_anywhere ? handler : NULL;
}

INLINE void report(void *program_context, u32 context, struct workspace *space, u32 stack, u32 id, u32 pid)
{
    struct hit *hit = &space->hit;
    if (!settings.counts_repeats)
        hit->header.time = bpf_ktime_get_ns();
    int verdict = consider(context, id);
    if (verdict == SEND_NOTHING)
        return;
    struct repeat *repeat = &space->repeat;
    bool may_repeat = settings.counts_repeats && describe_repeat(repeat, hit, pid);
    if (may_repeat && count_repeat(repeat, hit->weight))
        return;
    if (settings.counts_repeats)
        hit->header.time = bpf_ktime_get_ns();
    if (send_hit(program_context, context, space, verdict == SEND_STACK ? stack : NO_STACK, pid) &&
        may_repeat)
        expect_repeats(repeat, hit->header.time);
}

// `source` is the address of the registers, or of a tracepoint's fields.
INLINE void handle(void *program_context, u32 context, struct handler *handler, u32 id, u32 pid, void *source)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return;
    space->stopwatch = start_stopwatch(&space->runs);
    space->copying_ns = 0;
    space->source = (u64)source;
    report(program_context, context, space, handler->stack, id, pid);
    stop_stopwatch(space->stopwatch, space->copying_ns);
}

// Keeps the books for a hit that has no workspace.
VERIFIED_ONCE int drop_hit(u32 id)
{
    struct handler *handler = bpf_map_lookup_elem(&handlers, &id);
    if (!handler)
        return 0;
    u64 sp = frame_of(handler, goroutine_of(handler));
    if (handler->action == ALLOCATE || handler->action == ASK)
        lose_allocation(handler, id, sp);
    else if (handler->action != ALLOCATED || leave_allocator(sp))
        lose_hit(handler->action == COUNT || handler->action == THIN_STACKS);
    return 0;
}

// A uprobe's program can be preempted, so it holds a workspace for as long as it runs. Returns its index, or
// zero.
VERIFIED_ONCE u32 take_workspace(void)
{
    u32 context = workspace_for(IN_UPROBE);
#pragma nounroll
    for (u32 tries = 0; tries <= SPARES_TRIED; tries++) {
        u32 candidate = context;
        struct workspace *space = bpf_map_lookup_elem(&workspaces, &candidate);
        if (space && !space->is_taken && !__sync_lock_test_and_set(&space->is_taken, 1))
            return context;
        context = spare_workspace(tries);
    }
    return 0;
}

// The files whose probes in single processes have given way to probes in all.
MAP(widened_files, BPF_MAP_TYPE_HASH, u32, u8, 1024);

// Above its handler, a probe's cookie has its file's number, and then a bit that says whether it is in all
// processes. Both kinds are attached for a while, and only one may count.
INLINE bool is_in_force(u64 cookie)
{
    u32 file = cookie >> 32 & 0x7fffffff;
    return !file || cookie >> 63 == !!bpf_map_lookup_elem(&widened_files, &file);
}

// Since Linux 6.13 a program may be given one stack for each CPU, which a run that preempts another would
// overwrite, and so crash the kernel. A program with a tail call stays on the task's own stack. This one
// goes to no walker, and stays even where the walkers are linked in.
INLINE int on_user_code(struct pt_regs *registers)
{
    bpf_tail_call(registers, &walkers, WALKERS);
    u32 id = bpf_get_attach_cookie(registers), pid = current_pid();
    struct handler *handler = wanted_handler(id, pid);
    if (!handler || !is_in_force(bpf_get_attach_cookie(registers)))
        return 0;
    count_one(USER_HITS);
    u32 context = take_workspace();
    if (!context) {
        drop_hit(id);
        return 0;
    }
    handle(registers, context, handler, id, pid, registers);
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (space)
        __sync_lock_test_and_set(&space->is_taken, 0);
    return 0;
}

SEC("kprobe/uprobe") int on_uprobe(struct pt_regs *registers)
{
    return on_user_code(registers);
}

SEC("kprobe/uprobe_multi") int on_uprobe_multi(struct pt_regs *registers)
{
    return on_user_code(registers);
}

INLINE void on_kernel_code(void *program_context)
{
    u32 id = bpf_get_attach_cookie(program_context), pid = current_pid(), *writes = writes_under_way();
    struct handler *handler = wanted_handler(id, pid);
    if (!handler || !writes)
        return;
    count_one(KERNEL_HITS);
    if (*writes)
        drop_hit(id);
    else
        handle(program_context, workspace_for(IN_KERNEL_PROBE), handler, id, pid, program_context);
}

SEC("kprobe/any") int on_kprobe(struct pt_regs *registers)
{
    on_kernel_code(registers);
    return 0;
}

// Returning zero would hide the event from every other tracer.
SEC("tracepoint/any/any") int on_tracepoint(void *fields)
{
    on_kernel_code(fields);
    return 1;
}

// For each system call's entry, and then its exit: one more than its handler, or zero.
#define SYSTEM_CALLS 1024
MAP(system_calls, BPF_MAP_TYPE_ARRAY, u32, u32, 2 * SYSTEM_CALLS);

INLINE void on_system_call(void *program_context, u64 number, u32 is_exit)
{
    u32 index = 2 * number + is_exit;
    u32 *entry = number < SYSTEM_CALLS ? bpf_map_lookup_elem(&system_calls, &index) : NULL;
    if (!entry || !*entry)
        return;
    struct pt_regs *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    u32 id = *entry - 1, pid = current_pid();
    struct handler *handler = wanted_handler(id, pid);
    if (!handler || (handler->action == END_CALL && !end_call()) || is_32_bit(registers))
        return;
    count_one(KERNEL_HITS);
    u32 context = workspace_for(is_exit ? IN_SYSTEM_CALL_EXIT : IN_SYSTEM_CALL_ENTRY);
    handle(program_context, context, handler, id, pid, registers);
}

SEC("raw_tp/sys_enter") int on_sys_enter(u64 *arguments)
{
    on_system_call(arguments, arguments[1], false);
    return 0;
}

SEC("raw_tp/sys_exit") int on_sys_exit(u64 *arguments)
{
    on_system_call(arguments, system_call_number((struct pt_regs *)arguments[0]), true);
    return 0;
}

// From Linux 7.0 on, the two above can be preempted, and the kernel then skips them for all other tasks on
// that CPU. These two run with preemption off. Their tracepoints give the call's number after a header of one
// word.
SEC("tracepoint/raw_syscalls/sys_enter") int on_sys_enter_event(u64 *fields)
{
    on_system_call(fields, fields[1], false);
    return 1;
}

SEC("tracepoint/raw_syscalls/sys_exit") int on_sys_exit_event(u64 *fields)
{
    on_system_call(fields, fields[1], true);
    return 1;
}
