// What to do at a probe, and what is sent of it. `hits.rs` is the other side.
#pragma once
#include "shared.h"

enum action {
    REPORT,
    COUNT,
    THIN_STACKS,
    BEGIN_CALL,
    END_CALL,
    ALLOCATE,
    ALLOCATED,
    MAP_MEMORY,
    BEGIN_IO,
    END_IO,
    // An allocator's entry, whose return is not probed.
    ASK,
    // Every one is sent. The exit needs no stack if the entry had one.
    BEGIN_POLL,
    END_POLL,
    // The entry of a wait, which is sent only for a thread that has polled.
    BEGIN_PARK
};
enum stack_part { NO_STACK, TOP_OF_STACK, USER_STACK, WHOLE_STACK };
enum verdict { SEND_NOTHING, SEND_FIELDS, SEND_STACK };
enum start { FROM_CONSTANT, FROM_SOURCE, FROM_CURRENT_TASK };
enum text { NO_TEXT, TEXT, TEXT_WITH_LENGTH, TEXT_IN_SOURCE };
enum test { ALWAYS, EQUAL, UNEQUAL, AT_LEAST, AT_MOST, ANY_BITS, NO_BITS };

#define SLOTS 16
#define STEPS 8
#define MAX_TEXT_BYTES 1024
#define TEXT_ROOM 4096

// Adds, then loads if it has a size to load, then narrows.
struct step {
    int offset;
    u8 loaded_bytes, kept_bytes, is_signed;
    // The word at this offset of the source, times the scale, is added too.
    u8 index_offset;
};

struct fetch {
    u64 constant;
    // The hit is dropped unless the value passes the test against this.
    u64 operand;
    u8 start, step_count, index_scale, test;
    u8 text, length_slot;
    u16 max_bytes;
    struct step steps[STEPS];
};

struct handler {
    u8 action, stack, fetch_count, is_go;
    // Also in tasks that are not the target's.
    u16 is_anywhere;
    // The probe is in the caller, where the return address has been popped.
    u16 is_past_return;
    struct fetch fetches[SLOTS];
};

// The loader sets their number.
MAP(handlers, BPF_MAP_TYPE_ARRAY, u32, struct handler, 1);

struct hit {
    struct header header;
    u32 pid, tid, handler;
    // How many have been lost so far.
    u32 losses;
    u64 weight;
    // The goroutine, or zero; and the stack pointer, which for a goroutine counts from its top.
    u64 owner, sp;
    u8 name[16];
    // A bit for each slot.
    u16 texts, unreadable;
    u16 count, text_bytes;
    u64 values[SLOTS];
    u16 lengths[SLOTS];
    // Only the part in use is sent.
    u8 text[TEXT_ROOM + MAX_TEXT_BYTES];
};

// What tells hits apart that are only to be added up.
#define REPEAT_SLOTS 4
struct repeat {
    u32 pid, tid, handler, count;
    u8 name[16];
    u64 values[REPEAT_SLOTS];
};
