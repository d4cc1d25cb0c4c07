//! Callbacks that ctypes or cffi has made. Called after the interpreter has ended, which it does
//! before any exit handler runs, they crash.

use super::at_load::AT_LOAD;

/// The address of a callback, and whether Python was running when the library was given it.
#[derive(Clone, Copy)]
pub struct CallbackOrigin {
    code: usize,
    had_python: bool,
}

fn is_python_running() -> bool {
    let found = AT_LOAD.get().and_then(|at_load| at_load.py_is_initialized);
    found.is_some_and(|is_initialized| is_initialized() != 0)
}

impl CallbackOrigin {
    pub fn of(code: usize) -> Self {
        let had_python = is_python_running();
        Self { code, had_python }
    }

    /// Whether it was made at run time, as its lying in no loaded file tells, by a Python that has
    /// ended since.
    pub fn is_gone(self) -> bool {
        self.had_python
            && !is_python_running()
            // SAFETY: dladdr takes any address.
            && unsafe { libc::dladdr(self.code as _, &mut std::mem::zeroed()) } == 0
    }
}
