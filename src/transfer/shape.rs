//! The geometry of copies and sets. Pure.

#[cfg(test)]
mod tests;

use crate::error::{Result, invalid};

/// `depth` slices of `height` rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Volume {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// The bytes from one row to the next, and from one slice to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pitch {
    pub row: u64,
    pub slice: u64,
}

/// A pointer to a volume, with its pitch. Its rows ascend and do not overlap, and its extent does
/// not overflow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pitched {
    pub pointer: u64,
    pub pitch: Pitch,
}

impl Volume {
    pub fn new(width: usize, height: usize, depth: usize) -> Self {
        Self {
            width: width as u64,
            height: height as u64,
            depth: depth as u64,
        }
    }

    #[inline]
    pub fn linear(width: u64) -> Self {
        Self {
            width,
            height: 1,
            depth: 1,
        }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    #[inline]
    pub fn is_linear(self) -> bool {
        self.height == 1 && self.depth == 1
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        self.width * self.height * self.depth
    }

    pub fn dense(self) -> Pitch {
        Pitch {
            row: self.width,
            slice: self.width * self.height,
        }
    }

    /// From the first byte to past the last. The volume is not empty.
    pub fn extent(self, pitch: Pitch) -> u64 {
        (self.depth - 1) * pitch.slice + (self.height - 1) * pitch.row + self.width
    }

    /// The offset of each row.
    pub fn rows(self, pitch: Pitch) -> impl Iterator<Item = u64> {
        (0..self.depth)
            .flat_map(move |z| (0..self.height).map(move |y| z * pitch.slice + y * pitch.row))
    }

    /// The same bytes in as few dimensions as all sides allow.
    pub fn simplified(mut self, sides: &mut [&mut Pitch]) -> Self {
        if self.height == 1 {
            self.slices_as_rows(sides);
        } else if sides
            .iter()
            .all(|pitch| pitch.row.checked_mul(self.height) == Some(pitch.slice))
        {
            (self.height, self.depth) = (self.height * self.depth, 1);
        }
        while self.height > 1 && sides.iter().all(|pitch| pitch.row == self.width) {
            self.width *= self.height;
            self.slices_as_rows(sides);
        }
        self
    }

    fn slices_as_rows(&mut self, sides: &mut [&mut Pitch]) {
        (self.height, self.depth) = (self.depth, 1);
        sides.iter_mut().for_each(|pitch| pitch.row = pitch.slice);
    }

    /// Whether two places for this volume share a byte.
    pub fn overlaps(self, a: Pitched, b: Pitched) -> bool {
        if a.pointer + self.extent(a.pitch) <= b.pointer
            || b.pointer + self.extent(b.pitch) <= a.pointer
        {
            return false;
        }
        let mut others = self
            .rows(b.pitch)
            .map(|offset| b.pointer + offset)
            .peekable();
        self.rows(a.pitch)
            .map(|offset| a.pointer + offset)
            .any(|row| {
                while others.next_if(|other| other + self.width <= row).is_some() {}
                others.peek().is_some_and(|&other| other < row + self.width)
            })
    }

    /// Whether two places for this volume are the same.
    pub fn coincides(self, a: Pitched, b: Pitched) -> bool {
        a.pointer == b.pointer
            && (self.height == 1 || a.pitch.row == b.pitch.row)
            && (self.depth == 1 || a.pitch.slice == b.pitch.slice)
    }
}

impl Pitched {
    pub fn linear(pointer: u64) -> Self {
        let pitch = Pitch::default();
        Self { pointer, pitch }
    }

