// Which walkers a process needs, and what each has to know of it.
#pragma once
#include "walkers.h"

#define NUMBER_OF(name) name##_number,
enum { EACH_WALKER(NUMBER_OF) WALKERS };

// A layout's first word is zero if the process lacks that interpreter.
struct walker_plan {
    u64 layouts[WALKERS][LAYOUT_WORDS];
};

// Readies the walk for the first of the plan's walkers from number `first` on. Returns that walker's number,
// or WALKERS if there is none.
INLINE u32 begin_walker(struct walk *walk, const struct walker_plan *plan, u32 first)
{
#pragma nounroll
    for (u32 number = 0; number < WALKERS; number++) {
        if (number >= first && plan->layouts[number][0]) {
            __builtin_memcpy(walk->layout, plan->layouts[number], sizeof(walk->layout));
            forget_memos(walk);
            return number;
        }
    }
    return WALKERS;
}

// Comes before the first walker. The thread's native stack is in use between `from` and `to`.
INLINE void begin_walk(u32 context, struct walk *walk, u64 from, u64 to)
{
    walk->stack_from = from;
    walk->stack_to = to;
    walk->array_to = 0;
    add_mark(context, walk, COPIED);
}
