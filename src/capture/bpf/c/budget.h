// The budget for the one thing that has no bound of its own: copying a stack.
//
// A copy is ordinary for its first ORDINARY_READS, and deep from there on. The deep part is timed, and has to
// be paid for from a share of the target's time. In debt, a copy goes on from that point only if it is drawn,
// and then stands for those that were not. So deep stacks keep their total weight, and shallow ones stay
// exact. Only at some probes and counters is the lot drawn before the depth is known.
#pragma once
#include "ring.h"
#include "workspace.h"

#define ORDINARY_READS 100
// Copying this much native stack takes about as long as one small read.
#define BYTES_A_READ 512
// The share is one part in 64.
#define SHARE_SHIFT 6
#define LEVEL_BITS 16
#define MAX_LEVEL (36ull << LEVEL_BITS)
#define STRATUM_LIFE_NS 1000000000

struct account {
    u64 credit_ns;
    // The debt, as the number of times that strata have doubled, with LEVEL_BITS for the fraction.
    u64 level;
    // Strata double each time that twice this much more is owed. So they change smoothly whatever a copy
    // takes, and a copy that a hypervisor has held up does not make them huge.
    u64 longest_ns;
    // The time up to which this CPU has earned its share.
    u64 earned_until;
};
MAP(accounts, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct account, 1);

// A thread that moves between CPUs must not earn on each for the same time. Threads may share a slot, and
// then earn less.
#define THREAD_SLOTS 1024
struct thread_clocks {
    u64 earned_until[THREAD_SLOTS];
};
MAP(thread_clocks, BPF_MAP_TYPE_ARRAY, u32, struct thread_clocks, 1);

INLINE struct account *own_account(void)
{
    u32 first = 0;
    return bpf_map_lookup_elem(&accounts, &first);
}

// A tick of the timer earns for the CPU time that it stands for, and any other event for the time since the
// last.
INLINE u64 earnings(struct account *account, struct copy_cost *cost, u64 now)
{
    if (cost->kind == OF_TICK) {
        account->earned_until = smaller(account->earned_until, now) + settings.interval_ns;
        return settings.tick_allowance_ns;
    }
    u32 first = 0;
    struct thread_clocks *clocks = bpf_map_lookup_elem(&thread_clocks, &first);
    if (!clocks || now <= account->earned_until)
        return 0;
    u64 *thread = &clocks->earned_until[bpf_get_current_task_btf()->pid & (THREAD_SLOTS - 1)];
    u64 time = smaller(now - account->earned_until, now - *thread);
    account->earned_until = *thread = now;
    return time >> SHARE_SHIFT;
}

INLINE void earn(struct account *account, u64 time)
{
    u64 step = 2 * account->longest_ns + 1, debt = account->level * step >> LEVEL_BITS;
    if (time < debt) {
        account->level -= (time << LEVEL_BITS) / step;
        return;
    }
    account->level = 0;
    account->credit_ns = smaller(account->credit_ns + time - debt, settings.max_credit_ns);
}

INLINE void pay(struct account *account, u64 time)
{
    u64 saved = smaller(time, account->credit_ns), faded = account->longest_ns - account->longest_ns / 16;
    account->longest_ns = time > faded ? time : faded;
    account->credit_ns -= saved;
    u64 rise = ((time - saved) << LEVEL_BITS) / (2 * account->longest_ns + 1);
    account->level = smaller(account->level + rise, MAX_LEVEL);
}

// Returns 2^level in the event's own units, with straight lines between the powers, or zero out of debt.
INLINE u64 stratum_size(struct account *account, struct copy_cost *cost)
{
    // A wait counts in nanoseconds. This makes its unit about that of a tick, so neither crowds the other
    // out.
    u64 sixteenths = (account->level >> (LEVEL_BITS - 4)) + (cost->kind == OF_WAIT ? 16 * 19 : 0);
    return account->level ? (16 + sixteenths % 16) << (sixteenths / 16 & 63) >> 4 : 0;
}

