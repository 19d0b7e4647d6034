//! From a linker's symbol to the name that a programmer wrote.

mod cpp;
mod d;
pub mod java;
mod modules;

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

pub use self::modules::rust_in_module;
use crate::text::printable;

/// Without parameters, hash, version, or the suffixes of the compiler's copies of a function.
pub fn function_name(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let symbol = without_suffixes(&symbol);
    printable(demangled(symbol).as_deref().unwrap_or(symbol))
}

/// Returns the symbol without its suffixes, if it is that of a function in C++.
pub fn cpp_symbol(symbol: &[u8]) -> Option<String> {
    let symbol = without_suffixes(str::from_utf8(symbol).ok()?);
    (symbol.starts_with("_Z") && !is_rust(symbol)).then(|| symbol.into())
}

/// The name of a function in C++, with its parameters and qualifiers.
pub fn with_parameters(symbol: &str) -> Option<String> {
    cpp::name(symbol, DemangleOptions::new().no_return_type()).map(printable)
}

/// Tells whether the symbol is that of a piece of a function, which a call of the function does not start at.
pub fn is_fragment(symbol: &str) -> bool {
    [".cold", ".part.", ".__part."].iter().any(|suffix| symbol.contains(suffix))
        || symbol.contains(".warm") && !without_suffixes(symbol).contains(".warm")
}

/// Tells whether all the code of a source function, in one file's object code, has this symbol and no other. That is not
/// so of the compiler's copies and parts, of constructors, or of the instances of a template or a generic function.
pub fn is_sole_copy(symbol: &[u8]) -> bool {
    const COMMON: [&str; 4] = ["std::", "core::", "alloc::", "__gnu_cxx::"];
    let text = String::from_utf8_lossy(symbol);
    let text = text.split_once('@').map_or(&*text, |(name, _version)| name);
    let is_renamed = [".llvm.", ".lto_priv."].iter().any(|suffix| {
        text.split_once(suffix)
            .is_some_and(|(name, rest)| name == without_suffixes(text) && !rest.contains('.'))
    });
    if without_suffixes(text) != text && !is_renamed {
        return false;
    }
    let Some(name) = demangled(without_suffixes(text)) else { return true };
    if name.contains('<') || COMMON.iter().any(|start| name.starts_with(start)) {
        return false;
    }
    let mut scopes = name.rsplit("::");
    let (function, class) = (scopes.next(), scopes.next());
    match is_rust(without_suffixes(text)) {
        true => function == Some("{{closure}}"),
        false => function.map(|function| function.trim_start_matches('~')) != class,
    }
}

/// Finishes a name that another tool has left mangled, and keeps what that tool has put around it, as in
/// ``app`_Z4workv`` or `_Z4workv (work.cc:7)`. Returns `None` for any other name.
pub fn in_frame(name: &str) -> Option<String> {
    let (module, rest) = name.split_at(name.find('`').map_or(0, |end| end + 1));
    if !rest.starts_with('_') && !rest.starts_with("caml") && !rest.contains("::h") {
        return None;
    }
    let (symbol, after) = rest.split_at(rest.find([' ', '+']).unwrap_or(rest.len()));
    let symbol = without_suffixes(symbol);
    // macOS puts one more underscore before each symbol.
    let on_macos = symbol.strip_prefix('_').filter(|rest| rest.starts_with("_Z") || rest.starts_with("_R"));
    let (name, after) = match rust_taken_for_cpp(rest) {
        Some(name) => (name, ""),
        None => (demangled(on_macos.unwrap_or(symbol))?, after),
    };
    Some(printable(format!("{module}{name}{after}")))
}

/// A demangler for C++ leaves the escapes of Rust's older scheme, and the hash, which changes with each build.
fn rust_taken_for_cpp(name: &str) -> Option<String> {
    let (path, hash) = name.rsplit_once("::h")?;
    if hash.len() != 16 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    if !path.contains('$') {
        return Some(path.into());
    }
    demangled(&format!(
        "_ZN{}E",
        String::from_iter(name.split("::").map(|part| format!("{}{part}", part.len())))
    ))
}

fn demangled(symbol: &str) -> Option<String> {
    let mut name = Bounded::default();
    // A name that outgrows the bound is kept as far as it got.
    if let Ok(rust) = rustc_demangle::try_demangle(symbol)
        && is_rust(symbol)
    {
        let _ = write!(name, "{rust:#}");
    } else if symbol.starts_with("_Z") {
        name.text = cpp::name(symbol, DemangleOptions::new().no_params().no_return_type())?;
    } else if let Some(other) =
        [d::name, modules::fortran, modules::ocaml].iter().find_map(|read| read(symbol))
    {
        name.text = other;
    }
    Some(name.text).filter(|name| !name.is_empty())
}

/// Splits `total->price->rate`, which is how Java's perf maps name a method and those inlined in it. C++ has arrows
/// too, but only in operators and in types.
pub fn inline_chain(name: &str) -> Option<impl Iterator<Item = &str>> {
    let is_a_method = |part: &str| {
        (part.contains("::") || part.contains('.'))
            && !part.ends_with("operator")
            && !part.replace("<init>", "").replace("<clinit>", "").contains([' ', '<', '>'])
    };
    (name.contains("->") && name.split("->").all(is_a_method)).then(|| name.split("->"))
}

/// Rust's older scheme is C++'s, with a hash as the last part of the path.
fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.ends_with('E') && symbol.contains("17h")
}

