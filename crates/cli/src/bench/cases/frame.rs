//! A time frame shaped like ALICE O2's. For each sector of a detector: ragged uploads from
//! registered shared memory, a kernel over them, and many tiny downloads of its results.

use anyhow::{Context, Result};
use vkferry_client::{Mapping, Ptr, Rng};

use super::{Case, Target};
use crate::bench::backend::Direction;
use crate::bench::measure::{Effort, Round, Sample};
use crate::bench::plan::{Piece, Plan, skewed};
use crate::bench::rig::{Measured, Rig, Subject};
use crate::bench::scale::Scale;
use crate::bench::side::{Memory, Side};
use crate::bench::{backend::Kind, data, host};
use crate::digest::Digest;
use crate::outcome::same_bytes;
use crate::units::{self, KIB};

const SECTORS: usize = 36;
const FRAME_STREAMS: usize = 3;
const PAGE: usize = 8 * KIB;
const MOST_PAGES: usize = 80;
/// The room for each download, which takes 16 bytes of it or more.
const RESULT_SLOT: usize = 256;

pub fn cases(scale: Scale) -> Vec<Case> {
    let frame = Frame::new(scale);
    let work = format!(
        "Time frame: {} ragged uploads ({}), {SECTORS} kernels, {} downloads of 16 to 256 B",
        units::count(frame.uploads.pieces.len()),
        units::size(frame.uploads.bytes()),
        units::count(frame.downloads.pieces.len()),
    );
    vec![Case::new(
        "replay-frame",
        work,
        Target::OverCuda(4.0),
        move |rig| frame.replay(rig),
    )]
}

/// Each sector has an equal share of the uploads and of the downloads, in order.
struct Frame {
    uploads: Plan,
    downloads: Plan,
}

impl Frame {
    fn new(scale: Scale) -> Self {
        let mut rng = Rng::new(6);
        let (uploads, downloads) = (scale.sized(300) * SECTORS, scale.sized(1056) * SECTORS);
        let mut used = 0;
        let upload = |index| {
            let spare_pages = (scale.large - used) / PAGE - (uploads - 1 - index);
            let extent = skewed(&mut rng, 1, MOST_PAGES, 2).min(spare_pages) * PAGE;
            used += extent;
            // The segment holds them in the opposite order, so that no two can be merged.
            Piece {
                dst: used - extent,
                src: scale.large - used,
                size: extent - rng.below(PAGE),
            }
        };
        let pieces = (0..uploads).map(upload).collect();
        let uploads = Plan { pieces, span: used };
        let download = |index| Piece {
            dst: index * RESULT_SLOT,
            src: index * RESULT_SLOT,
            size: 4 * rng.between(4, RESULT_SLOT / 4),
        };
        let downloads = Plan {
            pieces: (0..downloads).map(download).collect(),
            span: downloads * RESULT_SLOT,
        };
        Self { uploads, downloads }
    }

    /// Each sector's uploads, kernel and downloads, given where the frame's data and results lie.
    fn sectors(
        &self,
        pages: Ptr,
        results: Ptr,
    ) -> impl Iterator<Item = (&[Piece], Digest, &[Piece])> {
        let [uploads, downloads] = [&self.uploads, &self.downloads]
            .map(|plan| plan.pieces.chunks(plan.pieces.len() / SECTORS));
        uploads.zip(downloads).map(move |(uploads, downloads)| {
            let (first, last) = (uploads[0], uploads[uploads.len() - 1]);
            let extent = (last.dst + last.size).next_multiple_of(PAGE) - first.dst;
            let result_size = downloads.len() * RESULT_SLOT;
            let digest = Digest {
                source: pages + first.dst,
                result: results + downloads[0].src,
                count: result_size as u32 / 4,
                stride: (extent / result_size) as u32,
            };
            (uploads, digest, downloads)
        })
    }

    fn replay(&self, rig: &Rig) -> Result<Measured> {
        let segment = host::shared_segment(rig.scale.large)?;
        data::fill_pattern(segment.ptr(), segment.size());
        // Each side registers a mapping of its own, as two consumer processes would.
        let (ours, theirs) = (&segment, &segment.map_again()?);
        let measured = rig.versus(Subject::Vkferry, Effort::Normal, |side| {
            self.round(
                side,
                if std::ptr::eq(side, &rig.ours) {
                    ours
                } else {
                    theirs
                },
            )
        })?;
        Ok(measured.moving(self.uploads.bytes() + self.downloads.bytes()))
    }

    fn round<'a>(&'a self, side: &'a Side, segment: &'a Mapping) -> Result<Round<'a>> {
        let registration = side.register(segment, false)?;
        let pages = side.target(Memory::Device, self.uploads.span)?;
        let results = side.alloc(Kind::Device, self.downloads.span)?;
        let output = side.alloc(Kind::Pinned, self.downloads.span)?;
        Ok(Box::new(move |checked| {
            let _registered = &registration;
            let (results, output) = (results.at(0), output.at(0));
            if checked {
                side.clear(Memory::Device, pages, self.uploads.span)?;
                side.clear(Memory::Device, results, self.downloads.span)?;
                side.clear(Memory::Pinned, output, self.downloads.span)?;
            }
            let enqueue = || -> Result<()> {
                for (sector, (uploads, digest, downloads)) in
                    self.sectors(pages, results).enumerate()
                {
                    let stream = side.stream(sector % FRAME_STREAMS);
                    for piece in uploads {
                        stream.copy(
                            Direction::Up,
                            pages + piece.dst,
                            segment.at(piece.src),
                            piece.size,
                        )?;
                    }
                    stream.launch(&digest)?;
                    for piece in downloads {
                        stream.copy(
                            Direction::Down,
                            output + piece.dst,
                            results + piece.src,
                            piece.size,
                        )?;
                    }
                }
                Ok(())
            };
            let sample = Sample::timed(enqueue, || side.synchronize(FRAME_STREAMS))?;
            if checked {
                self.check(side.read_back(pages, self.uploads.span)?, output)?;
            }
            Ok(sample)
        }))
    }

    /// `pages` is a copy of what the kernels read.
    fn check(&self, pages: Ptr, output: Ptr) -> Result<()> {
        data::check_plan(pages, &self.uploads).context("in the uploads")?;
        self.sectors(pages, output)
            .try_for_each(|(_, digest, downloads)| {
                let mut expected = digest.expected(data::view(digest.source, digest.source_size()));
                for (slot, piece) in expected.chunks_mut(RESULT_SLOT).zip(downloads) {
                    slot[piece.size..].fill(0);
                }
                let got = data::view(digest.result, digest.result_size());
                same_bytes(got, &expected, downloads[0].dst).context("in the results")
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::GIB;

    #[test]
    fn a_frame_fits_its_buffers_at_every_scale() {
        for memory in (0..8).map(|halvings| (16 * GIB) >> halvings) {
            let scale = Scale::new(memory, memory, false, false);
            let frame = Frame::new(scale);
            assert!(frame.uploads.span <= scale.large);
            let sectors = Vec::from_iter(frame.sectors(Ptr::NULL, Ptr::NULL));
            assert_eq!(sectors.len(), SECTORS);
            for (_, digest, _) in sectors {
                assert!(digest.stride > 0);
                assert!(digest.source.0 + digest.source_size() <= frame.uploads.span);
            }
        }
    }
}
