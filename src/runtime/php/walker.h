// PHP's frames: one list. A function may die with its request, so an entry has what names it, and not the
// function.
#pragma once
#include "../walker.h"

struct php_layout {
    // The address of the top frame's address.
    u64 top_frame;
    // The first and the last line follow the file.
    u64 file;
};

// `mod.rs` says what the fields of each kind mean.
enum { PHP_FRAME = 'H' << 8, PHP_CALL, PHP_UNFINISHED, PHP_DELEGATION };

#define PHP_INTERNAL 1
#define PHP_IS_OBJECT 8
#define PHP_CALLED_FROM_C (1 << 17)
#define PHP_LINE_IN_OPLINE 24
#define PHP_NAME_IN_CLASS 8
#define PHP_IS_AT_TOP(walk) (walk)->own[0]

INLINE u64 php_text_fingerprint(u32 context, u64 string)
{
    return string ? text_fingerprint(context, string + 24, user_word(string + 16)) : 0;
}

// This is for a text that many functions have in common.
INLINE u64 php_shared_fingerprint(u32 context, struct walk *walk, u64 string)
{
    struct memo *known = recall(walk, string);
    if (!known) {
        known = remember(walk, string, 2);
        known->more = php_text_fingerprint(context, string);
    }
    return known->more;
}

VERIFIED_ONCE u64 php_fingerprint(u32 context, u64 name, u64 file, u64 class, u64 line)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    u64 hash =
        mix(mix(line, php_text_fingerprint(context, name)), php_shared_fingerprint(context, walk, file));
    return mix(hash, php_shared_fingerprint(context, walk, class));
}

// Returns zero unless the instruction is within the function's lines.
INLINE u32 php_line(u64 opline, u64 lines)
{
    u32 line = user_u32(opline + PHP_LINE_IN_OPLINE);
    return line >= (u32)lines && line <= lines >> 32 ? line : 0;
}

// Returns null if it cannot be read. The memo has the function's lines, and as its entry's place whether it
// is internal.
INLINE struct memo *read_php_function(u32 context, struct walk *walk, u64 address)
{
    struct php_layout *layout = layout_in(walk);
    u64 *function = walk->object_words, *source = function + 3;
    if (!address || bpf_probe_read_user(function, 24, address))
        return NULL;
    bool is_internal = (u8)function[0] == PHP_INTERNAL;
    u64 name = function[1], class = name && function[2] ? user_word(function[2] + PHP_NAME_IN_CLASS) : 0;
    source[0] = source[1] = 0;
    if (!is_internal)
        bpf_probe_read_user(source, 16, address + layout->file);
    u64 fingerprint = php_fingerprint(context, name, source[0], class, (u32)source[1]);
    struct memo *known = remember(walk, address, 5);
    *known =
        (struct memo){{PHP_FRAME, source[1], is_internal, name, fingerprint, source[0], class}, source[1]};
    return known;
}

// Returns the next frame.
VERIFIED_ONCE u64 copy_php_frame(u32 context, u64 frame)
{
    struct walk *walk = walk_of(context);
    if (!walk || must_stop(context, 3))
        return 0;
    u64 *words = walk->script_words;
    if (bpf_probe_read_user(words, 56, frame))
        return add_mark(context, walk, PHP_UNFINISHED), 0;
    u64 opline = words[0], flags = words[5], previous = words[6];
    // One frame without a function stands for all the generators that are in a `yield from`.
    if (!words[3] && (u8)flags == PHP_IS_OBJECT)
        return add_mark(context, walk, PHP_DELEGATION), previous;
    struct memo *function = words[3] ? recall(walk, words[3]) : NULL;
    if (!function && !(function = read_php_function(context, walk, words[3])))
        return previous;
    bool is_internal = function->entry.place;
    // A fiber has a native stack of its own, and this nameless function at the bottom of its frames.
    if (is_internal && !function->entry.code)
        return 0;
    u32 line = 0;
    if (!is_internal) {
        // The running frame's instruction is stored only before a call.
        line = PHP_IS_AT_TOP(walk) ? php_line(walk->instruction_register, function->more) : 0;
        line = line ? line : php_line(opline, function->more);
    }
    PHP_IS_AT_TOP(walk) = false;
    walk->next = function->entry;
    walk->next.place = line;
    add_entry(context);
    if (is_internal)
        return previous;
    walk->next = (struct entry){.kind = PHP_CALL, .size = flags & PHP_CALLED_FROM_C, .place = frame};
    add_entry(context);
    return previous;
}

REPEAT(copy_php_frames, copy_php_frame)

VERIFIED_ONCE int walk_php(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct php_layout *layout = layout_in(walk);
    u64 frame = user_word(layout->top_frame);
    PHP_IS_AT_TOP(walk) = true;
    if (copy_php_frames(context, frame))
        add_mark(context, walk, PHP_UNFINISHED);
    return 0;
}

INLINE u64 php_entry_fingerprint(u32 context, const struct entry *entry)
{
    return php_fingerprint(context, entry->code, entry->link, entry->more, entry->size);
}
