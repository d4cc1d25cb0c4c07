//! Finding the library and checking its table.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use vkferry_abi::{VKF_API_VERSION, VKF_ERROR_UNSUPPORTED, VkfApi};

use crate::error::{Error, Result, text};

const FILE_NAMES: [&str; 2] = ["libvkferry.so", "libvkferry.so.1"];

struct Loaded {
    path: PathBuf,
    api: &'static VkfApi,
}

fn loaded() -> Result<&'static Loaded> {
    static LOADED: OnceLock<Result<Loaded>> = OnceLock::new();
    LOADED.get_or_init(find).as_ref().map_err(Error::clone)
}

/// Opens the library once: `$VKFERRY_LIBRARY`, else the one beside the executable or in its
/// `../lib` or `../lib64`, else the one on the loader's path.
pub fn load() -> Result<&'static VkfApi> {
    loaded().map(|loaded| loaded.api)
}

/// The raw table. Panics if [`load`] fails, so call that first to report the cause.
pub fn api() -> &'static VkfApi {
    load().unwrap_or_else(|error| panic!("{error}"))
}

/// What [`load`] passed to `dlopen`.
pub fn library_path() -> Result<&'static Path> {
    loaded().map(|loaded| loaded.path.as_path())
}

/// The library's release, such as "0.1.0".
pub fn version() -> Result<String> {
    // SAFETY: the slot takes nothing and gives a static C string.
    Ok(unsafe { text((load()?.version_string)()) })
}

fn find() -> Result<Loaded> {
    let named = env::var_os("VKFERRY_LIBRARY").filter(|path| !path.is_empty());
    match named.map(PathBuf::from).or_else(near_executable) {
        Some(path) => keep(path),
        None => keep(FILE_NAMES[0].into()).or_else(|_| keep(FILE_NAMES[1].into())),
    }
}

fn near_executable() -> Option<PathBuf> {
    let executable = env::current_exe().ok()?;
    let folder = executable.parent()?;
    [
        folder.into(),
        folder.join("../lib"),
        folder.join("../lib64"),
    ]
    .iter()
    .flat_map(|folder: &PathBuf| FILE_NAMES.map(|name| folder.join(name)))
    .find(|path| path.is_file())
}

fn keep(path: PathBuf) -> Result<Loaded> {
    let (library, api) = open(&path)?;
    std::mem::forget(library);
    Ok(Loaded { path, api })
}

/// Opens one file and checks its table, which outlives the handle because vkferry stays mapped.
pub fn open(path: &Path) -> Result<(Library, &'static VkfApi)> {
    let refuse = |cause: String| Error {
        status: VKF_ERROR_UNSUPPORTED,
        message: format!(
            "{cause}; set VKFERRY_LIBRARY to the path of a libvkferry.so of release {} or later",
            env!("CARGO_PKG_VERSION")
        ),
    };
    let name = path.display();
    // SAFETY: the user chose this library, and vkferry's initialisers do nothing.
    let library = unsafe { Library::new(path) }
        .map_err(|error| refuse(format!("cannot load {name} ({error})")))?;
    // SAFETY: this is vkf_get_api's type in every version.
    let get_api =
        unsafe { library.get::<unsafe extern "C" fn(u32) -> *const VkfApi>(b"vkf_get_api\0") }
            .map_err(|_| refuse(format!("{name} is not vkferry, as it has no vkf_get_api")))?;
    // SAFETY: the function takes any version.
    let table = unsafe { get_api(VKF_API_VERSION) };
    if table.is_null() {
        return Err(refuse(format!(
            "{name} is too old for API version {VKF_API_VERSION}"
        )));
    }
    // SAFETY: every version of the table starts with its size.
    let size = unsafe { table.cast::<u32>().read() } as usize;
    if size < size_of::<VkfApi>() {
        return Err(refuse(format!(
            "{name} is too old, as its table has {size} bytes and this program needs {}",
            size_of::<VkfApi>()
        )));
    }
    // SAFETY: the table is static and holds at least a whole VkfApi.
    Ok((library, unsafe { &*table }))
}
