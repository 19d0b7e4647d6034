// What the kernel keeps of a thread's registers on x86-64. `capture/bpf/c/processor.h` says what each is for.
#pragma once

struct pt_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

struct thread_struct {
    unsigned long fsbase;
} __attribute__((preserve_access_index));

#define THREAD_POINTER thread.fsbase
#define GOROUTINE r14
#define PHP_INSTRUCTION r15
#define FIRST_ARGUMENT di
#define CALL_BYTES 8
#define FUTEX_CALL 202
