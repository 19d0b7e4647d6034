//! The runtimes that generate code. Most can log it, and then need no walker.

use crate::demangle::java;
use crate::elf::{Binary, SymbolTable};
use crate::process::jit::{FramePointerFlag, FramePointers, JitRuntime};
use crate::procfs::was_started_with;
use crate::units::Pid;

const UNREAD: JitRuntime = JitRuntime {
    name: "",
    files: &[],
    exports: &[],
    has_reader: false,
    writes_snapshots: false,
    how_to_name: |_| None,
    frame_pointers: FramePointers::Unknown,
    may_inline: |_| true,
    decode_name: None,
};

/// V8 puts a sign for the tier after the kind of code: `*` for the top one, and `+` for Maglev.
fn is_optimised_by_v8(name: &str) -> bool {
    name.split_once(':').is_some_and(|(_, function)| function.starts_with(['*', '+']))
}

static RUNTIMES: [JitRuntime; 11] = [
    JitRuntime {
        name: "JavaScript",
        files: &["node", "nodejs", "libnode"],
        has_reader: true,
        how_to_name: |pid| {
            unless_given(pid, "JavaScript functions have no names; start node", "--perf-basic-prof")
        },
        may_inline: is_optimised_by_v8,
        frame_pointers: FramePointers::Kept,
        ..UNREAD
    },
    JitRuntime {
        name: "Java",
        files: &["libjvm"],
        has_reader: true,
        writes_snapshots: true,
        decode_name: Some(|name| java::stable_name(&java::from_modified_utf8(name)).into()),
        how_to_name: |pid| {
            Some(format!("Java methods lack names; while recording, run: jcmd {pid} Compiler.perfmap"))
        },
        frame_pointers: FramePointers::KeptWith(FramePointerFlag {
            flag: "+PreserveFramePointer",
            advice: "Java stacks may lack callers; start java with -XX:+PreserveFramePointer, and for names run \
                     jcmd PID Compiler.perfmap while recording",
        }),
        // A method has its result before its name, and its parameters after it. Stubs and the interpreter do not.
        may_inline: |name| {
            name.split_once('(').is_some_and(|(start, _)| start.contains(' ') && start.contains('.'))
        },
        ..UNREAD
    },
    JitRuntime {
        name: ".NET",
        files: &["libcoreclr"],
        exports: &["DotNetRuntimeInfo", "DotNetRuntimeContractDescriptor"],
        how_to_name: |pid| {
            unless_given(pid, ".NET methods have no names; start it", "DOTNET_PerfMapEnabled=1")
        },
        may_inline: |name| ["[Optimized", "[Tier1", "[PreJIT]"].iter().any(|tier| name.contains(tier)),
        frame_pointers: FramePointers::Kept,
        ..UNREAD
    },
    JitRuntime {
        name: "Mono",
        exports: &["mono_jit_init"],
        how_to_name: |pid| unless_given(pid, "Mono's methods have no names; start mono", "--jitmap"),
        ..UNREAD
    },
    JitRuntime { name: "PyPy", exports: &["pypy_main_startup"], ..UNREAD },
    JitRuntime { name: "Erlang", files: &["beam"], may_inline: |_| false, ..UNREAD },
    JitRuntime { name: "Julia", files: &["libjulia", "libjulia-internal"], ..UNREAD },
    JitRuntime {
        name: "Deno",
        files: &["deno"],
        may_inline: is_optimised_by_v8,
        frame_pointers: FramePointers::Kept,
        ..UNREAD
    },
    JitRuntime { name: "Bun", files: &["bun"], frame_pointers: FramePointers::Kept, ..UNREAD },
    JitRuntime { name: "Dart", files: &["dart", "dartvm"], frame_pointers: FramePointers::Kept, ..UNREAD },
    JitRuntime { name: "HHVM", files: &["hhvm"], ..UNREAD },
];

pub fn runtime_in(binary: &Binary) -> Option<&'static JitRuntime> {
    let name = binary.name();
    let stem = name.split('.').next()?;
    let is_exported = |name| binary.elf().is_some_and(|elf| SymbolTable::exported(elf, name).is_some());
    RUNTIMES
        .iter()
        .find(|runtime| runtime.files.contains(&stem) || runtime.exports.iter().copied().any(is_exported))
}

fn unless_given(pid: Pid, advice: &str, flag: &str) -> Option<String> {
    (was_started_with(pid, flag) != Some(true)).then(|| format!("{advice} with {flag}"))
}
