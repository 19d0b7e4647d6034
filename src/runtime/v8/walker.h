// V8's frames are on the native stack, each with its frame pointer. Their functions are on a heap that moves,
// so each is followed to its shared information at once, and fingerprinted by numbers that a move does not
// change.
#pragma once
#include "../walker.h"

struct v8_layout {
    u16 shared_type, script_type;
    u8 shared, name, script, flags;
};

// `mod.rs` says what the fields of each kind mean.
enum { V8_FRAME = 'V' << 8, V8_UNFINISHED };

#define V8_TYPE_IN_MAP 12
#define V8_LENGTH_IN_STRING 12
#define V8_SOURCE_WORD 1
#define V8_SCRIPT_ID_WORD 8
#define V8_MAX_FRAME_BITS 20

INLINE u16 v8_type_in(u64 map)
{
    return user_u32(map - 1 + V8_TYPE_IN_MAP);
}

// Each thread has a heap, and ids, of its own. A worker may get the thread pointer of one that has ended.
INLINE u64 v8_thread(void)
{
    return mix(thread_pointer(), (u64)thread_id() << 32);
}

// Returns zero unless this is a function's shared information.
VERIFIED_ONCE u64 v8_fingerprint(u32 context, u64 shared, u64 thread)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct v8_layout *layout = layout_in(walk);
    u64 *words = walk->object_words, *script = words + 8;
    if (bpf_probe_read_user(words, 64, shared - 1) || v8_type_in(words[0]) != layout->shared_type)
        return 0;
    bpf_probe_read_user(script, 72, words[layout->script / 8 & 7] - 1);
    if (v8_type_in(script[0]) != layout->script_type)
        return mix(mix(thread, shared), words[layout->name / 8 & 7]);
    // The function's number within its script follows its flags.
    u64 hash = mix(mix(thread, script[V8_SCRIPT_ID_WORD]), words[layout->flags / 8 & 7] >> 32);
    return mix(hash, user_u32(script[V8_SOURCE_WORD] - 1 + V8_LENGTH_IN_STRING));
}

VERIFIED_ONCE int copy_v8_frame(u32 context, u64 frame, u64 function)
{
    struct walk *walk = walk_of(context);
    if (!walk || must_stop(context, 1))
        return 0;
    struct v8_layout *layout = layout_in(walk);
    struct memo *known = recall(walk, function);
    if (!known) {
        u64 shared = user_word(function - 1 + layout->shared), thread = v8_thread();
        u64 fingerprint = v8_fingerprint(context, shared, thread);
        known = remember(walk, function, 6);
        known->entry = (struct entry){V8_FRAME, 0, 0, shared, fingerprint, 0, thread};
    }
    walk->next = known->entry;
    walk->next.place = frame;
    return walk->next.fingerprint ? add_entry(context) : 0;
}

// C code may keep no frame pointer, so no chain is followed. This takes whatever looks like a frame: a
// function, a context, and a pointer up the stack. The profiler knows which of those are in use. It returns
// where to go on.
VERIFIED_ONCE u64 search_v8_chunk(u32 context, u64 from)
{
    struct walk *walk = walk_of(context);
    if (!walk || from >= walk->stack_to || must_stop(context, 3))
        return 0;
    u64 *words = walk->native_words, length = smaller(walk->stack_to - from, 8 * (CHUNK_WORDS + 2));
    OPAQUE(length);
    if (length > 8 * (CHUNK_WORDS + 2) || bpf_probe_read_user(words, length, from))
        return from + 8 * CHUNK_WORDS;
#pragma nounroll
    for (u32 index = 0; index < CHUNK_WORDS; index++) {
        u64 frame = from + 8 * index + 16, link = words[index + 2];
        // One branch for each word is much sooner verified than three.
        u64 misfit =
            (~(words[index] & words[index + 1]) & 1) | (link & 7) | (link - frame) >> V8_MAX_FRAME_BITS;
        OPAQUE(misfit);
        if (!misfit)
            copy_v8_frame(context, frame, words[index]);
    }
    return from + 8 * CHUNK_WORDS;
}

REPEAT(search_v8_stack, search_v8_chunk)

VERIFIED_ONCE int walk_v8(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    if (search_v8_stack(context, walk->stack_from))
        add_mark(context, walk, V8_UNFINISHED);
    return 0;
}

INLINE u64 v8_entry_fingerprint(u32 context, const struct entry *entry)
{
    return v8_fingerprint(context, entry->code, entry->more);
}
