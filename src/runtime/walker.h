// What a walker is given. A walker copies the frames that one language's interpreter keeps on the heap.
//
// Each is compiled twice: as BPF, for the running thread at the instant of a sample, and for the host, for a
// thread that is not running. `capture/bpf/c/scripts.h` and `sys/walker.c` define the functions below.
//
// The `walker.h` in a folder NAME defines these two:
//
//     int walk_NAME(u32 context) adds the running thread's entries.
//     u64 NAME_entry_fingerprint(u32 context, const struct entry *) returns what the walk would put in that
//     entry now, which differs if its function is gone.
#pragma once
#include "../arch/abi.h"

#define MAX_STACK_BYTES (8ull << 20)
#define LAYOUT_WORDS 6
#define CHUNK_WORDS 64
// `functions.rs` reads no more of a name than this.
#define MAX_NAME_BYTES 4096
// Hashing this much takes about as long as one small read.
#define TEXT_BYTES_A_READ 64

// An entry is one thing that an interpreter keeps. Its kind says what the other fields mean.
struct entry {
    u32 kind, size;
    u64 place, code, fingerprint, link, more;
};

// The first entry of every copy has this kind.
#define COPIED 0

// What a walk has found out about a function or a file, which its other frames need not read again.
struct memo {
    struct entry entry;
    u64 more;
};
#define MEMO_BITS 5

// A chain of calls may have only 8 frames and 512 bytes of stack, so a walker works here.
struct walk {
    struct entry next;
    // Whatever the walker has to know of this process.
    u64 layout[LAYOUT_WORDS];
    // The thread's native stack is in use between these.
    u64 stack_from, stack_to;
    // An interpreter may keep its instruction in this register.
    u64 instruction_register;
    u64 own[35], native_words[CHUNK_WORDS + 8], script_words[CHUNK_WORDS + 8], object_words[20];
    u64 text_words[MAX_NAME_BYTES / 8 + 1];
    // The complement of the address that each memo is about, so that zero is none.
    u64 memo_keys[1 << MEMO_BITS];
    struct memo memos[1 << MEMO_BITS];
    // About how many reads of the target's memory the copy has taken.
    u64 reads;
    // The array of the interpreter's own frames, if it may lie in the native stack. No unwinder needs it.
    u64 array_from, array_to;
};

// What a walker may keep for a thread. Another thread may overwrite it at any time.
struct thread_cache {
    u64 value, check, list_check;
    u32 misses, next_search;
};
#define THREAD_CACHE_BITS 13

// These two may return null.
INLINE struct walk *walk_of(u32 context);
INLINE struct thread_cache *thread_cache(u32 slot);
INLINE u64 thread_pointer(void);
INLINE u32 thread_id(void);
// Returns the highest of the thread's registers that is in this range, or else `low`. If they are unknown,
// that is `high`.
VERIFIED_ONCE u64 highest_register(u32 context, u64 low, u64 high);
// Delivers the walk's `next`.
VERIFIED_ONCE int add_entry(u32 context);
// Every step of a loop asks this first, and says about how many reads it is going to take. Once the answer is
// yes, the walk's entries are of no use.
VERIFIED_ONCE int must_stop(u32 context, u32 reads);

INLINE void *layout_in(struct walk *walk)
{
    return walk->layout;
}

// Returns zero if the word cannot be read.
INLINE u64 user_word(u64 address)
{
    u64 word;
    bpf_probe_read_user(&word, sizeof(word), address);
    return word;
}

INLINE u32 user_u32(u64 address)
{
    u32 half;
    bpf_probe_read_user(&half, sizeof(half), address);
    return half;
}

INLINE bool is_pointer(u64 word)
{
    return untagged(word) >= 16 * PAGE && untagged(word) < 1ull << ADDRESS_BITS && word % 8 == 0;
}

// Raises `highest` to the word, unless that is beyond `high`. A branch for each word would take long to
// verify.
INLINE u64 raised_to(u64 highest, u64 word, u64 high)
{
    u64 is_between = (long long)((highest - word) & ~(high - word) & ~word) >> 63;
    OPAQUE(is_between);
    return highest ^ ((highest ^ word) & is_between);
}

INLINE u64 mix(u64 hash, u64 word)
{
    return (hash ^ word ^ hash >> 32) * 0x9e3779b97f4a7c15ull;
}

INLINE u64 memo_slot(u64 object)
{
    u64 slot = mix(0, object) >> (64 - MEMO_BITS);
    OPAQUE(slot);
    return slot & ((1 << MEMO_BITS) - 1);
}

// Returns null unless this walk has a memo about the object.
INLINE struct memo *recall(struct walk *walk, u64 object)
{
    u64 slot = memo_slot(object);
    struct memo *known = walk->memo_keys[slot] == ~object ? &walk->memos[slot] : NULL;
    OPAQUE(known);
    return known;
}

// Returns a memo to fill in, for an object that took this many reads.
INLINE struct memo *remember(struct walk *walk, u64 object, u32 reads)
{
    u64 slot = memo_slot(object);
    walk->memo_keys[slot] = ~object;
    walk->reads += reads;
    return &walk->memos[slot];
}

// A frame keeps its function alive and in place, but only for as long as the thread stands still.
INLINE void forget_memos(struct walk *walk)
{
    __builtin_memset(walk->memo_keys, 0, sizeof(walk->memo_keys));
}

// One round passes on a change in a word's last byte to only two bytes, where the next word of a similar name
// could undo it.
INLINE u64 mix_text(u64 hash, u64 word)
{
    return mix(mix(hash, word), 0);
}

// Hashes a whole text, in one read. Its length is in bytes.
VERIFIED_ONCE u64 text_fingerprint(u32 context, u64 text, u64 length)
{
    struct walk *walk = walk_of(context);
    u64 hash = mix(0, length), taken = smaller(length, MAX_NAME_BYTES);
    OPAQUE(taken);
    if (!walk || taken > MAX_NAME_BYTES)
        return 0;
    walk->text_words[taken / 8] = 0;
    bpf_probe_read_user(walk->text_words, taken, text);
    walk->reads += taken / TEXT_BYTES_A_READ;
#pragma nounroll
    for (u32 index = 0; index < MAX_NAME_BYTES / 8 && 8 * index < taken; index++)
        hash = mix_text(hash, walk->text_words[index]);
    return hash;
}

INLINE void add_mark(u32 context, struct walk *walk, u32 kind)
{
    walk->next = (struct entry){.kind = kind};
    add_entry(context);
}

// Defines a function that takes up to 2,304 steps, until one returns zero. It returns the last step's result.
// Two short loops are verified much sooner than one long one.
#define REPEAT(name, step)                                                                                   \
    VERIFIED_ONCE u64 name##_block(u32 context, u64 at)                                                      \
    {                                                                                                        \
        _Pragma("nounroll") for (u32 count = 0; count < 48 && at; count++) at = step(context, at);           \
        return at;                                                                                           \
    }                                                                                                        \
    INLINE u64 name(u32 context, u64 at)                                                                     \
    {                                                                                                        \
        _Pragma("nounroll") for (u32 count = 0; count < 48 && at; count++) at = name##_block(context, at);   \
        return at;                                                                                           \
    }
