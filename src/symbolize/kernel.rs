//! The names of the kernel, its modules and BPF programs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::ops::Range;

use crate::host::host;
use crate::units::Address;

#[derive(Default)]
pub struct KernelSymbols {
    /// These are in order of address. What is not code has an empty name, and ends the function before it.
    symbols: Vec<(Address, Range<u32>)>,
    names: String,
}

impl KernelSymbols {
    /// The list gives no sizes, so a symbol further back than this is taken for another's.
    const MAX_FUNCTION_BYTES: u64 = 256 << 10;
    /// Programs are packed among others that the list leaves out, such as seccomp filters, so none has a known end.
    const ANY_BPF_PROGRAM: &str = "[bpf]";

    pub fn read() -> Self {
        host().kernel_symbols().map(Self::parse).unwrap_or_default()
    }

    pub fn parse(mut list: impl BufRead) -> Self {
        const PAGE: u64 = 4096;
        let (mut table, mut line) = (Self::default(), Vec::new());
        let mut last_functions = BTreeMap::new();
        while list.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            table.add(&line, &mut last_functions);
            line.clear();
        }
        // Nothing ends a module's last function, and the next page may hold code that has no name.
        for Address(start) in last_functions.into_values() {
            table.push(Address((start | (PAGE - 1)).saturating_add(1)), "");
        }
        table.symbols.sort_by_key(|(address, _)| *address);
        // Of the names for one address, the one with the fewest underscores is the best known.
        let names = &table.names;
        let rank = |name: &Range<u32>| {
            let name = &names[name.start as usize..name.end as usize];
            (name.is_empty(), name.len() - name.trim_start_matches('_').len())
        };
        table.symbols.dedup_by(|(address, name), (kept_address, kept)| {
            if address == kept_address && rank(name) < rank(kept) {
                *kept = name.clone();
            }
            address == kept_address
        });
        table
    }

    /// Knows these addresses and no others.
    pub fn of_addresses(
        addresses: BTreeSet<Address>,
        mut function_at: impl FnMut(Address) -> Option<String>,
    ) -> Self {
        let mut table = Self::default();
        addresses
            .into_iter()
            .for_each(|address| _ = table.push(address, &function_at(address).unwrap_or_default()));
        table
    }

    fn push(&mut self, address: Address, name: &str) -> Option<()> {
        let start = u32::try_from(self.names.len()).ok()?;
        // The padding before a function is met by stepping back from its first instruction.
        self.names.push_str(name.strip_prefix("__pfx_").or(name.strip_prefix("__cfi_")).unwrap_or(name));
        self.symbols.push((address, start..u32::try_from(self.names.len()).ok()?));
        Some(())
    }

    fn add(&mut self, line: &[u8], last_functions: &mut BTreeMap<String, Address>) -> Option<()> {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        // Without the right to see them, all addresses are zero.
        let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address >> 63 == 1)?;
        let (kind, name) = (fields.next()?, fields.next()?);
        let is_code = matches!(kind, "t" | "T" | "w" | "W") && !matches!(name, "_etext" | "_einittext");
        let name = match fields.next() {
            _ if !is_code => "",
            Some(Self::ANY_BPF_PROGRAM) => Self::ANY_BPF_PROGRAM,
            Some(module) => {
                let last = last_functions.entry(module.into()).or_default();
                *last = Address(address).max(*last);
                name
            }
            None => name,
        };
        self.push(Address(address), name)
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    pub fn name(&self, address: Address) -> Option<&str> {
        let (start, name) =
            self.symbols[..self.symbols.partition_point(|(start, _)| *start <= address)].last()?;
        let is_within = !name.is_empty() && address.0 - start.0 < Self::MAX_FUNCTION_BYTES;
        is_within.then(|| &self.names[name.start as usize..name.end as usize])
    }
}

/// The list gives no sizes, so only a variable that starts at one of the addresses is found.
pub fn kernel_globals(addresses: &BTreeSet<Address>) -> BTreeMap<Address, String> {
    let list = (!addresses.is_empty()).then(|| host().kernel_symbols().ok()).flatten();
    let entry = |line: String| {
        let mut fields = line.split_ascii_whitespace();
        let address = Address(u64::from_str_radix(fields.next()?, 16).ok()?);
        addresses.contains(&address).then(|| Some((address, fields.nth(1)?.into())))?
    };
    list.into_iter().flat_map(|list| list.lines().map_while(Result::ok)).filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_and_its_modules_are_named_and_what_lies_between_is_not() {
        let list = "0000000000000000 A fixed_percpu_data\nffffffff81000000 T _text\nffffffff81000000 T startup\n\
                    ffffffff81000100 T __pfx_read\nffffffff81000110 T read\nffffffff81000200 T _etext\n\
                    ffffffffc0009000 d table\t[xfs]\nffffffffc0001000 t xfs_iget\t[xfs]\nffffffffc0100000 t bpf_prog_1\t[bpf]\n";
        let symbols = KernelSymbols::parse(list.as_bytes());
        let name = |low: u64| symbols.name(Address(0xffff_ffff << 32 | low));
        assert_eq!(
            [name(0x8100_0001), name(0x8100_010f), name(0x8100_01ff)],
            [Some("startup"), Some("read"), Some("read")]
        );
        assert_eq!([name(0xc000_1040), name(0xc010_0010)], [Some("xfs_iget"), Some("[bpf]")]);
        assert_eq!([0x8100_0200, 0xc000_2008, 0xc000_9008, 0xc020_0000, 0].map(name), [None; 5]);
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        assert!(KernelSymbols::parse(&b"0000000000000000 T _text\n0000000000000000 T read\n"[..]).is_empty());
    }
}
