//! The conformance suite: vkferry's contract, tested through the C table alone.
//!
//! `cases/` has the tests, one topic a file; "Rule n" is a rule of docs/contract.md. `support/` has
//! what they share, and `harness/` runs them. A test asserts what the contract promises for the
//! device at hand, and reports itself as ignored, with the reason, where that device cannot do it.

// inventory's macro names a target that some compilers do not know.
#![allow(unexpected_cfgs)]

#[macro_use]
mod harness;
#[macro_use]
mod support;
mod cases;

fn main() -> std::process::ExitCode {
    harness::main()
}
