//! Sizes, times and counts as people read them.

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// Three significant digits or all the whole ones; two below 1.
pub fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        99.95.. => 0,
        9.995.. => 1,
        0.09995.. | 0.0 => 2,
        0.00995.. => 3,
        0.000995.. => 4,
        _ => 5,
    };
    format!("{value:.decimals$}")
}

fn scaled(mut value: f64, step: f64, units: &[&'static str]) -> (f64, &'static str) {
    let mut unit = 0;
    while value.abs() >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    (value, units[unit])
}

pub fn size(bytes: usize) -> String {
    let (value, unit) = scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]);
    if value.fract() == 0.0 {
        format!("{value} {unit}")
    } else {
        format!("{} {unit}", figure(value))
    }
}

pub fn time(seconds: f64) -> String {
    let (value, unit) = scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"]);
    format!("{} {unit}", figure(value))
}

/// With commas between the thousands.
pub fn count(number: usize) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_when_they_can_be() {
        let texts = [0, 256, 4 * KIB, 1536, 24 * GIB].map(size);
        assert_eq!(texts, ["0 B", "256 B", "4 KiB", "1.50 KiB", "24 GiB"]);
    }

    #[test]
    fn times_keep_three_digits() {
        let texts = [87e-9, 1.5e-6, 0.028_04, 1234.0].map(time);
        assert_eq!(texts, ["87.0 ns", "1.50 µs", "28.0 ms", "1234 s"]);
    }
}
