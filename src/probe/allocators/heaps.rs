//! The heaps that hand out memory without a call that we probe. A graph of a process that has one is only of the rest.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use object::elf::PT_INTERP;
use rustc_hash::FxHashMap;

use crate::elf::{Binary, Elf};
use crate::probe::UserFile;
use crate::units::{Bytes, FileKey};

pub struct UnseenHeap {
    /// The stacks of its process are drawn on this.
    pub marker: &'static str,
    pub name: &'static str,
    pub remedy: &'static str,
    signs: &'static [Sign],
    /// A process that was started with this takes its objects from `malloc`.
    pub bypass: Option<&'static str>,
}

/// What shows that a file has a heap.
enum Sign {
    Function(&'static str),
    Section(&'static str),
    /// A program with no symbol for an allocator has this text, which stripping leaves.
    Text(&'static str),
    /// A static program has no symbol for an allocator.
    Static,
}

macro_rules! heap {
    ($name:literal, $signs:expr, $remedy:literal $(, $bypass:literal)?) => {
        UnseenHeap {
            marker: concat!("[no view into the ", $name, " heap]"),
            name: concat!("the ", $name, " heap"),
            remedy: $remedy,
            signs: &$signs,
            bypass: [$(Some($bypass),)? None][0],
        }
    };
}

/// Of the heaps in one file the first counts, and of those in one process the first gives its marker.
static HEAPS: [UnseenHeap; 24] = {
    use Sign::{Function, Section, Static, Text};
    [
        heap!(
            "JVM",
            [Function("JVM_NewArray")],
            "jcmd PID JFR.start settings=profile records who allocates there"
        ),
        heap!(
            "GraalVM",
            [Section(".svm_heap")],
            "build it with --enable-monitoring=jfr, and record with JFR"
        ),
        heap!(
            "Go",
            [Section(".go.buildinfo"), Section(".gopclntab")],
            "profile render draws the program's /debug/pprof/allocs and /debug/pprof/heap"
        ),
        heap!(
            "V8",
            [
                Function("_ZN2v87Isolate10GetCurrentEv"),
                Text("JavaScript heap out of memory"),
                Text("Fatal JavaScript out of memory")
            ],
            "node --heap-prof, or the inspector, records who allocates there"
        ),
        heap!(
            ".NET",
            [Function("coreclr_initialize"), Section("__managedcode")],
            "dotnet-trace collect --profile gc-verbose records who allocates there"
        ),
        heap!("Mono", [Function("mono_gc_collect")], "mono --profile=log:alloc records who allocates there"),
        heap!("PyPy", [Function("pypy_main_startup")], "gc.get_stats() shows how large it is"),
        heap!(
            "Python",
            [Function("PyObject_Malloc")],
            "--alloc --allocator PyObject_Malloc:arg0 shows who asks for objects, and profile heap who holds them",
            "PYTHONMALLOC=malloc"
        ),
        heap!(
            "PHP",
            [Function("_emalloc")],
            "start it with USE_ZEND_ALLOC=0 to see each block",
            "USE_ZEND_ALLOC=0"
        ),
        heap!(
            "Ruby",
            [Function("ruby_xmalloc")],
            "ObjectSpace.trace_object_allocations records who allocates there"
        ),
        heap!("LuaJIT", [Function("luaJIT_setmode")], "profile heap shows who holds its objects"),
        heap!("Perl", [Function("Perl_sv_grow")], "the module Devel::MAT shows what is in it"),
        heap!(
            "Erlang",
            [Function("enif_alloc")],
            "erlang:memory() and the module instrument show what is in it"
        ),
        heap!(
            "Julia",
            [Function("ijl_gc_collect"), Function("jl_gc_collect")],
            "Profile.Allocs records who allocates there"
        ),
        heap!("R", [Function("Rf_allocVector")], "Rprofmem records who allocates there"),
        heap!("Haskell", [Function("hs_init"), Text("+RTS -Ksize -RTS")], "+RTS -hT records what is in it"),
        heap!("OCaml", [Function("caml_alloc_shr")], "Gc.Memprof records who allocates there"),
        heap!(
            "D",
            [Function("gc_qalloc")],
            "--alloc --allocator gc_malloc:arg0 --allocator gc_qalloc:arg0 shows who allocates there"
        ),
        heap!(
            "Boehm GC",
            [Function("GC_malloc")],
            "--alloc --allocator GC_malloc:arg0 shows who allocates there"
        ),
        heap!(
            "PostgreSQL",
            [Function("AllocSetContextCreateInternal")],
            "--alloc --allocator palloc:arg0 shows who allocates there"
        ),
        heap!(
            "nginx",
            [Function("ngx_palloc")],
            "--alloc --allocator ngx_palloc:arg1 shows who allocates in its pools"
        ),
        heap!("jemalloc", [Text("<jemalloc>")], "give its symbols with --debug-dir"),
        heap!(
            "mimalloc",
            [Text("mimalloc: ")],
            "name its functions with --allocator, such as mi_malloc_aligned:arg0,mi_free"
        ),
        heap!(
            "malloc",
            [Static],
            "it is static and has no symbol for malloc; give --debug-dir, or name its allocator with --allocator"
        ),
    ]
};

/// A place in `HEAPS`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HeapId(usize);

impl HeapId {
    pub fn heap(self) -> &'static UnseenHeap {
        &HEAPS[self.0]
    }
}

/// The files that have such a heap.
#[derive(Default)]
pub struct FilesWithHeaps {
    heaps: Mutex<FxHashMap<FileKey, HeapId>>,
    /// How many times `heaps` has changed.
    changes: AtomicU64,
}

impl FilesWithHeaps {
    /// It changes whenever an answer of `among` may.
    pub fn version(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub fn among<'a>(&self, files: impl Iterator<Item = &'a Arc<Binary>>) -> Vec<HeapId> {
        let heaps = self.heaps.lock().unwrap_or_else(PoisonError::into_inner);
        files.filter_map(|binary| heaps.get(&binary.identity?).copied()).collect()
    }

    /// With `is_probed`, the file has an allocator that is seen.
    pub fn examine(&self, file: &UserFile<'_>, is_probed: bool) {
        const MAX_TEXT: Bytes = Bytes::mib(64);
        let Some((elf, identity)) = file.binary.elf().zip(file.binary.identity) else { return };
        let may_hide_one = !is_probed && is_program(file.binary, elf);
        let text = LazyCell::new(|| {
            elf.section(".rodata")
                .filter(|text| text.size <= MAX_TEXT)
                .and_then(|text| elf.contents(text))
                .unwrap_or_default()
        });
        let shows = |sign: &Sign| match *sign {
            Sign::Function(name) => file.symbols().functions().any(|symbol| symbol.name == name),
            Sign::Section(name) => elf.section(name).is_some(),
            Sign::Text(words) => may_hide_one && memchr::memmem::find(&text, words.as_bytes()).is_some(),
            Sign::Static => may_hide_one && elf.segment(PT_INTERP).is_none(),
        };
        let found = HEAPS.iter().position(|heap| heap.signs.iter().any(shows)).map(HeapId);
        let mut heaps = self.heaps.lock().unwrap_or_else(PoisonError::into_inner);
        let before = match found {
            Some(heap) => heaps.insert(identity, heap),
            None => heaps.remove(&identity),
        };
        self.changes.fetch_add(u64::from(before != found), Ordering::Release);
    }
}

fn is_program(binary: &Binary, elf: &Elf) -> bool {
    elf.entry.0 != 0 && !binary.name().contains(".so") && binary.path.is_absolute()
}
