//! Compiles the interpreters' walkers for the host. The BPF objects, which need clang, are checked in.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/arch");
    println!("cargo::rerun-if-changed=src/runtime");
    println!("cargo::rerun-if-changed=src/sys");
    let mut build = cc::Build::new();
    build.file("src/sys/walker.c").flag("-fno-strict-aliasing");
    build.flag("-Wno-unknown-pragmas").flag("-Wno-unused-parameter").compile("walkers");

    // Rust numbers the walkers as C does.
    let list = std::fs::read_to_string("src/runtime/walkers.h")?;
    let folders = Vec::from_iter(list.split(" DO(").skip(1).filter_map(|rest| rest.split(')').next()));
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("walkers.rs"), format!("{folders:?}"))?;
    Ok(())
}
