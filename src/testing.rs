//! What the property tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, and no files left behind.
pub fn seeded() -> Config {
    Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(0x766b_6665),
        failure_persistence: None,
        ..Config::default()
    }
}
