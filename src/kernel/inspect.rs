//! The checks of a kernel's module (rule 23 of docs/contract.md).
//!
//! Drivers trust the SPIR-V that they are given, so a module that is cut
//! short, or that needs what the device lacks, must be refused before they see it.
//!
//! This is not a validator: beyond these checks, kernels are trusted code.

#![forbid(unsafe_code)]

mod atomics;
mod binary;
mod globals;
mod module;
mod operands;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ffi::CStr;

use spirv::{BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, StorageClass};
use vkferry_abi::VkfConstant;

use crate::error::{Result, invalid, unsupported};
use crate::vulkan::AtomicUse;
use globals::Globals;
use module::{EntryPoint, Module};

/// A SPIR-V result id.
type Id = u32;

/// The most entry points that a message lists.
const MAX_LISTED: usize = 16;
const UNLESS_ENABLED: &str = "; if it is an optional one, name both its Vulkan extension and its feature in the VkfContextDesc";

/// What a device lets a kernel use.
#[derive(Clone, Debug)]
pub struct Abilities {
    /// The newest version, as (major, minor).
    pub spirv_version: (u8, u8),
    pub capabilities: Vec<Capability>,
    /// SPIR-V extensions, such as "SPV_KHR_physical_storage_buffer".
    pub extensions: Vec<&'static str>,
    pub atomics: Vec<AtomicUse>,
    pub max_group_size: [u32; 3],
    pub max_group_invocations: u32,
    pub max_shared_memory: u32,
    pub max_args_size: u32,
}

/// Checks that `device` can run the entry point with these constants, and returns the words to
/// give to the driver.
pub fn check(
    spirv: &[u8],
    entry_point: &CStr,
    constants: &[VkfConstant],
    device: &Abilities,
) -> Result<Vec<u32>> {
    let words = binary::decode(spirv)?;
    let module = Module::parse(&words)?;
    let entry = find_entry_point(&module, entry_point)?;
    check_features(&module, device)?;

    let globals = Globals::specialise(&module, constants)?;
    let used = module.used_by(entry.function)?;
    check_no_descriptors(&module, &globals, &used.variables)?;
    atomics::check(&module, &globals, &used.atomics, &device.atomics)?;
    check_group_size(&module, &globals, entry, device)?;
    check_memory(&module, &globals, &used.variables, device)?;
    Ok(words)
}

fn find_entry_point<'a>(module: &'a Module, name: &CStr) -> Result<&'a EntryPoint> {
    let is_compute = |entry: &&EntryPoint| entry.model == ExecutionModel::GLCompute as u32;
    let name = name.to_string_lossy();
    let mut named = module.entry_points.iter().filter(|e| e.name == name);
    if let Some(entry) = named.clone().find(is_compute) {
        return Ok(entry);
    }
    let problem = match named.next() {
        Some(entry) => format!(
            "the entry point {name:?} is a {} shader, not a compute shader",
            name_of(ExecutionModel::from_u32(entry.model), entry.model)
        ),
        None => format!("the SPIR-V module has no entry point {name:?}"),
    };
    let mut compute = module.entry_points.iter().filter(is_compute);
    let listed = compute.by_ref().take(MAX_LISTED);
    let listed: Vec<_> = listed.map(|entry| format!("{:?}", entry.name)).collect();
    Err(match (listed.join(", "), compute.count()) {
        (list, _) if list.is_empty() => invalid!("{problem}; it has no compute entry point"),
        (list, 0) => invalid!("{problem}; its compute entry points are {list}"),
        (list, more) => invalid!("{problem}; its compute entry points are {list} and {more} more"),
    })
}

fn check_features(module: &Module, device: &Abilities) -> Result<()> {
    if module.version > device.spirv_version {
        let ((major, minor), (max_major, max_minor)) = (module.version, device.spirv_version);
        return Err(unsupported!(
            "the module is SPIR-V {major}.{minor}, but the device takes at most {max_major}.{max_minor}"
        ));
    }
    for &number in &module.capabilities {
        let capability = Capability::from_u32(number);
        if !capability.is_some_and(|known| device.capabilities.contains(&known)) {
            return Err(unsupported!(
                "the module needs the SPIR-V capability {}, which the device lacks{UNLESS_ENABLED}",
                name_of(capability, number)
            ));
        }
    }
    let is_standard = |set: &str| set == "GLSL.std.450" || set.starts_with("NonSemantic.");
    let instruction_sets = module.instruction_sets.iter();
    let needed = instruction_sets.filter(|set| !is_standard(set));
    for name in needed.chain(&module.extensions) {
        if !device.extensions.contains(&name.as_str()) {
            return Err(unsupported!(
                "the module needs the SPIR-V extension {name:?}, which the device lacks{UNLESS_ENABLED}"
            ));
        }
    }
    // Checked last, since a new instruction comes with a capability, which is the better cause.
    match module.first_unknown_opcode {
        Some((opcode, at)) => Err(invalid!(
            "the SPIR-V module has the unknown opcode {opcode} at word {at}"
        )),
        None => Ok(()),
    }
}

