//! A node's disk: what it is given once, and keeps across boots.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use uuid::Uuid;

const FOLDERS: [&str; 14] = [
    "dev",
    "etc/cni/net.d",
    "etc/containerd",
    "etc/default",
    "etc/systemd/system",
    "opt/cni/bin",
    "opt/images",
    "proc",
    "run",
    "sys",
    "tmp",
    "usr",
    "var/lib",
    "var/log",
];

const FILES: [(&str, &str); 18] = [
    ("etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
    ("etc/resolv.conf", ""),
    ("etc/containerd/config.toml", include_str!("files/containerd.toml")),
    ("etc/default/kubelet", "KUBELET_EXTRA_ARGS=\n"),
    ("etc/kubelet.yaml", include_str!("files/kubelet.yaml")),
    ("etc/systemd/system/containerd.service", include_str!("files/containerd.service")),
    ("etc/systemd/system/images.service", include_str!("files/images.service")),
    ("etc/systemd/system/kubelet.service", include_str!("files/kubelet.service")),
    ("etc/systemd/system/reboot.service", include_str!("files/reboot.service")),
    // The distribution's units are hidden, so these are the targets that any service expects.
    ("etc/systemd/system/sysinit.target", "[Unit]\nDefaultDependencies=no\n"),
    ("etc/systemd/system/shutdown.target", "[Unit]\nDefaultDependencies=no\n"),
    (
        "etc/systemd/system/reboot.target",
        "[Unit]\nDefaultDependencies=no\nRequires=reboot.service\n",
    ),
    ("etc/systemd/system/basic.target", "[Unit]\nRequires=sysinit.target\n"),
    (
        "etc/systemd/system/multi-user.target",
        "[Unit]\nWants=basic.target containerd.service images.service kubelet.service\n",
    ),
    ("opt/kubelet", ""),
    ("var/log/systemd.log", ""),
];

/// The folder that holds a node's files. Its `/usr` is an overlay on this machine's.
#[derive(Debug)]
pub(super) struct Disk(pub(super) PathBuf);

impl Disk {
    pub(super) fn format(&self, kubeconfig: &Path, pod_range: &str) -> Result<()> {
        let root = self.root();
        for folder in FOLDERS.map(|folder| root.join(folder)) {
            fs::create_dir_all(folder)?;
        }
        fs::create_dir(self.usr_changes())?;
        fs::create_dir(self.usr_work())?;
        for folder in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{folder}"), root.join(folder))?;
        }
        symlink("../run", root.join("var/run"))?;
        for (path, content) in FILES {
            fs::write(root.join(path), content)?;
        }
        fs::copy("/etc/os-release", root.join("etc/os-release"))?;
        join_cluster(&root, kubeconfig, pod_range)
    }

    pub(super) fn root(&self) -> PathBuf {
        self.0.join("root")
    }

    /// The overlay's upper layer.
    pub(super) fn usr_changes(&self) -> PathBuf {
        self.0.join("usr-changes")
    }

    pub(super) fn usr_work(&self) -> PathBuf {
        self.0.join("usr-work")
    }

    /// Where the node's writes to one of its paths end up.
    pub(super) fn locate(&self, path: &str) -> PathBuf {
        match path.strip_prefix("/usr/") {
            Some(rest) => self.usr_changes().join(rest),
            None => self.root().join(path.trim_start_matches('/')),
        }
    }
}

/// Gives a root folder its identity, its way to the API server and its pod network.
pub(super) fn join_cluster(root: &Path, kubeconfig: &Path, pod_range: &str) -> Result<()> {
    fs::copy(kubeconfig, root.join("etc/kubeconfig"))?;
    fs::write(root.join("etc/machine-id"), format!("{}\n", Uuid::new_v4().simple()))?;
    for plugin in ["bridge", "host-local", "loopback"] {
        symlink(format!("/usr/lib/cni/{plugin}"), root.join("opt/cni/bin").join(plugin))?;
    }
    let ipam = json!({"type": "host-local", "subnet": pod_range, "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge = json!({"type": "bridge", "isGateway": true, "ipam": ipam});
    let pods = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    Ok(fs::write(root.join("etc/cni/net.d/pods.conflist"), pods.to_string())?)
}
