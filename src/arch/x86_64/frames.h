// Reading a thread's registers and frames from BPF on x86-64. `capture/bpf/c/processor.h` declares these.
#pragma once

INLINE bool is_32_bit(struct pt_regs *registers)
{
    const u16 code_of_32_bit_programs = 0x23;
    return *(u16 *)&registers->cs == code_of_32_bit_programs;
}

INLINE u64 system_call_number(struct pt_regs *registers)
{
    return KERNEL(registers->orig_ax);
}

#define GOROUTINE_SLOT (-8)
#define CALLBACK_SAVED_SP 0

// Go's assembly code leaves an old value in the register, and the slot is always right.
INLINE u64 goroutine_in_register(struct pt_regs *registers)
{
    return 0;
}

INLINE u64 return_address_on_entry(u64 sp)
{
    return user_word(sp);
}

INLINE bool is_call_under_way(u64 entry_sp, u64 return_address, u64 sp)
{
    return user_word(entry_sp) == return_address;
}

// The kernel puts the floating-point state at the top of a signal stack, on a multiple of 64, and
// under it a frame that points to it.
#define SIGNAL_FRAME_BYTES 456
#define SIGNAL_FRAME_SP 168
#define SIGNAL_FRAME_FPSTATE 232
VERIFIED_ONCE u64 interrupted_sp(u64 top)
{
    u64 state = (top - 512) & ~63ull;
#pragma nounroll
    for (u32 tries = 0; tries < 192; tries++, state -= 64) {
        u64 frame = state - SIGNAL_FRAME_BYTES;
        if (user_word(frame + SIGNAL_FRAME_FPSTATE) == state)
            return user_word(frame + SIGNAL_FRAME_SP);
    }
    return 0;
}

// The kernel is then on the user's stack, on its entry stack, or in the middle of the saved registers. On
// the way out it is there too, and the live registers match the saved ones.
INLINE bool are_registers_unsaved(struct pt_regs *live, struct pt_regs *saved, u64 saved_at)
{
    const u64 entry_area = 0xfffffe0000000000, entry_area_bytes = 1ull << 39;
    u64 sp = live->sp;
    bool is_at_edge = !(sp >> 63) || sp - entry_area < entry_area_bytes || sp - saved_at - 1 < sizeof(*saved);
    if (live->cs & 3 || !is_at_edge)
        return false;
    return (live->cx ^ saved->ip) | (live->bx ^ saved->bx) | (live->bp ^ saved->bp) |
           (live->r12 ^ saved->r12) | (live->r13 ^ saved->r13) | (live->r14 ^ saved->r14) |
           (live->r15 ^ saved->r15) | (sp >> 63 ? 0 : sp ^ saved->sp);
}
