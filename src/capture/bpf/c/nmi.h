// Sampling by a hardware event. Its interrupt can land anywhere, and if it takes long on average, the kernel
// lowers the limit on the sample rate for the whole machine.
#pragma once
#include "copy.h"

#define MAX_SCRIPT_NS 100000
#define MAX_THINNING_SHIFT 10

// Measures how long a period really takes, from two interrupts between which one task ran all the time. A
// longer gap is one in which the event was throttled, or had to share its counter.
INLINE void time_period(struct nmi_history *history, u64 now)
{
    struct task_struct *task = bpf_get_current_task_btf();
    u64 id = task->pid, switches = task->nvcsw + task->nivcsw, length = now - history->time;
    if (history->task == id && history->switches == switches && length < 2 * settings.interval_ns) {
        add_to(TIMED_PERIOD_NS, length);
        add_to(TIMED_PERIODS, 1);
    }
    history->time = now;
    history->task = id;
    history->switches = switches;
}

// Takes one sample in 2^n at random, for as many, so that the average interrupt stays within the budget.
VERIFIED_ONCE u64 weight_for_cost(u64 handler_ns)
{
    u32 shift = 0;
#pragma nounroll
    while (shift < MAX_THINNING_SHIFT && handler_ns >> shift > settings.nmi_budget_ns)
        shift++;
    return bpf_get_prandom_u32() & ((1u << shift) - 1) ? 0 : 1u << shift;
}

INLINE void note_cost(struct nmi_history *history, u64 start)
{
    history->handler_ns = (history->handler_ns * 15 + bpf_ktime_get_ns() - start) / 16;
}

// Fits the stack that `measure_stack` found to an NMI.
INLINE void limit_copy(struct pt_regs *live, struct workspace *space, u64 bytes, u64 now)
{
    struct stack_record *record = &space->record;
    space->script.deadline = now + MAX_SCRIPT_NS;
    if (record->flags & HAS_USER_STACK &&
        are_registers_unsaved(live, &record->regs, as_number(bpf_task_pt_regs(bpf_get_current_task_btf())))) {
        record->flags |= REGISTERS_ARE_UNSAVED;
        space->extent = (struct extent){};
    } else if (bytes > CAP) {
        cap_copy(space, CAP);
    }
}
