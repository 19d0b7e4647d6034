//! What the kernel's functions are for.

use super::Word::Is;
use super::{Patterns, Word};
use crate::profile::role::Trait;
use crate::profile::{Frame, FrameKind};

pub static WORDS: &[(Word, Patterns)] = &[
    (
        Is(Trait::Tracing),
        &[
            "perf_trace_*",
            "perf_call_bpf_*",
            "kretprobe_*",
            "aggr_pre_handler*",
            "bpf_prog_*",
            "bpf_trace_run*",
            "__bpf_trace_*",
            "__traceiter_*",
            "bpf_get_stack*",
            "trace_call_bpf*",
            "kprobe_*",
            "opt_pre_handler*",
            "optimized_callback*",
        ],
    ),
    (
        Is(Trait::InterruptEntry),
        &[
            "asm_sysvec_*",
            "asm_common_interrupt*",
            "asm_fred_entrypoint_kernel*",
            "xen_asm_exc_xen_hypervisor*",
        ],
    ),
    (Is(Trait::InterruptEntry), &["el1h_64_irq*", "el0t_64_irq*", "el1h_64_fiq*", "el0t_64_fiq*"]),
    (Is(Trait::SystemCallEntry), &["do_syscall_64", "el0_svc", "entry_SYSCALL*"]),
    (Is(Trait::Nameless), &["[*"]),
    (Is(Trait::Futex), &["*futex*"]),
    (
        Is(Trait::AwaitsKernelLock),
        &[
            "raw_*",
            "do_raw_*",
            "queued_*",
            "native_queued_*",
            "pv_queued_*",
            "mutex_*",
            "rt_*",
            "rwsem_*",
            "down*",
            "percpu_*",
            "osq_*",
            "ww_mutex*",
            "resilient_*",
        ],
    ),
    (
        Is(Trait::Paging),
        &[
            "*do_swap_page*",
            "*try_to_free_*",
            "*shrink_node*",
            "*handle_over_high*",
            "*compact_zone*",
            "*do_sync_mmap_readahead*",
        ],
    ),
    (Is(Trait::PageFault), &["*handle_mm_fault*", "*page_fault*"]),
    (
        Is(Trait::Storage),
        &[
            "*io_schedule*",
            "*fsync*",
            "*fdatasync*",
            "*sync_file*",
            "*balance_dirty_pages*",
            "*folio_wait*",
            "*wait_on_page*",
            "*blk_*",
            "*submit_bio*",
            "*jbd2*",
            "*iomap_*",
            "*xlog_*",
            "*btrfs_*",
            "*ext4_*",
            "*xfs_*",
            "*rpc_wait*",
            "*fuse_*",
        ],
    ),
    (Is(Trait::Flush), &["*fsync*", "*submit_bio*"]),
    (
        Is(Trait::Network),
        &[
            "*tcp_*",
            "*udp_*",
            "*unix_*",
            "*inet_*",
            "*sock_*",
            "*sk_wait*",
            "*sk_stream*",
            "*net_rx*",
            "*sys_connect*",
            "*sys_accept*",
            "*epoll*",
            "*_poll*",
        ],
    ),
    (Is(Trait::AwaitsPeer), &["*sk_wait_data*", "*sk_stream_wait*", "*wait_for_connect*", "*unix_stream_*"]),
    (Is(Trait::Pipe), &["*pipe_*"]),
    (Is(Trait::EventQueue), &["*epoll_wait*", "*epoll_pwait*"]),
    (
        Is(Trait::Bulk),
        &[
            "*copy_*",
            "*rep_movs*",
            "*rep_stos*",
            "*clear_*",
            "*memcpy*",
            "*memset*",
            "*futex*",
            "*sched*",
            "*nanosleep*",
            "*clone*",
            "*exit_m*",
            "*execve*",
        ],
    ),
];

/// Returns the system call that a function of the kernel implements.
pub fn system_call_of(frame: &Frame) -> Option<&str> {
    Some(frame.name.split_once("sys_")?.1).filter(|&call| call != "call")
}

pub fn is_scheduler(frame: &Frame) -> bool {
    let name = frame.name.trim_start_matches('_');
    ["schedule", "io_schedule", "preempt_schedule", "finish_task_switch"]
        .iter()
        .any(|start| name.starts_with(start))
        && frame.kind() == FrameKind::Kernel
}

/// The kernel leaves the scheduler out of the stack of a thread that is not running.
pub fn puts_to_sleep(frame: &Frame) -> bool {
    const PARTS: [&str; 9] = [
        "futex_wait",
        "nanosleep",
        "epoll_wait",
        "ep_poll",
        "do_wait",
        "do_sys_poll",
        "do_select",
        "pipe_read",
        "_wait_data",
    ];
    is_scheduler(frame)
        || frame.kind() == FrameKind::Kernel && PARTS.iter().any(|part| frame.name.contains(part))
}

/// Tells whether the frame is that of a system call on a descriptor. The first argument of any other call may be a small number too.
pub fn takes_a_descriptor(frame: &Frame) -> bool {
    const CALLS: [&str; 16] = [
        "read",
        "write",
        "pread",
        "pwrite",
        "readv",
        "writev",
        "fsync",
        "fdatasync",
        "recv",
        "recvfrom",
        "recvmsg",
        "send",
        "sendto",
        "sendmsg",
        "connect",
        "poll",
    ];
    let name = frame.name.trim_end_matches("64");
    let call = ["sys_", "libc_"]
        .iter()
        .find_map(|before| Some(name.split_once(before)?.1))
        .unwrap_or(name.trim_start_matches('_'));
    CALLS.contains(&call)
        || frame.kind() == FrameKind::Kernel
            && ["vfs_", "sock_", "do_fsync"].iter().any(|start| name.starts_with(start))
}
