//! The variables by which a scheduler hands out GPUs. tests/stress has machines of several cards.

use crate::support::os::Variable;
use crate::support::*;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const NVIDIA: u32 = 0x10de;

/// The device of a new default context, and the levels of its log lines that name the variable.
fn default_under(variable: &'static str, value: &str) -> Outcome<(Properties, Vec<u32>)> {
    step!("{variable}={value}");
    let (_mask, log) = (Variable::set(variable, value), Log::collect(VKF_LOG_INFO)?);
    let device = Context::new()?.properties(0)?;
    assert_eq!(device.flags, device_properties(device.index)?.flags);
    let lines = log.take().into_iter();
    let naming = lines.filter(|(_, line)| line.contains(variable));
    Ok((device, naming.map(|(level, _)| level).collect()))
}

fn gpus_present() -> Result<Vec<Properties>> {
    let mut all = (0..device_count()?)
        .map(device_properties)
        .collect::<Result<Vec<_>>>()?;
    all.retain(|device| !device.has(VKF_DEVICE_SOFTWARE));
    Ok(all)
}

#[apply(isolated!)]
fn a_mask_that_matches_nothing_warns_and_a_context_is_still_made() -> Outcome {
    let _unset = Variable::unset_device_choice();
    let has_gpu = !gpus_present()?.is_empty();
    for variable in DEVICE_MASKS {
        for value in ["77", "-1", "NoDevFiles"] {
            let (device, levels) = default_under(variable, value)?;
            assert_eq!(levels, [VKF_LOG_WARNING]);
            assert_eq!(device.has(VKF_DEVICE_SOFTWARE), !has_gpu);
            assert!(!device.has(VKF_DEVICE_SOFTWARE | VKF_DEVICE_OUTSIDE_MASK));
        }
    }
    Ok(())
}

#[apply(isolated!)]
fn nvidias_only_card_is_inside_just_the_masks_that_name_it() -> Outcome {
    let _unset = Variable::unset_device_choice();
    let card = match gpus_present()?[..] {
        [card] if card.vendor_id == NVIDIA => card,
        _ => return Err(Stop::Skipped("it needs one NVIDIA GPU and no other".into())),
    };
    let uuid = format!("GPU-{}", card.uuid());
    let naming = ["0", "0,77", &uuid, &uuid[..12]].map(|value| (value, false, VKF_LOG_INFO));
    let others = ["", "1", "-1,0"].map(|value| (value, true, VKF_LOG_WARNING));
    for (value, is_outside, level) in naming.into_iter().chain(others) {
        let (device, levels) = default_under(CUDA, value)?;
        assert_eq!((device.index, levels), (card.index, vec![level]));
        assert_eq!(device.has(VKF_DEVICE_OUTSIDE_MASK), is_outside);
    }

    // Schedulers set every vendor's variable, which is no cause for a warning.
    let mask = Variable::set(CUDA, "0");
    let (device, levels) = default_under("ROCR_VISIBLE_DEVICES", "0")?;
    assert_eq!((device.index, levels), (card.index, vec![VKF_LOG_INFO]));
    drop(mask);

    let last = device_count()? - 1;
    let _named = Variable::set("VKFERRY_DEVICE", last.to_string());
    let (device, levels) = default_under(CUDA, "0")?;
    assert_eq!((device.index, levels), (last, vec![VKF_LOG_INFO]));
    Ok(())
}

#[apply(isolated!)]
fn a_context_keeps_the_mask_that_it_was_made_under() -> Outcome {
    let _unset = Variable::unset_device_choice();
    if ![NVIDIA, 0x1002, 0x8086].contains(&device_properties(0)?.vendor_id) {
        return Err(Stop::Skipped("no mask applies to this vendor".into()));
    }
    let context = Context::new()?;
    let _nothing = DEVICE_MASKS.map(|variable| Variable::set(variable, "77"));
    assert!(device_properties(0)?.has(VKF_DEVICE_OUTSIDE_MASK));
    assert!(!context.properties(0)?.has(VKF_DEVICE_OUTSIDE_MASK));
    Ok(())
}
