//! What a guest has in its root, which it unpacks at each boot.

use std::fs;

use crate::guest::Kernel;
use crate::hardware;
use crate::support::{Lab, PROFILE, all_versions, packages};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernels");

/// Writes `initrd` in the lab.
pub fn pack(lab: &Lab, kernel: Kernel, steps: &[(&str, &str)]) {
    lab.sh(&format!(
        r#"mkdir -p root/{{bin,dev,etc,proc,sys,tmp,steps}}; install {HERE}/init.sh root/init
           cp "$FIXTURES"/programs/{{handlers*,swollen.lua}} root/tmp"#
    ));
    for (number, (name, line)) in steps.iter().enumerate() {
        fs::write(lab.path(format!("root/steps/{number:03}-{name}")), line).unwrap();
    }
    // Unpacking a large program takes an emulated guest seconds.
    let is_run = |word: &str| steps.iter().any(|(_, line)| line.contains(word));
    let chosen = std::env::var("PROFILE_UNDER_TEST").ok();
    if kernel.is_x86() {
        for_x86(lab, &chosen.unwrap_or(PROFILE.into()), is_run);
    } else {
        for_arm64(lab, &chosen.unwrap_or_else(arm64_program), is_run);
    }
    lab.sh("(cd root; find . | cpio --quiet -o -H newc) >> initrd");
}

/// Only the second tier waits for the static program.
fn arm64_program() -> String {
    if all_versions() {
        return packages::program("aarch64");
    }
    packages::build_with_oldest_rust("tests/kernels/build-arm64.sh");
    concat!(env!("CARGO_MANIFEST_DIR"), "/target/arm64/aarch64-unknown-linux-gnu/debug/profile").into()
}

fn build_go(lab: &Lab, processor: &str, source: &str, name: &str) {
    // Goroutines are found through the instructions of a stripped program.
    let (compiler, flags) = match source {
        "parked" => ("", "-ldflags '-s -w'"),
        "cgo" => {
            ("CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc", "-ldflags '-linkmode external -extldflags -static'")
        }
        _ => ("", ""),
    };
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    lab.sh(&format!(
        r#"{compiler} GOCACHE={cache} GOARCH={processor} go build {flags} -o root/bin/{name} "$FIXTURES/programs/{source}.go""#
    ));
}

fn for_x86(lab: &Lab, program: &str, is_run: impl Fn(&str) -> bool) {
    lab.build_with("crowd", "-O2 -g -fno-builtin");
    lab.build("guarded");
    lab.build("parked");
    lab.build_with("churn", "-O2 -static");
    ["contended", "hung", "globals", "pressure", "workers"].into_iter().filter(|name| is_run(name)).for_each(
        |name| _ = lab.sh(&format!(r#"cc -O2 -g -pthread "$FIXTURES/{name}.c" -o root/bin/{name}"#)),
    );
    let interpreters =
        ["perl", "php", "ruby", "node"].into_iter().filter(|name| is_run(&format!("-- {name} ")));
    lab.sh(&format!(
        r#"strip -o root/bin/profile "{program}"; cp /bin/busybox crowd churn guarded parked root/bin
           programs=$(PATH=/usr/bin:$PATH; command -v luajit python3 unshare {})
           cp -rL --parents $programs /usr/lib/python3.*/{{os.py,encodings}} root
           cp -L --parents $(ldd "{program}" $programs | grep -o '/lib\S*' | sort -u) root"#,
        Vec::from_iter(interpreters).join(" ")
    ));
    if is_run("systemd") {
        crate::service::pack(lab);
    }
    if is_run("static-profile") {
        fs::copy(packages::program("x86_64"), lab.path("root/bin/static-profile")).unwrap();
    }
    if is_run(hardware::PROGRAM) {
        let own = std::env::current_exe().unwrap();
        lab.sh(&format!("strip -o root/bin/{} '{}'", hardware::PROGRAM, own.display()));
    }
    if is_run("busy32") {
        build_go(lab, "386", "busy", "busy32");
    }
}

fn for_arm64(lab: &Lab, program: &str, is_run: impl Fn(&str) -> bool) {
    const SIGNED: &str = "-fomit-frame-pointer -mbranch-protection=standard";
    const STUBS: &str = "-Wl,-z,norelro";
    let fixtures = [
        ("crowd", "crowd.c", "-fno-builtin -fomit-frame-pointer".into()),
        ("hard", "hard.c", STUBS.into()),
        ("hard-signed", "hard.c", format!("{STUBS} {SIGNED}")),
        ("chain", "chain.c", SIGNED.into()),
        ("throwing", "throwing.cpp", "-static -lstdc++".into()),
    ];
    let plain = [
        "calls",
        "contended",
        "counters",
        "deep",
        "globals",
        "heap",
        "hung",
        "parked",
        "split",
        "tagged",
        "waits",
    ]
    .map(|name| (name, format!("{name}.c"), String::new()));
    for (name, source, flags) in
        fixtures.map(|(name, source, flags)| (name, source.into(), flags)).into_iter().chain(plain)
    {
        // The header for USDT probes is the same for every processor.
        let compiler = "aarch64-linux-gnu-gcc -O2 -g -pthread -idirafter /usr/include/x86_64-linux-gnu";
        is_run(name)
            .then(|| lab.sh(&format!(r#"{compiler} "$FIXTURES/{source}" {flags} -o root/bin/{name}"#)));
    }
    for (processor, source, name) in [
        ("arm64", "busy", "busy"),
        ("arm", "busy", "busy32"),
        ("arm64", "calls", "goroutines"),
        ("arm64", "cgo", "go-and-c"),
        ("arm64", "parked", "go-parked"),
    ] {
        is_run(name).then(|| build_go(lab, processor, source, name));
    }
    is_run("java").then(|| lab.sh(r#"javac -d root/tmp "$FIXTURES/programs/Handlers.java""#));
    let large = [
        ("java", "-name jvm"),
        ("node", "-name 'libnode*'"),
        ("ruby", "-name ruby -type d"),
        ("php", "-name 'php*'"),
    ];
    let unused = String::from_iter(
        large.into_iter().filter(|(name, _)| !is_run(name)).map(|(_, test)| format!(" -o {test}")),
    );
    lab.sh(&format!(
        r#"aarch64-linux-gnu-strip -o root/bin/profile "{program}"
           ln -s /usr/bin/python3.11 root/bin/python3; ln -s /usr/bin/php8.2 root/bin/php
           ln -s /usr/lib/jvm/java-17-openjdk-arm64/bin/java root/bin/java
           echo nobody:x:65534:65534::/: > root/etc/passwd; echo nogroup:x:65534: > root/etc/group
           (cd {HERE}/../../target/ci-tools/kernels/arm64-root
            find . \( -name doc -o -name man -o -name locale -o -name gconv{unused} \) -prune -o -print | cpio --quiet -o -H newc) > initrd"#
    ));
}
