//! Turns a process into a node: its own cgroups, namespaces and root, and then systemd.
//!
//! A node shares this machine's kernel, so it sees none of its disks and cannot change its settings.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change,
    mount_remount, unmount,
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use uuid::Uuid;

use super::cgroup::Cgroups;
use super::disk::Disk;
use crate::paths::{text, tool};

/// The kubelet insists on these values, and would set them for the whole machine.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// What a node boots from.
#[derive(Debug, clap::Args)]
pub struct BootOptions {
    #[arg(long)]
    hostname: String,
    #[arg(long)]
    disk: PathBuf,
    /// The folder with the image archives that the node imports.
    #[arg(long)]
    images: PathBuf,
    #[arg(long)]
    cgroup: String,
}

impl BootOptions {
    /// Runs this program again as PID 1 of new namespaces, which end when this process does.
    pub fn boot(&self) -> Result<()> {
        if rustix::process::getpid().is_init() {
            return self.init();
        }
        // Join the cgroups first, because a cgroup namespace takes its root from the process that
        // makes it.
        Cgroups::detect()?.join(&self.cgroup)?;
        let error = Command::new("unshare")
            .args(["--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"])
            .arg("--propagation=private")
            .args(std::env::args_os())
            .exec();
        Err(error).context("cannot run unshare")
    }

    fn init(&self) -> Result<()> {
        let disk = Disk(self.disk.clone());
        let root = disk.root();
        ensure!(root.is_dir(), "{} is no node's disk", self.disk.display());
        rustix::system::sethostname(self.hostname.as_bytes())?;

        mount_bind(&root, &root)?;
        mount_new("tmpfs", &root.join("run"), "mode=755")?;
        mount_new("tmpfs", &root.join("tmp"), "mode=1777")?;
        mount_usr(&disk)?;
        mount_devices(&root)?;
        mount_kernel(&root)?;
        bind_read_only(&tool("kubelet")?, &root.join("opt/kubelet"))?;
        bind_read_only(&self.images, &root.join("opt/images"))?;

        // Stacks the old root on the new one, from where it is detached; see pivot_root(2).
        std::env::set_current_dir(&root)?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        std::env::set_current_dir("/")?;
        mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;

        remove_capability_from_bounding_set(CapabilitySet::SYS_MODULE)?;
        let error = Command::new("/lib/systemd/systemd")
            .arg("--unit=multi-user.target")
            .env_clear()
            .env("container", "other")
            .exec();
        Err(error).context("cannot run systemd")
    }
}

fn mount_usr(disk: &Disk) -> Result<()> {
    let usr = disk.root().join("usr");
    let (upper, work) = (text(disk.usr_changes()), text(disk.usr_work()));
    mount_new("overlay", &usr, &format!("lowerdir=/usr,upperdir={upper},workdir={work}"))?;
    // Whatever this machine has installed must not start on the node.
    for folder in ["system", "system-generators"] {
        mount_new("tmpfs", &usr.join("lib/systemd").join(folder), "mode=755")?;
    }
    Ok(())
}

fn mount_devices(root: &Path) -> Result<()> {
    let dev = root.join("dev");
    mount_new("tmpfs", &dev, "mode=755")?;
    let shared = DEVICES.map(|name| (name, Path::new("/dev").join(name)));
    // The kubelet must be able to open the kernel's log, and systemd writes to the console.
    let stand_ins = [("kmsg", "/dev/null".into()), ("console", root.join("var/log/systemd.log"))];
    for (name, source) in shared.into_iter().chain(stand_ins) {
        File::create(dev.join(name))?;
        mount_bind(source, dev.join(name))?;
    }
    for (name, kind, options) in [("pts", "devpts", "ptmxmode=666"), ("shm", "tmpfs", "mode=1777")]
    {
        fs::create_dir(dev.join(name))?;
        mount_new(kind, &dev.join(name), options)?;
    }
    Ok(symlink("pts/ptmx", dev.join("ptmx"))?)
}

fn mount_kernel(root: &Path) -> Result<()> {
    let (sysctls, sys) = (root.join("proc/sys"), root.join("sys"));
    mount_new("proc", &root.join("proc"), "")?;
    mount("sysfs", &sys, "sysfs", MountFlags::RDONLY, None)?;
    Cgroups::detect()?.mount_in(root)?;

    // Only the network's settings belong to a namespace.
    bind_read_only(&sysctls, &sysctls)?;
    mount_bind(sysctls.join("net"), sysctls.join("net"))?;
    mount_remount(sysctls.join("net"), MountFlags::BIND, "")?;
    for (name, value) in KUBELET_SYSCTLS {
        mask(root, &sysctls.join(name), value)?;
    }
    mask(root, &root.join("proc/sysrq-trigger"), "")?;
    mask(root, &sysctls.join("kernel/random/boot_id"), &Uuid::new_v4().to_string())?;
    // Without this, all nodes would report this machine's system UUID.
    let machine_id: Uuid = fs::read_to_string(root.join("etc/machine-id"))?.trim().parse()?;
    mask(root, &sys.join("class/dmi/id/product_uuid"), &machine_id.to_string())
}

/// Makes one of the kernel's files, if this kernel has it, read as `value` on the node.
fn mask(root: &Path, file: &Path, value: &str) -> Result<()> {
    if file.exists() {
        let stand_in = root.join("run/masks").join(file.strip_prefix(root)?);
        fs::create_dir_all(stand_in.parent().context("a mask needs a folder")?)?;
        fs::write(&stand_in, format!("{value}\n"))?;
        mount_bind(stand_in, file)?;
    }
    Ok(())
}

fn mount_new(kind: &str, target: &Path, options: &str) -> Result<()> {
    mount(kind, target, kind, MountFlags::empty(), &*CString::new(options)?)
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

fn bind_read_only(source: &Path, target: &Path) -> Result<()> {
    mount_bind(source, target)
        .and_then(|()| mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, ""))
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}
