//! Tests of one behaviour each, with the profiles that it runs under.

mod exit;
mod hardware;
mod imports;
mod masks;
mod mesa;
mod oversight;
mod ptx;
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
    exit::the_log_callback_may_exit_at_a_loss under "discrete";
    exit::an_import_in_use_outlasts_an_unregistration_at_exit under "discrete";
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
    masks::the_default_follows_the_mask_and_indices_stay
        under "nvk,cards", "radv,cards", "anv_arc,cards";
    masks::all_devices_are_the_cards_in_the_mask_or_those_that_are_named under "nvk,cards";
    masks::a_named_device_beats_the_mask_and_a_short_uuid_must_be_one_cards under "nvk,cards";
    mesa::each_kind_is_refused_at_the_call_when_its_heap_is_full
        under "radv", "radv_apu", "anv", "anv_arc", "nvk";
    mesa::memory_that_another_process_holds_is_refused_at_the_call under "radv";
    mesa::one_device_imports_nothing_for_the_library under "radv", "radv_apu";
    mesa::imports_are_bounded_unless_pinning_is_required under "radv", "radv_apu";
    mesa::two_devices_reach_the_same_host_memory under "radv";
    mesa::managed_memory_has_one_copy under "radv_apu", "anv";
    mesa::a_refused_request_takes_no_room_from_other_threads under "radv";
    mesa::cached_memory_makes_way_for_pinning under "radv_apu";
    mesa::managed_memory_above_the_largest_allocation_leaves_room_for_windows under "anv";
    mesa::no_import_has_four_gibibytes under "anv_arc";
    mesa::host_memory_is_placed_at_its_device_address under "nvk";
    mesa::without_placed_maps_the_properties_tell_what_is_refused under "nvk,no_placed_maps";
    mesa::large_work_is_split_into_jobs_that_are_not_reset under "radv", "anv";
    ptx::a_launch_gets_its_shape_and_device_addresses_between_barriers
        under "discrete,hardware,ptx";
    ptx::a_destroyed_kernel_lasts_until_its_launch_is_done under "discrete,ptx";
    ptx::a_failed_compilation_leaks_nothing_and_can_be_repeated under "discrete,ptx";
    ptx::cuda_is_started_only_for_a_context_that_asks under "discrete,ptx";
    ptx::ptx_is_turned_on_only_for_a_card_that_cuda_has under "discrete,ptx";
    ptx::a_device_that_does_not_open_with_ptx_opens_without under "discrete,ptx";
    stalls::a_timed_wait_can_be_retried
        under "discrete", "discrete,hardware", "plain";
    stalls::every_waiter_wakes_when_the_device_is_lost
        under "discrete", "discrete,hardware", "plain";
    stalls::freed_memory_is_not_reused_while_the_device_still_needs_it
        under "discrete", "discrete,hardware", "plain";
    stalls::a_cpu_copy_does_not_overtake_the_device
        under "discrete", "discrete,hardware", "plain";
    stalls::a_call_that_is_in_the_driver_holds_up_no_free_and_no_other_array under "discrete";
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
    oversight::the_layer_loses_a_device_whose_import_is_unmapped under "radv";
    oversight::the_layer_reports_a_lack_of_memory_at_the_submit under "radv", "discrete,late_refusal";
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
