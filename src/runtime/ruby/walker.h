// Ruby's frames: an array for each fiber, with the callers at higher addresses.
#pragma once
#include "../threads.h"

struct ruby_layout {
    // In 3.1 this is 16, and a short string has its length among its flags.
    u8 embedded_text;
    u8 frame_size, path, label, first_line;
    // These two are for naming.
    u8 line_entries, line_index, unused;
    struct thread_variable execution_context;
};

// `mod.rs` says what the fields of each kind mean.
enum { RUBY_FRAME = 'R' << 8, RUBY_C_METHOD, RUBY_CALL, RUBY_UNFINISHED };

#define RUBY_MAGIC_MASK 0x7fff0001
#define RUBY_MAGIC_C_METHOD 0x55550001
#define RUBY_MAGIC_DUMMY 0x79990001
#define RUBY_CALLED_FROM_C 0x20
#define RUBY_IS_IN_C 0x80
#define RUBY_TYPE_ARRAY 7
// No object is at or below this, but nil is.
#define RUBY_LAST_CONSTANT 255
// A string with this flag has its text elsewhere, and an array with it has its elements in itself.
#define RUBY_EMBED_FLAG (1 << 13)
#define RUBY_BODY 16
#define RUBY_DEFINITION 16
#define RUBY_ORIGINAL_ID 32

// A path may be an array of the path as it was given and the whole one, which code from a string lacks.
INLINE u64 ruby_text_fingerprint(u32 context, struct walk *walk, struct ruby_layout *layout, u64 object)
{
    u64 *words = walk->native_words;
    bpf_probe_read_user(words, 40, object);
    if ((words[0] & 31) == RUBY_TYPE_ARRAY) {
        if (!(words[0] & RUBY_EMBED_FLAG))
            bpf_probe_read_user(words + 2, 16, words[4]);
        object = words[3] > RUBY_LAST_CONSTANT ? words[3] : words[2];
        bpf_probe_read_user(words, 40, object);
    }
    if (words[0] & RUBY_EMBED_FLAG)
        return text_fingerprint(context, words[3], words[2]);
    return text_fingerprint(context, object + layout->embedded_text,
                            layout->embedded_text == 16 ? words[0] >> 14 & 31 : words[2]);
}

// Compaction moves the strings, but not the body. This leaves the body's words in the walk.
VERIFIED_ONCE u64 ruby_fingerprint(u32 context, u64 body)
{
    struct walk *walk = walk_of(context);
    if (!walk || bpf_probe_read_user(walk->object_words, 128, body))
        return 0;
    struct ruby_layout *layout = layout_in(walk);
    u64 *words = walk->object_words;
    u64 hash = mix(mix(0, words[0]), (u32)words[layout->first_line / 8 & 15]);
    hash = mix(hash, ruby_text_fingerprint(context, walk, layout, words[layout->label / 8 & 15]));
    u64 path = words[layout->path / 8 & 15];
    struct memo *known = recall(walk, path);
    if (!known) {
        known = remember(walk, path, 3);
        known->more = ruby_text_fingerprint(context, walk, layout, path);
    }
    return mix(hash, known->more);
}

// The memo has the address of the first instruction, and as its entry's place their number.
INLINE struct memo *read_ruby_sequence(u32 context, struct walk *walk, u64 sequence)
{
    u64 body = user_word(sequence + RUBY_BODY), fingerprint = ruby_fingerprint(context, body);
    struct memo *known = remember(walk, sequence, 4);
    *known = (struct memo){{RUBY_FRAME, 0, walk->object_words[0] >> 32, body, fingerprint, 0, 0},
                           walk->object_words[1]};
    return known;
}

// Returns the next frame.
VERIFIED_ONCE u64 copy_ruby_frame(u32 context, u64 frame)
{
    struct walk *walk = walk_of(context);
    if (!walk || frame >= walk->array_to || must_stop(context, 3))
        return 0;
    struct ruby_layout *layout = layout_in(walk);
    u64 *words = walk->script_words;
    if (bpf_probe_read_user(words, 40, frame))
        return add_mark(context, walk, RUBY_UNFINISHED), 0;
    u64 instruction = words[0], sequence = words[2], environment = words[4], flags = user_word(environment);
    if ((flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_DUMMY)
        return frame + layout->frame_size;
    if ((flags & RUBY_MAGIC_MASK) == RUBY_MAGIC_C_METHOD) {
        u64 id = user_word(user_word(user_word(environment - 16) + RUBY_DEFINITION) + RUBY_ORIGINAL_ID);
        walk->reads += 3;
        walk->next = (struct entry){.kind = RUBY_C_METHOD, .code = id, .fingerprint = mix(RUBY_C_METHOD, id)};
        add_entry(context);
    } else if (!(flags & RUBY_IS_IN_C) && sequence) {
        struct memo *known = recall(walk, sequence);
        if (!known)
            known = read_ruby_sequence(context, walk, sequence);
        u64 position = (instruction - known->more) / 8;
        walk->next = known->entry;
        walk->next.place = position <= known->entry.place ? position : 0;
        add_entry(context);
    }
    if (flags & RUBY_CALLED_FROM_C)
        add_mark(context, walk, RUBY_CALL);
    return frame + layout->frame_size;
}

REPEAT(copy_ruby_frames, copy_ruby_frame)

VERIFIED_ONCE int walk_ruby(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct ruby_layout *layout = layout_in(walk);
    struct thread_variable *where = &layout->execution_context;
    u64 *words = walk->script_words;
    if (bpf_probe_read_user(words, 24, thread_local_word(where->kind, where->slot, where->offset)))
        return 0;
    // In 3.1 and 3.2, each thread but the main one has this array in its native stack.
    walk->array_from = words[0];
    walk->array_to = words[0] + 8 * words[1];
    if (copy_ruby_frames(context, words[2]))
        add_mark(context, walk, RUBY_UNFINISHED);
    return 0;
}

INLINE u64 ruby_entry_fingerprint(u32 context, const struct entry *entry)
{
    return ruby_fingerprint(context, entry->code);
}
