//! Asking NVIDIA's CUDA driver which cards it has.

use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;

use libloading::os::unix::{Library, RTLD_NOW};

/// `cuInit`, which takes flags.
type Init = extern "C" fn(c_uint) -> c_int;
/// `cuDeviceGet`, which gives the device at a position.
type DeviceGet = extern "C" fn(&mut c_int, c_int) -> c_int;
/// `cuDeviceGetUuid_v2`.
type DeviceGetUuid = extern "C" fn(&mut [u8; 16], c_int) -> c_int;

fn load() -> Result<(Init, DeviceGet, DeviceGetUuid), libloading::Error> {
    // SAFETY: these are the functions' types in CUDA's driver API, and the library stays open.
    unsafe {
        let library = ManuallyDrop::new(Library::open(Some("libcuda.so.1"), RTLD_NOW)?);
        Ok((
            *library.get(b"cuInit\0")?,
            *library.get(b"cuDeviceGet\0")?,
            *library.get(b"cuDeviceGetUuid_v2\0")?,
        ))
    }
}

/// Whether CUDA starts, and has the card with this UUID. It stays loaded, and may start threads.
pub fn has_card(uuid: [u8; 16]) -> bool {
    let Ok((start, device_at, uuid_of)) = load() else {
        return false;
    };
    let uuid_at = |position| {
        let (mut device, mut uuid) = (0, [0; 16]);
        (device_at(&mut device, position) == 0 && uuid_of(&mut uuid, device) == 0).then_some(uuid)
    };
    start(0) == 0
        && (0..c_int::MAX)
            .map_while(uuid_at)
            .any(|other| other == uuid)
}
