//! The attributes that make a function a test: `#[apply(case!)]` and its kin.

use super::Outcome;
use crate::support::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// On a thread, also under `--quick`.
    Quick,
    /// On a thread, but not under `--quick`.
    Slow,
    /// In a process of its own, which it may fork, measure or change.
    Isolated,
    /// Not a test: a process that a test or a script starts, to judge how it ends.
    Program,
}

#[derive(Clone, Copy)]
pub enum Body {
    Plain(fn() -> Outcome),
    PerKind(fn(Kind) -> Outcome, &'static [Kind]),
}

pub struct Entry {
    pub path: &'static str,
    pub mode: Mode,
    pub body: Body,
}

inventory::collect!(Entry);

pub struct Case {
    pub name: String,
    pub mode: Mode,
    pub run: Box<dyn FnOnce() -> Outcome + Send>,
}

/// Every test and program, by name.
pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for &Entry { path, mode, body } in inventory::iter::<Entry> {
        let name = path.split_once("cases::").map_or(path, |(_, name)| name);
        match body {
            Body::Plain(run) => cases.push(Case {
                name: name.into(),
                mode,
                run: Box::new(run),
            }),
            Body::PerKind(run, kinds) => cases.extend(kinds.iter().map(|&kind| Case {
                name: format!("{name}::{kind:?}").to_lowercase(),
                mode,
                run: Box::new(move || run(kind)),
            })),
        }
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    cases
}

macro_rules! register {
    ($mode:ident $body:ident [$($kinds:expr)?] $(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])* fn $name $($rest)*
        inventory::submit!($crate::harness::Entry {
            path: concat!(module_path!(), "::", stringify!($name)),
            mode: $crate::harness::Mode::$mode,
            body: $crate::harness::Body::$body($name $(, &$kinds)?),
        });
    };
}

macro_rules! case {
    ($($item:tt)*) => { register!(Quick Plain [] $($item)*); };
}

/// One test for each kind of memory.
macro_rules! per_kind {
    ($($item:tt)*) => { register!(Quick PerKind [Kind::ALL] $($item)*); };
}

/// One test for each kind that the library allocates.
macro_rules! per_allocated_kind {
    ($($item:tt)*) => { register!(Quick PerKind [Kind::ALLOCATED] $($item)*); };
}

macro_rules! slow {
    ($($item:tt)*) => { register!(Slow Plain [] $($item)*); };
}

macro_rules! isolated {
    ($($item:tt)*) => { register!(Isolated Plain [] $($item)*); };
}

macro_rules! program {
    ($($item:tt)*) => { register!(Program Plain [] $($item)*); };
}
