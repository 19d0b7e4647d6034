//! What works on this machine, and how to get the rest.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use rustix::process::{Resource, getrlimit};

use crate::capture::kernel::Kernel;
use crate::capture::perf_event::clock::Clock;
use crate::capture::perf_event::nmi::Hazard;
use crate::elf::debug_file::DebugSearch;
use crate::elf::{Binary, read_eh_frame};
use crate::host::host;
use crate::machine::{Machine, rights};
use crate::memory::ProcessMemory;
use crate::runtime::{Loaded, Moment, unread};
use crate::text::{printable, printable_path};
use crate::units::{Bytes, Hertz};

/// One row of the report.
pub struct Finding {
    pub subject: String,
    pub state: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(subject: &str, state: impl Into<String>) -> Self {
        Self { subject: subject.into(), state: state.into(), remedy: None }
    }

    /// The remedy is to get the capability, unless the profiler has it.
    pub fn unless_lacking(self, is_fine: bool, capability: &str) -> Self {
        Self { remedy: self.remedy.or(rights::to_gain(capability).filter(|_| !is_fine)), ..self }
    }

    pub fn unless(self, is_fine: bool, remedy: &str) -> Self {
        Self { remedy: self.remedy.or((!is_fine).then(|| remedy.into())), ..self }
    }

    /// An error's first line is its cause, and the rest its remedy.
    pub fn of_error(subject: &str, error: &anyhow::Error) -> Self {
        let text = format!("{error:#}");
        let (cause, remedy) = text.split_once('\n').unwrap_or((&text, ""));
        Self::new(subject, format!("no: {cause}")).unless(remedy.is_empty(), remedy)
    }
}

pub fn section(heading: &str, findings: &[Finding]) -> String {
    let width = findings.iter().map(|finding| finding.subject.chars().count()).max().unwrap_or(0).min(48);
    let row = |Finding { subject, state, remedy }: &Finding| {
        let remedy = remedy.as_ref().map(|remedy| format!("  {:width$}  fix: {remedy}\n", ""));
        format!("  {subject:width$}  {state}\n{}", remedy.unwrap_or_default())
    };
    format!("{heading}\n{}", String::from_iter(findings.iter().map(row)))
}

pub fn of_machine(machine: &Machine) -> Vec<Finding> {
    let permissions = machine.permissions();
    let is_privileged = permissions.has_perfmon || permissions.has_sys_admin;
    let paranoid = permissions.paranoid;
    let capabilities = machine.capabilities();
    let clock = Clock::best(machine, Hertz::new(999));
    let pmu = match (clock.is_hardware, Hazard::on(machine, Kernel::running())) {
        (false, _) => "none that can sample, so cpu-clock is used",
        (true, None) => "samples cycles",
        (true, Some(Hazard::Panic)) => "not used, since its interrupts can crash this KVM guest",
        (true, Some(Hazard::LowerRateLimit)) => {
            "used only with -e, since the kernel allows its interrupts little time"
        }
    };
    let has_types = host().exists("/sys/kernel/btf/vmlinux");
    let locked = getrlimit(Resource::Memlock).current.filter(|_| !capabilities.contains(&"CAP_IPC_LOCK"));
    let has_tracefs = host().list(Path::new("/sys/kernel/tracing/events")).is_ok();
    vec![
        Finding::new("kernel", printable(rustix::system::uname().release().to_bytes())),
        Finding::new("perf_event_paranoid", paranoid.map_or("absent".into(), |level| level.to_string()))
            .unless(paranoid.is_some(), "use a kernel built with CONFIG_PERF_EVENTS")
            .unless(paranoid <= Some(2) || permissions.has_sys_admin, "sudo sysctl kernel.perf_event_paranoid=2")
            .unless(paranoid <= Some(1) || is_privileged, "for kernel frames: sudo sysctl kernel.perf_event_paranoid=1"),
        Finding::new("capabilities", if capabilities.is_empty() { "none".into() } else { capabilities.join(" ") })
.unless_lacking(is_privileged || !host().own_user().is_root(), "CAP_SYS_ADMIN").unless(
            is_privileged,
            "run with sudo, or: sudo setcap cap_perfmon,cap_bpf,cap_sys_ptrace,cap_syslog+ep \"$(command -v profile)\"",
        ),
        Finding::new("PMU", pmu)
            .unless(clock.is_hardware, "only hardware events need one; in a virtual machine, pass it through (QEMU: -cpu host)"),
        Finding::new("BPF", if has_types { "the kernel describes its types" } else { "the kernel does not describe its types" })
            .unless(has_types, "use a kernel built with CONFIG_DEBUG_INFO_BTF"),
        match (has_tracefs, permissions.has_sys_admin) {
            (true, _) => Finding::new("tracefs", "mounted and readable"),
            (_, true) => Finding::new("tracefs", "not mounted; tracepoints use a private mount"),
            _ => Finding::new("tracefs", "not readable, which only tracepoints need").unless_lacking(false, "CAP_SYS_ADMIN"),
        },
        Finding::new("locked memory", locked.map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10)))
            .unless(locked.is_none_or(|bytes| Bytes(bytes) >= Bytes::mib(8)), "for deeper stacks and fewer losses: ulimit -l 65536"),
        Finding::new("kernel names", if machine.hides_kernel_addresses() { "hidden" } else { "not hidden from root" })
            .unless(!machine.hides_kernel_addresses(), "sudo sysctl kernel.kptr_restrict=1"),
        Finding::new("container", container(permissions.under_seccomp))
            .unless(!permissions.under_seccomp || is_privileged, "in Docker, add --cap-add PERFMON --cap-add BPF; or profile from the host"),
    ]
}

