// The little of the kernel's interface that we use, so that building needs no headers.
// The loader moves each field to where the running kernel has it.
#pragma once
#include "../../../arch/abi.h"

#define SEC(name) __attribute__((section(name), used))

#ifdef FOR_AARCH64
#include "../../../arch/aarch64/kernel.h"
#else
#include "../../../arch/x86_64/kernel.h"
#endif

struct bpf_perf_event_data {
    struct pt_regs regs;
    u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
    unsigned int inum;
};
struct pid_namespace {
    struct ns_common ns;
};
struct upid {
    int nr;
    struct pid_namespace *ns;
};
struct pid {
    unsigned int level;
    struct upid numbers[1];
};
struct mm_struct {
    unsigned long start_code;
    unsigned long start_stack;
};
struct sched_entity {
    u64 sum_exec_runtime;
};
struct task_struct {
    unsigned int __state;
    unsigned int flags;
    int on_cpu;
    struct sched_entity se;
    int exit_state;
    unsigned long nvcsw;
    unsigned long nivcsw;
    int pid;
    int tgid;
    u64 start_time;
    struct mm_struct *mm;
    struct files_struct *files;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    unsigned long sas_ss_sp;
    unsigned long sas_ss_size;
    struct thread_struct thread;
};
struct hrtimer {
    long long _softexpires;
};
struct hw_perf_event {
    struct hrtimer hrtimer;
    u64 sample_period;
};
struct perf_event {
    struct hw_perf_event hw;
};
// What a perf event's program is really given.
struct bpf_perf_event_data_kern {
    struct perf_event *event;
};
struct bpf_iter_meta {
    void *seq;
};
struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};
#pragma clang attribute pop

#define PF_KTHREAD 0x00200000
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PROG_ARRAY = 3,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_CGROUP_ARRAY = 8,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_MAP_TYPE_TASK_STORAGE = 29
};
enum { BPF_NOEXIST = 1, BPF_F_NO_PREALLOC = 1, BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };
enum { BPF_RB_NO_WAKEUP = 1, BPF_RB_FORCE_WAKEUP = 2 };
enum { BPF_RB_AVAIL_DATA = 0, BPF_RB_RING_SIZE = 1 };

#define MAP(name, kind, key_type, value_type, entries)                                                       \
    struct {                                                                                                 \
        int (*type)[kind];                                                                                   \
        int (*max_entries)[entries];                                                                         \
        int (*key_size)[sizeof(key_type)];                                                                   \
        int (*value_size)[sizeof(value_type)];                                                               \
    } name SEC(".maps")

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value,
                                         u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static long (*const bpf_tail_call)(void *context, void *programs, u32 index) = (void *)12;
static long (*const bpf_get_current_comm)(void *to, u32 size) = (void *)16;
static long (*const bpf_current_task_under_cgroup)(void *map, u32 index) = (void *)37;
static long (*const bpf_get_stack)(void *context, void *to, u32 size, u64 flags) = (void *)67;
static long (*const bpf_probe_read_user)(void *to, u32 size, u64 from) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_probe_read_user_str)(void *to, u32 size, u64 from) = (void *)114;
static long (*const bpf_probe_read_kernel_str)(void *to, u32 size, u64 from) = (void *)115;
static long (*const bpf_seq_write)(void *list, const void *from, u32 size) = (void *)127;
static long (*const bpf_ringbuf_output)(void *ring, void *from, u64 size, u64 flags) = (void *)130;
static u64 (*const bpf_ringbuf_query)(void *ring, u64 what) = (void *)134;
static long (*const bpf_get_task_stack)(struct task_struct *task, void *to, u32 size,
                                        u64 flags) = (void *)141;
static void *(*const bpf_task_storage_get)(void *map, struct task_struct *task, void *initial,
                                           u64 flags) = (void *)156;
static struct task_struct *(*const bpf_get_current_task_btf)(void) = (void *)158;
static long (*const bpf_snprintf)(char *to, u32 size, const char *pattern, u64 *values,
                                  u32 bytes) = (void *)165;
static u64 (*const bpf_get_attach_cookie)(void *context) = (void *)174;
static struct pt_regs *(*const bpf_task_pt_regs)(struct task_struct *task) = (void *)175;

// The kernel's helpers take a tag off an address only in some versions.
#define bpf_probe_read_user(to, size, from) bpf_probe_read_user(to, size, untagged(from))
#define bpf_probe_read_user_str(to, size, from) bpf_probe_read_user_str(to, size, untagged(from))

// This is zero if the field cannot be read.
#define KERNEL(field)                                                                                        \
    ({                                                                                                       \
        __typeof__(field) *const from_ = &(field);                                                           \
        __typeof__(field) value_;                                                                            \
        bpf_probe_read_kernel(&value_, sizeof(value_), from_);                                               \
        value_;                                                                                              \
    })

// A verifier may refuse most arithmetic on what it knows to be a pointer, and the compiler
// makes such arithmetic out of a comparison. A helper's copy is a plain number.
INLINE u64 as_number(void *pointer)
{
    return (u64)KERNEL(pointer);
}
