//! TEMPORARY
macro_rules! tunable {
    ($($(#[$m:meta])* $v:vis const $n:ident: $t:ty = $e:expr;)*) => {$(
        $(#[$m])* $v static $n: std::sync::LazyLock<$t> = std::sync::LazyLock::new(|| {
            std::env::var(concat!("T_", stringify!($n))).map_or($e, |v| v.parse().unwrap())
        });
    )*};
}
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
pub(crate) use tunable;
static LOG: std::sync::LazyLock<Option<(std::time::Instant, Vec<[AtomicU64; 3]>)>> =
    std::sync::LazyLock::new(|| {
        std::env::var("T_LOG").ok()?;
        Some((
            std::time::Instant::now(),
            (0..400_000)
                .map(|_| [1, 1, 1].map(AtomicU64::new))
                .collect(),
        ))
    });
static NEXT: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ME: u8 = const { 0 });
pub fn probe(label: u8, value: u64) {
    if let Some((t, log)) = &*LOG
        && let Some(slot) = log.get(NEXT.fetch_add(1, Relaxed))
    {
        slot[0].store(t.elapsed().as_nanos() as u64, Relaxed);
        slot[1].store(
            ME.with(|m| m as *const u8 as u64) << 8 | u64::from(label),
            Relaxed,
        );
        slot[2].store(value, Relaxed);
    }
}
pub fn dump() {
    use std::fmt::Write;
    if let Some((_, log)) = &*LOG {
        let mut s = String::new();
        for e in log.iter().take(NEXT.load(Relaxed)) {
            let [t, l, v] = e.each_ref().map(|x| x.load(Relaxed));
            writeln!(s, "{t} {:x} {} {v}", (l >> 20) & 0xfffff, l as u8 as char).unwrap();
        }
        std::fs::write(std::env::var("T_LOG").unwrap(), s).unwrap();
    }
}