fn container(under_seccomp: bool) -> String {
    const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
    let own_pids = host()
        .read_link(Path::new("/proc/self/ns/pid"))
        .is_ok_and(|link| link != Path::new(FIRST_PID_NAMESPACE));
    let own_users = host().read_text("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
    let signs = [
        (own_pids, "a PID namespace, so only its own processes are seen"),
        (own_users, "a user namespace, whose privileges do not count"),
        (under_seccomp, "a seccomp filter"),
    ];
    let signs: Vec<_> = signs.into_iter().filter_map(|(is_seen, sign)| is_seen.then_some(sign)).collect();
    if signs.is_empty() { "no sign of one".into() } else { signs.join("; ") }
}

/// Names each runtime that a process has, and says whether its frames are read.
pub fn of_runtimes(loaded: &Loaded, memory: &dyn ProcessMemory, files: &[Arc<Binary>]) -> Vec<Finding> {
    const UNREAD: &str = "its frames are not read, so only its C functions are shown";
    let mut runtimes = Vec::from_iter(loaded.runtimes());
    runtimes.sort_by_key(|(_, runtime)| !runtime.has_script_frames());
    let known = runtimes.into_iter().filter_map(|(id, runtime)| {
        let (language, moment) = (id.language(), Moment { memory, time: host().now() });
        let state = match (runtime.is_a_known_version(moment), runtime.walker_layout()) {
            (true, Some(_)) => "its frames are read, with assisted capture".into(),
            (true, None) => "its frames are read".into(),
            (false, _) if runtime.has_script_frames() => format!("{UNREAD}: {}", language.known_versions),
            // Its frames are native, so the row of its file tells how they are read.
            (false, _) => return None,
        };
        Some(Finding::new(&format!("runtime: {}", language.name), state))
    });
    let others = files
        .iter()
        .filter_map(|file| Some(Finding::new(&format!("runtime: {}", unread::runtime_in(file)?), UNREAD)));
    let mut all = Vec::from_iter(known.chain(others));
    let mut named = FxHashSet::default();
    all.retain(|finding| named.insert(finding.subject.clone()));
    all
}

pub fn of_file(binary: &Binary) -> Finding {
    let path = printable_path(&binary.path);
    let Some(elf) = binary.elf() else {
        let state = if binary.file.is_some() { "not a 64-bit ELF file" } else { "cannot be read" };
        return Finding::new(&path, state)
            .unless_lacking(binary.file.is_some() || path.starts_with('['), "CAP_SYS_PTRACE");
    };
    let search = DebugSearch { root: &binary.root, extra_dirs: &[] };
    let separate =
        (!elf.has_dwarf()).then(|| search.debug_file(elf, &binary.path, &mut Vec::new())).flatten();
    let debug = separate.as_ref().map_or(elf, |debug| &debug.elf);
    let own_table = binary.language_of_table();
    let symbols = [
        (debug.has_dwarf(), "symbols and DWARF"),
        (debug.section(".symtab").is_some(), "symbols"),
        (own_table.is_some(), &format!("{}'s symbols", own_table.unwrap_or_default())),
        (elf.section(".gnu_debugdata").is_some(), "MiniDebugInfo symbols"),
    ];
    let tables = [
        (read_eh_frame(elf).is_some(), ".eh_frame"),
        (debug.section(".debug_frame").is_some(), ".debug_frame"),
        (own_table.is_some(), &format!("{}'s", own_table.unwrap_or_default())),
    ];
    let [symbols, tables] =
        [&symbols[..], &tables].map(|all| all.iter().find(|(has, _)| *has).map(|(_, name)| *name));
    let state = format!(
        "{}{}; {}",
        symbols.unwrap_or("exported symbols only"),
        separate.as_ref().map_or(String::new(), |debug| format!(" in {}", printable_path(&debug.path))),
        tables.map_or("no unwind tables".into(), |name| format!("unwind tables ({name})")),
    );
    Finding::new(&path, state)
        .unless(tables.is_some(), "build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer")
        .unless(symbols.is_some() || path.starts_with('['), &super::advice::to_find_symbols(false))
}
