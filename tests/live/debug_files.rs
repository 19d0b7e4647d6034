//! Debug information in all the places and forms that it comes in, and in bad states.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use crate::support::programs::free_port;
use crate::support::{Finished, Lab, Running, all_versions, is_root, require, require_installed};

const WITH_DWARF: &str = "main;outer;middle;inlined_[i];leaf";
const BUILD: &str = "cc -O2 -g -Wl,--build-id $FIXTURES/chain.c -o chain";
const SEPARATE: &str = "objcopy --only-keep-debug chain symbols; strip chain";
const LINK: &str = "objcopy --add-gnu-debuglink=symbols chain";
const FILE_BY_ID: &str = r#"id=$(readelf -n chain | sed -n 's/.*Build ID: //p'); mkdir -p debug/.build-id/${id:0:2}; mv symbols debug/.build-id/${id:0:2}/${id:2}.debug"#;

fn profile_after(lab: &Lab, steps: &[&str]) -> Finished {
    lab.sh(&format!(
        "rm -rf ./*; mkdir debug; {}; $PROFILE -f -F 1999 --no-bpf --debug-dir debug -- ./chain 0.08",
        steps.join("; ")
    ))
}

#[track_caller]
fn assert_gives(lab: &Lab, frames: &str, steps: &[&str]) {
    let stacks = profile_after(lab, steps).stacks();
    stacks.share_of(frames, 1.0).allowing(0.03, "start-up and exit").assert(0.25, (steps, &stacks));
}

fn a_separate_file_is_found_by_link_or_by_build_id() {
    let lab = Lab::new();
    assert_gives(&lab, WITH_DWARF, &[BUILD, SEPARATE, LINK]);
    assert_gives(
        &lab,
        WITH_DWARF,
        &[&format!("{BUILD} -Wl,--build-id=none"), SEPARATE, LINK, "mkdir .debug; mv symbols .debug"],
    );
    assert_gives(&lab, WITH_DWARF, &[BUILD, SEPARATE, FILE_BY_ID]);
    let same_name =
        "mkdir -p .debug; cp chain .debug; strip -g chain; objcopy --add-gnu-debuglink=.debug/chain chain";
    assert_gives(&lab, WITH_DWARF, &[BUILD, same_name]);
    assert_gives(&lab, WITH_DWARF, &[BUILD, "cp chain debug; strip chain"]);
    assert_gives(
        &lab,
        WITH_DWARF,
        &[BUILD, SEPARATE, "objcopy --compress-debug-sections=zlib symbols", FILE_BY_ID],
    );
}

fn the_cache_is_private_bounded_and_safe_to_damage() {
    let lab = Lab::new();
    lab.sh(&format!("{BUILD} -gz"));
    let copies = |step: &str| {
        lab.sh(&format!("{step}; $PROFILE -f -F 1999 --no-bpf -- ./chain 0.08"))
            .stacks()
            .assert_all_in(WITH_DWARF);
        let count = r#"id=$(readelf -n chain | sed -n 's/.*Build ID: //p'); find caches -name "$id-*" -size +0 | wc -l"#;
        lab.sh(count).stdout.trim().parse::<u32>().unwrap()
    };
    assert_eq!(copies("true"), 1);
    assert_eq!(copies("truncate -s 0 caches/profile/*"), 1);
    assert_eq!(copies("touch chain"), 2, "a file that has changed gets a copy of its own");
    assert_eq!(copies("touch chain; truncate -s 1G caches/profile/*"), 1);
    assert_eq!(copies("rm caches/profile/*; chmod 777 caches/profile"), 0);
    if is_root() {
        assert_eq!(copies("chmod 700 caches/profile; chown nobody caches/profile"), 0);
        assert_eq!(copies("rmdir caches/profile; chown nobody caches"), 0);
    }
}

fn a_stale_file_is_skipped_with_a_note() {
    let lab = Lab::new();
    for build in [BUILD.into(), format!("{BUILD} -Wl,--build-id=none")] {
        let profile =
            profile_after(&lab, &[&build, SEPARATE, LINK, "cc -O2 -g $FIXTURES/split.c -o symbols"]);
        profile.stacks().assert_all_in("[chain];[chain];[chain];[chain]");
        profile.assert_says("stale debug file");
    }
}

