//! Booting one of Debian's kernels under emulation, to run lines of shell there.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::support::{Finished, Lab, packages};

#[derive(Clone, Copy)]
pub struct Kernel {
    /// As `download.sh` names it.
    pub series: &'static str,
    pub machine: Machine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    X86 {
        is_fully_preemptible: bool,
    },
    X86WithLowMemory,
    Arm64,
    /// The emulator's counters are exact only if its clock is the count of instructions, which needs a single CPU.
    Arm64WithPmu,
}

impl Machine {
    /// Returns the emulator's command, and the kernel's command line.
    fn emulator(self) -> (String, String) {
        // With ERMS or FSRM, Linux copies and clears memory by an instruction that the emulator does a byte at a time.
        let x86 = "qemu-system-x86_64 -cpu max,-la57,-erms,-fsrm -smp 2";
        let (arm64, on_arm64) =
            ("qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on", "console=ttyAMA0 RESULTS=/dev/ttyAMA1");
        match self {
            Self::X86 { is_fully_preemptible } => {
                let preemption = if is_fully_preemptible { "preempt=full" } else { "" };
                (x86.into(), format!("console=ttyS0 RESULTS=/dev/ttyS1 {preemption}"))
            }
            Self::X86WithLowMemory => (
                x86.into(),
                "console=ttyS0 RESULTS=/dev/ttyS1 transparent_hugepage=never sysctl.kernel.threads-max=100000".into(),
            ),
            Self::Arm64 => (format!("{arm64},pmu=off -smp 2"), on_arm64.into()),
            // Its CPU is about ten times slower than a real one, so it is allowed that much longer for a sample.
            Self::Arm64WithPmu => (
                format!("{arm64} -icount shift=0,sleep=off"),
                format!("{on_arm64} sysctl.kernel.perf_event_max_sample_rate=10000"),
            ),
        }
    }
}

pub struct Guest {
    pub console: String,
    results: HashMap<String, Finished>,
}

impl Kernel {
    pub fn name(self) -> String {
        match self.machine {
            Machine::X86 { is_fully_preemptible: false } => self.series.into(),
            Machine::X86 { is_fully_preemptible: true } => format!("{}-full", self.series),
            Machine::X86WithLowMemory => format!("{}-low-memory", self.series),
            Machine::Arm64 => format!("arm64-{}", self.series),
            Machine::Arm64WithPmu => "arm64-pmu".into(),
        }
    }

    pub fn is_x86(self) -> bool {
        matches!(self.machine, Machine::X86 { .. } | Machine::X86WithLowMemory)
    }

    pub fn is_installed(self) -> bool {
        self.image().exists() && packages::toolchain().exists()
    }

    fn image(self) -> PathBuf {
        let prefix = if self.is_x86() { "" } else { "arm64-" };
        format!("{}/target/ci-tools/kernels/vmlinuz-{prefix}{}", env!("CARGO_MANIFEST_DIR"), self.series)
            .into()
    }

    /// Runs each named line in turn, as root.
    pub fn boot(self, steps: &[(&str, &str)]) -> Guest {
        let lab = Lab::in_new_directory();
        crate::root::pack(&lab, self, steps);
        let (mut machine, (emulator, options)) = (lab.command("timeout"), self.machine.emulator());
        let (seconds, megabytes) =
            if self.machine == Machine::X86WithLowMemory { (400, 768) } else { (1200, 2048) };
        machine
            .args(format!("{seconds} {emulator} -accel tcg -m {megabytes} -nic none").split(' '))
            .args(
                "-display none -no-reboot -serial file:console -serial file:results -initrd initrd"
                    .split(' '),
            )
            .args(["-append", &format!("{options} loglevel=5 oops=panic panic=-1"), "-kernel"])
            .arg(self.image());
        let read =
            |name| String::from_utf8_lossy(&fs::read(lab.path(name)).unwrap_or_default()).replace('\r', "");
        let status = machine.status().unwrap();
        let console = format!("{}qemu: {status}\n", read("console"));
        Guest { console, results: read("results").split("@@step ").filter_map(parse).collect() }
    }
}

fn parse(result: &str) -> Option<(String, Finished)> {
    let (heading, rest) = result.split_once('\n')?;
    let (name, status) = heading.split_once(' ')?;
    let (stdout, stderr) = rest.split_once("@@stderr\n")?;
    let status = ExitStatus::from_raw(status.parse::<i32>().ok()? << 8);
    Some((name.into(), Finished { status, stdout: stdout.into(), stderr: stderr.into() }))
}

impl Guest {
    pub fn result(&self, step: &str) -> &Finished {
        self.results.get(step).unwrap_or_else(|| panic!("the guest never finished {step}:\n{}", self.console))
    }

    /// What the kernel said after it had booted, and that tells of harm.
    pub fn complaints(&self) -> Vec<&str> {
        const SIGNS: [&str; 9] = [
            "BUG:",
            "Oops",
            "WARNING:",
            "Call Trace",
            "stall",
            "lockup",
            "Kernel panic",
            "blocked for more than",
            "lowering kernel.",
        ];
        let (_, since_boot) = self.console.split_once("@@booted").expect(&self.console);
        since_boot.lines().filter(|line| SIGNS.iter().any(|sign| line.contains(sign))).collect()
    }
}
