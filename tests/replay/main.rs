//! The profiler, run on saved captures of programs whose truth is known. No test here needs root, a compiler or an
//! interpreter.
//!
//! `cargo test --test replay -- --rewrite` rewrites the expected outputs, and `-- --save [NAME]...` saves captures anew.

#[path = "../support/mod.rs"]
mod support;

mod deck;
mod readable;
mod replay;
mod saving;
mod scenes;
mod transcript;

mod captures;
mod cpu;
mod diagnose;
mod flight;
mod graph;
mod inspection;
mod locks;
mod periods;
mod probes;
mod push;
mod report;
mod summary;
mod waits;

use std::process::{Command, ExitCode};

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use self::deck::tape::{self, Tape};

type Test = (String, fn());

/// Lists a module's tests. One that is left out is dead code, which the lint step refuses.
macro_rules! tests {
    ($($test:ident,)*) => {
        pub fn tests() -> Vec<crate::Test> {
            let module = module_path!().trim_start_matches("replay::");
            vec![$((format!("{module}::{}", stringify!($test)), $test)),*]
        }
    };
}
use tests;

fn all_tests() -> Vec<Test> {
    [
        graph::tests,
        report::tests,
        push::tests,
        captures::tests,
        cpu::tests,
        diagnose::tests,
        flight::tests,
        inspection::tests,
        locks::tests,
        periods::tests,
        probes::tests,
        summary::tests,
        waits::tests,
    ]
    .into_iter()
    .flat_map(|tests| tests())
    .collect()
}

fn main() -> ExitCode {
    if let Some(status) = deck::run_as_product() {
        return status;
    }
    let mut words = Vec::from_iter(std::env::args());
    if words.get(1).is_some_and(|first| first == "--save") {
        saving::save(&words[2..]);
        return ExitCode::SUCCESS;
    }
    let rewrites = words.extract_if(.., |word| word == "--rewrite").count() > 0;
    let is_foreign =
        tape::load::<Tape>(&tape::path_of(scenes::ALL[0].name)).processor != std::env::consts::ARCH;
    // CI has a browser, so there a test that lacks one fails.
    let has_browser =
        std::env::var_os("CI").is_some() || Command::new("chromium").arg("--version").output().is_ok();
    let trial = |(name, test): Test| {
        let is_ignored =
            is_foreign || !has_browser && ["graph::", "report::"].iter().any(|one| name.starts_with(one));
        Trial::test(name.clone(), move || transcript::check(&name, test, rewrites))
            .with_ignored_flag(is_ignored)
    };
    libtest_mimic::run(&Arguments::parse_from(words), all_tests().into_iter().map(trial).collect())
        .exit_code()
}
