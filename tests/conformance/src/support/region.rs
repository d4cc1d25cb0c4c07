//! Memory of any kind, beside the bytes that it should hold.

use std::cell::{Cell, RefCell};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pageable,
    Device,
    Host,
    Upload,
    Managed,
    /// Registered anonymous memory, which most drivers pin.
    Registered,
    /// A registered shared mapping of a temporary file, which is staged if that is on a disk.
    File,
}

pub use Kind::*;

impl Kind {
    pub const ALL: [Self; 7] = [Pageable, Device, Host, Upload, Managed, Registered, File];
    pub const ALLOCATED: [Self; 4] = [Device, Host, Upload, Managed];
    /// The kinds whose copies never wait.
    pub const KNOWN: [Self; 6] = [Device, Host, Upload, Managed, Registered, File];

    /// Its `VKF_MEMORY_*` value.
    pub fn code(self) -> u32 {
        match self {
            Pageable => VKF_MEMORY_PAGEABLE,
            Device => VKF_MEMORY_DEVICE,
            Host => VKF_MEMORY_HOST,
            Upload => VKF_MEMORY_UPLOAD,
            Managed => VKF_MEMORY_MANAGED,
            Registered | File => VKF_MEMORY_REGISTERED,
        }
    }
}

/// Starts with seeded bytes that no other region of the test has. [`Mirrored`] keeps `expected`.
pub struct Region {
    pub kind: Kind,
    pub ptr: Ptr,
    pub size: usize,
    pub expected: RefCell<Vec<u8>>,
    // In the order in which they must drop.
    _registration: Option<Registration>,
    _mapping: Option<Mapping>,
    _buffer: Option<Buffer>,
}

/// A place in a region.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub region: &'a Region,
    pub offset: usize,
}

fn unique_bytes(size: usize) -> Vec<u8> {
    thread_local!(static SEED: Cell<u64> = const { Cell::new(1000) });
    seeded_bytes(SEED.replace(SEED.get() + 1), size)
}

impl Gpu {
    /// Making a region of device memory waits for the context, so make it before any gate.
    pub fn region(&self, kind: Kind, size: usize) -> Outcome<Region> {
        self.region_on(0, kind, size)
    }

    pub fn regions<const N: usize>(&self, kinds: [Kind; N], size: usize) -> Outcome<[Region; N]> {
        let made: Outcome<Vec<_>> = kinds.iter().map(|&kind| self.region(kind, size)).collect();
        Ok(made?.try_into().ok().expect("one region for each kind"))
    }

    pub fn region_on(&self, device: i32, kind: Kind, size: usize) -> Outcome<Region> {
        let (buffer, mapping) = match kind {
            Pageable | Registered => (None, Some(Mapping::anonymous(size)?)),
            File => (None, Some(os::file_mapping(size)?)),
            _ => (Some(self.alloc_on(device, kind.code(), size)?), None),
        };
        let ptr = (buffer.as_ref().map(Buffer::ptr))
            .or(mapping.as_ref().map(Mapping::ptr))
            .expect("one of them was made");
        let registered = matches!(kind, Registered | File);
        let registration = registered.then(|| self.register(ptr, size, 0));
        let bytes = unique_bytes(size);
        match kind {
            Device => self.write(ptr, &bytes)?,
            _ => ptr.write(&bytes),
        }
        Ok(Region {
            kind,
            ptr,
            size,
            expected: bytes.into(),
            _registration: registration.transpose()?,
            _mapping: mapping,
            _buffer: buffer,
        })
    }

    /// Whether the region's own device copies it without staging.
    pub fn copies_reach(&self, region: &Region) -> Result<bool> {
        Ok(Kind::ALLOCATED.contains(&region.kind) || self.is_pinned(region)?)
    }

    /// Whether the contract lets kernels on the region's own device use it.
    pub fn kernels_reach(&self, region: &Region) -> Result<bool> {
        Ok(self.copies_reach(region)? || (region.kind == Registered && self.pins_sparingly()))
    }
}

impl Region {
    pub fn at(&self, offset: usize) -> At<'_> {
        let region = self;
        At { region, offset }
    }

    /// Writes new bytes with the CPU. The host must be allowed to.
    pub fn scribble(&self, offset: usize, size: usize) {
        let bytes = unique_bytes(size);
        (self.ptr + offset).write(&bytes);
        self.at(offset).expect(&bytes);
    }

    /// Compares with the CPU, and with no call of the library. The host must be allowed to read.
    #[track_caller]
    pub fn check_in_place(&self, offset: usize, size: usize) {
        // SAFETY: the range is inside the region, which the caller lets the host read.
        let bytes = unsafe { std::slice::from_raw_parts((self.ptr + offset).raw().cast(), size) };
        self.at(offset).check(bytes);
    }
}

impl At<'_> {
    pub fn expected(self, size: usize) -> Vec<u8> {
        self.region.expected.borrow()[self.offset..][..size].to_vec()
    }

    pub fn expect(self, bytes: &[u8]) {
        self.region.expected.borrow_mut()[self.offset..][..bytes.len()].copy_from_slice(bytes);
    }

    #[track_caller]
    pub fn check(self, got: &[u8]) {
        let (Self { region, offset }, size) = (self, got.len());
        let what = format_args!("{:?} memory from offset {offset}", region.kind);
        assert_same(what, got, &region.expected.borrow()[offset..][..size]);
    }
}

impl<'a> From<&'a Region> for At<'a> {
    fn from(region: &'a Region) -> Self {
        region.at(0)
    }
}

impl From<&Region> for Ptr {
    fn from(region: &Region) -> Self {
        region.ptr
    }
}

impl From<At<'_>> for Ptr {
    fn from(at: At) -> Self {
        at.region.ptr + at.offset
    }
}
