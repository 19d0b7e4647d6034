//! Tests that need no privileges: made-up events, and damaged files.

mod arm64;
mod circles;
mod compatibility;
mod cores;
mod expressions;
mod formats;
mod glibc;
mod helpers;
mod layers;
mod library_gaps;
mod limits;
mod manual;
mod mutation;
#[path = "../fuzz/parsers.rs"]
mod parsers;
mod peer_files;
mod pipeline;
mod probes;
mod push;
mod reading;
mod records;
mod report;
mod svg;
mod timeline;
mod tool;
mod unwinding;
mod views;
mod walkers;
mod wire;

#[path = "../support/fake.rs"]
mod fake;
#[path = "../support/pages.rs"]
mod pages;
#[path = "../support/store/rules.rs"]
#[allow(dead_code, reason = "the live tests use the rest")]
mod store_rules;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
