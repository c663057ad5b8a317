//! Modules, disks and network interfaces, from procfs and sysfs beneath `root`.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
};

use refit_inventory::{Disk, Interface, Module};

use crate::root::if_present;

/// sysfs counts in these, whatever a disk's own sectors are.
const SECTOR_BYTES: u64 = 512;

pub(super) fn modules(root: &Path) -> io::Result<BTreeMap<String, Module>> {
    let loaded = if_present(fs::read_to_string(root.join("proc/modules")))?.unwrap_or_default();
    let module = |name: &str| {
        (name.into(), Module { version: attribute(&root.join("sys/module").join(name), "version") })
    };
    Ok(loaded.lines().filter_map(|line| line.split(' ').next()).map(module).collect())
}

pub(super) fn disks(root: &Path) -> io::Result<BTreeMap<String, Disk>> {
    devices(root.join("sys/block"), |disk| {
        Some(Disk {
            bytes: attribute::<u64>(disk, "size")?.saturating_mul(SECTOR_BYTES),
            rotational: attribute(disk, "queue/rotational") == Some(1),
            model: attribute(disk, "device/model"),
        })
    })
}

pub(super) fn interfaces(root: &Path) -> io::Result<BTreeMap<String, Interface>> {
    devices(root.join("sys/class/net"), |interface| {
        let driver = fs::read_link(interface.join("device/driver")).unwrap_or_default();
        Some(Interface {
            mac: attribute(interface, "address").unwrap_or_default(),
            mtu: attribute(interface, "mtu")?,
            driver: driver.file_name().map(|name| name.to_string_lossy().into()),
        })
    })
}

/// Only devices with hardware behind them. Veths, bridges, loop and mapper devices come and go with
/// pods.
fn devices<T>(
    class: PathBuf,
    describe: impl Fn(&Path) -> Option<T>,
) -> io::Result<BTreeMap<String, T>> {
    let mut found = BTreeMap::new();
    for entry in if_present(fs::read_dir(class))?.into_iter().flatten() {
        let entry = entry?;
        if entry.path().join("device").exists() {
            let name = entry.file_name().to_string_lossy().into_owned();
            found.extend(describe(&entry.path()).map(|device| (name, device)));
        }
    }
    Ok(found)
}

fn attribute<T: FromStr>(device: &Path, name: &str) -> Option<T> {
    let text = fs::read_to_string(device.join(name)).ok()?;
    Some(text.trim()).filter(|text| !text.is_empty())?.parse().ok()
}
