// Perl's frames: a list of stacks of contexts. Each context has the statement that was running when it was
// entered.
#pragma once
#include "../threads.h"

// In a threaded build, `statement` and `stack` are offsets in the interpreter. In any other, they are
// addresses.
struct perl_layout {
    u64 statement, stack;
    struct thread_variable interpreter;
    u8 stack_kind, context_size, old_statement, return_op, sub, old_depth;
    u8 first_op, glob, flags, depth, line, file;
    u16 next_state;
    // These two are for naming.
    u8 package_names, name_count;
};

// `mod.rs` says what the fields of each kind mean.
enum { PERL_FRAME = 'E' << 8, PERL_CALL, PERL_MAIN, PERL_UNFINISHED, PERL_ANONYMOUS };
enum { PERL_BLOCK = 0, PERL_SUB = 9, PERL_FORMAT, PERL_EVAL };

#define PERL_MAIN_STACK 1
#define PERL_CONTEXTS 8
#define PERL_PREVIOUS_STACK 16
#define PERL_TOP_INDEX 32
#define PERL_IS_TRY_OR_BLOCK 0xc0
#define PERL_IS_FAKE_SUB 0x80
#define PERL_IS_ANONYMOUS 0x80
#define PERL_HAS_OWN_NAME 0x8000
#define PERL_NAME_IN_GLOB 32
#define PERL_PACKAGE_IN_GLOB 40
#define PERL_PACKAGE_IN_SUB 32
#define PERL_OP_KIND 32
#define PERL_KEY_TEXT 8
#define PERL_LAST_BUCKET 24
#define PERL_PIECE_BYTES 128
#define PERL_STATEMENT(walk) (walk)->own[0]
#define PERL_CONTEXT_COUNT(walk) (walk)->own[1]
#define PERL_CONTEXT_ARRAY(walk) (walk)->own[2]

// A name starts with its length and a hash of all of it. A package may be deleted, and its address reused.
INLINE u64 perl_package_fingerprint(struct walk *walk, u64 package)
{
    struct memo *known = recall(walk, package);
    if (known)
        return known->more;
    struct perl_layout *layout = layout_in(walk);
    u64 *words = walk->native_words;
    bpf_probe_read_user(words, 24, package);
    u64 names = layout->package_names ? words[0] + layout->package_names
                                      : words[2] + 8 * (user_word(words[0] + PERL_LAST_BUCKET) + 1);
    bpf_probe_read_user(words, 32, names);
    int count = ((u32 *)words)[layout->name_count / 4 & 7];
    bpf_probe_read_user(words, 8, words[0] + (count < 0 ? 8 : 0));
    if (count)
        bpf_probe_read_user(words, 8, words[0]);
    return remember(walk, package, 4)->more = words[0];
}

VERIFIED_ONCE u64 perl_name_fingerprint(u32 context, u64 name, u64 package)
{
    struct walk *walk = walk_of(context);
    return walk && name ? mix_text(mix_text(0, user_word(name)), perl_package_fingerprint(walk, package)) : 0;
}

// The file is a C string.
VERIFIED_ONCE u64 perl_place_fingerprint(u32 context, u64 file, u64 line)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    u64 *words = walk->text_words, hash = mix(0, line);
#pragma nounroll
    for (u32 piece = 0; piece < MAX_NAME_BYTES / PERL_PIECE_BYTES; piece++, file += PERL_PIECE_BYTES) {
        // The page after the text may not be mapped.
        if (bpf_probe_read_user(words, PERL_PIECE_BYTES, file))
            bpf_probe_read_user(words, -file % PERL_PIECE_BYTES, file);
#pragma nounroll
        for (u32 index = 0; index < PERL_PIECE_BYTES / 8; index++) {
            u64 zeros = (words[index] - 0x0101010101010101ull) & ~words[index] & 0x8080808080808080ull;
            hash = mix_text(hash, words[index] & ((zeros & -zeros) - 1));
            if (zeros)
                return hash;
        }
        walk->reads += 1 + PERL_PIECE_BYTES / TEXT_BYTES_A_READ;
    }
    return hash;
}

INLINE u64 perl_fingerprint(u32 context, u64 name, u64 file, u64 package, u64 line)
{
    return mix(perl_name_fingerprint(context, name, package), perl_place_fingerprint(context, file, line));
}

// Without threads, a statement has a glob whose name is "_<" and the file's.
INLINE u64 perl_file_of(struct perl_layout *layout, u64 statement)
{
    u64 file = user_word(statement + layout->file);
    return layout->interpreter.kind ? file
                                    : user_word(user_word(file) + PERL_NAME_IN_GLOB) + PERL_KEY_TEXT + 2;
}

// `first` is the frame's first statement, or zero for the top level of a file.
VERIFIED_ONCE int add_perl_frame(u32 context, u64 name, u64 package, u64 first)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct perl_layout *layout = layout_in(walk);
    walk->reads += 5;
    u64 file = perl_file_of(layout, first ? first : PERL_STATEMENT(walk));
    u32 first_line = first ? user_u32(first + layout->line) : 1;
    u64 line = user_u32(PERL_STATEMENT(walk) + layout->line);
    u64 fingerprint = perl_fingerprint(context, name, file, package, first_line);
    walk->next = (struct entry){PERL_FRAME, first_line, line, name, fingerprint, file, package};
    return add_entry(context);
}

