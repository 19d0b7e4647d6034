//! Telling the kernel's stack from a program's, where a tool prints both and marks neither.

/// How much a stack looks like the kernel's. The stronger signs weigh more, so that a sum over many stacks follows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelScore(i64);

impl KernelScore {
    const CERTAIN: i64 = 1000;

    /// Judges one frame.
    pub fn of(name: &str, address: Option<u64>) -> Self {
        let is_among =
            |prefixes: &str| prefixes.split_ascii_whitespace().any(|prefix| name.starts_with(prefix));
        let is_start_up = matches!(name, "main" | "_start" | "clone" | "clone3" | "__clone" | "__clone3");
        Self(match address {
            // A broken walk of a program's stack can give any number, so an address is not proof.
            Some(address) if address >> 32 == 0xffff_ffff && address != u64::MAX => Self::CERTAIN / 4,
            Some(address) if address >> 47 == 0 => -Self::CERTAIN / 4,
            _ if is_among(KERNEL_ONLY) => Self::CERTAIN,
            _ if is_start_up || name.contains("::") || is_among(USER_ONLY) => -Self::CERTAIN,
            _ => is_among(KERNEL_LIKE).into(),
        })
    }

    pub fn is_kernel(self) -> bool {
        self.0 > 0
    }

    pub fn is_user(self) -> bool {
        self.0 < 0
    }

    pub fn is_certain(self) -> bool {
        self.0.unsigned_abs() >= Self::CERTAIN as u64 / 2
    }
}

impl std::ops::AddAssign for KernelScore {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

/// The ways into the kernel, of several ages and processors, and functions that no program has.
const KERNEL_ONLY: &str = "entry_SYS entry_INT80 ret_from_ secondary_startup_64 common_startup_64 el0t_64_ el0_s \
    el1h_64_ el1_irq do_syscall_64 x64_sys_call __x64_sys_ __ia32_sys_ __arm64_sys_ __do_sys_ __se_sys_ SyS_ ksys_ \
    system_call_fastpath asm_exc_ asm_sysvec_ asm_common_interrupt apic_timer_interrupt handle_mm_fault \
    __handle_mm_fault finish_task_switch __schedule __do_softirq handle_softirqs cpu_startup_entry do_idle _raw_spin_ \
    rep_movs_alternative copy_user_enhanced copy_user_generic bpf_prog_ bpf_trace_run __traceiter_ perf_trace_";
/// A program may have functions like these too.
const KERNEL_LIKE: &str = "asm_ page_fault do_page_fault kthread schedule io_schedule vfs_ filemap_ generic_file_ ext4_ \
    xfs_ btrfs_ blk_ submit_bio tcp_ udp_ inet_ sock_ __sock_ skb_ __skb_ ip_ __ip_ netif_ __netif_ napi_ futex_ do_ \
    kmem_cache_ __kmalloc kmalloc kfree __alloc_pages clear_page_ folio_ shmem_ try_to_wake_up hrtimer_ __hrtimer_ \
    native_ security_ rcu_ ep_poll pipe_";
const USER_ONLY: &str = "__libc_ __GI_ _dl_ start_thread pthread_ __pthread_ runtime. main. _Py Py _ZN";
