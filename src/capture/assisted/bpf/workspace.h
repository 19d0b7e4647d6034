// The memory that the programs work in, which is too large for their stack.
#pragma once
#include "extent.h"
#ifdef WITH_PROBES
#include "hit.h"
#define PROBE_CONTEXTS 4
#else
#define PROBE_CONTEXTS 0
#endif

// Programs that can interrupt each other on a CPU need a workspace each.
enum context { IN_SAMPLE, IN_SWITCH, IN_WAKING, IN_LISTING, IN_PROBE, CONTEXTS = IN_PROBE + PROBE_CONTEXTS };

#define WEIGHT_CLASSES 16
// One thing that an interpreter keeps. What the fields mean depends on its kind.
struct entry {
    u32 kind, size;
    u64 place, code, fingerprint, link, more;
};

#define ENTRIES 64
#define CHUNK_WORDS 64
#define OBJECT_WORDS 18
#define MOST_STATES 16

struct script_copy {
    struct header header;
    struct entry entries[ENTRIES];
    struct entry next;
    u32 count, states;
    bool is_lost, has_news;
    u64 c_frame, lua_current_thread;
    u64 lua_states[MOST_STATES], lua_c_frames[MOST_STATES];
    // Older kernels allow a chain of calls only 8 frames and 512 bytes of stack, so objects are read here.
    u64 native_words[CHUNK_WORDS + 8], script_words[CHUNK_WORDS + 8], object_words[OBJECT_WORDS];
};

struct workspace {
    struct piece piece;
    struct stack_record record;
    struct extent extent;
    struct script_copy script;
    u32 seen_in_class[WEIGHT_CLASSES];
#ifdef WITH_PROBES
    u64 is_taken, source;
    struct hit hit;
#endif
};
MAP(workspaces, MAP_PERCPU_ARRAY, u32, struct workspace, CONTEXTS);