// In the sub that has just been read, the root of the ops follows the first of them, and the pads follow the
// glob and the file.
VERIFIED_ONCE int add_perl_ops(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct perl_layout *layout = layout_in(walk);
    walk->next = (struct entry){.kind = PERL_ANONYMOUS};
    walk->next.code = walk->object_words[(layout->first_op / 8 + 1) & 15];
    walk->next.link = walk->object_words[(layout->glob / 8 + 2) & 15];
    return add_entry(context);
}

// Returns false unless the sub is running. A new context has the sub of an earlier one for a moment.
INLINE bool add_perl_sub(u32 context, struct walk *walk, struct perl_layout *layout, u64 sub, int old_depth)
{
    struct memo *known = recall(walk, sub);
    if (known) {
        if ((int)known->more <= old_depth)
            return false;
        walk->next = known->entry;
        walk->next.place = user_u32(PERL_STATEMENT(walk) + layout->line);
        return add_entry(context), true;
    }
    u64 *body = walk->object_words;
    if (bpf_probe_read_user(body, 104, user_word(sub)) ||
        (int)((u32 *)body)[layout->depth / 4 & 31] <= old_depth)
        return false;
    u64 name = body[layout->glob / 8 & 15], package = body[PERL_PACKAGE_IN_SUB / 8];
    u64 first = body[layout->first_op / 8 & 15];
    if (!(((u32 *)body)[layout->flags / 4 & 31] & PERL_HAS_OWN_NAME)) {
        u64 glob[2];
        bpf_probe_read_user(glob, sizeof(glob), user_word(name) + PERL_NAME_IN_GLOB);
        name = glob[0], package = glob[1];
    }
    if (((u32 *)body)[layout->flags / 4 & 31] & PERL_IS_ANONYMOUS)
        add_perl_ops(context);
        // A method starts with another op. The debugger has a kind of statement of its own, which is the
        // next.
#pragma unroll
    for (u32 count = 0; count < 3; count++) {
        if ((user_u32(first + PERL_OP_KIND) & 0x1ff) - layout->next_state < 2u) {
            add_perl_frame(context, name, package, first);
            *remember(walk, sub, 5) = (struct memo){walk->next, ((u32 *)body)[layout->depth / 4 & 31]};
            return true;
        }
        first = user_word(first);
    }
    return add_perl_frame(context, name, package, 0), true;
}

INLINE u64 enter_perl_stack(struct walk *walk, u64 stack)
{
    PERL_CONTEXT_COUNT(walk) = user_u32(stack + PERL_TOP_INDEX) + 1;
    PERL_CONTEXT_ARRAY(walk) = user_word(stack + PERL_CONTEXTS);
    return stack;
}

// Returns the stack that has the next context.
VERIFIED_ONCE u64 copy_perl_context(u32 context, u64 stack)
{
    struct walk *walk = walk_of(context);
    if (!walk || must_stop(context, 2))
        return 0;
    struct perl_layout *layout = layout_in(walk);
    if (!PERL_CONTEXT_COUNT(walk)) {
        bool is_main = user_u32(stack + layout->stack_kind) == PERL_MAIN_STACK;
        return is_main ? 0 : enter_perl_stack(walk, user_word(stack + PERL_PREVIOUS_STACK));
    }
    u64 *words = walk->script_words;
    if (bpf_probe_read_user(words, 96,
                            PERL_CONTEXT_ARRAY(walk) + --PERL_CONTEXT_COUNT(walk) * layout->context_size))
        return add_mark(context, walk, PERL_UNFINISHED), 0;
    u8 type = words[0], kind = type & 15;
    if (kind == PERL_SUB && !(type & PERL_IS_FAKE_SUB)) {
        int old_depth = ((u32 *)words)[layout->old_depth / 4 & 31];
        if (!add_perl_sub(context, walk, layout, words[layout->sub / 8 & 15], old_depth)) {
            // A sub that is being left still has the current statement, which its caller must not get.
            PERL_STATEMENT(walk) = words[layout->old_statement / 8 & 15];
            return stack;
        }
    } else if (kind == PERL_EVAL && !(type & PERL_IS_TRY_OR_BLOCK)) {
        add_perl_frame(context, 0, 0, 0);
    } else if (kind != PERL_BLOCK) {
        return stack;
    }
    PERL_STATEMENT(walk) = words[layout->old_statement / 8 & 15];
    // C code calls a sort's block, and any sub that has no op to return to.
    if (kind == PERL_BLOCK || !words[layout->return_op / 8 & 15])
        add_mark(context, walk, PERL_CALL);
    return stack;
}

REPEAT(copy_perl_contexts, copy_perl_context)

VERIFIED_ONCE int walk_perl(u32 context)
{
    struct walk *walk = walk_of(context);
    if (!walk)
        return 0;
    struct perl_layout *layout = layout_in(walk);
    u32 kind = layout->interpreter.kind;
    u64 interpreter = kind ? thread_local_word(kind, layout->interpreter.slot, 0) : 0;
    u64 stack = user_word(interpreter + layout->stack);
    if (!stack)
        return 0;
    PERL_STATEMENT(walk) = user_word(interpreter + layout->statement);
    if (copy_perl_contexts(context, enter_perl_stack(walk, stack)))
        return add_mark(context, walk, PERL_UNFINISHED), 0;
    add_mark(context, walk, PERL_MAIN);
    return add_perl_frame(context, 0, 0, 0);
}

INLINE u64 perl_entry_fingerprint(u32 context, const struct entry *entry)
{
    return perl_fingerprint(context, entry->code, entry->link, entry->more, entry->size);
}
