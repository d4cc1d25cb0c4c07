//! What the tests share.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use vkferry_client::{self as client, *};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// The default device, listed `count` times.
pub fn on_devices(count: usize) -> client::Result<ContextBuilder> {
    let index = match environment_chooses_device() {
        true => Context::new()?.properties(0)?.index,
        false => 0,
    };
    Ok(Context::builder().devices(&vec![index; count]))
}

pub fn same_bytes(what: impl Debug, got: &[u8], expected: &[u8]) -> Result<()> {
    let Some(at) = first_difference(got, expected) else {
        return Ok(());
    };
    let wrong = got.iter().zip(expected).filter(|(a, b)| a != b).count();
    bail!(
        "{what:?}: {wrong} of {} bytes are wrong, first at {at}: {:?} instead of {:?}",
        expected.len(),
        got.get(at),
        expected.get(at)
    )
}

pub fn fails_with<T: Debug>(status: VkfStatus, result: client::Result<T>) -> Result<Error> {
    match result {
        Err(error) if error.status == status => Ok(error),
        other => bail!("expected {}, got {other:?}", status_name(status)),
    }
}

/// Copies new bytes from `host` to new device memory, and reads them back.
pub fn upload_from(context: &Context, host: Ptr, size: usize) -> Result<()> {
    let (stream, device) = (context.stream()?, context.alloc(VKF_MEMORY_DEVICE, size)?);
    let bytes = seeded_bytes((host.0 ^ size) as u64, size);
    host.write(&bytes);
    stream.copy(&device, host, size)?;
    same_bytes("an upload", &stream.read(&device, size)?, &bytes)
}

pub fn require_flag(context: &Context, flag: u32, holds: bool) -> Result<()> {
    ensure!(
        context.properties(0)?.has(flag) == holds,
        "under this profile, the device's flag {flag} should be {holds}"
    );
    Ok(())
}

/// The kernel of mix.comp.
pub struct Mix(pub Kernel);

impl Mix {
    pub fn new(context: &Context) -> client::Result<Self> {
        context.kernel(include_bytes!("mix.spv")).map(Self)
    }

    /// With `VKF_KERNEL_ONLY_RANGES`.
    pub fn only_ranges(context: &Context) -> client::Result<Self> {
        let builder = Kernel::builder(include_bytes!("mix.spv"));
        builder
            .flags(VKF_KERNEL_ONLY_RANGES)
            .build(context)
            .map(Self)
    }

    /// The pointers and the size are multiples of 4.
    pub fn launch(&self, stream: &Stream, dst: Ptr, src: Ptr, size: usize) -> client::Result {
        let words = (size / 4) as u32;
        let ranges = [
            range(dst, size, VKF_ACCESS_READ_WRITE, 0),
            range(src, size, VKF_ACCESS_READ, 8),
        ];
        let groups = [words.div_ceil(64), 1, 1];
        stream.launch(&self.0, groups, bytes_of(&[0, 0, 0, 0, words]), &ranges)
    }

    pub fn on_host(dst: &mut [u8], src: &[u8]) {
        for (dst, src) in std::iter::zip(dst.as_chunks_mut().0, src.as_chunks().0) {
            let mixed = u32::from_ne_bytes(*dst).wrapping_mul(3);
            *dst = (mixed.wrapping_add(u32::from_ne_bytes(*src)).wrapping_add(1)).to_ne_bytes();
        }
    }
}

/// For a scenario, while it has no context.
pub fn set_variable(name: &str, value: Option<&str>) {
    // SAFETY: no context exists, so no other thread reads the environment.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}
