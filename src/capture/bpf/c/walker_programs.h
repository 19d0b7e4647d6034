// Each walker as a program of its own, which has its own stack and is loaded when its language is met.
//
// A tail call never comes back, so it is made from a function that does nothing else. The walker then returns
// to that function's caller. `walkers.rs` is the other side, and `docs/reference/kernels.md` has the hazards.
#pragma once
#include "scripts.h"

// The loader makes one of these for each kind of program, since a tail call cannot change the kind.
MAP(walkers, BPF_MAP_TYPE_PROG_ARRAY, u32, u32, WALKERS);

// Gives the turn to the process's first walker from number `first` on. Returns its number, or WALKERS.
VERIFIED_ONCE u32 choose_walker(u32 context, u32 first)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return WALKERS;
    u32 pid = space->record.pid;
    struct walker_plan *plan = bpf_map_lookup_elem(&runtimes, &pid);
    return space->script.walker = plan ? begin_walker(&space->script.walk, plan, first) : WALKERS;
}

// A tail call passes on only the kernel's context, whose address no other unfinished run has. A variable for
// each CPU would not do, since a uprobe can be preempted. Returns zero if no workspace is that caller's.
VERIFIED_ONCE u32 workspace_of_caller(u64 caller)
{
    u32 first = workspace_for(0);
#pragma nounroll
    for (u32 place = 0; place < PROGRAM_KINDS + SPARES_TRIED; place++) {
        u32 context = place < PROGRAM_KINDS ? first + place : spare_workspace(place - PROGRAM_KINDS);
        struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
        if (space && space->script.caller == caller)
            return context;
    }
    return 0;
}

// `KERNEL` turns the pointer into a number for the verifier. The tail call goes to the process's next walker,
// if it has one, and also keeps the kernel from giving this program one stack for each CPU.
#define PROGRAM_OF(name)                                                                                     \
    SEC("raw_tp/walker") int name##_walker(void *program_context)                                            \
    {                                                                                                        \
        u32 context = workspace_of_caller((u64)KERNEL(program_context));                                     \
        if (!context)                                                                                        \
            return 0;                                                                                        \
        walk_##name(context);                                                                                \
        bpf_tail_call(program_context, &walkers, choose_walker(context, name##_number + 1));                 \
        return 0;                                                                                            \
    }
EACH_WALKER(PROGRAM_OF)

// The kernel wants this to return an int. Nothing may use that, since older verifiers take it to be zero
// whatever a walker returns. `number` must be unknown to the verifier, or the kernel would patch the call's
// code whenever the array changes.
static __attribute__((noinline, used)) int call_walker(void *program_context, u32 number)
{
    bpf_tail_call(program_context, &walkers, number);
    return 0;
}

// Attached to nothing: the kernel loads it only if it allows a tail call in a function.
SEC("raw_tp/unattached") int try_tail_call(void *program_context)
{
    call_walker(program_context, bpf_get_prandom_u32());
    return 0;
}

// Where the kernel refuses that, all walkers are linked into their caller.
VERIFIED_ONCE int call_linked_walkers(u32 context)
{
    struct workspace *space = bpf_map_lookup_elem(&workspaces, &context);
    if (!space)
        return 0;
#define TAKE_TURN(name)                                                                                      \
    if (space->script.walker == name##_number) {                                                             \
        walk_##name(context);                                                                                \
        choose_walker(context, name##_number + 1);                                                           \
    }
    EACH_WALKER(TAKE_TURN)
    return 0;
}

// Runs the walker whose turn it is, and those after it. The loader empties one of the two functions.
INLINE void run_walkers(void *program_context, u32 context, struct script_copy *copy)
{
    copy->caller = (u64)program_context;
    call_walker(program_context, copy->walker);
    call_linked_walkers(context);
    copy->caller = 0;
}
