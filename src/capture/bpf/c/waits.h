// Timing each wait, with no record until it ends. A waiting thread's stack holds still, so it is
// copied as the thread comes back, when the length is known and the wait can be left out for free.
#pragma once
#include "copy.h"
#include "stopwatch.h"
#include "thread_state.h"

// Each CPU keeps every wait until that costs too much, and then fewer and fewer of the short ones.
#define WINDOW_NS 100000000
#define EXACT_QUOTA 500
#define SAMPLED_QUOTA 80
// Waits of 2^LONG_SHIFT ns and more are sampled only once they alone would take about the budget's share.
#define LONG_QUOTA 1000
#define FIRST_SHIFT 14
#define LONG_SHIFT 23
#define LAST_SHIFT 30
struct quota {
    u64 window_start;
    u32 seen;
    u32 spent;
    u32 shift;
    // For the stopwatch, in each of the three programs.
    u32 runs[3];
    // The time of the switch that is under way, if the clock has been read for it.
    u64 switched_at;
};
MAP(quotas, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct quota, 1);

INLINE u32 waits_allowed(u32 shift)
{
    return !shift ? EXACT_QUOTA : shift < LONG_SHIFT ? SAMPLED_QUOTA : LONG_QUOTA;
}

INLINE void charge(struct quota *quota, u64 now)
{
    if (now - quota->window_start > WINDOW_NS) {
        if (quota->seen < EXACT_QUOTA / 2 && quota->spent < EXACT_QUOTA / 2)
            quota->shift = 0;
        else if (quota->shift > FIRST_SHIFT && quota->spent < waits_allowed(quota->shift - 1) / 2)
            quota->shift--;
        quota->window_start = now;
        quota->seen = quota->spent = 0;
    }
    quota->spent++;
    if (quota->spent > waits_allowed(quota->shift) && quota->shift < LAST_SHIFT) {
        quota->shift = quota->shift ? quota->shift + 1 : FIRST_SHIFT;
        quota->spent = waits_allowed(quota->shift - (quota->shift == LONG_SHIFT)) * 3 / 4;
    }
}

// The thread's phase after waiting this long. It is 2^32 or more if the wait is to be kept, which
// for a short one happens in proportion to its length.
INLINE u64 phase_after(struct thread *thread, u64 length)
{
    u32 shift = thread->shift & 31;
    return thread->phase + (length >> shift ? 1ull << 32 : length << (32 - shift));
}

INLINE u32 reason_in(u32 state)
{
    if (!state)
        return REASON_RUNNABLE;
    return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE ? REASON_DISK
                                                                                  : REASON_SLEEP;
}

INLINE bool is_timing(void)
{
    u32 first = 0;
    struct switches *now = bpf_map_lookup_elem(&switches, &first);
    return now && now->timing;
}

// Returns null unless the running thread belongs to the target.
INLINE struct thread *running_thread(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!task->pid)
        return NULL;
    struct thread *thread = state_of(task);
    if (thread || !is_timing() || !is_target(current_pid()))
        return thread;
    thread = new_state(task);
    if (thread)
        thread->phase = bpf_get_prandom_u32();
    else
        add_to(MISSED_SWITCHES, 1);
    return thread;
}

SEC("raw_tp/sched_switch") int on_switch_out(u64 *arguments)
{
    u32 first = 0;
    struct quota *quota = bpf_map_lookup_elem(&quotas, &first);
    if (!quota)
        return 0;
    u64 stopwatch = start_stopwatch(&quota->runs[0]);
    struct thread *thread = running_thread();
    quota->switched_at = thread ? bpf_ktime_get_ns() : 0;
    if (!thread)
        return 0;
    bool preempted = arguments[0] & 1;
    quota->seen++;
    count_one(SWITCHES);
    // The kernel skips a kprobe's program while another BPF program is active, so a return can go unseen.
    u64 runtime = bpf_get_current_task_btf()->se.sum_exec_runtime;
    long long unseen = quota->switched_at - thread->since - (runtime - thread->runtime_ns);
    if (thread->since && unseen > 0) {
        thread->lost_ns += unseen;
        add_to(LOST_WAIT_NS, unseen);
    }
    thread->runtime_ns = runtime;
    u32 state = bpf_get_current_task_btf()->__state;
    thread->reason = preempted ? REASON_RUNNABLE : reason_in(state);
    thread->has_scale = false;
    thread->shift = quota->shift;
    thread->is_known = true;
    thread->since = quota->switched_at;
    if (state & TASK_DEAD)
        drop_state(bpf_get_current_task_btf());
    stop_stopwatch(stopwatch, 0);
    return 0;
}

