//! What a test in the same process calls, through `dlsym`.

use std::ffi::{CStr, CString, c_char};

use crate::budget::USAGE;
use crate::ledger::{self, Fault};
use crate::profile::PROFILE;
use crate::{hooks, lock, malloc, violation};

/// Carries out one of:
/// - `fail SITE N once` or `fail SITE N onward`, where N counts from 1 and from now;
/// - `disarm`;
/// - `hold SITE` and `release`: the next call of that site waits in between;
/// - `forget_calls` and `forget_most`: that group of counters starts from 0 again;
/// - `watch_malloc`: vkferry's heap allocations are counted from now on, and can fail;
/// - `stall` and `resume`: devices accept work but start none in between;
/// - `lose`: every device is lost now;
/// - `occupy HEAP BYTES`: another process holds that much of a heap from now on.
///
/// # Safety
/// `command` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fault_layer_command(command: *const c_char) {
    // SAFETY: the caller's promise.
    let command = unsafe { CStr::from_ptr(command) }.to_string_lossy();
    let devices = hooks::devices().into_iter();
    match command.split(' ').collect::<Vec<_>>()[..] {
        ["fail", site, nth, duration @ ("once" | "onward")] => ledger::arm(Some(Fault {
            site: site.into(),
            spared: match nth.parse::<u64>() {
                Ok(nth @ 1..) => nth - 1,
                _ => violation(format!("calls count from 1, not from {nth:?}")),
            },
            lasts: duration == "onward",
        })),
        ["hold", site] => ledger::hold(site),
        ["release"] => ledger::forget("held"),
        ["disarm"] => ledger::arm(None),
        ["forget_calls"] => ledger::forget("calls"),
        ["forget_most"] => ledger::forget("most"),
        ["watch_malloc"] => malloc::watch(),
        ["stall"] => devices.for_each(|device| device.queues.set_stalled(true)),
        ["resume"] => devices.for_each(|device| device.queues.set_stalled(false)),
        ["lose"] => devices.for_each(|device| device.queues.lose()),
        ["occupy", heap, bytes] => {
            let heaps = PROFILE
                .memory
                .map_or(0, |memory| memory.memory_heap_count as usize);
            match (heap.parse::<usize>(), bytes.parse()) {
                (Ok(heap), Ok(bytes)) if heap < heaps => lock(&USAGE).occupied[heap] = bytes,
                _ => violation(format!("{command:?} needs an imitated heap and a size")),
            }
        }
        _ => violation(format!("{command:?} is not a command")),
    }
}

/// The text of [`ledger::report`], which the caller gives to `free`.
#[unsafe(no_mangle)]
pub extern "C" fn fault_layer_report() -> *mut c_char {
    let text = CString::new(ledger::report()).expect("no name holds a zero byte");
    // SAFETY: `text` is a C string.
    unsafe { libc::strdup(text.as_ptr()) }
}
