//! What Linux tells of the machine, for a bug report.

use std::path::Path;
use std::{env, fs, thread};

/// The value of a `KEY=value` line.
fn field(file: impl AsRef<Path>, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches('"').into())
}

pub fn summary() -> String {
    let name = field("/etc/os-release", "PRETTY_NAME");
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!(
        "{}, Linux {}, {}, {} CPUs",
        name.as_deref().unwrap_or("unknown distribution"),
        kernel.trim(),
        env::consts::ARCH,
        thread::available_parallelism().map_or(1, usize::from)
    )
}

/// The kernel driver of each graphics card. Vulkan does not tell Intel's i915 from its xe.
pub fn cards() -> String {
    cards_in(Path::new("/sys/class/drm"))
}

fn cards_in(folder: &Path) -> String {
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        // Connectors, such as card0-DP-1, are listed too.
        name.strip_prefix("card")?.parse::<u32>().ok()?;
        let [driver, id] = ["DRIVER", "PCI_ID"].map(|key| {
            field(entry.path().join("device/uevent"), key).unwrap_or_else(|| "unknown".into())
        });
        Some(format!("DRM {name}: kernel driver {driver}, PCI ID {id}"))
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut cards = Vec::from_iter(entries.filter_map(describe));
    cards.sort();
    match cards.is_empty() {
        true => format!("DRM: {} lists no card", folder.display()),
        false => cards.join("\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_is_listed_once_with_its_kernel_driver() {
        let folder = tempfile::tempdir().unwrap();
        assert!(cards_in(folder.path()).ends_with("lists no card"));
        let intel = "DRIVER=xe\nPCI_CLASS=30000\nPCI_ID=8086:E20B\n";
        for (name, uevent) in [
            ("card1", intel),
            ("card1-DP-1", intel),
            ("renderD128", intel),
            ("card0", "DRIVER=v3d\n"),
        ] {
            let device = folder.path().join(name).join("device");
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("uevent"), uevent).unwrap();
        }
        assert_eq!(
            cards_in(folder.path()),
            "DRM card0: kernel driver v3d, PCI ID unknown\n\
             DRM card1: kernel driver xe, PCI ID 8086:E20B"
        );
    }
}
