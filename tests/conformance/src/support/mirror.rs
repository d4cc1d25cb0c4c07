//! A stream whose operations are also done, at once, to the regions' expected bytes.

use std::ops::Deref;

use super::kernels::Affine;
use super::*;

/// Other calls, and calls that should be refused, go to `plain`.
pub struct Mirrored<'g> {
    gpu: &'g Gpu,
    pub plain: Stream,
}

impl Gpu {
    pub fn mirrored(&self) -> Result<Mirrored<'_>> {
        self.mirrored_on(0)
    }

    pub fn mirrored_on(&self, device: i32) -> Result<Mirrored<'_>> {
        let plain = self.stream_on(device, 0)?;
        Ok(Mirrored { gpu: self, plain })
    }

    /// A stream on each of the first devices.
    pub fn mirrored_on_each<const N: usize>(&self) -> Result<[Mirrored<'_>; N]> {
        let made: Result<Vec<_>> = (0..N as i32).map(|d| self.mirrored_on(d)).collect();
        Ok(made?.try_into().ok().expect("one stream for each device"))
    }
}

impl Deref for Mirrored<'_> {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.plain
    }
}

impl Mirrored<'_> {
    pub fn copy<'a>(&self, dst: impl Into<At<'a>>, src: impl Into<At<'a>>, size: usize) -> Result {
        let (dst, src) = (dst.into(), src.into());
        self.plain.copy(dst, src, size)?;
        dst.expect_copy(src, size);
        Ok(())
    }

    pub fn set<'a>(&self, dst: impl Into<At<'a>>, value: u8, size: usize) -> Result {
        let dst = dst.into();
        self.plain.set(dst, value, size)?;
        dst.region.expected.borrow_mut()[dst.offset..][..size].fill(value);
        Ok(())
    }

    pub fn set_pattern(&self, dst: At, pattern: &[u8], size: usize) -> Result {
        self.plain.set_pattern(dst, pattern, size)?;
        dst.expect(&pattern.repeat(size / pattern.len()));
        Ok(())
    }

    /// Launches a kernel that writes `affine` of each word of `src` to `dst`.
    pub fn map<'a>(
        &self,
        dst: impl Into<At<'a>>,
        src: impl Into<At<'a>>,
        size: usize,
        affine: Affine,
    ) -> Result {
        let (dst, src) = (dst.into(), src.into());
        affine.launch(self.gpu, self, dst.into(), src.into(), size)?;
        dst.expect(&affine.of_bytes(&src.expected(size)));
        Ok(())
    }

    /// Launches a kernel that changes each word in place, so that the order of two calls shows.
    pub fn stir<'a>(&self, at: impl Into<At<'a>>, size: usize, salt: u32) -> Result {
        let at = at.into();
        self.map(at, at, size, Affine::stir(salt))
    }

    /// Launches a kernel that overwrites each word, and reads nothing.
    pub fn fill<'a>(&self, at: impl Into<At<'a>>, size: usize, word: u32) -> Result {
        let at = at.into();
        self.map(at, at, size, Affine::constant(word))
    }

    /// Random work of every route on a few regions, which overlaps all the time.
    pub fn random_work(&self, regions: &[&Region], rng: &mut Rng, count: usize) -> Result {
        let room = regions[0].size / 2;
        for _ in 0..count {
            let most = rng
                .pick(&[8, 64, 64, 2 * KIB, 2 * KIB, 2 * KIB, 100 * KIB, room])
                .min(room);
            let size = rng.between(most / 2, most);
            // Half of the work crowds into the first bytes, so that small ranges meet too.
            let reach = rng.pick(&[room, room.min(4 * KIB)]);
            let [dst, src] = [(); 2].map(|()| rng.pick(regions).at(rng.below(reach)));
            match rng.below(8) {
                0 => self.set(dst, rng.next_u64() as u8, size)?,
                1 => self.set_pattern(dst, &rng.next_u64().to_le_bytes()[..3], size / 3 * 3)?,
                2 if dst.region.kind == Device
                    && self.gpu.query(dst)?.device == self.device()? =>
                {
                    let (at, stir) = (dst.region.at(dst.offset & !3), Affine::stir(size as u32));
                    self.map(at, at, size & !3, stir.mostly_only_ranges(size))?
                }
                _ if overlap(dst.into(), src.into(), size) => {}
                _ => self.copy(dst, src, size)?,
            }
        }
        Ok(())
    }

    /// Waits for this stream alone, and compares the whole of each region.
    #[track_caller]
    pub fn check<'a>(&self, regions: impl IntoIterator<Item = &'a Region>) -> Result {
        for region in regions {
            self.check_part(region.at(0), region.size)?;
        }
        Ok(())
    }

    #[track_caller]
    pub fn check_part(&self, at: At, size: usize) -> Result {
        if matches!(at.region.kind, Device | Upload) {
            at.check(&self.read(at, size)?);
            return Ok(());
        }
        if at.region.kind == Managed {
            self.acquire_host(at, size, VKF_ACCESS_READ)?;
        }
        self.synchronize()?;
        at.region.check_in_place(at.offset, size);
        Ok(())
    }
}

impl At<'_> {
    /// Does a copy to the expected bytes alone.
    pub fn expect_copy(self, src: At, size: usize) {
        if std::ptr::eq(self.region, src.region) {
            let mut bytes = self.region.expected.borrow_mut();
            bytes.copy_within(src.offset..src.offset + size, self.offset);
        } else {
            self.expect(&src.region.expected.borrow()[src.offset..][..size]);
        }
    }
}

/// A row of a batch.
pub fn copy_row(dst: impl Into<Ptr>, src: impl Into<Ptr>, size: usize) -> VkfCopy {
    let (dst, src) = (dst.into().raw(), src.into().raw());
    VkfCopy { dst, src, size }
}
