//! The check of a kernel's atomic instructions. A capability does not tell in which memory they
//! work: one device adds floats only in shared memory, and another only in buffers.

use spirv::{Op, StorageClass};

use super::Id;
use super::globals::Globals;
use super::module::Module;
use crate::error::{Result, unsupported};
use crate::vulkan::{AtomicOp, AtomicUse};

/// Which operand of an atomic instruction is its pointer. `None` for any other instruction.
#[rustfmt::skip]
pub fn pointer_operand(op: Op) -> Option<usize> {
    use Op::*;
    match op {
        AtomicStore => Some(0),
        AtomicLoad | AtomicExchange | AtomicCompareExchange | AtomicIIncrement | AtomicIDecrement
        | AtomicIAdd | AtomicISub | AtomicSMin | AtomicUMin | AtomicSMax | AtomicUMax | AtomicAnd
        | AtomicOr | AtomicXor | AtomicFAddEXT | AtomicFMinEXT | AtomicFMaxEXT => Some(2),
        _ => None,
    }
}

/// `used` has each atomic instruction with its pointer.
pub fn check(
    module: &Module,
    globals: &Globals,
    used: &[(Op, Id)],
    offered: &[AtomicUse],
) -> Result<()> {
    let mut uses =
        (used.iter()).filter_map(|&(op, pointer)| classify(op, module.type_of(pointer)?, globals));
    let Some(lacking) = uses.find(|found| !offered.contains(found)) else {
        return Ok(());
    };
    let memory = |is_shared| {
        if is_shared {
            "shared memory"
        } else {
            "buffers"
        }
    };
    let what = match lacking.op {
        AtomicOp::Integer => "integer atomics",
        AtomicOp::FloatAccess => "atomic float loads, stores or exchanges",
        AtomicOp::FloatAdd => "atomic float additions",
        AtomicOp::FloatMinMax => "atomic float minima or maxima",
    };
    let AtomicUse {
        bits, is_shared, ..
    } = lacking;
    let elsewhere = AtomicUse {
        is_shared: !is_shared,
        ..lacking
    };
    let lack = match offered.contains(&elsewhere) {
        true => format!("has only in {}", memory(!is_shared)),
        false => "lacks".to_owned(),
    };
    Err(unsupported!(
        "the kernel has {bits}-bit {what} in {}, which the device {lack}",
        memory(is_shared)
    ))
}

/// `None` if it is on neither a buffer nor shared memory.
fn classify(op: Op, pointer_type: Id, globals: &Globals) -> Option<AtomicUse> {
    let (class, pointee) = globals.pointer(pointer_type)?;
    let is_shared = match StorageClass::from_u32(class)? {
        StorageClass::Workgroup => true,
        StorageClass::PhysicalStorageBuffer | StorageClass::StorageBuffer => false,
        _ => return None,
    };
    let op = match op {
        Op::AtomicFAddEXT => AtomicOp::FloatAdd,
        Op::AtomicFMinEXT | Op::AtomicFMaxEXT => AtomicOp::FloatMinMax,
        _ if globals.is_float(pointee) => AtomicOp::FloatAccess,
        _ => AtomicOp::Integer,
    };
    let bits = u32::try_from(globals.size_of(pointee))
        .ok()?
        .checked_mul(8)?;
    Some(AtomicUse {
        op,
        bits,
        is_shared,
    })
}
