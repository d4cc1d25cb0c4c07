//! How many bytes a command moves. That stands for the time it would take on a real device.

use crate::run::Bindings;

const VOLUME: &[u8] = include_bytes!("../../../src/shaders/volume.spv");
const GATHER: &[u8] = include_bytes!("../../../src/shaders/gather.spv");

/// Offsets in `Args` of volume.comp.
const WIDTH: u32 = 80;
const SLOTS_PER_ROW: u32 = 88;
const SLOTS: u32 = 92;
/// An `Entry` of gather.comp as words, and which of them is its size.
pub type Entry = [u32; 6];
const ENTRY_SIZE_WORD: usize = 4;

/// The library's own shaders. What any other moves is unknown.
#[derive(Clone, Copy)]
pub enum Shader {
    Volume,
    Gather,
}

#[derive(Debug, PartialEq)]
pub enum Load {
    Bytes(u64),
    /// The entries at a device address. They need not be written before the submit.
    Table {
        address: u64,
        entries: u32,
    },
}

impl Shader {
    pub fn recognise(code: &[u8]) -> Option<Self> {
        match code {
            VOLUME => Some(Self::Volume),
            GATHER => Some(Self::Gather),
            _ => None,
        }
    }

    pub fn load(self, bindings: &Bindings, groups: u32) -> Option<Load> {
        let word = |offset| bindings.word(offset).map(u64::from);
        Some(match self {
            Self::Volume => {
                Load::Bytes(word(WIDTH)? * word(SLOTS)?.checked_div(word(SLOTS_PER_ROW)?)?)
            }
            Self::Gather => Load::Table {
                address: word(4)? << 32 | word(0)?,
                entries: groups,
            },
        })
    }
}

pub fn table_bytes(table: &[Entry]) -> u64 {
    table
        .iter()
        .map(|entry| u64::from(entry[ENTRY_SIZE_WORD]))
        .sum()
}

#[cfg(test)]
mod tests {
    use spirv::{Decoration, Op};

    use super::*;
    use crate::run::Push;

    /// The offset that a compiled shader gives the struct member of this name.
    fn offset_of(code: &[u8], name: &str) -> u32 {
        let words = Vec::from_iter(code.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        let is_named = |member: &[u32]| {
            (0..words.len() - 3).any(|at| {
                words[at] & 0xffff == Op::MemberName as u32
                    && words[at + 1..at + 3] == *member
                    && code[4 * (at + 3)..].starts_with(format!("{name}\0").as_bytes())
            })
        };
        let found = words.windows(5).find(|at| {
            at[0] == 5 << 16 | Op::MemberDecorate as u32
                && at[3] == Decoration::Offset as u32
                && is_named(&at[1..3])
        });
        found.expect("the shader has the member")[4]
    }

    #[test]
    fn a_dispatch_is_measured_by_the_layout_that_its_shader_has() {
        let load = |code, words: &[(u32, u32)]| {
            let mut bindings = Bindings::default();
            for &(offset, word) in words {
                bindings.push(Push {
                    layout: Default::default(),
                    stages: Default::default(),
                    offset,
                    bytes: word.to_ne_bytes().into(),
                });
            }
            Shader::recognise(code)?.load(&bindings, 3)
        };
        let volume = [("width", 100), ("slots_per_row", 8), ("slots", 40)]
            .map(|(name, word)| (offset_of(VOLUME, name), word));
        assert_eq!(load(VOLUME, &volume), Some(Load::Bytes(500)));
        assert_eq!(load(&VOLUME[4..], &volume), None);

        let table = offset_of(GATHER, "table");
        let (address, entries) = (7 << 32 | 16, 3);
        let found = load(GATHER, &[(table, 16), (table + 4, 7)]);
        assert_eq!(found, Some(Load::Table { address, entries }));
        let mut entry = Entry::default();
        entry[offset_of(GATHER, "size") as usize / 4] = 9;
        assert_eq!(table_bytes(&[entry; 2]), 18);
        assert_eq!(
            offset_of(GATHER, "padding") as usize + 4,
            size_of::<Entry>()
        );
    }
}
