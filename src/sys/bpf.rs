//! The parts of the `bpf` system call that aya does not offer.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;

use super::check;
use crate::units::{FileOffset, Pid};

const PROGRAM_LOAD: libc::c_int = 5;
const TYPES_LOAD: libc::c_int = 18;
const LINK_CREATE: libc::c_int = 28;
const PROBE_PROGRAM: u32 = 2;
const TO_PERF_EVENT: u32 = 41;
const TO_MANY_UPROBES: u32 = 48;

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn number(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

/// # Safety
/// `request` must be the start of a `union bpf_attr` for a `command` that makes a descriptor, and each
/// pointer in it must be good for the length that it states.
unsafe fn make(command: libc::c_int, request: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the request, and nothing else owns a descriptor that is new.
    unsafe {
        let descriptor = check(
            libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(request)) as libc::c_int,
        )?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// Runs `program` at each event until the link is closed. The program can ask for the `cookie`.
pub fn link_to_event(program: BorrowedFd<'_>, event: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: the request has no pointers.
    unsafe { make(LINK_CREATE, &[pair(number(program), number(event)), TO_PERF_EVENT.into(), cookie]) }
}

/// `types` are the object's own.
pub fn load_for_many_uprobes(function: &Function, licence: &CStr, types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the one pointer is to `types`, with its length.
    let types = unsafe { make(TYPES_LOAD, &[types.as_ptr() as u64, 0, types.len() as u64]) }?;
    let (code, parts) = (&function.instructions, function.func_info.func_info_bytes());
    let mut request = [0; 12];
    request[..3].copy_from_slice(&[
        pair(PROBE_PROGRAM, code.len() as u32),
        code.as_ptr() as u64,
        licence.as_ptr() as u64,
    ]);
    request[8..].copy_from_slice(&[
        pair(0, TO_MANY_UPROBES),
        pair(types.as_raw_fd() as u32, function.func_info_rec_size as u32),
        parts.as_ptr() as u64,
        (parts.len() / function.func_info_rec_size.max(1)) as u64,
    ]);
    // SAFETY: the instructions and the parts are given with their counts, and the licence ends in a NUL.
    unsafe { make(PROGRAM_LOAD, &request) }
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
    let request = [
        number(program).into(),
        TO_MANY_UPROBES.into(),
        file.as_ptr() as u64,
        offsets.as_ptr() as u64,
        semaphores.as_ptr() as u64,
        cookies.as_ptr() as u64,
        pair(probes.len() as u32, 0),
        process.unwrap_or_default().0.into(),
    ];
    // SAFETY: the three arrays have the length that is given, and the file's name ends in a NUL.
    unsafe { make(LINK_CREATE, &request) }
}
