// Where the stack in use ends. The kernel knows that only for the main thread.
#pragma once
#include "shared.h"

#include "../../../runtime/threads.h"

#define FIRST_GUESS (64ull << 10)
// The kernel maps nothing else this near to the main stack.
#define MAIN_STACK_ROOM (128ull << 20)

// How far to copy where the top is unknown, for processes that have needed more than the first guess.
MAP(guesses, BPF_MAP_TYPE_HASH, u32, u64, 1024);

// Where the threads of a Go program that has C code keep their running goroutine.
MAP(cgo_programs, BPF_MAP_TYPE_HASH, u32, struct thread_variable, 1024);

struct span {
    u64 from, to;
};

struct extent {
    struct span running;
    // The stack that the thread left for a signal stack, the other of a goroutine's and the thread's, or the
    // rest of a stack that has been divided.
    struct span left;
    u64 goroutine_sp, system_sp, main_top;
    bool may_be_cut;
};

// The start of Go's `g`, which has kept this shape since Go 1.4.
struct goroutine {
    u64 stack_low, stack_high, guards[2], panic, defer, thread, parked_sp;
};

INLINE bool read_goroutine(struct goroutine *g, u64 address)
{
    return is_pointer(address) && !bpf_probe_read_user(g, sizeof(*g), address) && is_pointer(g->thread) &&
           g->stack_low < g->stack_high && g->stack_high - g->stack_low <= 1ull << 30;
}

// Go's `m` points to its system, signal and current goroutines, in that order, at offsets that vary.
VERIFIED_ONCE u64 current_goroutine(u64 thread)
{
    u64 system = user_word(thread);
    u32 found = 0;
#pragma nounroll
    for (u32 index = 1; index < 28; index++) {
        u64 word = user_word(thread + 8 * index);
        // Its thread-local slot may repeat the system goroutine.
        if (!is_pointer(word) || word == system || word == thread)
            continue;
        if (user_word(word + __builtin_offsetof(struct goroutine, thread)) == thread && ++found == 2)
            return word;
    }
    return 0;
}

INLINE u64 top_of_stack(struct extent *extent, struct task_struct *task, u32 pid, u64 sp)
{
    u64 main_top = extent->main_top, thread_pointer = task->THREAD_POINTER;
    if (sp < main_top && main_top - sp <= MAIN_STACK_ROOM)
        return main_top;
    // C libraries put a thread's own data right above its stack. The main thread's is elsewhere.
    if (task->pid != task->tgid && sp < thread_pointer && thread_pointer - sp <= MAX_STACK_BYTES)
        return thread_pointer;
    u64 *learnt = bpf_map_lookup_elem(&guesses, &pid);
    extent->may_be_cut = true;
    return sp + (learnt ? *learnt : FIRST_GUESS);
}

// A call from C to Go keeps the place at which the system stack was parked before, and that is close by.
INLINE bool is_in_callback(u64 system_sp)
{
    return user_word(system_sp + CALLBACK_SAVED_SP) - system_sp + MAX_STACK_BYTES <= 2 * MAX_STACK_BYTES;
}

// Returns whether it has found the top of the running stack.
INLINE bool go_extent(struct extent *extent, struct task_struct *task, u32 pid, struct pt_regs *registers)
{
    struct goroutine g, system;
    struct thread_variable *cgo = bpf_map_lookup_elem(&cgo_programs, &pid);
    u64 sp = registers->sp, running = goroutine_in_register(registers);
    if (!read_goroutine(&g, running)) {
        u64 offset =
            !cgo ? GOROUTINE_SLOT : cgo->offset + (cgo->kind == TLS_FIXED ? 0 : user_word(cgo->slot));
        running = task->THREAD_POINTER ? user_word(task->THREAD_POINTER + offset) : 0;
        if (!read_goroutine(&g, running))
            return false;
    }
    u64 system_address = user_word(g.thread);
    if (!read_goroutine(&system, system_address) || system.thread != g.thread)
        return false;
    if (cgo && is_in_callback(system.parked_sp))
        extent->system_sp = system.parked_sp;
    if (running != system_address && g.stack_low <= sp && sp < g.stack_high) {
        extent->running.to = g.stack_high;
        if (extent->system_sp)
            extent->left = (struct span){system.parked_sp, top_of_stack(extent, task, pid, system.parked_sp)};
        return true;
    }
    if (running != system_address) {
        // A call to the vDSO borrows the system stack, and parks nothing.
        extent->left = (struct span){g.stack_low, g.stack_high};
    } else if (read_goroutine(&g, current_goroutine(g.thread)) && g.stack_low <= g.parked_sp &&
               g.parked_sp < g.stack_high) {
        extent->left = (struct span){g.parked_sp, g.stack_high};
        extent->goroutine_sp = g.parked_sp;
    }
    // Go only estimates the stack of a thread that C has made.
    if (cgo || sp < system.stack_low || sp >= system.stack_high)
        return false;
    // Until a program is known to have C code, this leaves room for the frames that started the thread.
    extent->running.to = system.stack_high + 256;
    return true;
}

// A stack that cannot be whole is not worth a long copy.
INLINE void limit_span(struct extent *extent, struct span *span)
{
    if (span->to - span->from > MAX_STACK_BYTES) {
        span->to = span->from + FIRST_GUESS;
        extent->may_be_cut = true;
    }
}

// Divides the running stack round a part that is not needed. Pages that were never used cost the most to
// copy, since each is a fault.
INLINE void leave_out(struct extent *extent, u64 from, u64 to)
{
    if (extent->left.to || from <= extent->running.from || to <= from || to >= extent->running.to)
        return;
    extent->left = (struct span){to, extent->running.to};
    extent->running.to = from;
}

INLINE void find_extent(struct extent *extent, struct task_struct *task, u32 pid, struct pt_regs *registers)
{
    u64 sp = registers->sp, signal_stack = task->sas_ss_sp, signal_top = signal_stack + task->sas_ss_size;
    extent->running.from = sp;
    if (signal_stack <= sp && sp < signal_top) {
        u64 left = interrupted_sp(signal_top);
        extent->running.to = signal_top;
        extent->left = (struct span){left, left ? top_of_stack(extent, task, pid, left) : 0};
    } else if (!go_extent(extent, task, pid, registers)) {
        extent->running.to = top_of_stack(extent, task, pid, sp);
    }
    // A signal stack may be an array on the thread's own stack.
    if (extent->left.from <= sp && sp < extent->left.to) {
        extent->running = extent->left;
        extent->left = (struct span){};
    }
    limit_span(extent, &extent->running);
    limit_span(extent, &extent->left);
}
