//! The static programs and their packages, as `packaging/build.sh` makes them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// This is the oldest Rust that we build with, and it has both targets.
pub fn toolchain() -> PathBuf {
    format!("{CHECKOUT}/target/ci-tools/rust{}/bin", env!("CARGO_PKG_RUST_VERSION")).into()
}

/// `script` is a path in the checkout.
pub fn build_with_oldest_rust(script: &str) {
    let path = format!("{}:{}", toolchain().display(), std::env::var("PATH").unwrap());
    let mut build = Command::new(format!("{CHECKOUT}/{script}"));
    // Build scripts watch what cargo sets for a test, and would run again after a build by hand.
    let is_for_test = |name: &String| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start))
    };
    for name in std::env::vars().map(|(name, _)| name).filter(is_for_test) {
        build.env_remove(name);
    }
    let status = build.env("PATH", path).stdout(std::io::stderr()).status().unwrap();
    assert!(status.success(), "{script} failed");
}

/// Builds them once for each run, so that none is stale.
pub fn directory() -> PathBuf {
    static BUILT: LazyLock<()> = LazyLock::new(|| build_with_oldest_rust("packaging/build.sh"));
    LazyLock::force(&BUILT);
    format!("{CHECKOUT}/target/packages").into()
}

pub fn program(processor: &str) -> String {
    directory();
    format!("{CHECKOUT}/target/static/{processor}-unknown-linux-gnu/release/profile")
}