// A wait that is sampled stands for the length below which that happens.
INLINE u64 weight_of(struct thread *thread, u64 length)
{
    u64 unit = 1ull << (thread->shift & 31);
    return length < unit ? unit : length;
}

// Returns how long the copy took.
INLINE u64 send_wait(void *program_context, struct thread *thread, struct quota *quota, u64 since, u64 now)
{
    u32 context = workspace_for(IN_SWITCH);
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    u64 amount = since ? weight_of(thread, now - since) : 0;
    if (!space)
        return 0;
    begin_copy(space, OF_WAIT, amount, bpf_ktime_get_ns());
    if (thread->has_scale) {
        space->cost.weight = amount * thread->scale / 256;
        space->cost.needs_draw = false;
        space->cost.is_passed_over = since && !space->cost.weight;
    }
    space->cost.stratum = thread->stratum;
    measure_stack(context, current_pid());
    space->record.since = since;
    space->record.reason = thread->reason;
    space->record.lost_ns = thread->lost_ns;
    enum sent sent = send_stack(program_context, context, space, RECORD_WAIT, now);
    thread->stratum = space->cost.stratum;
    if (sent == SENT) {
        thread->lost_ns = 0;
    } else if (sent == RING_FULL) {
        thread->lost_ns += space->cost.weight;
        add_to(LOST_WAIT_NS, space->cost.weight);
    }
    charge(quota, now);
    return end_copy(context);
}

INLINE int switched_in(void *program_context)
{
    u32 first = 0;
    struct quota *quota = bpf_map_lookup_elem(&quotas, &first);
    if (!quota)
        return 0;
    u64 stopwatch = start_stopwatch(&quota->runs[1]);
    struct thread *thread = running_thread();
    if (!thread || (thread->is_known && !thread->since))
        return 0;
    // The scheduler charges the switch itself to the thread that comes in.
    u64 since = thread->since, now = quota->switched_at;
    if (now <= since)
        now = bpf_ktime_get_ns();
    u64 phase = phase_after(thread, now - since);
    if (since && thread->woken_at > since && now > thread->woken_at) {
        u64 delay = now - thread->woken_at, faded = thread->delay_ns - thread->delay_ns / 8;
        thread->delay_ns = delay > faded ? delay : faded;
    }
    if (since && thread->handed_over_at > since)
        thread->handed_over_at = now;
    thread->since = 0;
    thread->is_known = true;
    thread->phase = phase;
    stop_stopwatch(stopwatch, phase >> 32 ? send_wait(program_context, thread, quota, since, now) : 0);
    return 0;
}

// Linux 6.16 and later have a tracepoint for this moment.
SEC("raw_tp/sched_exit_tp") int on_switch_in(void *program_context)
{
    return switched_in(program_context);
}

SEC("kprobe/finish_task_switch") int probe_switch_in(void *program_context)
{
    return switched_in(program_context);
}

// Returns zero unless the running thread is in a futex call.
VERIFIED_ONCE u64 futex_in_call(void)
{
    struct pt_regs *registers = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    return system_call_number(registers) == FUTEX_CALL ? KERNEL(registers->FIRST_ARGUMENT) : 0;
}

VERIFIED_ONCE int note_hand_over(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    struct thread *waker = state_of(bpf_get_current_task_btf());
    if (!space)
        return 0;
    space->record.since = waker ? waker->handed_over_at : 0;
    if (waker && waker->hand_over_futex == futex_in_call())
        space->record.flags |= ON_SAME_FUTEX;
    return 0;
}

