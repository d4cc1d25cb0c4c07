//! The fault layer's controls, from inside the process that it acts on.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::LazyLock;

use libloading::Library;

use crate::driver::layer_path;

/// The calls that get memory. Their failure must never lose a context, since an operation's memory
/// is secured when it is enqueued.
pub const MEMORY_SITES: [&str; 8] = [
    "import",
    "malloc",
    "mmap",
    "vkAllocateMemory",
    "vkBindBufferMemory",
    "vkCreateBuffer",
    "vkGetMemoryHostPointerPropertiesEXT",
    "vkMapMemory",
];

/// The same copy that the Vulkan loader opens.
static LAYER: LazyLock<Library> = LazyLock::new(|| {
    assert!(
        std::env::var_os("FAULT_PROFILE").is_some(),
        "this needs the fault layer: run it through `vkferry-stress with`"
    );
    let path = layer_path().expect("the layer is built");
    // SAFETY: the layer has no initialisers.
    unsafe { Library::new(path) }.expect("the layer loads")
});

/// One of the commands of the layer's `fault_layer_command`.
pub fn command(text: &str) {
    let text = CString::new(text).expect("a command has no zero byte");
    // SAFETY: this is the function's type, and `text` is a C string.
    unsafe {
        let function = LAYER.get::<unsafe extern "C" fn(*const c_char)>(b"fault_layer_command");
        function.expect("the layer exports it")(text.as_ptr());
    }
}

pub fn report() -> String {
    // SAFETY: this is the function's type, and it gives a C string to free.
    unsafe {
        let function = LAYER.get::<unsafe extern "C" fn() -> *mut c_char>(b"fault_layer_report");
        let raw = function.expect("the layer exports it")();
        let text = CStr::from_ptr(raw).to_string_lossy().into_owned();
        libc::free(raw.cast());
        text
    }
}

/// A group of a report's counters, such as "calls", "injected" or "live", without those at 0.
pub fn counters_in(report: &str, group: &str) -> BTreeMap<String, i64> {
    let counter = |line: &str| {
        let (name, value) = line.strip_prefix(group)?.trim_start().split_once(' ')?;
        Some((name.to_owned(), value.parse().ok().filter(|&n| n != 0)?))
    };
    report.lines().filter_map(counter).collect()
}

pub fn counters(group: &str) -> BTreeMap<String, i64> {
    counters_in(&report(), group)
}

pub fn counter(group: &str, name: &str) -> i64 {
    counters(group).remove(name).unwrap_or(0)
}
