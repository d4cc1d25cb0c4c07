//! The work of the rows that are hardest to win, on bare Vulkan against the same baseline.

use super::register::{Pages, register};
use super::transfer::{PINNED_DOWN, PINNED_UP, WITHIN, one_copy};
use super::{BARE_PREFIX, Case, Target, bulk};
use crate::bench::backend::SHADER_UPLOAD_STREAM;
use crate::bench::rig::Subject::BareVulkan;
use crate::bench::scale::Scale;
use crate::units::KIB;

pub fn cases(scale: Scale) -> Vec<Case> {
    let large = scale.large;
    let rows: [(&str, &str, &str, super::Run); 9] = [
        (
            "upload",
            "pinned-upload",
            "a copy engine",
            Box::new(one_copy(BareVulkan, PINNED_UP, large)),
        ),
        (
            "download",
            "pinned-download",
            "a copy engine",
            Box::new(one_copy(BareVulkan, PINNED_DOWN, large)),
        ),
        (
            "both-engines",
            "pinned-both",
            "two copy engines",
            Box::new(|rig| bulk::both_ways(rig, BareVulkan, 0)),
        ),
        (
            "both-shader",
            "pinned-both",
            "a shader of 64 workgroups uploads, a copy engine downloads",
            Box::new(|rig| bulk::both_ways(rig, BareVulkan, SHADER_UPLOAD_STREAM)),
        ),
        (
            "copy",
            "device-copy",
            "a shader",
            Box::new(one_copy(BareVulkan, WITHIN, large)),
        ),
        (
            "set",
            "device-set",
            "a fill on the compute queue",
            Box::new(|rig| bulk::set(rig, BareVulkan)),
        ),
        (
            "latency",
            "latency-download",
            "a copy on the compute queue",
            Box::new(one_copy(BareVulkan, PINNED_DOWN, 4 * KIB)),
        ),
        (
            "import",
            "register-shared",
            "pages faulted in on several threads, then pinned in one call",
            Box::new(|rig| register(rig, BareVulkan, Pages::New)),
        ),
        (
            "import-resident",
            "register-resident",
            "pinned in one call",
            Box::new(|rig| register(rig, BareVulkan, Pages::Resident)),
        ),
    ];
    let case = |(name, row, how, run): (&str, &str, &str, super::Run)| {
        let work = format!("Bare Vulkan's limit for {row}: {how}");
        Case::new(format!("{BARE_PREFIX}{name}"), work, Target::None, run)
    };
    rows.map(case).into()
}
