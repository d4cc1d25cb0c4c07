//! Calls that wait for a held stream, and code that runs inside a callback.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use super::*;

/// Makes `call`, and releases the gate only once the kernel shows this thread asleep, or the call
/// has returned. Also tells whether the gate was released first.
pub fn release_when_blocked<T>(gate: Gate, call: impl FnOnce() -> T) -> (T, bool) {
    /// For a system that does not show a thread's state.
    const PATIENCE: Duration = Duration::from_secs(2);
    let caller = os::thread_id();
    let [returned, released] = [false; 2].map(AtomicBool::new);
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            // One sighting could be a short wait for a lock.
            let mut sightings = 0;
            while sightings < 5 && !returned.load(SeqCst) && start.elapsed() < PATIENCE {
                sightings = if os::is_asleep(caller) {
                    sightings + 1
                } else {
                    0
                };
                thread::yield_now();
            }
            released.store(true, SeqCst);
            gate.release();
        });
        let result = call();
        let waited = released.load(SeqCst);
        returned.store(true, SeqCst);
        (result, waited)
    })
}

/// Makes a call that must not return while the gate holds.
#[track_caller]
pub fn waits_for<T>(gate: Gate, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, waited) = release_when_blocked(gate, call);
    let value = result?;
    assert!(waited, "the call returned while the stream was held");
    Ok(value)
}

/// Runs `function` in a callback; its result can be received once the stream gets there.
pub fn in_callback<T: Send + 'static>(
    stream: &Stream,
    function: impl FnOnce() -> T + Send + 'static,
) -> Result<Receiver<T>> {
    let (result, receiver) = channel();
    stream.callback(move |_| drop(result.send(function())))?;
    Ok(receiver)
}

/// A new event, recorded on the stream.
pub fn mark(context: &Context, stream: &Stream) -> Result<Event> {
    let event = context.event()?;
    event.record(stream)?;
    Ok(event)
}

/// Runs `work(0)` to `work(count - 1)` at once, each on its own thread.
pub fn in_parallel(count: usize, work: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let work = &work;
    thread::scope(|scope| {
        let start = |index| scope.spawn(move || crate::harness::judge(|| work(index)));
        let threads: Vec<_> = (0..count).map(start).collect();
        let mut threads = threads.into_iter();
        threads.try_for_each(|thread| thread.join().expect("panics are caught"))
    })
}