// Takes what fits of the amount into the stratum. Returns the stratum's size if its point was in that part.
INLINE u64 advance(struct stratum *stratum, u64 amount)
{
    u64 part = smaller(amount, stratum->left), weight = stratum->to_point < part ? stratum->size : 0;
    stratum->to_point -= part;
    stratum->left -= part;
    return weight;
}

// The amounts are laid end to end and cut into strata, each of which has one point at random that stands for
// it. A stratum's size is fixed before its point is known, which leaves no bias. Returns the weight, or zero.
INLINE u64 draw(struct stratum *stratum, u64 amount, u64 next_size, u64 now)
{
    if (now > stratum->ends_at)
        stratum->left = 0;
    if (amount >= next_size && (!stratum->left || amount >= stratum->size))
        return amount;
    u64 rest = amount - smaller(amount, stratum->left), weight = advance(stratum, amount);
    if (!rest || rest >= next_size)
        return weight + rest;
    u64 random = (u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    *stratum = (struct stratum){next_size, next_size, random % next_size, now + STRATUM_LIFE_NS};
    return weight + advance(stratum, rest);
}

VERIFIED_ONCE int hold_draw(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    struct account *account = own_account();
    if (!space || !account)
        return 0;
    struct copy_cost *cost = &space->cost;
    u64 now = bpf_ktime_get_ns();
    earn(account, earnings(account, cost, now));
    if (!cost->is_optional)
        cost->weight = draw(&cost->stratum, cost->weight, stratum_size(account, cost), now);
    else if (account->level)
        cost->weight = 0;
    cost->needs_draw = false;
    cost->is_passed_over = !cost->weight;
    return 0;
}

// Ends a copy that has lost its draw, or that runs too long in an NMI, which would lower the machine's sample
// rate.
VERIFIED_ONCE int must_stop(u32 context, u32 reads)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return true;
    struct copy_cost *cost = &space->cost;
    if (!cost->deep_since && (space->script.walk.reads += reads) > ORDINARY_READS) {
        cost->deep_since = bpf_ktime_get_ns();
        if (cost->needs_draw)
            hold_draw(context);
    }
    if (space->script.deadline && !space->script.is_cut)
        space->script.is_cut = bpf_ktime_get_ns() > space->script.deadline;
    return cost->is_passed_over | space->script.is_cut;
}

// An event without a weight is always copied.
INLINE void begin_copy(struct workspace *space, enum cost_kind kind, u64 weight, u64 now)
{
    struct copy_cost *cost = &space->cost;
    cost->kind = kind;
    cost->amount = cost->weight = weight;
    cost->needs_draw = weight;
    cost->is_passed_over = cost->is_optional = false;
    cost->start = now;
    cost->deep_since = space->script.walk.reads = 0;
    cost->switches = bpf_get_current_task_btf()->nivcsw;
}

// Tells whether a draw could be lost.
INLINE bool is_over_budget(struct workspace *space)
{
    struct account *account = own_account();
    return space->cost.stratum.left || (account && account->level);
}

// Returns how long the copy took.
VERIFIED_ONCE u64 end_copy(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    struct account *account = own_account();
    if (!space || !account)
        return 0;
    struct copy_cost *cost = &space->cost;
    u64 now = bpf_ktime_get_ns();
    if (cost->is_passed_over && !cost->is_optional)
        count_one(cost->kind == OF_HIT ? UNSAMPLED_HITS : PASSED_OVER);
    // A probe in user code can be preempted, and the time is then another task's.
    if (cost->switches != bpf_get_current_task_btf()->nivcsw)
        return now - cost->start;
    add_to(PROGRAM_NS, now - cost->start);
    // The waits that were under way at the start have no weight. They come once, and would thin all that
    // follow.
    if (cost->deep_since && cost->weight)
        pay(account, now - cost->deep_since);
    return now - cost->start;
}
