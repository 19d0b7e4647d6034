// CPython's frames: a list for each thread.
#pragma once
#include "../threads.h"

struct python_layout {
    // The address of the first interpreter's address; zero if there is no Python.
    u64 interpreters;
    u16 next_interpreter, first_thread, next_thread, thread_id, top_frame;
    u16 previous, code, instruction, owner, name;
    // Until 3.12, the top frame is found through a record on the C stack.
    u8 has_c_frames, c_frame_top, c_frame_previous;
    // In 3.11, the owner is a flag on the outermost frame of each call to the interpreter.
    u8 has_entry_flags;
    // Until 3.10, each frame is a call to the interpreter.
    u8 has_heap_frames;
    // The characters of a string of ASCII start here.
    u8 ascii;
    u16 file;
    // These words of a code object never change.
    u32 constant_words;
    // From 3.12 on, code has a serial number, and a string has a shorter header.
    u8 has_serial;
    // Without the global lock, every object's header is longer by this much.
    u8 more_header;
    u8 unused[6];
};

_Static_assert(sizeof(struct python_layout) <= sizeof((struct walk){}.layout), "it fits");

// `mod.rs` says what the fields of each kind mean.
enum { PYTHON_FRAME = 'P' << 8, PYTHON_CALL };

#define OWNED_BY_INTERPRETER 3
#define OWNED_BY_GENERATOR 1
#define FRAME_WORDS 14
#define CODE_WORDS 20
#define STRING_LENGTH 16
#define STRING_IS_COMPACT (1 << 5)
#define STRING_IS_ASCII (1 << 6)
#define NOT_HASHED -1ull
#define GAVE_UP 1
#define MAX_TRUSTED_MISSES 1024
#define C_FRAME(walk) (walk)->own[0]

// Returns zero unless this is the state of the running thread, and has a frame.
INLINE u64 top_of(struct python_layout *layout, u64 state)
{
    if (!state || !is_running_thread(user_word(state + layout->thread_id)))
        return 0;
    u64 top = user_word(state + layout->top_frame);
    return top && (!layout->has_c_frames || user_word(top + layout->c_frame_top)) ? top : 0;
}

// Looks at some of a list. Returns the state with its lowest bit set, or else where to go on.
VERIFIED_ONCE u64 search_threads(u32 context, u64 state)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct python_layout *layout = layout_in(walk);
#pragma nounroll
    for (u32 count = 0; count < 32 && state; count++) {
        walk->reads += 2;
        if (is_running_thread(user_word(state + layout->thread_id)))
            return state | 1;
        state = user_word(state + layout->next_thread);
    }
    return state;
}

VERIFIED_ONCE u64 search_interpreter(u32 context, u64 state)
{
#pragma nounroll
    for (u32 count = 0; count < 256 && state && !(state & 1) && !must_stop(context, 0); count++)
        state = search_threads(context, state);
    return state & 1 ? state - 1 : state ? GAVE_UP : 0;
}

// A new state goes to the head of the list. Its address may be that of one that has just ended, so the
// neighbour and the thread count too.
INLINE u64 list_check(struct python_layout *layout, u64 head)
{
    return mix(mix(head, user_word(head + layout->next_thread)), user_word(head + layout->thread_id));
}

// A thread without frames would search the whole list each time. While the list looks the same, it searches
// again only when its misses have doubled. Trusting a single miss would be wrong: a new thread claims its
// state a moment after it starts.
INLINE bool is_miss_trusted(struct thread_cache *last, u64 list)
{
    if (last->list_check != list)
        last->misses = last->next_search = 0;
    last->list_check = list;
    return ++last->misses < last->next_search;
}

VERIFIED_ONCE u64 find_python_top(u32 context, u64 interpreter)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct python_layout *layout = layout_in(walk);
    u64 key = mix(0, interpreter << 24 ^ thread_id());
    // The check is of both the key and the state, so a torn entry fails it.
    struct thread_cache *last = thread_cache(key >> (64 - THREAD_CACHE_BITS));
    if (!last)
        return 0;
    u64 state = last->value;
    if (last->check != mix(key, state))
        *last = (struct thread_cache){.value = state = 0, .check = mix(key, 0)};
    u64 top = top_of(layout, state);
    if (top)
        return top;
    u64 head = user_word(interpreter + layout->first_thread);
    if (is_miss_trusted(last, mix(key, list_check(layout, head))))
        return 0;
    state = search_interpreter(context, head);
    if (state == GAVE_UP)
        return GAVE_UP;
    last->value = state;
    last->check = mix(key, state);
    last->next_search = last->misses + smaller(last->misses, MAX_TRUSTED_MISSES);
    return top_of(layout, state);
}

// A serial number tells code from all others but those of a forked process, so beside one, the hash that
// Python has made of a string will do. Without the global lock, code's strings are interned, and so always
// have that.
INLINE u64 string_fingerprint(u32 context, struct walk *walk, u64 string)
{
    struct python_layout *layout = layout_in(walk);
    u64 *words = walk->object_words;
    bpf_probe_read_user(words, 24, string + STRING_LENGTH + layout->more_header);
    if (layout->has_serial && (words[1] != NOT_HASHED || layout->more_header))
        return words[1];
    u64 text = string + layout->ascii;
    if (~words[2] & (STRING_IS_COMPACT | STRING_IS_ASCII))
        text += layout->has_serial ? 16 : 24;
    if (!(words[2] & STRING_IS_COMPACT))
        text = user_word(text);
    return text_fingerprint(context, text, words[0] * (words[2] >> 2 & 7));
}

