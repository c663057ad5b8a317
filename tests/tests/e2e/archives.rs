//! One tree, packed by each of Debian's archivers. It needs their packages, and no kubelet.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::origin::Origin;
use refit_testbed::paths::scratch;
use refit_testbed::process::Cmd;
use rustix::fs::{XattrFlags, setxattr};
use serde_json::json;

/// Each writes `../packed.bin`. bsdtar is the tar of macOS, and Info-ZIP its zip.
const ARCHIVERS: [&str; 11] = [
    "tar --format=gnu --sparse -czf ../packed.bin top",
    "tar --format=oldgnu -cf ../packed.bin ./top",
    "tar --format=pax --sparse --xattrs --pax-option=comment=global -czf ../packed.bin top",
    "busybox tar -czf ../packed.bin top",
    "bsdtar -czf ../packed.bin top",
    "bsdtar --format=pax --xz -cf ../packed.bin top",
    "bsdtar --format=gnutar --zstd -cf ../packed.bin top",
    "bsdtar --format=pax --no-read-sparse --bzip2 -cf ../packed.bin top",
    "bsdtar --format=zip -cf ../packed.bin top",
    "zip --quiet --recurse-paths --symlinks ../packed.bin top",
    "zip --quiet --recurse-paths --symlinks --force-zip64 -UN=no ../packed.bin top",
];

fn write_tree(top: &Path) -> Result<()> {
    let deep = top.join("d".repeat(200));
    for folder in [&deep, &top.join("empty")] {
        fs::create_dir_all(folder)?;
    }
    let (long, tool) = (deep.join("n".repeat(255)), top.join("tool"));
    for path in [&long, &tool, &top.join("größe 日本")] {
        fs::write(path, path.as_os_str().as_encoded_bytes())?;
    }
    fs::set_permissions(&tool, Permissions::from_mode(0o755))?;
    fs::write(top.join("nothing"), "")?;
    fs::hard_link(&long, top.join("hard"))?;
    symlink(long.strip_prefix(top)?, top.join("soft"))?;
    let holes = File::create(top.join("holes"))?;
    holes.write_all_at(b"middle", 1 << 20)?;
    holes.set_len(2 << 20)?;
    // macOS stores attributes twice: in the entry's pax header, and as a file beside it.
    setxattr(&long, "user.com.apple.provenance", b"\x01\0\n\xff", XattrFlags::empty())?;
    Ok(fs::write(top.join("._tool"), b"\0\x05\x16\x07")?)
}

#[tokio::test]
async fn every_archiver_delivers_the_same_tree() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("archivers", 1).await?, Origin::loopback()?);
    let dir = scratch("archivers")?;
    let (tree, top) = (dir.path().join("tree"), dir.path().join("tree/top"));
    write_tree(&top)?;
    let (mut artifacts, mut files) = (Vec::new(), Vec::new());
    for (number, archiver) in ARCHIVERS.into_iter().enumerate() {
        let (name, packed) = (format!("a{number}"), dir.path().join("packed.bin"));
        Cmd::new("env")
            .flag("chdir", &tree)
            .arg("LC_ALL=C.UTF-8")
            .args(archiver.split(' '))
            .run()?;
        let published = origin.publish(&format!("/{name}"), fs::read(&packed)?);
        fs::remove_file(packed)?;
        artifacts.push(published.artifact(&name));
        files
            .push(json!({"path": format!("/{name}"), "from": {"artifact": name, "member": "top"}}));
    }
    fleet
        .roll_out(&Spec::version("1").with(json!({"artifacts": artifacts, "files": files})))
        .await?;

    fs::remove_file(top.join("._tool"))?;
    for (number, archiver) in ARCHIVERS.into_iter().enumerate() {
        let installed = fleet.nodes[0].path(&format!("/a{number}"));
        let diff =
            Cmd::new("diff").args(["--recursive", "--no-dereference"]).args([&top, &installed]);
        diff.run().map_err(|error| error.context(archiver))?;
        assert_eq!(fs::metadata(installed.join("tool"))?.permissions().mode() & 0o7777, 0o755);
    }
    Ok(())
}
