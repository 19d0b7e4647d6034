// Addresses, threads' own data and LuaJIT's C frame on x86-64.
#pragma once
#include "../../sys/types.h"

#define ADDRESS_BITS 47

INLINE u64 untagged(u64 address)
{
    return address;
}

// The last 16 MiB are left out. They hold the vsyscall page, and reading that is an oops on older kernels.
INLINE bool is_in_kernel(u64 address)
{
    return address >> 63 && address < 0xffffffffff000000;
}

// The C library's descriptor of a thread starts this far below the thread pointer.
#define GLIBC_THREAD_NEAREST 0
#define GLIBC_THREAD_FURTHEST 0
#define MUSL_THREAD 0
// These are offsets in that descriptor.
#define GLIBC_KEYS 0x310
#define MUSL_KEYS 0x80
// These are offsets from the thread pointer.
#define GLIBC_MODULES 8
#define MUSL_MODULES 8

// These words are in the frame of LuaJIT's interpreter.
#define SAVED_RESULTS 1
#define SAVED_STATE 2
#define SAVED_PREVIOUS 4
#define LAST_SAVED SAVED_PREVIOUS
