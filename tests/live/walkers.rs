//! The walkers as BPF programs of their own.

use std::collections::BTreeSet;
use std::fs;

use aya::programs::loaded_programs;
use rustix::process::Signal;

use crate::support::precedence::take_precedence;
use crate::support::runtimes::by_name;
use crate::support::{Capture, Lab, Running, has, require, wait_until};

const LUA_IN_PYTHON: &str = r#"
import ctypes
lua = ctypes.CDLL("libluajit-5.1.so.2")
lua.luaL_newstate.restype = ctypes.c_void_p
state = ctypes.c_void_p(lua.luaL_newstate())
def outer():
    lua.luaL_loadstring(state, b"local function inner() while true do end end inner()")
    print("ready", flush=True)
    lua.lua_pcall(state, 0, 0, 0)
outer()
"#;

fn start_lua_in_python(lab: &Lab) -> Running {
    let finds_library = r#"/usr/bin/python3 -c 'import ctypes; ctypes.CDLL("libluajit-5.1.so.2")'"#;
    require(has(lab.shell(finds_library).output().unwrap().status.success(), "python3 and libluajit"));
    fs::write(lab.path("both.py"), LUA_IN_PYTHON).unwrap();
    lab.start("/usr/bin/python3 both.py")
}

fn a_process_with_two_interpreters_gets_the_frames_of_both() {
    let lab = Lab::with_bpf();
    take_precedence();
    let target = start_lua_in_python(&lab);
    let stacks = by_name(lab.profile(Capture::Bpf, &format!("-p {} -t 0.5", target.pid())).stacks());
    stacks.assert_share("outer;*;lua_pcall;*;inner", 0.9);
}

/// Other recordings may run beside this one, so its programs are told by their maps.
fn programs_of(lab: &Lab, recording: &Running) -> impl Fn() -> BTreeSet<String> + use<> {
    require(has(loaded_programs().any(|program| program.is_ok()), "the right to list BPF programs"));
    let descriptors = lab.sh(&format!("grep -hs map_id /proc/{}/fdinfo/* || true", recording.pid())).stdout;
    let maps =
        BTreeSet::from_iter(descriptors.split_whitespace().filter_map(|word| word.parse::<u32>().ok()));
    move || {
        let ours = loaded_programs().flatten().filter(|program| {
            program.map_ids().ok().flatten().is_some_and(|used| used.iter().any(|map| maps.contains(map)))
        });
        BTreeSet::from_iter(ours.filter_map(|program| program.name_as_str().map(String::from)))
    }
}

fn walkers_among(programs: BTreeSet<String>) -> Vec<String> {
    programs.into_iter().filter(|name| name.ends_with("_walker")).collect()
}

fn only_the_walkers_that_are_needed_are_loaded_and_none_outlives_a_kill() {
    let lab = Lab::with_bpf();
    let target = start_lua_in_python(&lab);
    let recording =
        Running::until_recording(&mut lab.profiler(Capture::Bpf, &format!("--wall -p {}", target.pid())));
    let programs = programs_of(&lab, &recording);
    assert_eq!(walkers_among(programs()), ["lua_walker", "python_walker"]);
    recording.signal(Signal::KILL);
    recording.finish();
    wait_until("the kernel has unloaded the programs", || programs().is_empty());
}

/// No interpreter ever runs here, so only the command's words can have had a walker loaded.
fn the_walkers_that_a_command_names_are_loaded_before_it_starts() {
    let lab = Lab::with_bpf();
    lab.sh(r"printf '#!./ruby3\n' > gem; cp /bin/cat ruby3; chmod +x gem");
    for (command, walkers) in [
        ("cat", &[][..]),
        ("sh -c 'cat; true /usr/bin/python3.11'", &["python_walker"]),
        ("./gem -", &["ruby_walker"]),
    ] {
        let recording = Running::until_recording(&mut lab.shell(&format!("exec $PROFILE -f -- {command}")));
        assert_eq!(walkers_among(programs_of(&lab, &recording)()), walkers, "{command}");
    }
}

crate::tests! {
    a_process_with_two_interpreters_gets_the_frames_of_both,
    only_the_walkers_that_are_needed_are_loaded_and_none_outlives_a_kill,
    the_walkers_that_a_command_names_are_loaded_before_it_starts,
}