fn packed_shared_and_split_forms_are_read() {
    require_installed("dwz xz llvm-dwp objcopy");
    let lab = Lab::new();
    assert_gives(
        &lab,
        WITH_DWARF,
        &[BUILD, SEPARATE, "objcopy --compress-debug-sections=zstd symbols", LINK],
    );
    let twin = "cp symbols twin";
    assert_gives(&lab, WITH_DWARF, &[BUILD, SEPARATE, twin, "dwz -m $PWD/common symbols twin", LINK]);
    assert_gives(
        &lab,
        WITH_DWARF,
        &[BUILD, SEPARATE, twin, "dwz -m debug/common -M /usr/lib/debug/common symbols twin", FILE_BY_ID],
    );
    assert_gives(&lab, WITH_DWARF, &[BUILD, SEPARATE, twin, "dwz -5 -m common symbols twin", LINK]);
    assert_gives(
        &lab,
        "main;outer;middle;leaf",
        &[
            BUILD,
            SEPARATE,
            "strip -g symbols; xz symbols; objcopy --add-section .gnu_debugdata=symbols.xz chain",
        ],
    );
    for version in [4, 5] {
        assert_gives(&lab, WITH_DWARF, &[&format!("{BUILD} -gsplit-dwarf -gdwarf-{version}")]);
    }
    let split = "clang -O2 -g -gsplit-dwarf -c $FIXTURES/chain.c; clang chain.o -o chain";
    assert_gives(&lab, WITH_DWARF, &[split]);
    assert_gives(&lab, WITH_DWARF, &[split, "llvm-dwp chain.dwo -o chain.dwp; rm chain.dwo"]);
}

fn a_bad_file_costs_only_its_own_names() {
    let lab = Lab::new();
    let without_dwarf = "main;outer;middle;leaf";
    assert_gives(
        &lab,
        without_dwarf,
        &[BUILD, "head -c 3000 chain > junk; objcopy --update-section .debug_info=junk chain"],
    );
    assert_gives(
        &lab,
        without_dwarf,
        &[
            BUILD,
            "mkfifo fifo; printf '%s/fifo\\0buildid-buildid' $PWD > link; objcopy --add-section .gnu_debugaltlink=link chain",
        ],
    );
    assert_gives(&lab, WITH_DWARF, &[BUILD, "touch symbols", LINK, "rm symbols; mkfifo symbols chain.dwp"]);
    for trap in ["mkfifo symbols", "ln -s /dev/zero symbols", "truncate -s 1T symbols"] {
        assert_gives(&lab, "__libc_start_main;*;[chain]", &[BUILD, SEPARATE, LINK, "rm symbols", trap]);
    }
}

fn seeded_damage_to_a_debug_file_never_spoils_the_recording() {
    let lab = Lab::new();
    lab.sh(&[BUILD, SEPARATE, "mkdir debug"].join("; "));
    let sound = fs::read(lab.path("symbols")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..if all_versions() { 25 } else { 8 } {
        let mut damaged = sound.clone();
        (0..40).for_each(|_| damaged[random.usize(1024..sound.len())] = random.u8(..));
        fs::write(lab.path("debug/chain.debug"), damaged).unwrap();
        let profile = lab.sh("$PROFILE -f --no-bpf --lines --debug-dir debug -- ./chain 0.03");
        assert!(
            profile.stdout.contains(";__libc_start_main") && !profile.stderr.contains("panicked"),
            "{}",
            profile.stderr
        );
    }
}

fn profile_with_server(lab: &Lab, wrapper: &str, port: u16) -> Finished {
    profile_with_urls(lab, wrapper, &format!("http://127.0.0.1:{port}/"))
}

fn profile_with_urls(lab: &Lab, wrapper: &str, urls: &str) -> Finished {
    let settings = format!(
        "DEBUGINFOD_URLS='{urls}' DEBUGINFOD_CACHE_PATH=$PWD/cache DEBUGINFOD_TIMEOUT=1 NO_PROXY=127.0.0.1"
    );
    lab.sh(&format!("{settings} {wrapper} $PROFILE -f -F 1999 --no-bpf -- ./chain 0.08"))
}

/// Starts a server that gives every request the same answer, whose length only its end tells. Returns its port.
fn answering(status: u16, body: Vec<u8>) -> u16 {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(client, "HTTP/1.1 {status} So\r\nConnection: close\r\n\r\n");
            let _ = client.write_all(&body);
        }
    });
    port
}

