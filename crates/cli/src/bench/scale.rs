//! How much work the rows do on this machine.

use crate::units::{GIB, MIB};

#[derive(Clone, Copy)]
pub struct Scale {
    /// The size of a bulk copy: 1 GiB where there is room.
    pub large: usize,
    pub device_memory: usize,
    pub quick: bool,
    /// Whether the CPU plays the device.
    pub software: bool,
}

impl Scale {
    pub fn new(device_memory: usize, host_memory: usize, quick: bool, software: bool) -> Self {
        // Both sides keep several large buffers at once. Cards have a little under their round size.
        let room = (device_memory.min(host_memory) / 15).max(1);
        let most = if quick { 16 * MIB } else { GIB };
        Self {
            large: (1 << room.ilog2()).clamp(16 * MIB, most),
            device_memory,
            quick,
            software,
        }
    }

    /// A size, or a count that memory must follow, shrunk as `large` is.
    pub fn sized(&self, full: usize) -> usize {
        (full / (GIB / self.large)).max(1)
    }

    /// A count that only a quick run shrinks.
    pub fn count(&self, full: usize) -> usize {
        if self.quick { full.div_ceil(20) } else { full }
    }

    /// A count of launches, or of a kernel's iterations. A software device gets as few as a quick
    /// run: it is slow, and lavapipe ends any loop after 65,535 iterations.
    pub fn kernel_work(&self, full: usize) -> usize {
        let quick = self.quick || self.software;
        Self { quick, ..*self }.count(full)
    }

    /// As [`Scale::count`], but no more than fit in a large buffer at `slot` bytes each.
    pub fn fitting(&self, full: usize, slot: usize) -> usize {
        self.count(full).min(self.large / slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_work_shrinks_to_the_smaller_memory() {
        let large = |device, host| Scale::new(device, host, false, false).large;
        assert_eq!(large(80 * GIB, 120 * GIB), GIB);
        assert_eq!(large(16 * GIB - 200 * MIB, 64 * GIB), GIB);
        assert_eq!(large(2 * GIB, 64 * GIB), 128 * MIB);
        assert_eq!(large(80 * GIB, 4 * GIB), 256 * MIB);
        assert_eq!(large(80 * GIB, 0), 16 * MIB);
    }
}
