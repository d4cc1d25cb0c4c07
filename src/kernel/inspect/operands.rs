//! What the checks need to know of each instruction's operands.

use std::ops::Range;

use spirv::Op;

/// Where an instruction has the id that it defines.
pub enum Defines {
    Nothing,
    /// The first operand.
    Untyped,
    /// The second operand; the first is its type.
    Typed,
    /// An extension's instruction, which may be any of the above.
    Unknown,
}

/// Opcodes from here on belong to extensions.
const FIRST_EXTENSION_OPCODE: u32 = 4096;

#[rustfmt::skip]
pub fn defines(op: Op) -> Defines {
    use Op::*;
    match op {
        TypeForwardPointer => Defines::Nothing,
        String | ExtInstImport | DecorationGroup | Label => Defines::Untyped,
        _ if op as u32 >= FIRST_EXTENSION_OPCODE => Defines::Unknown,
        _ if op.is_type() => Defines::Untyped,
        _ if op.is_debug() || op.is_annotation() || ends_block(op) => Defines::Nothing,
        Nop | Extension | MemoryModel | EntryPoint | ExecutionMode | ExecutionModeId | Capability
        | FunctionEnd | Store | CopyMemory | CopyMemorySized | ImageWrite | EmitVertex
        | EndPrimitive | EmitStreamVertex | EndStreamPrimitive | ControlBarrier | MemoryBarrier
        | MemoryNamedBarrier | AtomicStore | AtomicFlagClear | LoopMerge | SelectionMerge
        | LifetimeStart | LifetimeStop | GroupWaitEvents | CommitReadPipe | CommitWritePipe
        | GroupCommitReadPipe | GroupCommitWritePipe | RetainEvent | ReleaseEvent
        | SetUserEventStatus | CaptureEventProfilingInfo => Defines::Nothing,
        _ => Defines::Typed,
    }
}

fn ends_block(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Branch | BranchConditional | Switch | Kill | Return | ReturnValue | Unreachable
    )
}

/// The operands that are ids in use, as far as the checks follow them: all that can name a global
/// variable or a function, the targets of names and decorations, and the parts of types and
/// constants. The range may run past the last operand.
#[rustfmt::skip]
pub fn referenced(op: Op) -> Range<usize> {
    use Op::*;
    const ALL: usize = usize::MAX;
    match op {
        Name | MemberName | Decorate | MemberDecorate | ExecutionMode | Branch | ReturnValue
        | SelectionMerge | CooperativeMatrixStoreKHR | CooperativeMatrixStoreNV => 0..1,
        Store | CopyMemory | LoopMerge | Switch => 0..2,
        CopyMemorySized | BranchConditional => 0..3,
        AtomicStore => 0..ALL,
        EntryPoint | TypeVector | TypeMatrix | TypeRuntimeArray => 1..2,
        TypeArray | TypeStruct | TypeFunction => 1..ALL,
        TypePointer | Load | ArrayLength | CompositeExtract | CooperativeMatrixLoadKHR
        | CooperativeMatrixLoadNV => 2..3,
        ConstantComposite | SpecConstantComposite | FunctionCall | AccessChain
        | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain | UntypedAccessChainKHR
        | UntypedInBoundsAccessChainKHR | ImageTexelPointer | CopyObject | CompositeConstruct
        | Select | Phi | PtrEqual | PtrNotEqual | PtrDiff | AtomicLoad | AtomicExchange
        | AtomicCompareExchange | AtomicIIncrement | AtomicIDecrement | AtomicIAdd | AtomicISub
        | AtomicSMin | AtomicUMin | AtomicSMax | AtomicUMax | AtomicAnd | AtomicOr | AtomicXor
        | AtomicFAddEXT | AtomicFMinEXT | AtomicFMaxEXT => 2..ALL,
        Function | Variable => 3..4,
        ExtInst => 4..ALL,
        _ if is_arithmetic(op) => 2..ALL,
        _ => 0..0,
    }
}

/// The conversions, and the arithmetic, relational and bit instructions, which take only ids.
fn is_arithmetic(op: Op) -> bool {
    (Op::ConvertFToU as u32..=Op::BitCount as u32).contains(&(op as u32))
        && op != Op::GenericCastToPtrExplicit
}
