//! A node that shares this machine's kernel, and boots in a second.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::cgroup::Cgroups;
use super::disk::Disk;
use super::network::Link;
use super::site::Site;
use crate::paths::product;
use crate::process::{Cmd, Process, tail};

#[derive(Debug)]
pub(super) struct Container {
    /// Names its cgroups and its network namespace on this machine.
    global_name: String,
    pub(super) disk: Disk,
    /// The command that boots the node. Its process is the parent of the node's PID 1.
    pub(super) boot: Cmd,
}

impl Container {
    pub(super) fn new(site: &Site, name: &str, link: &Link, kubeconfig: &Path) -> Result<Self> {
        let (global_name, disk) = (link.namespace().to_owned(), Disk(site.dir.join(name)));
        disk.format(kubeconfig, &link.pod_range())?;
        let boot = Cmd::new(product("refit-dev")?)
            .netns(Some(&global_name))
            .arg("boot-node")
            .flag("hostname", name)
            .flag("disk", &disk.0)
            .flag("images", site.images())
            .flag("cgroup", &global_name);
        Ok(Self { global_name, disk, boot })
    }

    pub(super) fn kill_what_is_left(&self) -> Result<()> {
        Cgroups::detect()?.remove(|name| name == self.global_name)
    }

    /// A command that runs its further arguments inside the node.
    pub(super) fn enter(&self, power: &Process) -> Result<Cmd> {
        let pid = power.pid();
        // Early in a boot, the process still has this machine's root.
        let machine_id = fs::read(format!("/proc/{pid}/root/etc/machine-id")).ok();
        let booted = machine_id == Some(fs::read(self.disk.locate("/etc/machine-id"))?);
        ensure!(booted, "the node is off or has not booted yet");
        Ok(Cmd::new("nsenter")
            .flag("target", pid.to_string())
            .flag("pid", format!("/proc/{pid}/ns/pid_for_children"))
            .args(["--mount", "--uts", "--ipc", "--net", "--cgroup"])
            .args(["/usr/bin/env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin"]))
    }

    /// The ends of the system's logs, and of those of every container that the node has run.
    pub(super) fn logs(&self) -> String {
        let system = ["systemd", "containerd", "kubelet"]
            .map(|name| tail(&self.disk.locate(&format!("/var/log/{name}.log")), 5));
        let list = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        // Container logs are at POD/CONTAINER/RUN.log.
        let containers = list(self.disk.locate("/var/log/pods")).flat_map(list).flat_map(list);
        system.into_iter().chain(containers.map(|log| tail(&log, 40))).collect()
    }
}
