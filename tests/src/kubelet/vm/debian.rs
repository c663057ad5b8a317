//! The root folders that virtual machines start from. Each is built once, and kept in `.tools`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::kubelet::require;
use crate::origin::sha256;
use crate::paths::{repo, text};
use crate::process::Cmd;

/// These paths are relative to a root folder.
pub(super) const GRUB_CORE: &str = "boot/grub/core.img";
const DOWNLOADS: &str = "var/cache/apt/archives";

const PACKAGES: &str = "busybox-static ca-certificates containerd containernetworking-plugins crun dbus \
    grub-pc-bin grub2-common iproute2 kmod linux-image-cloud-amd64 nftables procps runc systemd \
    systemd-sysv udev";

/// For initramfs-tools and for dracut. The network's driver stays out, so that a plugin can block it.
const SMALL_INITRAMFS: [(&str, &str); 3] = [
    ("etc/initramfs-tools/conf.d/small", "MODULES=list\n"),
    ("usr/share/initramfs-tools/modules.d/disk", "virtio_pci\nvirtio_blk\next4\n"),
    ("etc/dracut.conf.d/small.conf", "hostonly=no\ndrivers+=' virtio_pci virtio_blk ext4 '\n"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Debian {
    /// With containerd 1.7. It also has dnf, zypper and an SELinux policy.
    Trixie,
    /// The same, with that policy enforced.
    TrixieWithSelinux,
    /// With containerd 2.
    Forky,
}

impl Debian {
    /// The folder with the `open-iscsi` package, and those of its dependencies that the machine
    /// lacks.
    pub fn downloads(self) -> Result<PathBuf> {
        Ok(self.root()?.join(DOWNLOADS))
    }

    /// The system's root folder. The first call builds it from this machine's Debian mirror.
    pub(crate) fn root(self) -> Result<PathBuf> {
        let (suite, extras) = match self {
            Self::Forky => ("forky", ""),
            _ => ("trixie", "dnf policycoreutils rpm selinux-policy-default zypper"),
        };
        // Named after this file, so that a change to the recipe builds it again.
        let edition = sha256(include_bytes!("debian.rs"));
        let folder = repo().join(".tools/roots");
        let root = folder.join(format!("{suite}-{}", &edition[edition.len() - 8..]));
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join(format!("{suite}.lock")))?;
        lock.lock()?;
        if !root.exists() {
            let unfinished = folder.join(format!("{suite}.part"));
            Cmd::new("rm").args(["-rf", "--one-file-system"]).arg(&unfinished).run()?;
            build(suite, extras, &unfinished)?;
            fs::rename(unfinished, &root)?;
        }
        Ok(root)
    }
}

fn build(suite: &str, extras: &str, root: &Path) -> Result<()> {
    for (path, content) in SMALL_INITRAMFS.map(|(path, content)| (root.join(path), content)) {
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        fs::write(path, content)?;
    }
    let mirrors = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = Cmd::new("apt-get").args(mirrors).run()?;
    let mirror = mirrors.lines().next().context("apt knows no mirror; run `apt-get update`")?;
    // `unshare` keeps debootstrap's mounts from outliving it. The script for sid is named, since an
    // older debootstrap has none for a newer suite.
    Cmd::new("unshare")
        .args(["--mount", require("/usr/sbin/debootstrap", "debootstrap")?, "--variant=minbase"])
        .flag("include", PACKAGES.replace(' ', ","))
        .args([suite, &text(root), mirror, "/usr/share/debootstrap/scripts/sid"])
        .run()?;

    let run = |line: &str| {
        let chroot = Cmd::new("chroot").arg(root).env("DEBIAN_FRONTEND", "noninteractive");
        chroot.args(line.split_whitespace()).run()
    };
    // The index of a testing suite expires within a week, and a mirror may lag, so its date is
    // ignored. Its signature is still checked.
    run("apt-get -o Acquire::Check-Valid-Until=false update")?;
    run(&format!("apt-get install --yes --no-install-recommends {extras}"))?;
    run("apt-get clean")?;
    run("apt-get install --yes --no-install-recommends --download-only open-iscsi")?;
    run("rm -r /var/lib/apt/lists /etc/apt/sources.list")?;
    run("mkdir -p /boot/grub /var/lib/apt/lists")?;
    run("cp -r /usr/lib/grub/i386-pc /boot/grub")?;
    run(&format!("grub-mkimage -O i386-pc -p (hd0)/boot/grub -o /{GRUB_CORE} biosdisk ext2"))?;
    Ok(())
}
