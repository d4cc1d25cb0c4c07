//! The shader route: one dispatch copies or sets a whole volume.

use std::sync::Arc;

use vkferry_abi::VkfConstant;

use super::shape::{Pattern, Pieces, Volume};
use super::{CopySource, Endpoint, Submitter};
use crate::error::Result;
use crate::vulkan::{CommandBuffer, Device, Pipeline, QueueKind};

/// The shader counts in 32 bits.
const MAX_DISPATCH_BYTES: u64 = 1 << 30;
const GROUP_SIZE: u64 = 256;
const MAX_GROUPS: u64 = 65535;

/// Two copy engines get in each other's way on one link. So do many workgroups and one engine.
const DUPLEX_GROUPS: u64 = 80;

pub struct Shaders {
    pub gather: Pipeline,
    /// By whether it sets, then by whether the volume is linear.
    volume: [[Pipeline; 2]; 2],
}

impl Shaders {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let compile = |bytes: &[u8], constants: &[VkfConstant]| {
            let words: Vec<_> = bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_le_bytes)
                .collect();
            Pipeline::new(device, &words, c"main", constants)
        };
        let volume = |set, linear| {
            let constants =
                [(0, set), (1, linear)].map(|(id, value)| VkfConstant { id, size: 4, value });
            compile(include_bytes!("../shaders/volume.spv"), &constants)
        };
        Ok(Self {
            gather: compile(include_bytes!("../shaders/gather.spv"), &[])?,
            volume: [
                [volume(0, 0)?, volume(0, 1)?],
                [volume(1, 0)?, volume(1, 1)?],
            ],
        })
    }

    /// Records a volume of at most `MAX_DISPATCH_BYTES`, whose sides the device reaches.
    pub fn record(
        &self,
        commands: &mut CommandBuffer,
        dst: Endpoint,
        src: CopySource,
        volume: Volume,
    ) {
        self.record_in_groups(commands, dst, src, volume, MAX_GROUPS);
    }

    /// As `record`, for an upload that shares its link with a download.
    pub fn record_duplex(
        &self,
        commands: &mut CommandBuffer,
        dst: Endpoint,
        src: Endpoint,
        volume: Volume,
    ) {
        self.record_in_groups(
            commands,
            dst,
            CopySource::Memory(src),
            volume,
            DUPLEX_GROUPS,
        );
    }

    fn record_in_groups(
        &self,
        commands: &mut CommandBuffer,
        dst: Endpoint,
        src: CopySource,
        volume: Volume,
        max_groups: u64,
    ) {
        let (src, pattern) = match src {
            CopySource::Memory(src) | CopySource::Capture(src) => (src, None),
            CopySource::Pattern(pattern) => (dst, Some(pattern)),
        };
        // A row can begin anywhere in a slot.
        let lead = if volume.is_linear() {
            dst.view().address % 16
        } else {
            15
        };
        let slots_per_row = (lead + volume.width).div_ceil(16);
        let slots = slots_per_row * volume.height * volume.depth;

        // As Args in volume.comp.
        let repeated = pattern.unwrap_or(Pattern::byte(0));
        let mut args: Vec<u8> = Vec::with_capacity(128);
        args.extend(repeated.repeated(32));
        for end in [dst, src] {
            args.extend(
                [end.view().address, end.pitch.row, end.pitch.slice]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            );
        }
        let counts = [
            volume.width,
            volume.height,
            slots_per_row,
            slots,
            repeated.size(),
        ];
        args.extend(
            counts
                .map(|count| (count as u32).to_le_bytes())
                .as_flattened(),
        );

        let pipeline =
            &self.volume[usize::from(pattern.is_some())][usize::from(volume.is_linear())];
        let groups = slots.div_ceil(GROUP_SIZE).min(max_groups);
        commands.dispatch(pipeline, &args, [groups as u32, 1, 1]);
    }
}

pub fn run(
    submitter: &mut Submitter,
    device: usize,
    dst: Endpoint,
    src: CopySource,
    volume: Volume,
) -> Result<()> {
    let resources = submitter.resources.clone();
    let unit = match src {
        CopySource::Pattern(pattern) => pattern.size() * 16,
        _ => 16,
    };
    for piece in Pieces::new(volume, MAX_DISPATCH_BYTES, unit).iter() {
        let (batch, src) = submitter.batch_for_source(device, QueueKind::Compute, src, &piece)?;
        resources.devices[device].shaders().record(
            &mut batch.commands,
            dst.at(&piece),
            src,
            piece.volume,
        );
    }
    Ok(())
}
