//! Rewrites SPIR-V so that each access by device address undoes the mask of
//! [`Addresses`](crate::addresses::Addresses). The pointers that a shader computes, compares and
//! stores stay masked.

use std::collections::{HashMap, HashSet};

use spirv::{Op, StorageClass};

const HEADER_WORDS: usize = 5;
/// The word of the header that holds the first unused id.
const BOUND: usize = 3;

fn opcode(instruction: &[u32]) -> Option<Op> {
    Op::from_u32(instruction[0] & 0xffff)
}

/// Which words of an instruction are pointers to memory that it accesses.
fn accessed_words(op: Op) -> &'static [usize] {
    use Op::*;
    match op {
        Store | AtomicStore | CooperativeMatrixStoreKHR => &[1],
        CopyMemory | CopyMemorySized => &[1, 2],
        Load
        | AtomicLoad
        | AtomicExchange
        | AtomicCompareExchange
        | AtomicIIncrement
        | AtomicIDecrement
        | AtomicIAdd
        | AtomicISub
        | AtomicSMin
        | AtomicUMin
        | AtomicSMax
        | AtomicUMax
        | AtomicAnd
        | AtomicOr
        | AtomicXor
        | AtomicFAddEXT
        | AtomicFMinEXT
        | AtomicFMaxEXT
        | CooperativeMatrixLoadKHR => &[3],
        _ => &[],
    }
}

fn split(mut words: &[u32]) -> Option<Vec<&[u32]>> {
    let mut instructions = Vec::new();
    while let Some(first) = words.first() {
        let (instruction, rest) = words.split_at_checked((first >> 16).max(1) as usize)?;
        instructions.push(instruction);
        words = rest;
    }
    Some(instructions)
}

/// The new module, as it is written.
struct Writer<'a> {
    words: Vec<u32>,
    /// The instruction that gives each physical pointer, by the pointer's id.
    pointers: HashMap<u32, &'a [u32]>,
    /// The ids of the type `uvec2`, and of the mask as one. Not every shader has 64-bit integers.
    pair: u32,
    mask: u32,
}

impl Writer<'_> {
    /// Writes an instruction with a new id between these operands, and gives that id.
    fn define(&mut self, op: Op, result_type: Option<u32>, operands: &[u32]) -> u32 {
        let id = self.words[BOUND];
        self.words[BOUND] += 1;
        let rest = [result_type.as_slice(), &[id], operands].concat();
        self.words.push((rest.len() as u32 + 1) << 16 | op as u32);
        self.words.extend(rest);
        id
    }

    /// A module may declare such a type only once.
    fn find_or_define_type(&mut self, declarations: &[&[u32]], op: Op, operands: [u32; 2]) -> u32 {
        let mut known = declarations.iter();
        let found = known.find(|old| opcode(old) == Some(op) && old.get(2..) == Some(&operands));
        found.map_or_else(|| self.define(op, None, &operands), |old| old[1])
    }

    fn declare_mask(&mut self, declarations: &[&[u32]], mask: u32) {
        let word = self.find_or_define_type(declarations, Op::TypeInt, [32, 0]);
        self.pair = self.find_or_define_type(declarations, Op::TypeVector, [word, 2]);
        let halves = [0, mask].map(|half| self.define(Op::Constant, Some(word), &[half]));
        self.mask = self.define(Op::ConstantComposite, Some(self.pair), &halves);
    }

    /// The id of the host pointer for `pointer`, which is itself unless it is physical.
    fn unmasked(&mut self, pointer: u32) -> u32 {
        use Op::*;
        let Some(&source) = self.pointers.get(&pointer) else {
            return pointer;
        };
        let pointer_type = Some(source[1]);
        match (opcode(source), &source[3..]) {
            // A cast would lose what the members on the way say of layout and coherence.
            (
                Some(
                    op @ (AccessChain
                    | InBoundsAccessChain
                    | PtrAccessChain
                    | InBoundsPtrAccessChain),
                ),
                [base, indices @ ..],
            ) => {
                let operands = [&[self.unmasked(*base)], indices].concat();
                self.define(op, pointer_type, &operands)
            }
            _ => {
                let masked = self.define(Bitcast, Some(self.pair), &[pointer]);
                let address = self.define(BitwiseXor, Some(self.pair), &[masked, self.mask]);
                self.define(Bitcast, pointer_type, &[address])
            }
        }
    }
}