// If the waker's stack is deep, the draw for it decides for the wait too. Otherwise deep wakers would go
// missing.
INLINE u64 send_waker(void *program_context, struct task_struct *woken, struct thread *thread, u64 now)
{
    u32 context = workspace_for(IN_WAKING), woken_pid = pid_of(woken);
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space || !is_timing() || !(thread || is_listed(woken_pid)))
        return 0;
    u64 likely_length = thread ? now - thread->since + thread->delay_ns : 0;
    u64 amount = thread ? weight_of(thread, likely_length) : 0;
    begin_copy(space, OF_WAIT, amount, now);
    if (thread) {
        space->cost.stratum = thread->stratum;
        space->cost.is_optional = !(phase_after(thread, likely_length) >> 32);
    }
    measure_stack(context, current_pid());
    space->record.woken_pid = woken_pid;
    space->record.woken_tid = tid_of(woken);
    note_hand_over(context);
    // If the ring is full, the wait shows that its waker is unknown.
    send_stack(program_context, context, space, RECORD_WAKER, now);
    if (thread && !space->cost.needs_draw && !space->cost.is_optional) {
        thread->stratum = space->cost.stratum;
        thread->scale = (256 * space->cost.weight + amount / 2) / amount;
        thread->has_scale = true;
    }
    return end_copy(context);
}

// Runs in the waker, which may be any task, or an interrupt.
SEC("tp_btf/sched_waking") int on_waking(struct task_struct **arguments)
{
    u32 first = 0;
    struct quota *quota = bpf_map_lookup_elem(&quotas, &first);
    if (!quota)
        return 0;
    u64 stopwatch = start_stopwatch(&quota->runs[2]);
    struct task_struct *woken = arguments[0];
    struct thread *thread = state_of(woken);
    u64 now = bpf_ktime_get_ns();
    // The wait goes on until the thread has a CPU, so allow for it to grow.
    bool is_wanted =
        !thread || (thread->since && phase_after(thread, 4 * (now - thread->since) + thread->delay_ns) >> 32);
    u64 copying_ns = is_wanted ? send_waker(arguments, woken, thread, now) : 0;
    if (thread) {
        u64 futex = futex_in_call();
        if (futex) {
            thread->hand_over_futex = futex;
            thread->handed_over_at = now;
        }
        thread->woken_at = now;
        count_one(SWITCHES);
        stop_stopwatch(stopwatch, copying_ns);
    }
    return 0;
}

// Finds the waits at the edges of a recording. The profiler reads the user stacks from outside.
SEC("iter/task") int list_threads(struct bpf_iter__task *listing)
{
    struct task_struct *task = listing->task;
    u32 context = IN_LISTING;
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!task || !space || task->exit_state)
        return 0;
    struct stack_record *record = &space->record;
    record->pid = pid_of(task);
    if (!is_listed(record->pid))
        return 0;
    record->tid = tid_of(task);
    // The count comes first: if it is the same in a later listing, all that follows held still.
    record->weight = task->nvcsw + task->nivcsw;
    // Only the low byte, since the field's size varies.
    u8 on_cpu;
    bpf_probe_read_kernel(&on_cpu, 1, &task->on_cpu);
    record->flags = on_cpu ? ON_CPU : 0;
    struct thread *thread = state_of(task);
    record->since = thread ? thread->since : 0;
    record->reason = thread ? thread->reason : reason_in(task->__state);
    record->lost_ns = thread ? thread->lost_ns : 0;
    record->thread_pointer = task->THREAD_POINTER;
    read_user_registers(record, task, task->mm);
    u64 size = record_size(bpf_get_task_stack(task, record->kernel, sizeof(record->kernel), 0));
    record->header = (struct header){RECORD_LISTED, size, bpf_ktime_get_ns()};
    bpf_seq_write(listing->meta->seq, record, size);
    return 0;
}
