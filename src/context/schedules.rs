//! A copy that races with a free, by the real calls, under the thread schedules that shuttle
//! explores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use shuttle::thread;
use vkferry_abi::{VKF_ERROR_INVALID_ARGUMENT, VKF_MEMORY_HOST};

use super::Context;
use crate::error::Result;
use crate::heap::Heap;
use crate::memory::{AllocationRequest, Storage};
use crate::stream::{Command, Stream, StreamKind, Streams};
use crate::testing::explore;
use crate::transfer::ContextResources;

/// Above what a call does at once on an idle stream, so that the work is really queued.
const SIZE: u64 = 65 << 10;

/// Two threads: one copies from the first half of an allocation to the second, and the other frees
/// it and, once the free is complete, writes to it as its next owner would.
fn race(
    resources: &Arc<ContextResources>,
    streams: &Arc<Streams>,
    copy: fn(&Context, &Arc<Stream>, u64, u64) -> Result<()>,
    is_ordered_on_stream: bool,
) {
    let mut memory = vec![0_u8; 2 * SIZE as usize];
    let storage = Storage::on_host(memory.as_mut_ptr() as u64, 2 * SIZE);
    let request = AllocationRequest::new(0, VKF_MEMORY_HOST, memory.len(), 0, 0).unwrap();
    let mut heap = Heap::new(resources.clone(), streams.clone());
    let pointer = heap.allocate_from(&request, storage);
    let context = Context::from_parts(
        resources.clone(),
        streams.clone(),
        heap,
        Default::default(),
        false,
    );
    let stream = streams.create(0, StreamKind::Blocking).unwrap();

    let user = thread::spawn({
        let (context, stream) = (context.clone(), stream.clone());
        move || copy(&context, &stream, pointer + SIZE, pointer)
    });
    let freed_on = is_ordered_on_stream.then_some(&stream);
    context.free(pointer, freed_on).unwrap();
    while context.heap.has_pending_frees() {
        thread::yield_now();
    }
    // SAFETY: the byte is in `memory`, and shuttle runs one thread at a time.
    let reused = unsafe { AtomicU8::from_ptr((pointer + SIZE) as *mut u8) };
    reused.store(2, SeqCst);

    if let Err(error) = user.join().unwrap() {
        assert_eq!(error.status(), VKF_ERROR_INVALID_ARGUMENT);
    }
    streams.drain();
    assert_eq!(
        reused.load(SeqCst),
        2,
        "a copy ran after its memory was reused"
    );
}

fn general_copy(context: &Context, stream: &Arc<Stream>, dst: u64, src: u64) -> Result<()> {
    // SAFETY: both sides are the heap's, and so not pageable.
    context.enqueue(stream, &unsafe { Command::linear_copy(dst, src, SIZE) })
}

fn small_copy(context: &Context, stream: &Arc<Stream>, dst: u64, src: u64) -> Result<()> {
    match context.try_small_copy(stream, dst, src, SIZE)? {
        true => Ok(()),
        false => general_copy(context, stream, dst, src),
    }
}

/// The list of all chunks is a static, which two of shuttle's runs cannot share.
static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[test]
fn a_copy_that_races_with_a_free_is_refused_or_awaited() {
    let _turn = ONE_AT_A_TIME.lock();
    explore(|resources, streams| race(resources, streams, general_copy, false));
    explore(|resources, streams| race(resources, streams, small_copy, false));
}

#[test]
fn a_copy_that_races_with_a_free_on_its_stream_is_refused_or_awaited() {
    let _turn = ONE_AT_A_TIME.lock();
    explore(|resources, streams| race(resources, streams, general_copy, true));
    explore(|resources, streams| race(resources, streams, small_copy, true));
}
