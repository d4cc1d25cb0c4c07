//! Speed against the size of a copy, for the plot.

use super::transfer::{PAGEABLE_DOWN, PAGEABLE_UP, PINNED_DOWN, PINNED_UP, Path, copies};
use super::{Case, Point, Target};
use crate::bench::measure::Effort;
use crate::bench::plan::Plan;
use crate::bench::rig::Subject;
use crate::bench::scale::Scale;
use crate::units;

const CURVES: [(&str, &str, Path); 4] = [
    ("pinned-up", "Pinned upload", PINNED_UP),
    ("pinned-down", "Pinned download", PINNED_DOWN),
    ("pageable-up", "Pageable upload", PAGEABLE_UP),
    ("pageable-down", "Pageable download", PAGEABLE_DOWN),
];

pub fn cases(scale: Scale) -> Vec<Case> {
    let most_bytes = scale.large / 16;
    let sizes = (4..)
        .map(|power| 1 << (2 * power))
        .take_while(|&size| size <= most_bytes);
    let case = |(name, curve, path): (&str, &'static str, Path), size: usize| {
        let count = scale.count(1000).min(most_bytes / size);
        let label = units::size(size);
        let short_label = label.to_lowercase().replace([' ', 'i', 'b'], "");
        let work = format!(
            "{curve}: {} of {label}, and synchronise",
            units::count(count)
        );
        let mut case = Case::new(
            format!("sweep-{name}-{short_label}"),
            work,
            Target::None,
            move |rig| {
                copies(
                    rig,
                    Subject::Vkferry,
                    Effort::Brief,
                    path,
                    &Plan::scattered(count, size),
                )
            },
        );
        case.point = Some(Point { curve, size });
        case
    };
    let curve = |curve| sizes.clone().map(move |size| case(curve, size));
    CURVES.into_iter().flat_map(curve).collect()
}
