// LuaJIT's frames. Which slot is the top one depends on registers that only unwinding can restore,
// so every slot that holds a function is copied, and the profiler picks among them.
#pragma once
#include "../walker.h"

#define TYPE_THREAD 6
#define TYPE_PROTOTYPE 7
#define TYPE_FUNCTION 8
#define FUNCTION_TAG 0x1fff7
#define POINTER_BITS ((1ull << 47) - 1)
#define PROTOTYPE_WORDS 13
// These offsets are in the state that all coroutines share.
#define VM_STATE 184
#define MAIN_THREAD 192

#define NATIVE_CHUNKS 512
#define FIRST_CONSTANTS 16
#define ID_IN_STRING 12
#define MAX_HASHED_LENGTH 12
#define LUA_CHUNKS 256
// A stack of this size is copied whole sooner than its top is found.
#define FEW_SLOTS 256
#define SLOTS_ABOVE_BASE 16

// `walk.rs` says what the fields of each kind mean.
enum { LUA_STATE = 'L' << 8, LUA_MACHINE, LUA_FUNCTION, LUA_C_FUNCTION };

struct lua_layout {
    // Where the shared state has the running coroutine, and then a trace's base.
    u64 current_thread;
};

#define MAX_STATES 16
struct lua_walk {
    u64 count, states[MAX_STATES], c_frames[MAX_STATES];
};
_Static_assert(sizeof(struct lua_walk) <= sizeof((struct walk){}.own), "the walk has room");
#define LUA_WALK(walk) ((struct lua_walk *)(walk)->own)

struct lua_state {
    u64 next;
    u8 marked, type, padding[6];
    u64 shared, list, base, top, last_slot, stack, upvalues, environment, c_frame;
};

struct lua_function {
    u64 next;
    u8 marked, type, builtin, padding[5];
    u64 environment, list, bytecode, native;
};

// A string's hash skips parts of a long one. Such a string is told by its id, which is new each time that it
// is made. This leaves the string's id, hash, length and first characters in `fields`.
INLINE u64 lua_string_fingerprint(u32 *fields, u64 string)
{
    bpf_probe_read_user(fields, 16, string + ID_IN_STRING);
    u64 is_long = (long long)(MAX_HASHED_LENGTH - (u64)fields[2]) >> 63;
    OPAQUE(is_long);
    return (u64)fields[2] << 32 | (fields[1] ^ (fields[0] & is_long));
}

VERIFIED_ONCE u64 prototype_fingerprint(u32 context, u64 bytecode)
{
    u64 prototype = bytecode - 8 * PROTOTYPE_WORDS;
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    u64 *words = walk->object_words;
    if (bpf_probe_read_user(words, 8 * PROTOTYPE_WORDS, prototype) || (u8)(words[1] >> 8) != TYPE_PROTOTYPE)
        return 0;
    walk->next.size = words[1] >> 32;
    u64 hash = mix(mix(mix(0, words[1] >> 32), words[4]), words[6]);
    u32 *chunk = (u32 *)(words + FIRST_CONSTANTS);
    hash = mix(mix(mix(hash, words[8]), words[9]), words[12]);
    hash = mix(hash, lua_string_fingerprint(chunk, words[8]));
    // Two chunks from one template differ in little but their strings. The bytecode changes as it is
    // compiled.
    u64 constants = words[4], count = smaller((u32)words[6], FIRST_CONSTANTS);
    OPAQUE(count);
    if (count > FIRST_CONSTANTS || bpf_probe_read_user(words, 8 * count, constants - 8 * count))
        return 0;
#pragma nounroll
    for (u32 index = 0; index < FIRST_CONSTANTS && index < count; index++) {
        hash = mix(hash, words[index]);
        // The strings of generated code come and go with it, so their addresses do not tell them apart.
        // Code from a file is spared the cost.
        if ((u8)chunk[3] != '@')
            hash = mix(hash, lua_string_fingerprint(chunk + 4, words[index]));
    }
    return hash;
}

// `index` is that of the function among the words that were read from `first` on.
VERIFIED_ONCE int copy_slot(u32 context, u64 first, u32 index)
{
    struct walk *walk = walk_of(context);
    struct lua_function function;
    if (!walk || must_stop(context, 1))
        return 0;
    u64 *words = &walk->script_words[(index - 1) & (CHUNK_WORDS - 1)];
    struct memo *known = recall(walk, words[1] & POINTER_BITS);
    if (known) {
        walk->next = known->entry;
    } else {
        if (bpf_probe_read_user(&function, sizeof(function), words[1] & POINTER_BITS) ||
            function.type != TYPE_FUNCTION)
            return 0;
        walk->next =
            (struct entry){.kind = LUA_C_FUNCTION, .size = function.native, .code = function.bytecode};
        if (!function.builtin) {
            walk->next.kind = LUA_FUNCTION;
            walk->next.fingerprint = prototype_fingerprint(context, function.bytecode);
        }
        remember(walk, words[1] & POINTER_BITS, function.builtin ? 1 : 4)->entry = walk->next;
    }
    walk->next.place = first + 8 * index + 16;
    walk->next.link = words[2];
    walk->next.more = words[0];
    return add_entry(context);
}

// Reads the slots with the word before them, and the one after.
VERIFIED_ONCE int copy_slots(u32 context, u64 from, u64 to)
{
    struct walk *walk = walk_of(context);
    u64 count = (to - from) / 8;
    if (count > CHUNK_WORDS)
        count = CHUNK_WORDS;
    OPAQUE(count);
    if (!walk || must_stop(context, 2) || count > CHUNK_WORDS ||
        bpf_probe_read_user(walk->script_words, 8 * count + 16, from - 8))
        return 0;
#pragma nounroll
    for (u32 index = 1; index <= CHUNK_WORDS && index <= count; index++)
        if (walk->script_words[index] >> 47 == FUNCTION_TAG)
            copy_slot(context, from - 8, index);
    return 0;
}

