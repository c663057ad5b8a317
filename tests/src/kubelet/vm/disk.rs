//! A virtual machine's disk: Debian's root folder, and what makes it a node.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Debian;
use crate::kubelet::disk::join_cluster;
use crate::kubelet::network::{self, Link};
use crate::kubelet::site::Site;
use crate::kubelet::{BUSYBOX, require};
use crate::paths::{text, tool};
use crate::process::Cmd;

const FILES: [(&str, &str); 11] = [
    ("etc/fstab", "/dev/vda / ext4 defaults 0 0\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
    ("etc/resolv.conf", ""),
    ("etc/default/kubelet", "KUBELET_EXTRA_ARGS=\n"),
    ("etc/sysctl.d/10-kubernetes.conf", "net.ipv4.ip_forward = 1\n"),
    ("etc/systemd/system/commands.service", include_str!("files/commands.service")),
    ("etc/systemd/system/images.service", include_str!("files/images.service")),
    ("etc/systemd/system/kubelet.service", include_str!("files/kubelet.service")),
    ("etc/systemd/system/network.service", include_str!("files/network.service")),
    ("etc/systemd/system/containerd.service.d/slow.conf", "[Service]\nTimeoutStartSec=5min\n"),
    ("opt/commands.sh", include_str!("files/commands.sh")),
];

/// These timers are masked, since they would load the processor at unpredictable moments.
const PERIODIC: &str =
    "apt-daily.timer apt-daily-upgrade.timer dnf-makecache.timer dpkg-db-backup.timer fstrim.timer";

pub(super) fn make(
    site: &Site,
    name: &str,
    link: &Link,
    kubeconfig: &Path,
    system: Debian,
) -> Result<PathBuf> {
    let (root, disk) =
        (site.dir.join(format!("{name}.root")), site.dir.join(format!("{name}.disk")));
    Cmd::new("cp").args(["--archive", "--reflink=auto"]).args([&system.root()?, &root]).run()?;
    let chroot = |line: &str| Cmd::new("chroot").arg(&root).args(line.split(' ')).run();
    let write = |path: &str, content: &str| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        anyhow::Ok(fs::write(path, content)?)
    };
    FILES.into_iter().try_for_each(|(path, content)| write(path, content))?;
    write("etc/hostname", name)?;
    write("etc/node/addresses", &(link.addresses() + "\n"))?;
    write("etc/node/rules", &(network::rules() + "\n"))?;
    write("etc/kubelet.yaml", &kubelet_config())?;
    write("etc/containerd/config.toml", &containerd_config(&chroot("containerd config default")?))?;
    chroot("mkdir -p /etc/cni/net.d /opt/cni/bin")?;
    join_cluster(&root, kubeconfig, &link.pod_range())?;
    fs::copy(tool("kubelet")?, root.join("usr/local/bin/kubelet"))?;
    Cmd::new("cp").arg("-r").args([site.images(), root.join("opt/images")]).run()?;
    chroot("systemctl enable commands containerd images kubelet network")?;
    chroot(&format!("systemctl mask {PERIODIC}"))?;

    // With fixed addresses an emulator can reuse what it has translated, so programs start six times faster.
    let mut arguments = "console=ttyS0 net.ifnames=0 mitigations=off norandmaps".to_owned();
    if system == Debian::TrixieWithSelinux {
        arguments += " security=selinux enforcing=1";
    }
    let settings =
        format!("GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX=\"{arguments}\"\n");
    write("etc/default/grub", &settings)?;
    // `update-grub` works only on the running machine, so the first boot needs a menu by hand.
    let menu = format!("linux /vmlinuz root=/dev/vda {arguments}\ninitrd /initrd.img\nboot\n");
    write("boot/grub/grub.cfg", &menu)?;
    if system == Debian::TrixieWithSelinux {
        // Containers are made permissive, as the manual advises. systemd and its services stay
        // confined.
        write("root/containers.cil", "(typepermissive dockerd_t)\n(typepermissive spc_t)\n")?;
        chroot("semodule --noreload --install /root/containers.cil")?;
        chroot("setfiles -F /etc/selinux/default/contexts/files/file_contexts /")?;
    }
    let mkfs = Cmd::new(require("/usr/sbin/mkfs.ext4", "e2fsprogs")?);
    mkfs.args(["-q", "-d", &text(&root), &text(&disk), "4G"]).run()?;
    fs::remove_dir_all(root)?;
    Ok(disk)
}

/// The container nodes' configuration, but with systemd's cgroup driver, as kubeadm sets it.
fn kubelet_config() -> String {
    let is_kept = |line: &&str| !line.starts_with("cgroup") && !line.starts_with("enforceNode");
    let lines = include_str!("../files/kubelet.yaml").lines().filter(is_kept);
    lines.chain(["cgroupDriver: systemd"]).flat_map(|line| [line, "\n"]).collect()
}

/// Starts from the installed containerd's defaults, so that the file has the format of that
/// version.
fn containerd_config(defaults: &str) -> String {
    let changed = |line: &str| match line.split_once(" = ") {
        Some((key, _)) if key.trim() == "SystemdCgroup" => format!("{key} = true\n"),
        Some((key, _)) if ["sandbox", "sandbox_image"].contains(&key.trim()) => {
            format!("{key} = \"{BUSYBOX}\"\n")
        }
        _ => line.replace("/usr/lib/cni", "/opt/cni/bin") + "\n",
    };
    defaults.lines().map(changed).collect()
}
