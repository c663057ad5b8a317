//! The packages of the host's distribution.

use std::{
    io::{self, BufRead, BufReader, Read},
    time::Duration,
};

use refit_inventory::{Installed, Inventory};

use super::capture::capture;
use crate::{
    process::Command,
    root::{Root, if_present},
    site::Site,
};

const DPKG_STATUS: &str = "/var/lib/dpkg/status";
const APK_DATABASE: &str = "/lib/apk/db/installed";
const RPM_DATABASES: [&str; 2] = ["/usr/lib/sysimage/rpm", "/var/lib/rpm"];
/// rpm expands the escapes itself. An epoch of zero is usually absent.
const RPM_FORMAT: &str =
    r"%{NAME}\t%{ARCH}\t%|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\t%{SOURCERPM}\n";
const RPM_BYTES: usize = 4 * 1024 * 1024;
const RPM_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DATABASE_BYTES: u64 = 256 * 1024 * 1024;

pub(super) fn dpkg(root: &Root, inventory: &mut Inventory) -> io::Result<()> {
    let fields = ["Package", "Architecture", "Version", "Source", "Status"];
    each_stanza(root, DPKG_STATUS, fields, |[name, arch, version, source, status]| {
        // dpkg still lists a package that was removed and not purged.
        if !status.ends_with("not-installed") && !status.ends_with("config-files") {
            let source = source.split_whitespace().next();
            inventory.add_package(Installed { manager: "dpkg", name, arch, version }, source);
        }
    })
}

pub(super) fn apk(root: &Root, inventory: &mut Inventory) -> io::Result<()> {
    each_stanza(root, APK_DATABASE, ["P", "A", "V", "o"], |[name, arch, version, origin]| {
        let source = origin.split_whitespace().next();
        inventory.add_package(Installed { manager: "apk", name, arch, version }, source);
    })
}

pub(super) fn has_rpm(root: &Root) -> bool {
    let is_filled = |folder| root.resolve(folder).and_then(|it| root.list(&it));
    RPM_DATABASES.into_iter().any(|folder| is_filled(folder).is_ok_and(|names| !names.is_empty()))
}

/// Its database has had three formats, so only the host's own rpm can be relied on to read it.
pub(super) async fn rpm(site: &Site, inventory: &mut Inventory) -> Result<(), String> {
    let root = format!("--root={}/", site.variables("").root);
    let argv = ["rpm", &root, "--query", "--all", "--queryformat", RPM_FORMAT];
    let output = capture(&Command::system(site, &argv), RPM_BYTES, RPM_TIMEOUT).await?;
    add_rpms(&String::from_utf8_lossy(&output), inventory);
    Ok(())
}

fn add_rpms(output: &str, inventory: &mut Inventory) {
    for line in output.lines() {
        if let [name, arch, version, source_rpm] = line.split('\t').collect::<Vec<_>>()[..] {
            // NAME-VERSION-RELEASE.src.rpm
            let source = source_rpm.rsplitn(3, '-').nth(2);
            inventory.add_package(Installed { manager: "rpm", name, arch, version }, source);
        }
    }
}

/// Reads `Key: value` lines in groups that blank lines divide, if the file is there. A group that
/// lacks the first of `keys` is left out, and any other that is missing is empty.
fn each_stanza<const N: usize>(
    root: &Root,
    path: &str,
    keys: [&str; N],
    mut take: impl FnMut([&str; N]),
) -> io::Result<()> {
    let Some(file) = if_present(root.resolve(path).and_then(|path| root.open_file(&path)))? else {
        return Ok(());
    };
    let mut values = keys.map(|_| String::new());
    let lines = BufReader::new(file.take(MAX_DATABASE_BYTES)).split(b'\n');
    for line in lines.chain([Ok(Vec::new())]) {
        let line = line?;
        // Old descriptions are not always UTF-8.
        let line = String::from_utf8_lossy(&line);
        if let Some((key, value)) = line.split_once(':')
            && let Some(index) = keys.iter().position(|wanted| *wanted == key)
        {
            values[index] = value.trim().into();
        } else if line.is_empty() {
            if !values[0].is_empty() {
                take(values.each_ref().map(String::as_str));
            }
            values.iter_mut().for_each(String::clear);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rpm_lists_epochs_kernels_side_by_side_and_keys() {
        let output = "openssl-libs\tx86_64\t1:3.0.7-27.el9\topenssl-3.0.7-27.el9.src.rpm\n\
            kernel\tx86_64\t5.14.0-503.el9\tkernel-5.14.0-503.el9.src.rpm\n\
            kernel\tx86_64\t5.14.0-427.el9\tkernel-5.14.0-427.el9.src.rpm\n\
            gpg-pubkey\t(none)\t350d275d-6279464b\t(none)\n";
        let mut inventory = Inventory::default();
        add_rpms(output, &mut inventory);
        let expected = json!({
            "rpm/openssl-libs/x86_64": {"version": "1:3.0.7-27.el9", "source": "openssl"},
            "rpm/kernel/x86_64": {"version": "5.14.0-427.el9 5.14.0-503.el9"},
            "rpm/gpg-pubkey/(none)": {"version": "350d275d-6279464b"},
        });
        assert_eq!(json!(inventory.packages), expected);
    }

    #[test]
    fn a_mangled_list_gives_at_most_one_package_for_each_line() {
        let samples = [
            "Package: a\nStatus: install ok installed\nSource: b (1)\nVersion: 1:2\n c: d\n\nPackage: e\n",
            "P:a\nV:1-r0\nA:x86_64\no:b\n\nP:c\n",
            "a\tx86_64\t1:2-3\tb-2-3.src.rpm\n",
        ];
        let folder = tempfile::tempdir().unwrap();
        let root = Root::open(folder.path(), "").unwrap();
        refit_mangle::bytes(&samples, |list| {
            for path in [DPKG_STATUS, APK_DATABASE].map(|path| folder.path().join(&path[1..])) {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, list).unwrap();
            }
            let mut inventory = Inventory::default();
            dpkg(&root, &mut inventory).unwrap();
            apk(&root, &mut inventory).unwrap();
            add_rpms(&String::from_utf8_lossy(list), &mut inventory);
            assert!(inventory.packages.len() <= list.split(|byte| *byte == b'\n').count());
        });
    }
}
