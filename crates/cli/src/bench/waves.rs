//! A program's streams, merged for one queue.
//!
//! A **wave** is operations that may run at once; a barrier follows it. A **batch** is the waves
//! between two waits of the host. An event then only limits which wave an operation joins.

use super::backend::Direction;
use super::program::{Call, Op, Program};
use crate::units::MIB;

/// A copy of this size fills its direction of the link.
const BULK: usize = MIB;

pub type Wave = Vec<Op>;
pub type Batch = Vec<Wave>;

/// Threads go in step: a batch has what each of them does up to its next wait.
pub fn plan(program: &Program) -> Vec<Batch> {
    let mut batches: Vec<Vec<Call>> = Vec::new();
    for thread in &program.threads {
        for (index, calls) in thread.split_inclusive(|call| call.op.waits()).enumerate() {
            batches.resize(batches.len().max(index + 1), Vec::new());
            batches[index].extend(calls);
        }
    }
    let batches = batches.iter().map(|calls| into_waves(program, calls));
    batches.filter(|waves| !waves.is_empty()).collect()
}

fn bulk_direction(op: &Op) -> Option<Direction> {
    match op {
        Op::Copy(copy) if copy.range.size >= BULK => Some(copy.direction),
        _ => None,
    }
}

fn into_waves(program: &Program, calls: &[Call]) -> Batch {
    let mut waves = Batch::new();
    // The first wave that may hold what comes after each stream's work, and after each event.
    let mut after_stream = vec![0; program.streams];
    let mut after_event = vec![0; program.events];
    for &Call { stream, op } in calls {
        let next = &mut after_stream[stream];
        match op {
            Op::Record(event) => after_event[event] = *next,
            Op::WaitEvent(event) => *next = after_event[event].max(*next),
            Op::Synchronize => {}
            _ => {
                // One bulk copy each way staggers the streams, so that uploads overlap downloads.
                let direction = bulk_direction(&op);
                let is_full = |wave: &Wave| {
                    direction.is_some() && wave.iter().any(|op| bulk_direction(op) == direction)
                };
                while waves.get(*next).is_some_and(is_full) {
                    *next += 1;
                }
                waves.resize(waves.len().max(*next + 1), Wave::new());
                waves[*next].push(op);
                *next += usize::from(!program.only_ranges);
            }
        }
    }
    waves
}
