// The list of walkers, in the order of `LANGUAGES` in `mod.rs`.
#pragma once

enum language { LUA, PYTHON, PERL, PHP, RUBY, V8, LANGUAGES };

#include "lua/walker.h"
#include "perl/walker.h"
#include "php/walker.h"
#include "python/walker.h"
#include "ruby/walker.h"
#include "v8/walker.h"

_Static_assert(LANGUAGES <= MAX_WALKERS, "a plan needs room for each walker");

#define RUNS(language) (has_walker(language) && walk->plan.layouts[language][0])

// The thread's native stack is in use between `from` and `to`.
INLINE void run_walkers(u32 context, struct walk *walk, u64 from, u64 to)
{
    forget_memos(walk);
    walk->array_to = 0;
    add_mark(context, walk, COPIED);
    if (RUNS(PYTHON))
        walk_python(context, walk, walk->plan.layouts[PYTHON][0]);
    if (RUNS(LUA))
        walk_lua(context, walk, walk->plan.layouts[LUA][0], from, to);
    if (RUNS(PERL))
        walk_perl(context);
    if (RUNS(PHP))
        walk_php(context);
    if (RUNS(RUBY))
        walk_ruby(context);
    if (RUNS(V8))
        walk_v8(context, from, to);
}

// Returns what the walker would put in this entry now. That differs if its function is gone.
INLINE u64 fingerprint_of(u32 context, u32 language, const struct entry *entry)
{
    switch (language) {
    case PYTHON:
        return code_fingerprint(context, entry->code);
    case PERL:
        return perl_fingerprint(context, entry->code, entry->link, entry->more, entry->size);
    case PHP:
        return php_fingerprint(context, entry->code, entry->link, entry->more, entry->size);
    case RUBY:
        return ruby_fingerprint(context, entry->code);
    case V8:
        return v8_fingerprint(context, entry->code, entry->more);
    default:
        return prototype_fingerprint(context, entry->code);
    }
}
