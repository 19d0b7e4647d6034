// What the kernel keeps of a thread's registers on arm64. `capture/bpf/c/processor.h` says what each is for.
#pragma once

// This is only the start of it, which is all that a perf event's program is given.
struct pt_regs {
    u64 regs[31], sp, pc, pstate;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_struct {
    // The kernel saves this when the thread leaves a CPU, or is born.
    struct {
        unsigned long tp_value;
    } uw;
};
#pragma clang attribute pop

#define THREAD_POINTER thread.uw.tp_value
#define GOROUTINE regs[28]
#define PHP_INSTRUCTION regs[28]
#define FIRST_ARGUMENT regs[0]
#define CALL_BYTES 0
#define FUTEX_CALL 98
