//! The types that are shared with C, held against its headers by the C compiler.

use std::mem::offset_of;
use std::process::Command;

use flame_profile::capture::bpf::hits::{WireFetch, WireHandler, WireHit, WireRepeat, WireStep};
use flame_profile::capture::bpf::wire::{Settings, StackRecord, Switches};
use flame_profile::runtime::python::FrameLayout;
use flame_profile::runtime::{perl, php, ruby, threads, v8};
use flame_profile::sys::walker::{ScriptEntry, WalkerPlan};

/// Gives the assertions for one struct. The Rust type starts `skipped` bytes in, and ends at `end`.
macro_rules! layout {
    ($rust:ty, $c:literal: $($field:ident)*) => { layout!($rust, $c, 0, concat!("sizeof(struct ", $c, ")"); $($field)*) };
    ($rust:ty, $c:literal, $skipped:literal, $end:expr; $($field:ident)*) => {
        [$(format!("__builtin_offsetof(struct {}, {}) == {}", $c, stringify!($field), $skipped + offset_of!($rust, $field)),)*
         format!("{} == {}", $end, $skipped + size_of::<$rust>())].to_vec()
    };
}

#[test]
fn each_shared_field_is_where_c_has_it() {
    let conditions = [
        layout!(Settings, "settings": scope follow_children pid_namespace copy_user_stacks times_waits tick_allowance_ns
            max_credit_ns
            counts_events own_pid period hits_per_window hits_in_a_burst sampled_per_window file_kinds tracks_frees
            times_io names_files max_shift first_spare spares ring_tries nmi_budget_ns interval_ns ring_can_grow counts_repeats has_quota has_thread_table),
        layout!(Switches, "switches": in_nmi timing probing),
        layout!(StackRecord, "stack_record", 16, "__builtin_offsetof(struct stack_record, kernel)";
            pid tid weight since lost_ns woken_pid woken_tid reason flags goroutine_sp system_sp),
        layout!(WireStep, "step": offset loaded_bytes kept_bytes is_signed index_offset),
        layout!(WireFetch, "fetch": constant operand start step_count index_scale test text length_slot max_bytes steps),
        layout!(WireHandler, "handler": action stack fetch_count is_go is_anywhere is_past_return fetches),
        layout!(WireHit, "hit", 16, "__builtin_offsetof(struct hit, text)";
            pid tid handler losses weight owner sp name texts unreadable count text_bytes values lengths),
        layout!(WireRepeat, "repeat": pid tid handler count name values),
        layout!(ScriptEntry, "entry": kind size place code fingerprint link more),
        layout!(WalkerPlan, "walker_plan": layouts),
        layout!(FrameLayout, "python_layout": interpreters next_interpreter first_thread next_thread thread_id top_frame
            previous code instruction owner name has_c_frames c_frame_top c_frame_previous has_entry_flags
            has_heap_frames ascii file constant_words has_serial more_header unused),
        layout!(threads::ThreadLocal, "thread_variable": slot offset kind),
        layout!(perl::PerlLayout, "perl_layout": statement stack interpreter stack_kind context_size old_statement return_op
            sub old_depth first_op glob flags depth line file next_state package_names name_count),
        layout!(php::PhpLayout, "php_layout": top_frame file),
        layout!(ruby::RubyLayout, "ruby_layout": embedded_text frame_size path label first_line line_entries line_index
            execution_context),
        layout!(v8::FrameLayout, "v8_layout": shared_type script_type shared name script flags),
    ];
    let assertions = conditions
        .concat()
        .into_iter()
        .map(|condition| format!("_Static_assert({condition}, \"{condition}\");\n"));
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let header = concat!("#include \"", env!("CARGO_MANIFEST_DIR"), "/src/capture/bpf/c/probes.c\"\n");
    std::fs::write(&source, header.to_owned() + &String::from_iter(assertions)).unwrap();
    let output =
        Command::new("cc").args(["-fsyntax-only", "-w", "-D__bpf__"]).arg(source.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
