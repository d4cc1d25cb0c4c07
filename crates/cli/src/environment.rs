//! The `VKFERRY_*` variables, which are the only way to give the library some of its settings.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;

use vkferry_client::DEVICE_MASKS;

/// Sets or removes a variable. Call it on the main thread, while no stream has work.
pub fn set(name: &str, value: Option<&OsStr>) {
    // SAFETY: every other thread is idle, so none is reading the environment.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

/// Runs `action` with a variable changed as by [`set`], and then changes it back.
pub fn with<T>(name: &str, value: Option<&OsStr>, action: impl FnOnce() -> T) -> T {
    let before = env::var_os(name);
    set(name, value);
    let result = action();
    set(name, before.as_deref());
    result
}

/// The variables that change what the library or the Vulkan loader does.
pub fn settings() -> BTreeMap<String, String> {
    let text = |text: &OsStr| text.to_string_lossy().into_owned();
    env::vars_os()
        .map(|(name, value)| (text(&name), text(&value)))
        .filter(|(name, value)| {
            let is_setting = name.starts_with("VKFERRY_") || name.starts_with("VK_");
            // An empty mask hides every card.
            DEVICE_MASKS.contains(&name.as_str())
                || (is_setting && name != "VKFERRY_LIBRARY" && !value.is_empty())
        })
        .collect()
}
