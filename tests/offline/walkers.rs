//! The walkers, naming and splicing, on memory that was saved from interpreters as they waited.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use flame_profile::arch::Registers;
use flame_profile::memory::{LiveMemory, ProcessMemory};
use flame_profile::procfs::maps;
use flame_profile::runtime::lua::{Interpreter, LuaJit};
use flame_profile::runtime::python::{CPython, PYTHON_3_11, PythonLayout};
use flame_profile::runtime::v8::{self, V8};
use flame_profile::runtime::{Interpreters, LanguageId, Runtime};
use flame_profile::runtime::{perl::Perl, php::Php, ruby::Ruby};
use flame_profile::scope::Scope;
use flame_profile::stacks::{Processes, RawFrame, Splicer};
use flame_profile::sys::walker::WalkerLayout;
use flame_profile::units::{Address, Pid, Timestamp};
use flame_profile::unwind::{StackMemory, UserStack, WalkedFrames};
use serde::{Deserialize, Serialize};

const BLOCK: u64 = 128;
const LUA: &str = "local function inner() print(0) io.stdout:flush() io.read() end
local function outer() inner() end
coroutine.wrap(function() outer() end)()";
const PYTHON: &str = "import os
def inner(_): print(flush=True); os.read(0, 1)
def outer(): list(map(inner, [0]))
outer()";
const PERL: &str = "$| = 1;
sub Shop::inner { print qq(\\n); <STDIN> }
sub outer { Shop::inner() }
outer()";
const PHP: &str = "
class Shop { static function inner() { echo PHP_EOL; fgets(STDIN); } }
function outer() { array_map('Shop::inner', [0]); }
outer();";
const RUBY: &str = "$stdout.sync = true
def inner() = (puts; $stdin.read)
def outer() = [0].each { inner }
outer";
const JAVASCRIPT: &str = "const fs = require('fs');
function inner() { fs.writeSync(1, '\\n'); fs.readSync(0, Buffer.alloc(1)); }
function outer() { [0].forEach(inner); }
outer()";
const PROGRAMS: [(&str, &[&str]); 6] = [
    ("Lua", &["/usr/bin/luajit", "-e", LUA]),
    ("Python", &["/usr/bin/python3.11", "-Sc", PYTHON]),
    ("Perl", &["/usr/bin/perl", "-e", PERL]),
    ("PHP", &["/usr/bin/php", "-n", "-r", PHP]),
    ("Ruby", &["/usr/bin/ruby", "--disable-gems", "-e", RUBY]),
    (
        "JavaScript",
        &[concat!(env!("CARGO_MANIFEST_DIR"), "/target/ci-tools/node18/bin/node"), "-e", JAVASCRIPT],
    ),
];

#[derive(Clone, Serialize, Deserialize)]
struct Image {
    layout: WalkerLayout,
    /// Naming its functions takes more than its walker knows.
    v8: Option<v8::V8Layout>,
    thread_pointer: Address,
    stack: std::ops::Range<Address>,
    blocks: Blocks,
}

type Blocks = BTreeMap<u64, Vec<u8>>;

/// A block that it lacks comes from the process, if there is one.
#[derive(Clone)]
struct Saved(Arc<Mutex<Blocks>>, Option<Arc<LiveMemory>>);

impl ProcessMemory for Saved {
    fn read(&self, Address(start): Address, buffer: &mut [u8]) -> Option<()> {
        let mut blocks = self.0.lock().unwrap();
        for (offset, byte) in (0..).zip(buffer) {
            let address = start.checked_add(offset)?;
            let first = address / BLOCK * BLOCK;
            if let Some(live) = self.1.as_deref().filter(|_| !blocks.contains_key(&first)) {
                blocks.insert(first, <dyn ProcessMemory>::bytes(live, first, BLOCK)?);
            }
            *byte = blocks.get(&first)?[(address % BLOCK) as usize];
        }
        Some(())
    }

