//! Copies that follow a plan between a side's shared buffers.

use anyhow::Result;
use vkferry_client::Ptr;

use crate::bench::backend::{Direction, Queue};
use crate::bench::measure::{Effort, Round, Sample};
use crate::bench::plan::Plan;
use crate::bench::rig::{Measured, Rig, Subject};
use crate::bench::side::{Memory, Side};

/// The memory that copies come from, and the memory that they go to.
#[derive(Clone, Copy)]
pub struct Path(Memory, Memory);

pub const PINNED_UP: Path = Path(Memory::Pinned, Memory::Device);
pub const PINNED_DOWN: Path = Path(Memory::Device, Memory::Pinned);
pub const PAGEABLE_UP: Path = Path(Memory::Pageable, Memory::Device);
pub const PAGEABLE_DOWN: Path = Path(Memory::Device, Memory::Pageable);
pub const WITHIN: Path = Path(Memory::Device, Memory::Device);

#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    side: &'a Side,
    plan: &'a Plan,
    path: Path,
    pub dst: Ptr,
    pub src: Ptr,
}

impl<'a> Transfer<'a> {
    pub fn new(side: &'a Side, path: Path, plan: &'a Plan) -> Result<Self> {
        let (dst, src) = (
            side.target(path.1, plan.span)?,
            side.source(path.0, plan.span)?,
        );
        Ok(Self::between(side, path, plan, dst, src))
    }

    /// With memory of the caller's, where `src` holds the pattern.
    pub fn between(side: &'a Side, path: Path, plan: &'a Plan, dst: Ptr, src: Ptr) -> Self {
        Self {
            side,
            plan,
            path,
            dst,
            src,
        }
    }

    /// One ordinary call for each copy.
    pub fn enqueue(&self, stream: &dyn Queue) -> Result<()> {
        let direction = match self.path {
            Path(Memory::Device, Memory::Device) => Direction::Within,
            Path(Memory::Device, _) => Direction::Down,
            Path(..) => Direction::Up,
        };
        for piece in &self.plan.pieces {
            stream.copy(
                direction,
                self.dst + piece.dst,
                self.src + piece.src,
                piece.size,
            )?;
        }
        Ok(())
    }

    /// Runs `work`, which carries out the plan, as a round does.
    pub fn around(&self, checked: bool, work: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
        if !checked {
            return work();
        }
        self.side.clear(self.path.1, self.dst, self.plan.span)?;
        let sample = work()?;
        self.side.check(self.path.1, self.dst, self.plan)?;
        Ok(sample)
    }

    /// A round on the first stream, where `enqueue` carries out the plan.
    pub fn run_with(
        &self,
        checked: bool,
        enqueue: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<Sample> {
        let stream = self.side.stream(0);
        self.around(checked, || {
            Sample::timed(|| enqueue(stream), || stream.synchronize())
        })
    }

    pub fn run(&self, checked: bool) -> Result<Sample> {
        self.run_with(checked, |stream| self.enqueue(stream))
    }

    pub fn round(self) -> Round<'a> {
        Box::new(move |checked| self.run(checked))
    }
}

/// The plan's copies and a synchronise, against the baseline.
pub fn copies(
    rig: &Rig,
    subject: Subject,
    effort: Effort,
    path: Path,
    plan: &Plan,
) -> Result<Measured> {
    let measured = rig.versus(subject, effort, |side| {
        Ok(Transfer::new(side, path, plan)?.round())
    })?;
    Ok(measured.moving(plan.bytes()))
}

/// The body of a row that makes one copy.
pub fn one_copy(subject: Subject, path: Path, size: usize) -> impl Fn(&Rig) -> Result<Measured> {
    move |rig| copies(rig, subject, Effort::Normal, path, &Plan::whole(size))
}
