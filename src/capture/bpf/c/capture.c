// The programs of assisted capture. After a change, run build.sh beside this file.
#include "nmi.h"
#include "pacing.h"
#include "waits.h"

// The helpers that read memory are only offered under a licence that is compatible with the GPL.
char licence[] SEC("license") = "Dual MIT/GPL";

// A tick that is later than this was held up by something else.
#define LONGEST_DELAY_NS 20000

// Stacks that are too deep for the first ring wait for a larger one. The first that is taken there stands for
// them.
INLINE u64 weight_with_room(struct workspace *space, u64 bytes)
{
    if (bytes <= FIRST_RING_BYTES / 4)
        return 1;
    if (settings.ring_can_grow) {
        struct header request = {.kind = RECORD_NEEDS_ROOM};
        send(&request, sizeof(request), BPF_RB_FORCE_WAKEUP);
        space->put_off++;
        return 0;
    }
    u64 weight = 1 + space->put_off;
    space->put_off = 0;
    return weight;
}

// Past half full, each further eighth of the ring halves the samples that are taken. They are chosen
// at random, where a full ring would drop whole stretches of time, and deep stacks first.
INLINE bool is_shed(void)
{
    u64 eighths =
        8 * bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA) / bpf_ringbuf_query(&records, BPF_RB_RING_SIZE);
    return eighths >= 4 && bpf_get_prandom_u32() & ((1 << (eighths - 3)) - 1);
}

// Returns when the tick was due. How long it took to get here tells what an interrupt costs on this machine.
INLINE u64 count_tick(struct bpf_perf_event_data_kern *program_context)
{
    struct perf_event *event = KERNEL(program_context->event);
    u64 due = KERNEL(event->hw.hrtimer._softexpires);
    count_one(TICKS);
    add_to(TICK_DELAY_NS, smaller(bpf_ktime_get_ns() - due, LONGEST_DELAY_NS));
    return due;
}

// A timer that is held up, by code that has interrupts off, by a hypervisor or by its own sample, skips the
// ticks that it is late for.
INLINE void count_missed_ticks(struct bpf_perf_event_data_kern *program_context, u64 due)
{
    struct perf_event *event = KERNEL(program_context->event);
    u64 now = bpf_ktime_get_ns(), period = KERNEL(event->hw.sample_period);
    if (period && now >= due + period)
        add_to(MISSED_TICKS, (now - due) / period);
}

INLINE void take_sample(struct bpf_perf_event_data *program_context, u32 pid, bool in_nmi)
{
    u32 context = workspace_for(IN_SAMPLE);
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return;
    u64 now = bpf_ktime_get_ns();
    u64 weight = settings.counts_events ? paced(program_context->sample_period) : 1, thinning = 1;
    if (in_nmi) {
        time_period(&space->nmi, now);
        thinning = weight_for_cost(space->nmi.handler_ns);
    }
    if (!weight || !thinning)
        return;
    u64 bytes = measure_stack(context, pid);
    space->script.deadline = 0;
    if (in_nmi)
        limit_copy(&program_context->regs, space, bytes, now);
    else
        thinning = weight_with_room(space, bytes);
    space->record.flags |= in_nmi && thinning > 1 ? CAPPED : 0;
    weight *= thinning;
    if (!weight)
        return;
    struct thread *thread = settings.times_waits ? state_of(bpf_get_current_task_btf()) : NULL;
    space->record.lost_ns = thread ? thread->lost_ns : 0;
    begin_copy(space, settings.counts_events ? OF_COUNTER : OF_TICK, weight, now);
    enum sent sent = is_shed() ? RING_FULL : send_stack(program_context, context, space, RECORD_SAMPLE, now);
    if (sent == RING_FULL)
        add_to(LOST_SAMPLES, space->cost.weight);
    else if (sent == SENT && thread)
        thread->lost_ns = 0;
    end_copy(context);
    if (in_nmi)
        note_cost(&space->nmi, now);
}

// Returns zero, so that the perf event writes no sample of its own.
SEC("perf_event") int on_sample(struct bpf_perf_event_data *program_context)
{
    u32 pid = current_pid(), first = 0;
    struct switches *state = bpf_map_lookup_elem(&switches, &first);
    if (!state)
        return 0;
    bool in_nmi = settings.nmi_budget_ns && state->in_nmi;
    if (in_nmi && settings.counts_events)
        add_to(OVERFLOWS, 1);
    if (!is_target(pid))
        return 0;
    u64 due = 0;
    if (in_nmi || settings.counts_events)
        count_one(in_nmi ? NMIS : KERNEL_HITS);
    else
        due = count_tick((void *)program_context);
    take_sample(program_context, pid, in_nmi);
    if (due)
        count_missed_ticks((void *)program_context, due);
    return 0;
}

// Attached to nothing: the profiler runs it once, to see what the kernel does on the way. It reads into a
// workspace, since that is memory from vmalloc.
SEC("raw_tp/unattached") int read_own_memory(u64 *arguments)
{
    u32 context = IN_LISTING;
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    return !space || bpf_probe_read_user(space->piece.bytes, 64, arguments[0]);
}

struct symbol {
    char text[256];
};
MAP(symbol, BPF_MAP_TYPE_ARRAY, u32, struct symbol, 1);

// Attached to nothing: the profiler runs it for each address. That is much quicker than reading
// /proc/kallsyms, and the kernel knows where each function ends, which that list does not say.
SEC("raw_tp/unattached") int name_address(u64 *arguments)
{
    static const char pattern[] = "%ps";
    u32 first = 0;
    u64 address = arguments[0];
    struct symbol *found = bpf_map_lookup_elem(&symbol, &first);
    return !found || bpf_snprintf(found->text, sizeof(found->text), pattern, &address, sizeof(address)) < 0;
}