    fn source_lines(&self, _: &str, _: RangeInclusive<u32>) -> Vec<String> {
        Vec::new()
    }
}

fn language(name: &str) -> LanguageId {
    LanguageId::all().find(|id| id.language().name == name).unwrap()
}

fn path(name: &str) -> String {
    format!("{}/fixtures/images/{}.postcard", env!("CARGO_MANIFEST_DIR"), name.to_lowercase())
}

fn unpacked<PythonLayout: bytemuck::Pod>(image: &Image) -> PythonLayout {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&image.layout)[..size_of::<PythonLayout>()])
}

/// Returns the script's frames, root first, among made-up native frames. Frames that are placed by the names of native
/// ones come first.
fn replay(name: &str, image: &Image, memory: Saved) -> Vec<String> {
    let runtime: Arc<dyn Runtime> = match name {
        "Lua" => Arc::new(LuaJit::new(Some(Interpreter {
            current_thread: image.layout[0] as u16,
            ..Interpreter::default()
        }))),
        "Python" => Arc::new(CPython::new(Some(PythonLayout { frames: unpacked(image), ..PYTHON_3_11 }))),
        "Perl" => Arc::new(Perl::new(Some(unpacked(image)))),
        "PHP" => Arc::new(Php::new(Some(unpacked(image)))),
        "Ruby" => Arc::new(Ruby::new(Some(unpacked(image)))),
        _ => Arc::new(V8::new(image.v8)),
    };
    let interpreters = Interpreters::new(vec![(language(name), runtime)], Box::new(memory));
    let (memory, sp) = (&*interpreters.memory, image.stack.start);
    let stack = UserStack {
        registers: Registers::new(Address(1), sp, None),
        memory: match name {
            "Lua" => StackMemory::new(sp, &memory.bytes(sp.0, image.stack.end.0 - sp.0).unwrap()),
            _ => StackMemory::default(),
        },
        script: interpreters.plan.walk(
            &|address, buffer| memory.read(address, buffer),
            image.thread_pointer,
            image.stack.clone(),
        ),
        ..UserStack::default()
    };
    let stack_pointers = match image.v8 {
        Some(_) => Vec::from_iter(
            [sp].into_iter().chain(stack.script.iter().skip(1).map(|entry| Address(entry.place + 16))),
        ),
        None => Vec::from_iter((sp.0..image.stack.end.0).step_by(64).map(Address)),
    };
    let without_table = Vec::from_iter(0..stack_pointers.len());
    let (mut frames, mut splicer) = (vec![RawFrame::Unmapped; stack_pointers.len()], Splicer::new(false));
    splicer.splice(
        &interpreters,
        (&stack, Timestamp(0)),
        (&WalkedFrames { stack_pointers, without_table, ..WalkedFrames::default() }, &[]),
        ["Lua", "Python"].contains(&name),
        &mut frames,
    );
    frames.retain(|frame| !matches!(frame, RawFrame::Marker(_)));
    frames.dedup();
    let name = |frame| match frame {
        RawFrame::Label(id) => splicer.names.labels.frame(id).name.to_string(),
        _ => "C".into(),
    };
    frames.into_iter().rev().map(name).collect()
}

