//! All that can be probed, for `profile list`.

use std::sync::Arc;

use wildmatch::WildMatch;

use super::kernel::{self, Kernel};
use super::layout::FieldLayout;
use super::user::{Function, UserFile};
use crate::elf::Binary;
use crate::elf::symbols::Symbol;
use crate::text::printable_path;
use crate::types::{KernelTypes, Signature};

pub struct Entry {
    pub name: String,
    pub fields: String,
}

/// A glob, or else any part of a name.
pub struct Pattern(WildMatch);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(WildMatch::new(&if text.contains(['*', '?']) { text.into() } else { format!("*{text}*") }))
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name) || name.rsplit_once(':').is_some_and(|(_, last)| self.0.matches(last))
    }
}

fn fields(layout: &FieldLayout) -> String {
    let usual = layout.members.iter().filter(|member| member.is_usual);
    let type_of =
        |name: &str| name.trim_start_matches("__data_loc ").trim_start_matches("__rel_loc ").to_owned();
    Vec::from_iter(
        usual.map(|member| format!("{} {}", type_of(&member.type_name), member.name).trim().to_owned()),
    )
    .join(", ")
}

/// System calls are there even if tracefs is not, in which case its error is returned too.
pub fn tracepoints(pattern: &Pattern) -> (Vec<Entry>, Option<anyhow::Error>) {
    let (kernel, all) = (Kernel::default(), WildMatch::new("*"));
    let (others, error) =
        kernel.tracepoints(&all).map_or_else(|error| (Vec::new(), Some(error)), |found| (found, None));
    let found =
        others.into_iter().chain(kernel.system_calls(&all)).filter(|found| pattern.matches(&found.name));
    let mut entries: Vec<_> =
        found.map(|found| Entry { fields: fields(&found.layout), name: found.name }).collect();
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    (entries, error)
}

pub fn kernel_functions(pattern: &Pattern) -> Vec<Entry> {
    let names = crate::machine::kernel_functions()
        .filter(|_| kernel::has_kprobes())
        .map(|name| format!("kprobe:{name}"));
    let types = KernelTypes::open();
    let fields = |name: &str| {
        parameters(types.as_ref().and_then(|types| types.signature(name.strip_prefix("kprobe:")?)))
    };
    names.filter(|name| pattern.matches(name)).map(|name| Entry { fields: fields(&name), name }).collect()
}

/// `file` is what the user called it, if they named it.
pub fn in_file(binary: &Arc<Binary>, file: Option<&str>, pattern: &Pattern) -> Vec<Entry> {
    let (code, path) = (UserFile::new(binary, &[]), printable_path(&binary.path));
    let markers =
        code.markers("*").into_iter().map(|(name, _, layout)| ("usdt", name, Fields::Known(fields(&layout))));
    let functions =
        code.symbols().functions().map(|symbol| ("uprobe", symbol.plain_name(), Fields::Of(symbol)));
    let mut found: Vec<_> = markers.chain(functions).collect();
    found.retain(|(kind, name, _)| {
        let files = [&*path, &binary.name(), file.unwrap_or_default()];
        files
            .iter()
            .map(|file| format!("{kind}:{file}:{name}"))
            .chain([format!("{kind}:{name}"), name.clone()])
            .any(|form| pattern.0.matches(&form))
    });
    found.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
    found.dedup_by(|one, other| one.1 == other.1);
    found
        .into_iter()
        .map(|(kind, name, fields)| Entry {
            name: format!("{kind}:{path}:{name}"),
            fields: match fields {
                Fields::Known(text) => text,
                Fields::Of(symbol) => parameters(code.signature(&Function::of(symbol))),
            },
        })
        .collect()
}

/// A function's are read only if it is listed.
enum Fields<'a> {
    Known(String),
    Of(&'a Symbol),
}

fn parameters(signature: Option<Signature>) -> String {
    let all = signature.iter().flat_map(|signature| &signature.parameters);
    Vec::from_iter(
        all.map(|parameter| format!("{} {}", parameter.of.name(), parameter.name).trim_end().to_owned()),
    )
    .join(", ")
}