// Hashes the parts of a code object that never change. Its address alone may be another's later.
VERIFIED_ONCE u64 code_fingerprint(u32 context, u64 code)
{
    struct walk *walk = walk_of(context);
    if (!walk || bpf_probe_read_user(walk->object_words, 8 * CODE_WORDS, code))
        return 0;
    struct python_layout *layout = layout_in(walk);
    u64 *words = walk->object_words, hash = 0;
#pragma unroll
    for (u32 index = 1; index < CODE_WORDS; index++) {
        // A branch for each word would take long to verify.
        u64 mask = -(u64)(layout->constant_words >> index & 1);
        OPAQUE(mask);
        hash = mix(hash, words[index] & mask);
    }
    // The compiler would otherwise keep each word on the stack until after the calls below.
    OPAQUE(hash);
    // Both are among the last 16 of the words.
    u64 *last = words + CODE_WORDS - 16;
    u64 file = last[(layout->file / 8 + 16 - CODE_WORDS) & 15];
    u64 name = last[(layout->name / 8 + 16 - CODE_WORDS) & 15];
    hash = mix_text(hash, string_fingerprint(context, walk, file));
    return mix_text(hash, string_fingerprint(context, walk, name));
}

// Returns the next frame.
VERIFIED_ONCE u64 copy_python_frame(u32 context, u64 frame)
{
    struct walk *walk = walk_of(context);
    if (!walk || must_stop(context, 2))
        return 0;
    struct python_layout *layout = layout_in(walk);
    u64 *words = walk->script_words, call = frame;
    u64 length = (layout->owner | 7) + 1;
    if (length > 8 * FRAME_WORDS || bpf_probe_read_user(words, length, frame))
        return 0;
    u8 owner = ((u8 *)words)[layout->owner & 127];
    bool is_a_call =
        layout->has_heap_frames || (layout->has_entry_flags ? owner : owner >= OWNED_BY_INTERPRETER);
    u64 previous = words[layout->previous / 8 & 15], code = words[layout->code / 8 & 15] & ~7ull;
    if (layout->has_heap_frames || layout->has_entry_flags || !is_a_call) {
        struct memo *known = recall(walk, code);
        if (!known) {
            known = remember(walk, code, layout->has_serial ? 4 : 6);
            known->more = code_fingerprint(context, code);
        }
        walk->next =
            (struct entry){PYTHON_FRAME, 0, frame, code, known->more, words[layout->instruction / 8 & 15], 0};
        add_entry(context);
    }
    if (!is_a_call)
        return previous;
    if (layout->has_entry_flags) {
        call = C_FRAME(walk);
        u64 outer = user_word(call + layout->c_frame_previous);
        // The two lists disagree for the few instructions in which a call begins. They also do when throw()
        // passes through a generator, which is linked in without a call, and keeps the flag of its last one.
        if (user_word(outer + layout->c_frame_top) != previous)
            return ((u8 *)words)[(layout->owner + 1) & 127] == OWNED_BY_GENERATOR ? previous : 0;
        C_FRAME(walk) = outer;
    }
    walk->next = (struct entry){.kind = PYTHON_CALL, .place = call, .link = previous};
    add_entry(context);
    return previous;
}

VERIFIED_ONCE u64 copy_python_frames(u32 context, u64 frame)
{
#pragma nounroll
    for (u32 count = 0; count < 48 && frame; count++)
        frame = copy_python_frame(context, frame);
    return frame;
}

// A thread may be running in several interpreters. Returns the next, unless this list is unfinished.
VERIFIED_ONCE u64 copy_interpreter(u32 context, u64 interpreter)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct python_layout *layout = layout_in(walk);
    u64 frame = C_FRAME(walk) = find_python_top(context, interpreter);
    if (frame == GAVE_UP)
        return GAVE_UP;
    if (frame && layout->has_c_frames)
        frame = user_word(frame + layout->c_frame_top);
#pragma nounroll
    for (u32 count = 0; count < 48 && frame; count++)
        frame = copy_python_frames(context, frame);
    bool is_finished = walk->next.kind == COPIED || (walk->next.kind == PYTHON_CALL && !walk->next.link);
    return is_finished ? user_word(interpreter + layout->next_interpreter) : 0;
}

INLINE int walk_python(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct python_layout *layout = layout_in(walk);
    // `copy_interpreter` looks at the last entry, which may be another language's.
    walk->next.kind = COPIED;
    u64 interpreter = user_word(layout->interpreters);
#pragma nounroll
    for (u32 count = 0; count < 64 && interpreter > GAVE_UP && !must_stop(context, 4); count++)
        interpreter = copy_interpreter(context, interpreter);
    if (interpreter) {
        // A frame that fails its checks, so that the sample is counted among the incomplete.
        walk->next = (struct entry){.kind = PYTHON_FRAME};
        add_entry(context);
    }
    return 0;
}

INLINE u64 python_entry_fingerprint(u32 context, const struct entry *entry)
{
    return code_fingerprint(context, entry->code);
}