fn check_no_descriptors(module: &Module, globals: &Globals, used: &BTreeSet<Id>) -> Result<()> {
    use StorageClass::{StorageBuffer, Uniform, UniformConstant};
    let mut bound = [StorageBuffer, Uniform, UniformConstant]
        .into_iter()
        .flat_map(|class| globals.variables(used, class));
    let Some((id, pointee)) = bound.next() else {
        return Ok(());
    };
    let name = module.name(id).or_else(|| module.name(pointee));
    let name = name.map_or(String::new(), |name| format!(" {name:?}"));
    let set = module
        .decoration(id, Decoration::DescriptorSet)
        .unwrap_or(0);
    let binding = module.decoration(id, Decoration::Binding).unwrap_or(0);
    Err(unsupported!(
        "the kernel uses the descriptor{name} at set {set}, binding {binding}; \
         pass memory by buffer device address in the push constants instead"
    ))
}

/// The workgroup size. `None` stands for an expression that is not evaluated here.
fn group_size(module: &Module, globals: &Globals, entry: &EntryPoint) -> Result<[Option<u64>; 3]> {
    // The built-in overrides the execution modes.
    if let Some(id) = module.built_in(BuiltIn::WorkgroupSize)
        && globals.is_constant(id)
    {
        return Ok([0, 1, 2].map(|axis| globals.component(id, axis)));
    }
    if let Some(&[x, y, z]) = module.execution_mode(entry, ExecutionMode::LocalSizeId) {
        return Ok([x, y, z].map(|id| globals.scalar(id)));
    }
    if let Some(&[x, y, z]) = module.execution_mode(entry, ExecutionMode::LocalSize) {
        return Ok([x, y, z].map(|size| Some(size.into())));
    }
    Err(invalid!(
        "the entry point {:?} states no workgroup size",
        entry.name
    ))
}

fn check_group_size(
    module: &Module,
    globals: &Globals,
    entry: &EntryPoint,
    device: &Abilities,
) -> Result<()> {
    let size = group_size(module, globals, entry)?.map(|axis| axis.unwrap_or(1));
    let ([x, y, z], [max_x, max_y, max_z]) = (size, device.max_group_size);
    if size.contains(&0) {
        return Err(invalid!("the workgroup size {x} x {y} x {z} is empty"));
    }
    if x > max_x.into() || y > max_y.into() || z > max_z.into() {
        return Err(unsupported!(
            "the workgroup size {x} x {y} x {z} exceeds the device's {max_x} x {max_y} x {max_z}"
        ));
    }
    let invocations = x.saturating_mul(y).saturating_mul(z);
    if invocations > device.max_group_invocations.into() {
        return Err(unsupported!(
            "the workgroup size {x} x {y} x {z} has {invocations} invocations, but the device allows {}",
            device.max_group_invocations
        ));
    }
    Ok(())
}

fn check_memory(
    module: &Module,
    globals: &Globals,
    used: &BTreeSet<Id>,
    device: &Abilities,
) -> Result<()> {
    // Blocks in shared memory alias each other; other variables lie side by side. The padding
    // between those is the driver's choice, so none is counted.
    let (mut largest_block, mut plain) = (0, 0_u64);
    for (_, pointee) in globals.variables(used, StorageClass::Workgroup) {
        match module.decoration(pointee, Decoration::Block) {
            Some(_) => largest_block = largest_block.max(globals.size_of(pointee)),
            None => plain = plain.saturating_add(globals.size_of(pointee)),
        }
    }
    let shared = plain.saturating_add(largest_block);
    if shared > device.max_shared_memory.into() {
        return Err(unsupported!(
            "the kernel needs {shared} bytes of shared memory, but the device has {}",
            device.max_shared_memory
        ));
    }
    for (_, pointee) in globals.variables(used, StorageClass::PushConstant) {
        let size = globals.size_of(pointee);
        if size > device.max_args_size.into() {
            return Err(unsupported!(
                "the kernel's arguments take {size} bytes of push constants, but the device allows {}",
                device.max_args_size
            ));
        }
    }
    Ok(())
}

fn name_of(known: Option<impl std::fmt::Debug>, number: u32) -> String {
    known.map_or_else(|| format!("number {number}"), |name| format!("{name:?}"))
}