// The top frame's base has been stored, or is in a register, or in one that a callee has saved. So the slots
// above the highest of those are stale, and there are many after a deep call has returned. Returns a bound
// between `low` and `high`.
VERIFIED_ONCE u64 highest_base(u32 context, u64 c_frame, u64 low, u64 high)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return high;
    u64 bytes = c_frame - walk->stack_from;
    OPAQUE(bytes);
    if (bytes > 8 * CHUNK_WORDS)
        return high;
    __builtin_memset(walk->script_words, 0, 8 * CHUNK_WORDS);
    if (bytes && bpf_probe_read_user(walk->script_words, bytes, walk->stack_from))
        return high;
#pragma nounroll
    for (u32 index = 0; index < CHUNK_WORDS; index++)
        low = raised_to(low, walk->script_words[index], high);
    return highest_register(context, low, high);
}

// `index` is among the coroutines that were found.
VERIFIED_ONCE int copy_lua_state(u32 context, u32 index)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct lua_state *state = (void *)walk->native_words;
    u64 address = LUA_WALK(walk)->states[index & (MAX_STATES - 1)],
        c_frame = LUA_WALK(walk)->c_frames[index & (MAX_STATES - 1)];
    if (bpf_probe_read_user(state, sizeof(*state), address))
        return 0;
    struct lua_layout *layout = layout_in(walk);
    u64 current = state->shared + layout->current_thread, jit_base = user_word(current + 8);
    walk->next = (struct entry){LUA_STATE, 0, c_frame, address, 0, state->base, state->stack};
    add_entry(context);
    if (!index) {
        u32 is_understood = state->shared - user_word(state->shared + MAIN_THREAD) < 256 &&
                            (u8)(user_word(user_word(current) + 8) >> 8) == TYPE_THREAD;
        walk->next = (struct entry){
            LUA_MACHINE, is_understood, state->shared, 0, 0, jit_base, user_word(state->shared + VM_STATE)};
        add_entry(context);
    }
    // Of a very deep stack, only the part around its top is copied.
    u64 top = jit_base > state->stack && jit_base < state->last_slot ? jit_base : state->base;
    u64 from = state->stack + 8, to = state->last_slot, most = LUA_CHUNKS * CHUNK_WORDS * 8;
    if (to - from > 8 * FEW_SLOTS)
        to = smaller(to, highest_base(context, c_frame, raised_to(top, state->base, to), to) +
                             8 * SLOTS_ABOVE_BASE);
    if (top > from + most * 7 / 8)
        from = top - most * 7 / 8;
#pragma nounroll
    for (u32 chunk = 0; chunk < LUA_CHUNKS && from < to; chunk++, from += 8 * CHUNK_WORDS)
        copy_slots(context, from, to);
    return 0;
}

// Notes `address` if it is a coroutine that is running in this very C frame.
VERIFIED_ONCE int consider_c_frame(u32 context, u64 c_frame, u64 address, u64 previous, u64 results)
{
    // Only words that could be a C frame's cost a read.
    bool is_linked = !previous || previous - c_frame < MAX_STACK_BYTES;
    if (!is_linked || !is_pointer(address) || address - c_frame <= MAX_STACK_BYTES || (int)results > 256)
        return 0;
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct lua_state *state = (void *)walk->object_words;
    if (LUA_WALK(walk)->count >= MAX_STATES || bpf_probe_read_user(state, sizeof(*state), address) ||
        state->type != TYPE_THREAD || (state->c_frame & ~3ull) != c_frame || state->last_slot < state->stack)
        return 0;
    u32 index = LUA_WALK(walk)->count++ & (MAX_STATES - 1);
    LUA_WALK(walk)->states[index] = address;
    LUA_WALK(walk)->c_frames[index] = c_frame;
    return 0;
}

VERIFIED_ONCE int search_native_stack(u32 context, u64 from, u64 to)
{
    struct walk *walk = walk_of(context);
    u64 count = (to - from) / 8;
    if (count > CHUNK_WORDS + 4)
        count = CHUNK_WORDS + 4;
    OPAQUE(count);
    if (!walk || must_stop(context, 3) || count > CHUNK_WORDS + 4 ||
        bpf_probe_read_user(walk->native_words, 8 * count, from))
        return 0;
#pragma nounroll
    for (u32 index = 0; index < CHUNK_WORDS && index + LAST_SAVED < count; index += 2) {
        u64 *words = &walk->native_words[index];
        consider_c_frame(context, from + 8 * index, words[SAVED_STATE], words[SAVED_PREVIOUS],
                         words[SAVED_RESULTS]);
    }
    return 0;
}

// A running coroutine and its C frame point to each other, which finds it without any symbol.
INLINE int walk_lua(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    LUA_WALK(walk)->count = 0;
    u64 from = (walk->stack_from + 15) & ~15ull, to = walk->stack_to;
#pragma nounroll
    for (u32 chunk = 0; chunk < NATIVE_CHUNKS && from < to; chunk++, from += 8 * CHUNK_WORDS)
        search_native_stack(context, from, to);
#pragma nounroll
    for (u32 index = 0; index < MAX_STATES && index < LUA_WALK(walk)->count; index++)
        copy_lua_state(context, index);
    return 0;
}

INLINE u64 lua_entry_fingerprint(u32 context, const struct entry *entry)
{
    return prototype_fingerprint(context, entry->code);
}
