//! What the unit tests share.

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

/// Runs a scenario under many thread schedules, with the parts of a context that has no device.
#[cfg(feature = "shuttle")]
pub fn explore(
    scenario: fn(
        &std::sync::Arc<crate::transfer::ContextResources>,
        &std::sync::Arc<crate::stream::Streams>,
    ),
) {
    use std::sync::Arc;

    use shuttle::Runner;
    use shuttle::scheduler::{PctScheduler, RandomScheduler};

    use crate::health::Health;
    use crate::memory::StorageFactory;
    use crate::stream::Streams;
    use crate::transfer::ContextResources;
    use crate::workers::Workers;

    const SEED: u64 = 7;
    const RUNS: usize = 1500;
    let run = move || {
        let factory = StorageFactory::new(Vec::new(), None, Workers::new(Some(3)));
        let resources = ContextResources::new(factory, Arc::new(Health::new()), None);
        let streams = Arc::new(Streams::new(resources.clone(), false));
        scenario(&resources, &streams);
        streams.close();
        resources.factory.workers.close();
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(SEED, RUNS), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(SEED, 3, RUNS), config).run(run);
}
