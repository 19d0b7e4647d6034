// Copying the running thread's stacks to the ring. Unwinding is left to the profiler.
#pragma once
#include "targets.h"
#include "walker_programs.h"

// Leaf functions may keep data this far below the stack pointer.
#define RED_ZONE 128
#define CAP (64ull << 10)

enum sent { SENT, UNREADABLE, RING_FULL, NOT_DRAWN };

VERIFIED_ONCE int send_piece(u32 context, u64 from, u64 length)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space || length > PIECE_BYTES || bpf_probe_read_user(space->piece.bytes, length, from))
        return UNREADABLE;
    space->piece.address = from;
    u64 size = __builtin_offsetof(struct piece, bytes) + length;
    return send(&space->piece, size, BPF_RB_NO_WAKEUP) ? SENT : RING_FULL;
}

// Sends what is resident of the few pages that start with the one that holds `from`.
VERIFIED_ONCE int send_pages(u32 context, u64 from, u64 to)
{
    u64 page = from & -PAGE;
    to = smaller(to, page + PIECE_BYTES);
    int sent = send_piece(context, from, to - from);
    if (sent != UNREADABLE)
        return sent;
#pragma nounroll
    for (u32 pages = 0; pages < PIECE_BYTES / PAGE && from < to; pages++) {
        page += PAGE;
        if (send_piece(context, from, smaller(to, page) - from) == RING_FULL)
            return RING_FULL;
        from = page;
    }
    return SENT;
}

#define BLOCK_PIECES 24
VERIFIED_ONCE int send_block(u32 context, u64 from, u64 to)
{
#pragma nounroll
    for (u32 pieces = 0; pieces < BLOCK_PIECES && from < to; pieces++) {
        if (send_pages(context, from, to) == RING_FULL)
            return RING_FULL;
        from = (from & -PAGE) + PIECE_BYTES;
    }
    return SENT;
}

// Two short loops are verified much sooner than one long one.
VERIFIED_ONCE int send_span(u32 context, u64 from, u64 to)
{
#pragma nounroll
    for (u32 blocks = 0; blocks <= MAX_STACK_BYTES / PIECE_BYTES / BLOCK_PIECES && from < to; blocks++) {
        if (send_block(context, from, to) == RING_FULL)
            return RING_FULL;
        from = (from & -PAGE) + BLOCK_PIECES * PIECE_BYTES;
    }
    return SENT;
}

INLINE bool read_user_registers(struct stack_record *record, struct task_struct *task, struct mm_struct *mm)
{
    // In exec, the new memory has no code until the registers are about to point to it.
    if (task->flags & PF_KTHREAD || !mm || !mm->start_code)
        return false;
    // The kernel's workers for io_uring are threads of the process that never run its code.
    if (bpf_probe_read_kernel(&record->regs, sizeof(record->regs), bpf_task_pt_regs(task)) ||
        !(record->regs.sp || is_32_bit(&record->regs)))
        return false;
    record->flags |= HAS_USER_STACK;
    return true;
}

// The size of a record, given what the helper that took its kernel stack returned.
INLINE u64 record_size(u64 kernel_bytes)
{
    OPAQUE(kernel_bytes);
    if (kernel_bytes > KERNEL_FRAMES * 8)
        kernel_bytes = 0;
    OPAQUE(kernel_bytes);
    return __builtin_offsetof(struct stack_record, kernel) + kernel_bytes;
}

INLINE u64 bytes_in(struct extent *extent)
{
    return extent->running.to - extent->running.from + extent->left.to - extent->left.from;
}

// Fills in the record's task and registers, and the extent. Returns how many bytes there are to copy.
VERIFIED_ONCE u64 measure_stack(u32 context, u32 pid)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    // The verifier searches all of the kernel's types each time that a path loads a pointer from a task, so
    // this comes before the paths divide.
    struct mm_struct *mm = task->mm;
    struct stack_record *record = &space->record;
    struct extent *extent = &space->extent;
    *extent = (struct extent){.main_top = mm ? mm->start_stack + 8 : 0};
    record->pid = pid;
    record->tid = tid_of(task);
    record->flags = 0;
    // A waker may be outside the profiler's namespace.
    if (!pid || !read_user_registers(record, task, mm))
        return 0;
    if (settings.copy_user_stacks && !is_32_bit(&record->regs))
        find_extent(extent, task, pid, &record->regs);
    return bytes_in(extent);
}