    /// A pitch of 0 means dense. `side` names it in errors.
    pub fn new(
        pointer: u64,
        row_pitch: usize,
        slice_pitch: usize,
        volume: Volume,
        side: &str,
    ) -> Result<Self> {
        let Volume {
            width,
            height,
            depth,
        } = volume;
        let row = if row_pitch == 0 {
            width
        } else {
            row_pitch as u64
        };
        if row < width {
            return Err(invalid!(
                "the {side}'s row pitch {row} is smaller than the width {width}"
            ));
        }
        if volume.is_empty() {
            return Ok(Self::linear(pointer));
        }
        let overflow = || {
            invalid!(
                "the {side}'s extent overflows: {depth} slices of {height} rows of {width} bytes, with pitches {row} and {slice_pitch}"
            )
        };
        let slice_extent = row
            .checked_mul(height - 1)
            .and_then(|rows| rows.checked_add(width))
            .ok_or_else(overflow)?;
        let slice = if slice_pitch == 0 {
            row.saturating_mul(height)
        } else {
            slice_pitch as u64
        };
        if slice < slice_extent {
            return Err(invalid!(
                "the {side}'s slice pitch {slice} is smaller than its {height} rows of pitch {row}"
            ));
        }
        let extent = slice
            .checked_mul(depth - 1)
            .and_then(|slices| slices.checked_add(slice_extent));
        extent
            .and_then(|extent| extent.checked_add(pointer))
            .ok_or_else(overflow)?;
        let pitch = Pitch { row, slice };
        Ok(Self { pointer, pitch })
    }
}

/// A box within a volume.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    origin: [u64; 3],
    pub volume: Volume,
}

impl Piece {
    pub fn is_within(&self, whole: Volume) -> bool {
        let [x, y, z] = self.origin;
        x + self.volume.width <= whole.width
            && y + self.volume.height <= whole.height
            && z + self.volume.depth <= whole.depth
    }

    pub fn offset(&self, pitch: Pitch) -> u64 {
        self.origin[0] + self.origin[1] * pitch.row + self.origin[2] * pitch.slice
    }
}

/// A volume cut into whole slices, whole rows or parts of a row, whichever is the largest to fit.
#[derive(Clone, Copy)]
pub struct Pieces {
    whole: [u64; 3],
    step: [u64; 3],
}

impl Pieces {
    /// Rows are cut at multiples of `unit`, which is at most `max_bytes`.
    pub fn new(volume: Volume, max_bytes: u64, unit: u64) -> Self {
        let Volume {
            width,
            height,
            depth,
        } = volume;
        let step = if width > max_bytes {
            [max_bytes / unit * unit, 1, 1]
        } else if width * height > max_bytes {
            [width, max_bytes / width, 1]
        } else {
            [width, height, max_bytes / (width * height)]
        };
        let whole = [width, height, depth];
        Self { whole, step }
    }

    fn counts(&self) -> [u64; 3] {
        [0, 1, 2].map(|axis| self.whole[axis].div_ceil(self.step[axis]))
    }

    pub fn count(&self) -> u64 {
        self.counts().iter().product()
    }

    pub fn get(&self, index: u64) -> Piece {
        let [columns, rows, _] = self.counts();
        let cell = [
            index % columns,
            index / columns % rows,
            index / columns / rows,
        ];
        let origin = [0, 1, 2].map(|axis| cell[axis] * self.step[axis]);
        let [width, height, depth] =
            [0, 1, 2].map(|axis| self.step[axis].min(self.whole[axis] - origin[axis]));
        let volume = Volume {
            width,
            height,
            depth,
        };
        Piece { origin, volume }
    }
}

/// What a set repeats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pattern {
    bytes: [u8; 16],
    size: u8,
}

impl Pattern {
    pub fn byte(value: u8) -> Self {
        Self {
            bytes: [value; 16],
            size: 1,
        }
    }

    /// A pattern for rows of `width` bytes.
    pub fn new(bytes: &[u8], width: u64) -> Result<Self> {
        Self::prefix(bytes, bytes.len(), width)
    }

    pub fn prefix(bytes: &[u8], size: usize, width: u64) -> Result<Self> {
        if !(1..=16).contains(&size) {
            return Err(invalid!("the pattern has {size} bytes, not 1 to 16"));
        }
        if !width.is_multiple_of(size as u64) {
            return Err(invalid!(
                "{width} bytes are not a multiple of the pattern's {size}"
            ));
        }
        let mut pattern = Self {
            bytes: [0; 16],
            size: size as u8,
        };
        pattern.bytes[..size].copy_from_slice(&bytes[..size]);
        Ok(pattern)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }

    pub fn size(&self) -> u64 {
        self.size.into()
    }

    /// The pattern as it goes on `offset` bytes later.
    pub fn advanced(mut self, offset: u64) -> Self {
        let shift = (offset % self.size()) as usize;
        self.bytes[..self.size.into()].rotate_left(shift);
        self
    }

    pub fn repeated(&self, size: u64) -> impl Iterator<Item = u8> {
        self.bytes().iter().copied().cycle().take(size as usize)
    }
}