fn debuginfod_is_asked_once_and_then_the_cache_serves() {
    require_installed("debuginfod ip");
    let lab = Lab::new();
    require(lab.has_namespaces());
    lab.sh(&[BUILD, SEPARATE, "mkdir served; mv symbols served"].join("; "));
    // This debuginfod cannot be told to listen on loopback alone, so it gets a network of its own.
    let port = free_port();
    let server = Running::until_ready(&mut lab.shell(&format!(
        "exec unshare --net bash -ec 'ip link set lo up; debuginfod -d :memory: -p {port} -F served &
         until DEBUGINFOD_CACHE_PATH=$PWD/probe$((++n)) DEBUGINFOD_URLS=http://127.0.0.1:{port} NO_PROXY=127.0.0.1 debuginfod-find debuginfo ./chain; do sleep 0.1; done; echo ready; wait'"
    )));
    let inside = format!("nsenter --net=/proc/{}/ns/net", server.pid());
    let fetched = profile_with_server(&lab, &inside, port);
    fetched.stacks().assert_all_in(WITH_DWARF);
    fetched.assert_says("downloading debug information");
    drop(server);
    lab.sh("cmp cache/$(readelf -n chain | sed -n 's/.*Build ID: //p')/debuginfo served/symbols");
    profile_with_server(&lab, "", port).stacks().assert_all_in(WITH_DWARF);
}

fn a_server_that_never_answers_is_given_up_on() {
    let lab = Lab::new();
    lab.sh(&[BUILD, SEPARATE].join("; "));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let profile = profile_with_server(&lab, "", silent.local_addr().unwrap().port());
    profile.stacks().assert_all_in("[chain]");
    profile.assert_says("gave up on the debuginfod server");
}

fn only_not_found_is_remembered_as_a_miss() {
    let lab = Lab::new();
    lab.sh(&[BUILD, SEPARATE].join("; "));
    for (status, is_remembered) in [(429, false), (500, false), (503, false), (404, true)] {
        let profile = profile_with_server(&lab, "", answering(status, Vec::new()));
        let misses = lab.sh("mkdir -p cache; find cache -type f -empty").stdout;
        assert_eq!(!misses.is_empty(), is_remembered, "{status}: {misses}");
        assert_eq!(
            profile.stderr.contains(&status.to_string()) && profile.stderr.contains("debuginfod server"),
            !is_remembered
        );
    }
}

fn a_wrong_or_cut_download_never_enters_the_cache_that_gdb_trusts() {
    let lab = Lab::new();
    lab.sh(&[BUILD, SEPARATE, "cc -g -Wl,--build-id $FIXTURES/chain.c -o other"].join("; "));
    let [right, other] = ["symbols", "other"].map(|name| fs::read(lab.path(name)).unwrap());
    for body in [b"<html>Please log in</html>".to_vec(), other, right[..right.len() - 100].to_vec()] {
        profile_with_server(&lab, "", answering(200, body)).assert_says("sent a wrong or damaged file");
        assert_eq!(lab.sh("find cache -type f").stdout, "");
    }
}

fn a_server_that_has_to_sign_its_files_is_not_asked_and_that_is_said() {
    let lab = Lab::new();
    lab.sh(&[BUILD, SEPARATE].join("; "));
    let [having, lacking] =
        [answering(200, fs::read(lab.path("symbols")).unwrap()), answering(404, Vec::new())]
            .map(|port| format!("http://me:secret@127.0.0.1:{port}"));
    let strict = profile_with_urls(&lab, "", &format!("{lacking} ima:enforcing {having}"));
    strict.stacks().assert_all_in("[chain]");
    strict.assert_says("is not asked, since it follows ima:enforcing");
    assert!(!strict.stderr.contains("secret"));
    assert_eq!(lab.sh("mkdir -p cache; find cache -type f").stdout, "");
    let lax = profile_with_urls(&lab, "", &format!("ima:enforcing {lacking} ima:ignore {having}"));
    lax.stacks().assert_all_in(WITH_DWARF);
}

crate::tests! {
    a_wrong_or_cut_download_never_enters_the_cache_that_gdb_trusts,
    a_server_that_has_to_sign_its_files_is_not_asked_and_that_is_said,
    a_separate_file_is_found_by_link_or_by_build_id,
    the_cache_is_private_bounded_and_safe_to_damage,
    a_stale_file_is_skipped_with_a_note,
    packed_shared_and_split_forms_are_read,
    a_bad_file_costs_only_its_own_names,
    seeded_damage_to_a_debug_file_never_spoils_the_recording,
    debuginfod_is_asked_once_and_then_the_cache_serves,
    a_server_that_never_answers_is_given_up_on,
    only_not_found_is_remembered_as_a_miss,
}
