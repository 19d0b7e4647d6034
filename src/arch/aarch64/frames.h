// Reading a thread's registers and frames from BPF on arm64. `capture/bpf/c/processor.h` declares these.
#pragma once

#define FRAME_POINTER 29
#define LINK 30

INLINE bool is_32_bit(struct pt_regs *registers)
{
    const u64 PSR_MODE32_BIT = 0x10;
    return registers->pstate & PSR_MODE32_BIT;
}

// It follows the call's first argument, which follows the part of the registers that we declare.
INLINE u64 system_call_number(struct pt_regs *registers)
{
    return KERNEL(((u32 *)(registers + 1))[2]);
}

#define GOROUTINE_SLOT 16
#define CALLBACK_SAVED_SP 16

// C code may use this register, and only programs that have any keep the slot.
INLINE u64 goroutine_in_register(struct pt_regs *registers)
{
    return registers->GOROUTINE;
}

INLINE u64 return_address_on_entry(u64 sp)
{
    return KERNEL(bpf_task_pt_regs(bpf_get_current_task_btf())->regs[LINK]);
}

// A function that has called on has the return address somewhere in its frame, and may have signed it.
VERIFIED_ONCE int is_saved_below(u64 entry_sp, u64 return_address, u64 sp)
{
    const u32 unsigned_bits = 39;
#pragma nounroll
    for (u32 words = 1; words <= 128 && entry_sp - 8 * words >= sp; words++)
        if (!((user_word(entry_sp - 8 * words) ^ return_address) << (64 - unsigned_bits)))
            return true;
    return false;
}

INLINE bool is_call_under_way(u64 entry_sp, u64 return_address, u64 sp)
{
    return return_address_on_entry(sp) == return_address || is_saved_below(entry_sp, return_address, sp);
}

// The kernel puts a frame record at the top of a signal stack, and under it a frame that has the same two
// registers. That is larger where there are long vectors.
#define SIGNAL_FRAME_BYTES 4688
#define SIGNAL_FRAME_REGISTERS 312
VERIFIED_ONCE u64 interrupted_sp(u64 top)
{
    u64 record = (top - 16) & ~15ull, frame_pointer = user_word(record), link = user_word(record + 8);
    u64 saved = record - SIGNAL_FRAME_BYTES + SIGNAL_FRAME_REGISTERS + 8 * FRAME_POINTER;
#pragma nounroll
    for (u32 tries = 0; tries < 384; tries++, saved -= 16) {
        // One branch for each try is much sooner verified than two.
        u64 misfit = (user_word(saved) ^ frame_pointer) | (user_word(saved + 8) ^ link);
        OPAQUE(misfit);
        if (!misfit)
            return user_word(saved + 16);
    }
    return 0;
}

// The kernel saves them with all interrupts masked.
INLINE bool are_registers_unsaved(struct pt_regs *live, struct pt_regs *saved, u64 saved_at)
{
    return false;
}
