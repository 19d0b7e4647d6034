//! Where a process has code.

use std::ops::Range;
use std::sync::Arc;

use crate::elf::Binary;
use crate::units::{Address, Bytes, FileOffset, LinkAddress, LoadBias};
use crate::unwind::{Code, CodeMap, MapVersion};

/// Copied when it changes while samples still refer to it, so each keeps that of its own moment.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// The mappings are in order, and do not overlap.
    mappings: Vec<(Range<Address>, Contents)>,
    version: MapVersion,
}

#[derive(Clone)]
pub enum Contents {
    /// The offset is that of the mapping's first byte.
    File(Arc<Binary>, FileOffset),
    Jit,
}

impl Contents {
    fn skipping(&self, bytes: u64) -> Self {
        match self {
            Self::File(binary, offset) => {
                Self::File(binary.clone(), FileOffset(offset.0.wrapping_add(bytes)))
            }
            Self::Jit => Self::Jit,
        }
    }
}

impl AddressSpace {
    /// The kernel does not report unmapping, so what was there goes only when it is covered.
    pub fn map(&mut self, new: Range<Address>, contents: Contents) {
        if new.is_empty() {
            return;
        }
        self.version = MapVersion::next();
        let first = self.mappings.partition_point(|(old, _)| old.end <= new.start);
        let after = self.mappings.partition_point(|(old, _)| old.start < new.end);
        let covered = &self.mappings[first..after];
        let left = covered.first().filter(|(old, _)| old.start < new.start);
        let left = left.map(|(old, contents)| (old.start..new.start, contents.clone()));
        let right = covered.last().filter(|(old, _)| old.end > new.end);
        let right =
            right.map(|(old, contents)| (new.end..old.end, contents.skipping(new.end.0 - old.start.0)));
        self.mappings.splice(first..after, left.into_iter().chain([(new, contents)]).chain(right));
    }

    /// Runtimes change the protection of their code all the time, and each change is reported.
    pub fn is_jit(&self, range: &Range<Address>) -> bool {
        matches!(self.find(range.start), Some((known, Contents::Jit)) if range.end <= known.end)
    }

    pub fn has_file_in(&self, range: &Range<Address>) -> bool {
        let after = &self.mappings[self.mappings.partition_point(|(known, _)| known.end <= range.start)..];
        let mut within = after.iter().take_while(|(known, _)| known.start < range.end);
        within.any(|(_, contents)| matches!(contents, Contents::File(..)))
    }

    #[inline]
    fn find(&self, address: Address) -> Option<&(Range<Address>, Contents)> {
        let mapping = self.mappings.get(self.mappings.partition_point(|(range, _)| range.end <= address))?;
        (mapping.0.start <= address).then_some(mapping)
    }

    /// Each file, with what loading has added to its addresses. Only code is tracked, and a file's
    /// other parts lie at fixed distances from that.
    pub fn loaded(&self) -> impl Iterator<Item = (&Binary, LoadBias)> {
        self.mappings.iter().filter_map(|(range, contents)| {
            let Contents::File(binary, offset) = contents else { return None };
            let code = binary
                .elf()?
                .segments
                .iter()
                .find(|code| code.is_code && code.offset.0.saturating_add(code.size.0) > offset.0)?;
            Some((
                &**binary,
                LoadBias(
                    range
                        .start
                        .0
                        .wrapping_sub(code.address.0.wrapping_add(offset.0).wrapping_sub(code.offset.0)),
                ),
            ))
        })
    }

    /// Finds the file that has a global there.
    pub fn global_at(&self, address: Address) -> Option<(&Arc<Binary>, LinkAddress)> {
        let (id, place) = self.loaded().find_map(|(binary, bias)| {
            let place = LinkAddress(address.0.wrapping_sub(bias.0));
            binary
                .elf()?
                .sections
                .iter()
                .any(|section| section.addresses().contains(&place))
                .then_some((binary.id, place))
        })?;
        Some((self.binaries().find(|binary| binary.id == id)?, place))
    }

    pub fn constant(&self, address: Address, most: Bytes) -> Option<Vec<u8>> {
        self.loaded().find_map(|(binary, bias)| {
            binary.elf()?.constant(LinkAddress(address.0.wrapping_sub(bias.0)), most)
        })
    }

    pub fn has_musl(&self) -> bool {
        self.binaries().any(|binary| binary.path.to_string_lossy().contains("musl"))
    }

    pub fn binaries(&self) -> impl Iterator<Item = &Arc<Binary>> {
        self.mappings.iter().filter_map(|(_, contents)| match contents {
            Contents::File(binary, _) => Some(binary),
            Contents::Jit => None,
        })
    }
}

impl CodeMap for AddressSpace {
    type File = Binary;

    fn version(&self) -> MapVersion {
        self.version
    }

    fn highest(&self) -> Address {
        self.mappings.last().map_or(Address(0), |(range, _)| range.end.offset(-1))
    }

    #[inline]
    fn locate(&self, address: Address) -> Option<Code<'_, Binary>> {
        Some(match self.find(address)? {
            (range, Contents::File(binary, offset)) => {
                Code::File(binary, FileOffset(offset.0.wrapping_add(address.0 - range.start.0)))
            }
            (_, Contents::Jit) => Code::Jit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::host;
    use crate::units::BinaryId;

    #[test]
    fn a_new_mapping_splits_the_one_that_it_lands_in() {
        let binary = Binary::new(BinaryId(0), "a".into(), host().own_root().unwrap().into(), None, [].into());
        let mut space = AddressSpace::default();
        space.map(Address(0x1000)..Address(0x5000), Contents::File(binary.into(), FileOffset(0x100)));
        let before = space.clone();
        space.map(Address(0x2000)..Address(0x3000), Contents::Jit);
        let offset_in = |space: &AddressSpace, address| match space.locate(Address(address))? {
            Code::File(_, offset) => Some(Some(offset.0)),
            Code::Jit => Some(None),
        };
        let found = [0xfff, 0x1fff, 0x2000, 0x3000, 0x5000].map(|address| offset_in(&space, address));
        assert_eq!(found, [None, Some(Some(0x10ff)), Some(None), Some(Some(0x2100)), None]);
        assert_eq!(offset_in(&before, 0x2000), Some(Some(0x1100)));
    }
}
