// What each processor's folder gives the programs.
//
// Its `kernel.h` names fields: THREAD_POINTER of a task, and GOROUTINE, PHP_INSTRUCTION and FIRST_ARGUMENT of
// the registers. A call pushes CALL_BYTES, and FUTEX_CALL is that system call's number. Its `frames.h`
// defines the functions below.
#pragma once
#include "kernel.h"

#include "../../../runtime/walker.h"

INLINE bool is_32_bit(struct pt_regs *registers);
INLINE u64 system_call_number(struct pt_regs *registers);
// Returns what may be Go's `g`. Failing that, it is at GOROUTINE_SLOT from the thread pointer, unless the
// program has other thread-local variables. `cgocallback` has the system stack's last place at
// CALLBACK_SAVED_SP.
INLINE u64 goroutine_in_register(struct pt_regs *registers);
// This holds at a function's first instruction.
INLINE u64 return_address_on_entry(u64 sp);
// Tells whether a call that began further up the stack still has its return address.
INLINE bool is_call_under_way(u64 entry_sp, u64 return_address, u64 sp);
// Returns the stack pointer that a thread had before it moved to the signal stack that ends at `top`, or
// zero.
VERIFIED_ONCE u64 interrupted_sp(u64 top);
// Tells whether the kernel was entering a system call, and had yet to save the user's registers over those of
// the last.
INLINE bool are_registers_unsaved(struct pt_regs *live, struct pt_regs *saved, u64 saved_at);

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunused-parameter"
#ifdef FOR_AARCH64
#include "../../../arch/aarch64/frames.h"
#else
#include "../../../arch/x86_64/frames.h"
#endif
#pragma clang diagnostic pop
