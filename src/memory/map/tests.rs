use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

const BASE: u64 = 0x1000;

fn host_chunk(start: u64, size: u64) -> Arc<Chunk> {
    Arc::new(Chunk {
        class: MemoryClass::plain(0, MemoryKind::Host),
        index: 0,
        storage: Arc::new(Storage::on_host(start, size)),
        replica: None,
        occupancy: Occupancy::new(size, Some(256)),
    })
}

#[test]
fn a_range_must_stay_inside_its_allocation() {
    let (map, chunk) = (AddressMap::new(), host_chunk(BASE, 4096));
    chunk.occupancy.insert(256, 100, false);
    map.insert(chunk);
    let status = |offset, size| {
        map.find(BASE + offset, size, true)
            .map_or_else(|e| e.status(), |_| VKF_OK)
    };
    assert_eq!(status(300, 56), VKF_OK);
    assert_eq!(status(300, 57), VKF_ERROR_OUT_OF_RANGE);
    assert_eq!(status(300, u64::MAX), VKF_ERROR_OUT_OF_RANGE);
    assert_eq!(status(356, 1), VKF_ERROR_INVALID_ARGUMENT);
    assert!(map.find(BASE - 1, 1, true).is_ok() && map.find(BASE - 1, 2, true).is_err());
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn registrations_are_exact_to_the_byte(
        steps in prop::collection::vec((0..12_u64, 0..16_u64, any::<bool>()), 1..30)
    ) {
        let map = AddressMap::new();
        let mut model: Vec<(Range<u64>, bool)> = Vec::new();
        for (offset, size, read_only) in steps {
            let start = BASE + offset * 3;
            if size < 6 {
                let expected = model.iter().rposition(|known| known.0.start == start).map(|at| model.remove(at).0);
                prop_assert_eq!(map.unregister(start).ok().map(|found| found.range.clone()), expected);
            } else {
                map.register(Registration::of_allocation(start..start + size, read_only)).unwrap();
                model.push((start..start + size, read_only));
            }
        }
        prop_assert_eq!(map.registration_count() as usize, model.len());
        let Ok(Lookup::Foreign(segments)) = map.find(BASE, 64, false) else { panic!("not foreign") };
        let pageable: Vec<_> = segments.iter().flat_map(|s| vec![s.pageable; s.size as usize]).collect();
        prop_assert_eq!(pageable.len(), 64);
        for (pointer, pageable) in (BASE..).zip(pageable) {
            let covering: Vec<_> = model.iter().filter(|known| known.0.contains(&pointer)).collect();
            prop_assert_eq!(pageable, covering.is_empty());
            prop_assert_eq!(map.find(pointer, 1, true).is_err(), covering.iter().any(|known| known.1));
        }
    }
}
