//! Every mode on each of Debian's kernels, in emulated guests. `docs/reference/kernels.md` says what each must offer.
//!
//! `PROFILE_UNDER_TEST` names another build to try, and an argument such as `6.1::alloc` chooses tests.

#[path = "../support/mod.rs"]
mod support;

mod arm64;
mod checks;
mod guest;
mod hardware;
mod harm;
mod inspection;
mod root;
mod service;
mod tiers;

use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Trial};

use self::checks::{Check, Offer};
use self::guest::{Guest, Kernel, Machine};

const SERIES: [&str; 5] = ["5.10", "6.1", "6.12", "6.18", "7"];
const ALSO_FULLY_PREEMPTIBLE: [&str; 3] = ["6.12", "6.18", "7"];
/// This is the oldest series that takes BPF, and the only one here that allocates task storage from the slab.
const LOW_MEMORY: (&str, Machine) = ("6.1", Machine::X86WithLowMemory);
/// The second has pages of 16 KiB.
const ARM64: [(&str, Machine); 3] =
    [("6.1", Machine::Arm64), ("7", Machine::Arm64), ("6.1", Machine::Arm64WithPmu)];

fn main() {
    if std::env::args().next().is_some_and(|name| name == hardware::PROGRAM) {
        return hardware::pose();
    }
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let x86 = |is_fully_preemptible| move |series| (series, Machine::X86 { is_fully_preemptible });
    let guests = SERIES
        .map(x86(false))
        .into_iter()
        .chain(ALSO_FULLY_PREEMPTIBLE.map(x86(true)))
        .chain([LOW_MEMORY])
        .chain(ARM64);
    let kernels = guests.map(|(series, machine)| Kernel { series, machine });
    let trials = kernels.flat_map(|kernel| trials(kernel, &arguments)).collect();
    libtest_mimic::run(&arguments, trials).exit()
}

/// One guest runs all of a kernel's checks that were chosen, when the first is asked for.
fn trials(kernel: Kernel, arguments: &Arguments) -> Vec<Trial> {
    let name = |check: &str| format!("{}::{check}", kernel.name());
    let mut checks = tiers::checks_for(kernel);
    if checks.is_empty() {
        return Vec::new();
    }
    checks.retain(|check| !arguments.is_filtered_out(&Trial::test(name(&check.name), || Ok(()))));
    let checks: Arc<[Check]> = checks.into();
    let guest = {
        let checks = checks.clone();
        Arc::new(LazyLock::new(move || {
            kernel.boot(&Vec::from_iter(checks.iter().map(|check| (&*check.name, &*check.line))))
        }))
    };
    let trial = |check: &str, verify: Box<dyn FnOnce(&Guest) + Send>| {
        let guest = guest.clone();
        let run = move || {
            verify(&guest);
            Ok(())
        };
        let needs = (!kernel.is_installed() && std::env::var_os("CI").is_none())
            .then_some("needs the kernels and the Rust that .ci/run downloads");
        Trial::test(name(check), run).with_kind(needs.unwrap_or_default()).with_ignored_flag(needs.is_some())
    };
    let mut trials = Vec::from_iter(
        checks
            .iter()
            .cloned()
            .map(|check| trial(&check.name.clone(), Box::new(move |guest| verify(&check, kernel, guest)))),
    );
    trials.push(trial("console", Box::new(assert_unharmed)));
    trials
}

fn verify(check: &Check, kernel: Kernel, guest: &Guest) {
    check.verify(guest.result(&check.name), offer_in_manual(check.feature, kernel));
}

fn assert_unharmed(guest: &Guest) {
    assert!(guest.complaints().is_empty() && guest.console.contains("@@finished"), "{}", guest.console);
    if std::env::var_os("SHOW_CONSOLE").is_some() {
        println!("{}", guest.console);
    }
}

fn offer_in_manual(feature: &str, kernel: Kernel) -> Offer {
    let cells = |row: &'static str| row.split('|').skip(2).map(str::trim);
    let mut rows =
        include_str!("../../docs/reference/kernels.md").lines().filter(|line| line.starts_with("| "));
    let heading = rows.next().expect("a table");
    let column = cells(heading).position(|series| series.trim_end_matches(".x") == kernel.series);
    let row = rows.find(|row| row.starts_with(&format!("| {feature} |")));
    match row.zip(column).and_then(|(row, column)| cells(row).nth(column)) {
        Some("yes") => Offer::Whole,
        Some("plain") => Offer::WithoutBpf,
        Some("refused") => Offer::Refused,
        other => panic!("the manual has {other:?} for {feature} on {}", kernel.series),
    }
}
