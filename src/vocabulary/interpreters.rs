//! The C functions that show an interpreter at work, stripped or not.

use super::Vocabulary;
use super::Word::Interprets;

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (Interprets("Python"), &["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"]),
        (Interprets("PyPy"), &["[libpypy*", "[pypy*", "pypy_main_startup", "pypy_g_*"]),
        (Interprets("Perl"), &["Perl_runops_standard", "Perl_runops_debug"]),
        (Interprets("PHP"), &["execute_ex", "zend_execute"]),
        (Interprets("Ruby"), &["rb_vm_exec", "vm_exec_core", "ruby_run_node"]),
        (
            Interprets("PUC Lua"),
            &[
                "luaV_execute",
                "lua_pcall",
                "lua_pcallk",
                "lua_call",
                "lua_callk",
                "lua_resume",
                "[lua5*",
                "[liblua5*",
            ],
        ),
        (Interprets("Erlang"), &["erts_schedule", "[beam.smp]", "sched_thread_func"]),
        (Interprets("R"), &["Rf_eval", "[libR.so*"]),
        (Interprets("Tcl"), &["TclNRRunCallbacks"]),
        (Interprets("Guile"), &["scm_call_n"]),
        (Interprets("QuickJS"), &["JS_CallInternal"]),
        (Interprets("njs"), &["njs_vmcode_interpreter"]),
    ],
    ..Vocabulary::EMPTY
};

/// Returns the language whose interpreter has a function for which `is_there` holds.
pub fn language_with(is_there: impl Fn(&str) -> bool) -> Option<&'static str> {
    VOCABULARY.words.iter().find_map(|(word, functions)| match word {
        Interprets(language) if functions.iter().any(|name| is_there(name)) => Some(*language),
        _ => None,
    })
}
