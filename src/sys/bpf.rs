//! The parts of the `bpf` system call that aya offers only through its loader, which parses all of the
//! kernel's types.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya::maps::MapData;
use aya_obj::Function;
use aya_obj::generated::{
    BPF_F_RDONLY_PROG, bpf_attach_type, bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_type,
};
use memmap2::{Mmap, MmapOptions};

use super::check;
use crate::units::{FileOffset, Pid};

/// A type's number among the kernel's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeId(pub u32);

/// What a program will be attached to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProgramKind {
    PerfEvent,
    RawTracepoint,
    Tracepoint,
    Kprobe,
    UprobeMulti,
    Iterator(TypeId),
    TypedTracepoint(TypeId),
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

/// The kernel wants the bytes that a command does not use to be zero.
fn blank() -> bpf_attr {
    // SAFETY: all of its members are made of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Each pointer in `request` must be good for the length that it states.
unsafe fn call(command: bpf_cmd, request: &mut bpf_attr) -> io::Result<libc::c_int> {
    // SAFETY: the caller vouches for the request.
    check(unsafe { libc::syscall(libc::SYS_bpf, command as libc::c_int, request, size_of::<bpf_attr>()) } as _)
}

/// # Safety
/// As for `call`, and `command` must make a descriptor.
unsafe fn make(command: bpf_cmd, mut request: bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns a descriptor that is new.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, &mut request)?)) }
}

/// Linux 6.16 and later allow this, and it saves copying megabytes.
pub fn map_kernel_types(file: &File) -> io::Result<Mmap> {
    // SAFETY: the kernel's types never change.
    unsafe { MmapOptions::new().map_copy_read_only(file) }
}

pub fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    let mut request = blank();
    request.__bindgen_anon_7.btf = types.as_ptr() as u64;
    request.__bindgen_anon_7.btf_size = types.len() as u32;
    // SAFETY: the one pointer is to `types`, with its length.
    unsafe { make(bpf_cmd::BPF_BTF_LOAD, request) }
}

/// Makes a map that can never change, so that the verifier takes its bytes for constants.
pub fn constants(bytes: &[u8]) -> io::Result<MapData> {
    let array = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
    let shape = aya_obj::Map::new_from_params(array, 4, bytes.len() as u32, 1, BPF_F_RDONLY_PROG);
    let (map, key) = (MapData::create(shape, "constants", None).map_err(io::Error::other)?, 0u32);
    let mut freeze = blank();
    freeze.__bindgen_anon_2.map_fd = number(map.fd().as_fd());
    let mut update = freeze;
    update.__bindgen_anon_2.key = (&raw const key) as u64;
    update.__bindgen_anon_2.__bindgen_anon_1.value = bytes.as_ptr() as u64;
    // SAFETY: the key and the value have the sizes that the map was made with.
    unsafe {
        call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut update)
            .and_then(|_| call(bpf_cmd::BPF_MAP_FREEZE, &mut freeze))
    }?;
    Ok(map)
}

/// `types` are the object's own. The verifier explains itself in `log`, unless that is empty.
pub fn load_program(
    function: &Function,
    kind: ProgramKind,
    licence: &CStr,
    types: BorrowedFd<'_>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    use {bpf_attach_type::*, bpf_prog_type::*};
    let (program, attachment, TypeId(target)) = match kind {
        ProgramKind::PerfEvent => (BPF_PROG_TYPE_PERF_EVENT, None, TypeId(0)),
        ProgramKind::RawTracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, None, TypeId(0)),
        ProgramKind::Tracepoint => (BPF_PROG_TYPE_TRACEPOINT, None, TypeId(0)),
        ProgramKind::Kprobe => (BPF_PROG_TYPE_KPROBE, None, TypeId(0)),
        ProgramKind::UprobeMulti => (BPF_PROG_TYPE_KPROBE, Some(BPF_TRACE_UPROBE_MULTI), TypeId(0)),
        ProgramKind::Iterator(id) => (BPF_PROG_TYPE_TRACING, Some(BPF_TRACE_ITER), id),
        ProgramKind::TypedTracepoint(id) => (BPF_PROG_TYPE_TRACING, Some(BPF_TRACE_RAW_TP), id),
    };
    let (mut request, parts) = (blank(), function.func_info.func_info_bytes());
    // SAFETY: every member of a zeroed request is valid.
    let load = unsafe { &mut request.__bindgen_anon_3 };
    (load.prog_type, load.attach_btf_id) = (program as u32, target);
    load.expected_attach_type = attachment.map_or(0, |attachment| attachment as u32);
    load.prog_name.iter_mut().take(15).zip(function.name.bytes()).for_each(|(to, byte)| *to = byte as _);
    (load.insns, load.insn_cnt) = (function.instructions.as_ptr() as u64, function.instructions.len() as u32);
    (load.license, load.prog_btf_fd) = (licence.as_ptr() as u64, number(types));
    (load.func_info, load.func_info_rec_size) = (parts.as_ptr() as u64, function.func_info_rec_size as u32);
    load.func_info_cnt = (parts.len() / function.func_info_rec_size.max(1)) as u32;
    if !log.is_empty() {
        (load.log_level, load.log_buf, load.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
    }
    // SAFETY: the instructions, the parts and the log are given with their counts, and the licence ends in a NUL.
    unsafe { make(bpf_cmd::BPF_PROG_LOAD, request) }
}

