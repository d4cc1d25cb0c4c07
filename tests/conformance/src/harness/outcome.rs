//! How a test ends.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe, Location};

pub enum Stop {
    Failed(String),
    Skipped(String),
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl<E: std::error::Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::Failed(format!("{}: {error:?}", Location::caller()))
    }
}

thread_local! {
    static STEP: RefCell<String> = const { RefCell::new(String::new()) };
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Names the step of a loop, for the report of a failure in it.
macro_rules! step {
    ($($text:tt)*) => { $crate::harness::set_step(format!($($text)*)) };
}

/// Skips the test unless the condition holds.
macro_rules! need {
    ($condition:expr, $($reason:tt)*) => {
        let met: bool = $condition;
        if !met {
            return Err($crate::harness::Stop::Skipped(format!($($reason)*)));
        }
    };
}

pub fn set_step(step: String) {
    STEP.set(step);
}

/// Runs a test on this thread, and turns a panic into a failure with its place.
pub fn judge(test: impl FnOnce() -> Outcome) -> Outcome {
    PANIC.set(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(test))
        .unwrap_or_else(|_| Err(Stop::Failed(PANIC.take().unwrap_or_default())));
    match (outcome, STEP.take()) {
        (Err(Stop::Failed(cause)), step) if !step.is_empty() => {
            Err(Stop::Failed(format!("{cause}\nat the step: {step}")))
        }
        (outcome, _) => outcome,
    }
}

/// Keeps a test's panic for its report. Panics of other threads are printed.
pub fn capture_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let kept = PANIC.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            kept.as_mut().map(|text| *text = info.to_string())
        });
        if !matches!(kept, Ok(Some(()))) {
            print(info);
        }
    }));
}
