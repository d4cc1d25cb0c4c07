//! The cards that the word `cards` makes of the devices, when lavapipe is loaded several times.

/// Where a device is on the PCI bus, and its UUID.
#[derive(Clone, Copy)]
pub struct Card {
    pub bus: u32,
    pub uuid: [u8; 16],
}

/// The bus of each device in turn. The order is not the bus's, and the last is the second again,
/// as under another driver.
const BUSES: [u8; 4] = [0xc1, 0x21, 0x41, 0x21];

impl Card {
    /// Its UUID starts with `ca`, the bus and the position.
    pub fn at(position: usize) -> Self {
        let (bus, mut uuid) = (BUSES[position % BUSES.len()], [0xee; 16]);
        uuid[..3].copy_from_slice(&[0xca, bus, position as u8]);
        Self {
            bus: bus.into(),
            uuid,
        }
    }
}