fn without_suffixes(symbol: &str) -> &str {
    const COPIES: [&str; 9] =
        ["cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "__uniq", "specialized"];
    // BOLT and LLVM add these, which could also be the names of functions in a package of Go.
    const OUTSIDE_GO: [&str; 6] = ["warm", "__part", "argprom", "argelim", "memprof", "cfi"];
    let is_copy = |name: &str, suffix: &str| {
        let may_be_go = || {
            name.contains('/')
                || name
                    .bytes()
                    .take_while(|&byte| byte != b'.')
                    .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
        };
        COPIES.contains(&suffix) || OUTSIDE_GO.contains(&suffix) && !may_be_go()
    };
    let mut symbol = symbol.split_once('@').map_or(symbol, |(name, _version)| name);
    loop {
        let numberless =
            symbol.rsplit_once('.').filter(|(_, number)| number.bytes().all(|byte| byte.is_ascii_digit()));
        match numberless.map_or(symbol, |(rest, _)| rest).rsplit_once('.') {
            Some((name, suffix)) if is_copy(name, suffix) && !name.is_empty() => symbol = name,
            _ => return numberless.filter(|_| symbol.starts_with("_Z")).map_or(symbol, |(rest, _)| rest),
        }
    }
}

/// A short symbol can stand for a name of any length.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.text.push_str(part);
        self.is_full = self.text.len() > 1 << 14;
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_parameters_and_nothing_else() {
        for (symbol, name) in [
            ("_ZNKSt8functionIFviEEclEi", "std::function<void (int)>::operator()"),
            ("_ZN12_GLOBAL__N_14workEi.isra.0.cold", "(anonymous namespace)::work"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN4core3ptr13drop_in_place17h0123456789abcdefE.llvm.42", "core::ptr::drop_in_place"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("parse.part.0.constprop.3", "parse"),
            ("_ZN4llvm7GVNPass3runEv.llvm.39.warm", "llvm::GVNPass::run"),
            ("_RNvCs1234_7mycrate3foo.warm", "mycrate::foo"),
            ("_PyEval_Vector.warm", "_PyEval_Vector"),
            ("add_up.argprom.__part.2", "add_up"),
            ("main.Cache.warm", "main.Cache.warm"),
            ("_Z10計算𠮷v", "計算𠮷"),
            ("_ZN5café4$aéIS_EEvv", "café::$aé<café>"),
            ("main.init.0", "main.init.0"),
            ("_Zbroken", "_Zbroken"),
            ("_D6ledger4Book5addUpMFlZv", "ledger.Book.addUp"),
            ("_D3app__T3sumTiZQhFNaNbNiNfAiZi", "app.sum"),
            ("_D3app4mainFZ5innerMFNaiZi", "app.main.inner"),
            ("_D3std5stdio__T7writelnTAyaZQnFNfQjZv", "std.stdio.writeln"),
            ("_DYNAMIC", "_DYNAMIC"),
            ("__ledger_MOD_add_up", "ledger::add_up"),
            ("ledger_mp_add_up_", "ledger::add_up"),
            ("_QMledgerPadd_up", "ledger::add_up"),
            ("__BN_MOD_EXP", "__BN_MOD_EXP"),
            ("camlLedger__add_up_81", "Ledger.add_up"),
            ("camlStdlib__List.map_372", "Stdlib.List.map"),
            ("camlStdlib__List$map_372", "Stdlib.List.map"),
            ("camlStdlib__$40_196", "Stdlib.@"),
            ("camlLedger__entry", "Ledger.entry"),
            ("caml_apply2", "caml_apply2"),
        ] {
            assert_eq!(function_name(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn a_piece_of_a_function_is_told_from_a_function_of_go() {
        assert!(is_fragment("_Z4workv.warm") && is_fragment("add_up.__part.1"));
        assert!(!is_fragment("main.warm") && !is_fragment("my_cache.warmUp"));
    }

    #[test]
    fn deep_templates_are_read_and_endless_ones_are_left() {
        let nested = |depth| format!("_Z1fI{}i{}Evv", "N1a1bI".repeat(depth), "EE".repeat(depth));
        assert!(function_name(nested(20).as_bytes()).starts_with("f<a::b<a::b<"));
        for symbol in [nested(10_000), format!("_Z1fI{}iEvv", "P".repeat(10_000))] {
            assert!(function_name(symbol.as_bytes()).starts_with("_Z1f"));
        }
    }

    #[test]
    fn a_symbol_that_nests_without_end_is_left_as_it_is() {
        for part in ["P", "S1aF", "__T1aTS"] {
            let symbol = format!("_D1a__T1bT{}", part.repeat(100_000));
            assert!(function_name(symbol.as_bytes()).starts_with("_D1a"));
        }
    }

    #[test]
    fn a_bare_rust_function_gets_the_module_of_its_file() {
        for (path, name) in [
            ("/rustc/0a1b/library/core/src/iter/range.rs", "core::iter::range::next"),
            ("/home/a/.cargo/registry/src/index-0a/sha-1-0.10.1/src/block/mod.rs", "sha_1::block::next"),
            ("/build/src/parser.rs", "parser::next"),
            ("/home/a/shop/src/main.rs", "shop::next"),
            ("/tmp/names.rs", "names::next"),
        ] {
            assert_eq!(rust_in_module("next<u64>", path).unwrap(), name);
        }
        assert_eq!(rust_in_module("next", "/src/list.c"), None);
    }
}