/// Puts a program where tail calls find it. The array then keeps it loaded.
pub fn set_program(array: BorrowedFd<'_>, index: u32, program: BorrowedFd<'_>) -> io::Result<()> {
    let (mut request, program) = (blank(), number(program));
    request.__bindgen_anon_2.map_fd = number(array);
    request.__bindgen_anon_2.key = (&raw const index) as u64;
    request.__bindgen_anon_2.__bindgen_anon_1.value = (&raw const program) as u64;
    // SAFETY: the kernel only reads the key and the value, which have four bytes in any array of programs.
    unsafe { call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut request).map(drop) }
}

/// A program for a typed tracepoint has named it already.
pub fn link_to_tracepoint(program: BorrowedFd<'_>, name: Option<&CStr>) -> io::Result<OwnedFd> {
    let mut request = blank();
    request.raw_tracepoint.prog_fd = number(program);
    request.raw_tracepoint.name = name.map_or(0, |name| name.as_ptr() as u64);
    // SAFETY: the name ends in a NUL.
    unsafe { make(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, request) }
}

/// Reading the file runs the iterator's program, and gives what that writes.
pub fn iterate(program: BorrowedFd<'_>) -> io::Result<File> {
    let (mut link, mut request) = (blank(), blank());
    link.link_create.__bindgen_anon_1.prog_fd = number(program);
    link.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: neither request has pointers.
    unsafe {
        let link = make(bpf_cmd::BPF_LINK_CREATE, link)?;
        request.iter_create.link_fd = number(link.as_fd());
        make(bpf_cmd::BPF_ITER_CREATE, request).map(File::from)
    }
}

/// Runs a raw tracepoint's program once, and returns its result.
pub fn run(program: BorrowedFd<'_>, argument: u64) -> io::Result<u32> {
    let mut request = blank();
    request.test.prog_fd = number(program);
    (request.test.ctx_in, request.test.ctx_size_in) = ((&raw const argument) as u64, 8);
    // SAFETY: the one pointer is to the argument, with its size, and the result is an integer.
    unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut request).map(|_| request.test.retval) }
}

/// Runs `program` at each event until the link is closed. The program can ask for the `cookie`.
pub fn link_to_event(program: BorrowedFd<'_>, event: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
    let mut request = blank();
    request.link_create.__bindgen_anon_1.prog_fd = number(program);
    request.link_create.__bindgen_anon_2.target_fd = number(event);
    request.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    request.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: the request has no pointers.
    unsafe { make(bpf_cmd::BPF_LINK_CREATE, request) }
}

/// Each probe is its offset, its semaphore's and its cookie.
pub fn link_to_uprobes(
    program: BorrowedFd<'_>,
    file: &CStr,
    process: Option<Pid>,
    probes: &[(FileOffset, Option<FileOffset>, u64)],
) -> io::Result<OwnedFd> {
    let offsets = Vec::from_iter(probes.iter().map(|probe| probe.0.0));
    let semaphores = Vec::from_iter(probes.iter().map(|probe| probe.1.unwrap_or_default().0));
    let cookies = Vec::from_iter(probes.iter().map(|probe| probe.2));
    let mut request = blank();
    request.link_create.__bindgen_anon_1.prog_fd = number(program);
    request.link_create.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    // SAFETY: every member of a zeroed request is valid.
    let link = unsafe { &mut request.link_create.__bindgen_anon_3.uprobe_multi };
    (link.path, link.pid, link.cnt) =
        (file.as_ptr() as u64, process.unwrap_or_default().0, probes.len() as u32);
    [link.offsets, link.ref_ctr_offsets, link.cookies] =
        [&offsets, &semaphores, &cookies].map(|all| all.as_ptr() as u64);
    // SAFETY: the three arrays have the length that is given, and the file's name ends in a NUL.
    unsafe { make(bpf_cmd::BPF_LINK_CREATE, request) }
}
