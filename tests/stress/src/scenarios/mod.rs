//! Tests of one behaviour each, with the profiles that it runs under.

mod hardware;
mod imports;
mod oversight;
mod races;
mod stalls;

use anyhow::{Context, Result};

pub struct Scenario {
    pub name: &'static str,
    pub profiles: &'static [&'static str],
    pub run: fn() -> Result<()>,
    /// What the fault layer or validation must say, where the scenario breaks a rule on purpose.
    pub complaint: Option<&'static str>,
}

macro_rules! scenarios {
    ($($module:ident::$name:ident under $($profile:literal),+ $(=> $complaint:literal)?;)*) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario {
            name: concat!(stringify!($module), "::", stringify!($name)),
            profiles: &[$($profile),+],
            run: $module::$name,
            complaint: [$(Some($complaint),)? None][0],
        }),*];
    };
}

scenarios! {
    hardware::a_hundred_thousand_allocations_and_five_thousand_registrations_fit_the_limit
        under "discrete,few_allocations", "few_allocations";
    hardware::cached_memory_is_chosen_when_uncached_is_listed_first
        under "uncached_first", "uncached_first,no_import", "discrete,no_import";
    hardware::host_memory_works_without_a_cached_type
        under "uncached_only", "uncached_only,no_import";
    hardware::upload_memory_past_the_mappable_window_comes_from_another_heap
        under "discrete,small_bar", "discrete,small_bar,no_import";
    hardware::an_allocation_past_the_drivers_largest_is_whole_or_refused_with_the_size
        under "discrete,small_allocations", "small_allocations";
    hardware::a_full_heap_gives_out_of_memory_and_recovers under "discrete";
    imports::another_process_writes_registered_shared_memory
        under "discrete", "discrete,private_import", "discrete,refused_import", "discrete,no_import";
    imports::an_import_that_fails_at_any_step_is_staged_and_leaks_nothing
        under "discrete", "discrete,poisoning";
    imports::a_registration_whose_third_piece_fails_still_succeeds
        under "discrete,small_allocations", "discrete,small_allocations,poisoning";
    imports::a_refused_import_does_not_poison_later_ones under "discrete,private_import,poisoning";
    stalls::a_timed_wait_can_be_retried
        under "discrete", "discrete,hardware", "plain";
    stalls::every_waiter_wakes_when_the_device_is_lost
        under "discrete", "discrete,hardware", "plain";
    stalls::freed_memory_is_not_reused_while_the_device_still_needs_it
        under "discrete", "discrete,hardware", "plain";
    stalls::a_cpu_copy_does_not_overtake_the_device
        under "discrete", "discrete,hardware", "plain";
    stalls::queues_that_start_at_once_keep_a_streams_order under "discrete", "discrete,hardware";
    races::destroying_a_stream_that_other_threads_use under "discrete,validated";
    races::destroying_an_event_that_other_threads_use under "discrete,validated";
    races::destroying_a_kernel_that_other_threads_use under "discrete,validated";
    races::freeing_memory_that_other_threads_use under "discrete,validated", "plain";
    races::unregistering_memory_that_other_threads_use under "discrete,validated";
    races::destroying_a_context_that_other_threads_use under "discrete,validated", "plain";
    oversight::a_missing_barrier_gives_wrong_bytes under "discrete", "plain";
    oversight::launches_that_hide_their_conflict_lose_their_order under "discrete", "plain";
    oversight::the_layer_sees_a_narrow_barrier
        under "discrete" => "with no barrier that covers TRANSFER_READ | TRANSFER_WRITE";
    oversight::the_layer_sees_a_wait_before_its_signal
        under "discrete" => "waits for the value 1 of a semaphore";
    oversight::the_layer_sees_a_leaked_object under "discrete" => "1 live VkFence";
    oversight::validation_sees_the_imitated_queue_families
        under "discrete,validated" => "VUID-vkCmdDispatch-commandBuffer-cmdpool";
}

pub fn run(name: &str) -> Result<()> {
    let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name);
    (scenario
        .with_context(|| format!("no scenario is named {name}"))?
        .run)()
}
