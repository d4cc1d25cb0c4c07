//! Calls by value, against launches and against each other.

use anyhow::{Result, ensure};
use vkferry_client::*;

use super::{Case, Target};
use crate::bench::kernels::{Kernel::Add, SOURCES};
use crate::bench::measure::{Contender, Effort, Round, Sample};
use crate::bench::scale::Scale;
use crate::outcome::skip;
use crate::units::{self, KIB};

const SIZE: usize = 4 * KIB;

/// How the kernel that adds 1 is started.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Launch,
    Call,
    PtxCall,
}

pub fn cases(scale: Scale) -> Vec<Case> {
    let count = scale.kernel_work(2000);
    let cost = |name, kind, memory: &str| {
        let work = format!("Enqueue a call by value on {memory} memory, against a launch");
        Case::new(name, work, Target::AtMost(1.3), move |rig| {
            let contender = |label, way| {
                let per_call = add(&rig.context, way, kind, count).map(|mut round| -> Round {
                    Box::new(move |checked| Ok(round(checked)?.per_call(count)))
                });
                Contender::new(label, per_call)
            };
            rig.compare(
                Effort::Normal,
                contender("call", Way::Call),
                contender("launch", Way::Launch),
            )
        })
    };
    let work = format!(
        "{} small calls of PTX, against the same of SPIR-V",
        units::count(count)
    );
    let ptx = Case::new("call-ptx", work, Target::None, move |rig| {
        let context = rig.context_with(Context::builder().flags(VKF_CONTEXT_PTX))?;
        let takes_ptx = context.properties(0)?.has(VKF_DEVICE_PTX);
        let contender = |label, way| {
            let round = match way {
                Way::PtxCall if !takes_ptx => skip("the device takes no PTX"),
                _ => add(&context, way, VKF_MEMORY_DEVICE, count),
            };
            Contender::new(label, round)
        };
        rig.compare(
            Effort::Normal,
            contender("PTX", Way::PtxCall),
            contender("SPIR-V", Way::Call),
        )
    });
    vec![
        cost("call-cost", VKF_MEMORY_DEVICE, "device"),
        cost("call-cost-managed", VKF_MEMORY_MANAGED, "managed"),
        ptx,
    ]
}

fn add(context: &Context, way: Way, kind: u32, count: usize) -> Result<Round<'static>> {
    let source = &SOURCES[Add.index()];
    let module = match way {
        Way::PtxCall => source.ptx.as_bytes(),
        _ => source.spirv,
    };
    let (kernel, stream) = (context.kernel(module)?, context.stream()?);
    let memory = context.alloc(kind, SIZE)?;
    let (grid, words) = (
        Grid::linear(Add.groups(SIZE), source.group_size),
        Add.count(SIZE),
    );
    Ok(Box::new(move |checked| {
        let pointer = memory.ptr();
        let start = |_| match way {
            Way::Launch => {
                let ranges = [range(pointer, SIZE, VKF_ACCESS_READ_WRITE, 0)];
                stream.launch(&kernel, grid.groups, bytes_of(&[0, 0, words]), &ranges)
            }
            _ => stream.call(&kernel, grid, &[arg(&pointer), arg(&words)], &[]),
        };
        stream.set(pointer, 0, SIZE)?;
        stream.synchronize()?;
        let sample = Sample::timed(|| (0..count).try_for_each(start), || stream.synchronize())?;
        let is_right =
            !checked || stream.read(pointer, SIZE)? == bytes_of(&[count as u32; SIZE / 4]);
        ensure!(is_right, "not every word was added to {count} times");
        Ok(sample)
    }))
}
