// Calls to an allocator. One that it makes itself, to its own functions or to mmap, does not count.
#pragma once
#include "fields.h"
#include "pacing.h"

enum { SIZE_SLOT, COUNT_SLOT, OLD_BLOCK_SLOT, RESULT_POINTER_SLOT };
enum { RESULT_SLOT };

// An exception can end a call without a return, and then its return address does not last. A last jump
// to another allocator leaves the stack pointer as it was.
INLINE bool is_allocating(struct call *call, struct hit *hit)
{
    bool is_inside =
        hit->sp < call->allocator_sp || (hit->sp == call->allocator_sp && hit->handler != call->allocator);
    return is_inside && user_word(call->allocator_sp) == call->allocator_return;
}

INLINE int allocating(struct hit *hit, struct handler *handler)
{
    struct call *call = task_storage(&calls, current_task(), NULL, STORAGE_CREATE);
    if (!call) {
        count_lost(LOST_HITS, 1);
        return SEND_NOTHING;
    }
    if (is_allocating(call, hit))
        return SEND_NOTHING;
    hit->weight = paced(hit->values[SIZE_SLOT] * hit->values[COUNT_SLOT]);
    bool is_reported = hit->weight || (settings.tracks_frees && hit->values[OLD_BLOCK_SLOT]) ||
                       handler->action == MAP_MEMORY;
    if (handler->action == ALLOCATE) {
        call->allocator_sp = hit->sp;
        call->allocator = hit->handler;
        call->allocator_return = user_word(hit->sp);
        call->result_pointer = hit->values[RESULT_POINTER_SLOT];
        call->is_reported = is_reported;
    }
    return hit->weight ? SEND_STACK : is_reported ? SEND_FIELDS : SEND_NOTHING;
}

INLINE int allocated(struct hit *hit)
{
    struct call *call = task_storage(&calls, current_task(), NULL, 0);
    if (!call || call->allocator_sp != hit->sp)
        return SEND_NOTHING;
    call->allocator_sp = 0;
    hit->weight = 0;
    if (call->result_pointer)
        hit->values[RESULT_SLOT] = (u32)hit->values[RESULT_SLOT] ? 0 : user_word(call->result_pointer);
    return call->is_reported ? SEND_FIELDS : SEND_NOTHING;
}