fn replay_file(name: &str, damage: impl FnOnce(&mut Blocks)) -> String {
    let mut image: Image = postcard::from_bytes(&std::fs::read(path(name)).unwrap()).unwrap();
    damage(&mut image.blocks);
    replay(name, &image, Saved(Mutex::new(image.blocks.clone()).into(), None)).join(";")
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86-64, on which the memory was saved")]
fn lua_frames_take_the_place_of_each_coroutines_c_frame() {
    assert_eq!(
        replay_file("Lua", |_| {}),
        "C;[main chunk] ((command line):1);[anonymous] ((command line):3);outer ((command line):2);inner ((command line):1);read [C];C"
    );
}

#[test]
fn python_frames_take_the_place_of_each_call_to_the_interpreter() {
    assert_eq!(
        replay_file("Python", |_| {}),
        "C;<module> (<string>:1);outer (<string>:3);C;inner (<string>:2);C"
    );
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86-64, on which the memory was saved")]
fn the_other_walkers_find_each_function_with_its_file_and_line() {
    for (name, frames) in [
        ("Perl", "[top level] (-e:1);outer (-e:3);Shop::inner (-e:2);C"),
        (
            "PHP",
            "[top level] (Command line code:1);outer (Command line code:3);array_map [C];Shop::inner (Command line code:2);fgets [C];C",
        ),
        ("Ruby", "<main> (-e:1);outer (-e:3);[method] [C];block in outer (-e:3);inner (-e:2);[method] [C];C"),
        ("JavaScript", ";outer ([eval]:3);forEach [C];inner ([eval]:2);readSync (node:fs:"),
    ] {
        let found = replay_file(name, |_| {});
        assert!(found.contains(frames), "{found}");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs x86-64, on which the memory was saved")]
fn damaged_memory_never_stops_a_walk_from_ending() {
    for (name, seed) in PROGRAMS.into_iter().flat_map(|(name, _)| (0..100).map(move |seed| (name, seed))) {
        let mut random = fastrand::Rng::with_seed(seed);
        let damage = |blocks: &mut Blocks| {
            blocks.values_mut().for_each(|block| {
                block[random.usize(..BLOCK as usize)] ^= random.u8(..) & random.u8(..) & random.u8(..)
            })
        };
        assert!(!replay_file(name, damage).is_empty(), "{name} {seed}");
    }
}

/// With `SAVE_IMAGES` set, this writes the files too.
#[test]
#[ignore = "needs Debian 12's interpreters, and Node"]
fn the_images_are_what_the_interpreters_give_now() {
    for (name, command) in PROGRAMS {
        let mut child = Command::new(command[0])
            .args(&command[1..])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let pid = Pid(child.id());
        let calls =
            std::iter::repeat_with(|| std::fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap());
        let read = calls.take(1_000_000).find(|call| call.starts_with("0 0x0 ")).unwrap();
        let sp = Address(u64::from_str_radix(&read.split(' ').nth(7).unwrap()[2..], 16).unwrap());
        let top =
            maps::read(pid).unwrap().1.into_iter().find(|entry| entry.range.contains(&sp)).unwrap().range.end;
        let mut processes = Processes::new(&Scope::Machine, Default::default(), [].into()).unwrap();
        let code = processes.snapshot(pid);
        let layout = code.runtimes.0.unwrap().runtimes[0].1.walker_layout().unwrap();
        let registers = Command::new("gdb")
            .args([
                "-batch",
                "-nx",
                "-readnever",
                "-p",
                &pid.to_string(),
                "-ex",
                r#"printf "=%lu\n", $fs_base"#,
            ])
            .output()
            .unwrap();
        let registers = String::from_utf8(registers.stdout).unwrap();
        let thread_pointer = registers.lines().find_map(|line| line.strip_prefix('=')).unwrap();
        let mut image = Image {
            layout,
            v8: code.space.binaries().find_map(|file| v8::V8Layout::of(file.elf()?)),
            thread_pointer: Address(thread_pointer.parse().unwrap()),
            stack: sp..top,
            blocks: Blocks::new(),
        };
        let memory = Saved(Arc::default(), Some(LiveMemory::of(pid).into()));
        let frames = replay(name, &image, memory.clone()).join(";");
        child.wait().unwrap();
        image.blocks = memory.0.lock().unwrap().clone();
        // The strings at the top of the stack say where the interpreter is installed.
        image.blocks.range_mut(top.0 - 8 * BLOCK..top.0).for_each(|(_, block)| block.fill(0));
        if std::env::var_os("SAVE_IMAGES").is_some() {
            std::fs::write(path(name), postcard::to_stdvec(&image).unwrap()).unwrap();
        }
        assert_eq!(replay_file(name, |_| {}), frames);
    }
}
