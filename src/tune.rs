//! TEMPORARY
macro_rules! tunable {
    ($($(#[$m:meta])* $v:vis const $n:ident: $t:ty = $e:expr;)*) => {$(
        $(#[$m])* $v static $n: std::sync::LazyLock<$t> = std::sync::LazyLock::new(|| {
            std::env::var(concat!("T_", stringify!($n))).map_or($e, |v| v.parse().unwrap())
        });
    )*};
}
pub(crate) use tunable;
