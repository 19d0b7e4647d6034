//! Sound inputs, damaged in seeded ways. No parser may panic, hang or run out of memory.
//!
//! With `FUZZ_CORPUS` set to a directory, the sound inputs are saved there for the fuzzer.

use std::fs;
use std::path::Path;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::parsers;
use crate::records::{any_record, in_pieces, words};

fn survives(name: &str, parse: fn(&[u8]) -> usize, sound_inputs: &[Vec<u8>], rounds: usize) {
    const EXTREMES: [u64; 6] = [0, 1, 0x7fff_ffff, 0xffff_ffff, i64::MAX as u64, u64::MAX];
    let mut random = fastrand::Rng::with_seed(1);
    for (index, sound) in sound_inputs.iter().enumerate() {
        assert!(parse(sound) > 0, "sound input {index} is not understood");
        if let Some(corpus) = std::env::var_os("FUZZ_CORPUS").map(|corpus| Path::new(&corpus).join(name)) {
            fs::create_dir_all(&corpus)
                .and_then(|()| fs::write(corpus.join(index.to_string()), sound))
                .unwrap();
        }
        for _ in 0..rounds {
            let mut damaged = sound.clone();
            for _ in 0..random.usize(1..=4 + sound.len() / 400) {
                // Headers are at the two ends.
                let (anywhere, near_end) =
                    (random.usize(..sound.len()), random.usize(..sound.len().min(2000)));
                let at = [anywhere, near_end / 8, sound.len() - 1 - near_end][random.usize(..3)];
                let extreme = EXTREMES[random.usize(..EXTREMES.len())].to_le_bytes();
                match damaged.get_mut(at / 4 * 4..at / 4 * 4 + 8) {
                    Some(word) if random.bool() => word.copy_from_slice(&extreme),
                    _ => damaged[at] = random.u8(..),
                }
            }
            parse(&damaged[..if random.u8(..8) == 0 { random.usize(..sound.len()) } else { sound.len() }]);
        }
    }
}

/// The script has to write `out`.
fn built(script: &str) -> Vec<u8> {
    fs::read(crate::tool::built(script).path().join("out")).unwrap()
}

#[test]
fn rings() {
    let records = proptest::collection::vec(any_record(), 20)
        .new_tree(&mut TestRunner::new(crate::seeded()))
        .unwrap()
        .current();
    survives("rings", parsers::rings, &[records.concat(), in_pieces(0, 1, &[]).concat()], 20_000);
}

#[test]
fn jit_logs() {
    let header = words(&[1 << 32 | 0x4a69_5444, 40, 0, 0, 0]);
    let load = words(&[72 << 32, 5, 0, 0x1000, 0x1000, 8, 0, u64::from_le_bytes(*b"a name\0\0"), 0]);
    let moved = words(&[64 << 32 | 1, 6, 0, 0x2000, 0x1000, 0x2000, 8, 0]);
    survives(
        "jit_logs",
        parsers::jit_logs,
        &[b"1000 20 first\n0x1010 0x40 second\n".into(), [header, load, moved].concat()],
        20_000,
    );
}

#[test]
fn proc_files() {
    let kernel = b"ffffffff81000000 T _text\nffffffff81000100 t read\t[xfs]\n".into();
    survives(
        "proc_files",
        parsers::proc_files,
        &[fs::read("/proc/self/stat").unwrap(), fs::read("/proc/self/maps").unwrap(), kernel],
        5000,
    );
}

#[test]
fn elf() {
    let builds = ["-O2", "-O2 -g -gz -fno-asynchronous-unwind-tables"]
        .map(|flags| built(&format!("cc {flags} -Wl,-z,noseparate-code $FIXTURES/hard.c -o out")));
    survives("elf", parsers::elf, &builds, 1000);
}

#[test]
fn types() {
    let builds =
        ["-O2 -g", "-gdwarf-4"].map(|flags| built(&format!("cc {flags} $FIXTURES/globals.c -o out")));
    survives("types", parsers::types, &builds, 1500);
}

#[test]
fn core_dump() {
    survives("core_dump", parsers::core_dump, &[crate::cores::hand_made(&[0x1000, 0x2000])], 5000);
}

#[test]
#[ignore = "needs Go"]
fn go_table() {
    let script = "echo 'package main; func main() {}' > main.go; GOCACHE=$PWD/cache go build main.go; objcopy -O binary -j .gopclntab main out";
    survives("go_table", parsers::go_table, &[built(script)], 2000);
}

#[test]
fn stack_files() {
    let mut files: Vec<_> = crate::reading::SAMPLES
        .iter()
        .chain(&crate::reading::JSON_SAMPLES)
        .map(|(name, _)| crate::tool::sample(name))
        .collect();
    let packed = crate::tool::profile("render --format pprof", &[&files[6]]).bytes;
    let mut unpacked = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut unpacked).unwrap();
    files.extend([packed, unpacked]);
    survives("stack_files", parsers::stack_files, &files, 1000);
}
