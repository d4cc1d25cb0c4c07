//! A scheduler's masks, on a machine of several cards.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use tempfile::TempDir;
use vkferry_client::*;

use crate::support::{fails_with, set_variable};

fn lavapipe_manifest() -> Result<PathBuf> {
    let listed = env::var_os("VK_DRIVER_FILES").or(env::var_os("VK_ICD_FILENAMES"));
    let mut files = Vec::from_iter(listed.iter().flat_map(env::split_paths));
    let installed = fs::read_dir("/usr/share/vulkan/icd.d").into_iter();
    files.extend(installed.flatten().flatten().map(|entry| entry.path()));
    let names = [
        format!("lvp_icd.{}.json", env::consts::ARCH),
        "lvp_icd.json".into(),
    ];
    let is_lavapipe = |file: &PathBuf| names.iter().any(|name| file.ends_with(name));
    (files.into_iter().find(is_lavapipe)).context("lavapipe's manifest was not found")
}

/// The file that a manifest's `library_path` stands for. A bare name is the dynamic linker's to find.
fn driver_file(manifest: &Path, library_path: &str) -> Result<PathBuf> {
    let path = match library_path.contains('/') {
        true => manifest.with_file_name("").join(library_path),
        false => library_path.into(),
    };
    // SAFETY: the loader would load this driver too, and its name is read while it is loaded.
    unsafe {
        let library = libloading::Library::new(path)?;
        let function = library.get::<*const c_void>(b"vk_icdGetInstanceProcAddr")?;
        let mut found: libc::Dl_info = std::mem::zeroed();
        ensure!(libc::dladdr(*function, &mut found) != 0, "it is in no file");
        Ok(CStr::from_ptr(found.dli_fname).to_str()?.into())
    }
}

/// Loads lavapipe four times, of which the layer makes three cards. They are copies, since a new
/// loader skips a library that it has loaded already.
fn load_cards() -> Result<()> {
    let (folder, manifest) = (TempDir::new()?, lavapipe_manifest()?);
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(&manifest)?)?;
    let named = json["ICD"]["library_path"].as_str();
    let driver = driver_file(&manifest, named.context("the manifest names no library")?)?;
    let manifests = [0, 1, 2, 3].map(|copy| folder.path().join(format!("{copy}.json")));
    for path in &manifests {
        let library = path.with_extension("so");
        fs::copy(&driver, &library)?;
        json["ICD"]["library_path"] = serde_json::to_value(library)?;
        fs::write(path, json.to_string())?;
    }
    for name in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"] {
        set_variable(name, env::join_paths(&manifests)?.to_str());
    }
    for name in DEVICE_MASKS.into_iter().chain(["VKFERRY_DEVICE"]) {
        set_variable(name, None);
    }
    ensure!(device_count()? == 4, "lavapipe was not loaded four times");
    Ok(())
}

fn all_devices() -> Result<Vec<Properties>> {
    Ok(Result::from_iter((0..4).map(device_properties))?)
}

fn bus(device: &Properties) -> u8 {
    device.0.uuid[1]
}

fn default_device() -> Result<Properties> {
    Ok(Context::new()?.properties(0)?)
}

pub fn the_default_follows_the_mask_and_indices_stay() -> Result<()> {
    load_cards()?;
    let before = all_devices()?;
    // A value, the default's bus, and the buses inside the mask.
    let mut cases: Vec<(&str, u8, &[u8])> = vec![
        ("0", 0x21, &[0x21]),
        ("1,2", 0x41, &[0x41, 0xc1]),
        ("2", 0xc1, &[0xc1]),
        ("3", bus(&before[0]), &[]),
    ];
    let variables = match before[0].vendor_id {
        0x10de => &DEVICE_MASKS[..1],
        0x1002 => &DEVICE_MASKS[..3],
        _ => &DEVICE_MASKS[3..],
    };
    cases.push(match variables {
        ["ZE_AFFINITY_MASK"] => ("1.1", 0x41, &[0x41]),
        _ => ("GPU-ca41,GPU-ca21", 0x41, &[0x41, 0x21]),
    });
    for variable in variables {
        for &(value, default, inside) in &cases {
            set_variable(variable, Some(value));
            let chosen = bus(&default_device()?);
            ensure!(chosen == default, "{variable}={value} chose bus {chosen:x}");
            for (now, then) in all_devices()?.iter().zip(&before) {
                let is_outside = now.has(VKF_DEVICE_OUTSIDE_MASK);
                ensure!(
                    now.uuid() == then.uuid() && is_outside != inside.contains(&bus(now)),
                    "under {variable}={value}, {} became {now:?}",
                    then.uuid()
                );
            }
        }
        set_variable(variable, None);
    }
    Ok(())
}

pub fn all_devices_are_the_cards_in_the_mask_or_those_that_are_named() -> Result<()> {
    load_cards()?;
    let all = Context::builder().flags(VKF_CONTEXT_ALL_DEVICES);
    let buses = || -> Result<Vec<u8>> {
        let context = all.build()?;
        let positions = 0..context.device_count()? as i32;
        (positions.map(|position| Ok(bus(&context.properties(position)?)))).collect()
    };
    let mut unmasked = buses()?;
    unmasked.sort();
    ensure!(
        unmasked == [0x21, 0x41, 0xc1],
        "the buses are {unmasked:x?}"
    );
    set_variable("CUDA_VISIBLE_DEVICES", Some("2,0"));
    ensure!(buses()? == [0xc1, 0x21]);
    set_variable("CUDA_VISIBLE_DEVICES", Some(""));
    let error = fails_with(VKF_ERROR_NO_DEVICE, all.build().map(drop))?;
    ensure!(error.message.contains("CUDA_VISIBLE_DEVICES"), "{error:?}");
    set_variable("VKFERRY_DEVICE", Some("GPU-ca41, GPU-ca21,GPU-ca41,"));
    ensure!(buses()? == [0x41, 0x21, 0x41] && bus(&default_device()?) == 0x41);
    set_variable("VKFERRY_DEVICE", Some(&default_device()?.name()));
    ensure!(buses()?.len() == 1, "a name with a comma became a list");
    set_variable("VKFERRY_DEVICE", Some("0,nothing"));
    let error = fails_with(VKF_ERROR_NO_DEVICE, all.build().map(drop))?;
    ensure!(error.message.contains("\"nothing\""), "{error:?}");
    set_variable("VKFERRY_DEVICE", Some(&"0,".repeat(33)));
    fails_with(VKF_ERROR_INVALID_ARGUMENT, all.build().map(drop)).map(drop)
}

pub fn a_named_device_beats_the_mask_and_a_short_uuid_must_be_one_cards() -> Result<()> {
    load_cards()?;
    set_variable("CUDA_VISIBLE_DEVICES", Some("1"));
    for (value, expected) in [("GPU-cac", 0xc1), ("gpu-CA21", 0x21)] {
        set_variable("VKFERRY_DEVICE", Some(value));
        let named = default_device()?;
        ensure!(bus(&named) == expected && named.has(VKF_DEVICE_OUTSIDE_MASK));
        let listed = Context::builder().devices(&[named.index]).build()?;
        ensure!(bus(&listed.properties(0)?) == expected);
    }
    set_variable("VKFERRY_DEVICE", Some("GPU-ca"));
    let error = fails_with(VKF_ERROR_NO_DEVICE, Context::new().map(drop))?;
    ensure!(error.message.contains("more digits"), "{error}");
    Ok(())
}