INLINE void cap_copy(struct workspace *space, u64 most)
{
    struct extent *extent = &space->extent;
    extent->running.to = smaller(extent->running.to, extent->running.from + most);
    extent->left.to = extent->left.from;
    extent->may_be_cut = true;
    space->record.flags |= CAPPED;
}

// Returns whether there is a walker to run.
VERIFIED_ONCE int begin_scripts(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space || !space->extent.running.to || choose_walker(context, 0) == WALKERS)
        return false;
    struct script_copy *copy = &space->script;
    copy->count = copy->is_lost = 0;
    // These events can come at any rate, and even a short walk costs several times the rest
    // of one.
    if ((space->cost.kind == OF_HIT || space->cost.kind == OF_COUNTER) && !settings.has_quota)
        copy->walk.reads += ORDINARY_READS + 1;
    copy->header = space->piece.header;
    copy->header.kind = RECORD_SCRIPT;
    copy->walk.instruction_register = space->record.regs.PHP_INSTRUCTION;
    begin_walk(context, &copy->walk, space->extent.running.from, space->extent.running.to);
    return true;
}

// Returns whether the ring had room.
VERIFIED_ONCE int end_scripts(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return true;
    struct script_copy *copy = &space->script;
    // If a tail call has failed, the copy must not pass for that of a thread that runs no script.
    copy->is_cut |= copy->walker != WALKERS;
    leave_out(&space->extent, copy->walk.array_from, copy->walk.array_to);
    if (!space->cost.is_passed_over)
        flush_entries(copy);
    return !copy->is_lost;
}

// Returns whether the ring had room.
INLINE bool send_scripts(void *program_context, u32 context, struct workspace *space)
{
    if (!begin_scripts(context))
        return true;
    run_walkers(program_context, context, &space->script);
    return end_scripts(context);
}

// Tells of an event that took part in a draw, with a wait's own weight or else zero.
INLINE void send_in_draw(struct stack_record *record, u64 time, u64 wait_ns)
{
    record->header.kind = RECORD_IN_DRAW;
    record->header.time = time;
    record->weight = wait_ns;
    send(record, __builtin_offsetof(struct stack_record, since), BPF_RB_NO_WAKEUP);
}

// Sends the stack that `measure_stack` found, with the weight that `begin_copy` was given or that it has
// drawn.
INLINE enum sent send_stack(void *program_context, u32 context, struct workspace *space, u32 kind, u64 time)
{
    struct stack_record *record = &space->record;
    struct extent *extent = &space->extent;
    space->piece.header = (struct header){RECORD_PIECE, context, time};
    record->goroutine_sp = extent->goroutine_sp;
    record->system_sp = extent->system_sp;
    record->flags |= extent->may_be_cut * MAY_BE_CUT;
    space->script.is_cut = false;
    // Only its walk tells how deep a script's stack is, so that comes before the native one is copied.
    if (!must_stop(context, bytes_in(extent) / BYTES_A_READ) && !(record->flags & WITHOUT_SCRIPTS) &&
        !send_scripts(program_context, context, space))
        return RING_FULL;
    // Where a thread's time is shared out, that of a stack that is not copied must not go to a shallow one.
    if (kind == RECORD_WAIT && space->cost.weight != space->cost.amount)
        send_in_draw(record, time, space->cost.amount);
    if (kind == RECORD_SAMPLE && settings.times_waits && space->cost.is_passed_over)
        send_in_draw(record, time, 0);
    if (space->cost.is_passed_over)
        return NOT_DRAWN;
    record->header = (struct header){kind, context, time};
    record->flags |= space->script.is_cut ? SCRIPT_IS_CUT : 0;
    record->weight = space->cost.weight;
    if (extent->running.to &&
        send_span(context, extent->running.from - RED_ZONE, extent->running.to) == RING_FULL)
        return RING_FULL;
    if (extent->left.from < extent->left.to &&
        send_span(context, extent->left.from - RED_ZONE, extent->left.to) == RING_FULL)
        return RING_FULL;
    u64 kernel_bytes = record->flags & USER_ONLY
                           ? 0
                           : bpf_get_stack(program_context, record->kernel, sizeof(record->kernel), 0);
    u64 flags = ring_flags(record->flags & CAPPED || space->script.has_news);
    space->script.has_news = false;
    return send(record, record_size(kernel_bytes), flags) ? SENT : RING_FULL;
}