/// `mask` is for the upper word of an address. `None`: the module is cut short.
pub fn unmask_accesses(module: &[u32], mask: u32) -> Option<Vec<u32>> {
    let (header, body) = module.split_at_checked(HEADER_WORDS)?;
    let instructions = split(body)?;
    let first_function = (instructions.iter()).position(|at| opcode(at) == Some(Op::Function))?;
    let (declarations, code) = instructions.split_at(first_function);

    let physical = StorageClass::PhysicalStorageBuffer as u32;
    let pointer_types: HashSet<_> = (declarations.iter())
        .filter(|at| opcode(at) == Some(Op::TypePointer) && at.get(2) == Some(&physical))
        .map(|at| at[1])
        .collect();
    // In a function, a type can be the first operand only as the type of a result.
    let pointers = (code.iter())
        .filter(|at| at.len() > 2 && pointer_types.contains(&at[1]))
        .map(|&at| (at[2], at));
    let mut writer = Writer {
        words: [header, &declarations.concat()].concat(),
        pointers: pointers.collect(),
        pair: 0,
        mask: 0,
    };
    writer.declare_mask(declarations, mask);
    for instruction in code {
        let mut instruction = instruction.to_vec();
        for &word in opcode(&instruction).map_or(&[][..], accessed_words) {
            instruction[word] = writer.unmasked(*instruction.get(word)?);
        }
        writer.words.extend(instruction);
    }
    Some(writer.words)
}

#[cfg(test)]
mod tests {
    use Op::*;

    use super::*;

    fn module(bound: u32, instructions: &[(Op, &[u32])]) -> Vec<u32> {
        let mut words = vec![spirv::MAGIC_NUMBER, 0x10500, 0, bound, 0];
        for &(op, operands) in instructions {
            words.push((operands.len() as u32 + 1) << 16 | op as u32);
            words.extend(operands);
        }
        words
    }

    #[test]
    fn an_access_unmasks_the_root_of_its_chain_and_a_stored_pointer_stays_masked() {
        let types: [(Op, &[u32]); 2] = [
            (TypeInt, &[1, 32, 0]),
            (
                TypePointer,
                &[2, StorageClass::PhysicalStorageBuffer as u32, 1],
            ),
        ];
        let start: [(Op, &[u32]); 4] = [
            (Function, &[]),
            (Load, &[2, 3, 9]),
            (PtrAccessChain, &[2, 4, 3, 8]),
            (Store, &[9, 4]),
        ];
        let original = module(
            10,
            &[&types[..], &start, &[(AtomicIAdd, &[1, 5, 4])]].concat(),
        );
        let mask: [(Op, &[u32]); 4] = [
            (TypeVector, &[10, 1, 2]),
            (Constant, &[1, 11, 0]),
            (Constant, &[1, 12, 0x4000]),
            (ConstantComposite, &[10, 13, 11, 12]),
        ];
        let access: [(Op, &[u32]); 5] = [
            (Bitcast, &[10, 14, 3]),
            (BitwiseXor, &[10, 15, 14, 13]),
            (Bitcast, &[2, 16, 15]),
            (PtrAccessChain, &[2, 17, 16, 8]),
            (AtomicIAdd, &[1, 5, 17]),
        ];
        let expected = module(18, &[&types[..], &mask, &start, &access].concat());
        assert_eq!(unmask_accesses(&original, 0x4000), Some(expected));
        assert_eq!(
            unmask_accesses(&original[..original.len() - 1], 0x4000),
            None
        );
    }
}
