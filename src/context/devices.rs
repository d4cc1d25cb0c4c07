//! Enumerating and choosing devices.

use vkferry_abi::*;

use super::ContextOptions;
use crate::error::{Result, no_device};
use crate::log::log;
use crate::settings::Settings;
use crate::vulkan::{self, Adapter, Device};

pub fn count() -> Result<usize> {
    Ok(vulkan::adapters()?.len())
}

/// A device, and the `VKF_DEVICE_*` bits that the environment turns off.
pub fn describe(index: u32) -> Result<(&'static Adapter, u32)> {
    Ok((by_index(index)?, Settings::disabled_in_environment()?))
}

fn by_index(index: u32) -> Result<&'static Adapter> {
    let all = vulkan::adapters()?;
    all.get(index as usize)
        .ok_or_else(|| no_device!("there is no device {index}; the devices are {}", list(all)))
}

fn list(all: &[Adapter]) -> String {
    let entries: Vec<_> = all
        .iter()
        .map(|adapter| format!("{} ({})", adapter.index, adapter.name))
        .collect();
    entries.join(", ")
}

pub(super) fn select(
    options: &ContextOptions,
    named: Option<&str>,
) -> Result<Vec<&'static Adapter>> {
    let all = vulkan::adapters()?;
    let chosen = match (&options.devices[..], named) {
        ([], None) => vec![&all[0]],
        ([], Some(text)) => {
            let identities: Vec<_> = all
                .iter()
                .map(|adapter| (adapter.name.as_str(), adapter.uuid))
                .collect();
            let index = find(&identities, text).ok_or_else(|| {
                no_device!(
                    "VKFERRY_DEVICE is {text:?}, which matches no device; unset it, or use an index, a UUID or part of a name from {}",
                    list(all)
                )
            })?;
            vec![&all[index]]
        }
        (indices, _) => indices
            .iter()
            .map(|&index| by_index(index))
            .collect::<Result<_>>()?,
    };
    match chosen
        .iter()
        .find(|adapter| adapter.is_software() && !options.allow_software)
    {
        Some(software) => Err(no_device!(
            "{} is a software device, which VKF_CONTEXT_NO_SOFTWARE forbids; install your GPU's Vulkan driver",
            software.name
        )),
        None => Ok(chosen),
    }
}

/// The first device that `text` names. A short number is only ever an index, so that a device
/// that is missing is not mistaken for one with that digit in its name.
fn find(devices: &[(&str, [u8; 16])], text: &str) -> Option<usize> {
    let squeeze = |text: &str| text.to_lowercase().split_whitespace().collect::<String>();
    let text = squeeze(text);
    if let Ok(index @ ..100) = text.parse::<i64>() {
        return usize::try_from(index)
            .ok()
            .filter(|&index| index < devices.len());
    }
    let digits = text.strip_prefix("gpu-").unwrap_or(&text).replace('-', "");
    let by_uuid = devices
        .iter()
        .position(|(_, uuid)| format!("{:032x}", u128::from_be_bytes(*uuid)) == digits);
    by_uuid.or_else(|| {
        devices
            .iter()
            .position(|(name, _)| squeeze(name).contains(&text))
    })
}

pub(super) fn announce(device: &Device) {
    const FEATURES: [(u32, &str); 6] = [
        (VKF_DEVICE_UNIFIED, "unified"),
        (VKF_DEVICE_HOST_IMPORT, "host_import"),
        (VKF_DEVICE_MAPPED, "mapped_device"),
        (VKF_DEVICE_SPARSE, "sparse"),
        (VKF_DEVICE_GATHER, "gather"),
        (VKF_DEVICE_COPY_ENGINES, "copy engines"),
    ];
    let Adapter { name, driver, .. } = device.adapter;
    let features: Vec<_> = FEATURES
        .iter()
        .filter(|feature| device.has(feature.0))
        .map(|feature| feature.1)
        .collect();
    log!(
        Info,
        "device {} is {name} ({driver}), with: {}",
        device.position,
        features.join(", ")
    );
    if device.adapter.is_software() {
        log!(Warning, "{name} is a software device: it runs on the CPU");
    }
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn a_device_is_named_by_index_name_or_uuid() {
        let devices = [
            ("NVIDIA GeForce RTX 4090", [0xab; 16]),
            ("llvmpipe (LLVM 15)", [0x01; 16]),
        ];
        let found = |text| find(&devices, text);
        assert_eq!(
            [
                found("1"),
                found(" LLVMpipe "),
                found("rtx4090"),
                found("4090")
            ],
            [Some(1), Some(1), Some(0), Some(0)]
        );
        assert_eq!(found("GPU-01010101-0101-0101-0101-010101010101"), Some(1));
        assert_eq!(found("ABABABABABABABABABABABABABABABAB"), Some(0));
        assert_eq!([found("4"), found("-1"), found("radeon")], [None; 3]);
    }
}
