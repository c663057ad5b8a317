//! Finds the containerd that the kubelet uses, and who manages it.

use serde::{Deserialize, Serialize};

use crate::root::Root;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Installation {
    pub(super) manager: Manager,
    /// The unit that starts containerd, directly or as a child of its manager.
    pub(super) unit: String,
    /// The file that it reads, which its manager may write anew at each start.
    pub(super) config: String,
    pub(crate) socket: String,
}

/// Who manages a containerd. If a host runs several, the kubelet uses the one whose manager is
/// listed last here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Manager {
    Nobody,
    MicroK8s,
    K0s,
    K3s,
    Rke2,
}

impl Installation {
    pub(crate) fn find(root: &Root) -> Option<Self> {
        let read = |pid: &str, name| root.read_text(&format!("/proc/{pid}/{name}")).ok().flatten();
        let of_process = |pid: String| {
            read(&pid, "comm").filter(|it| it.trim() == "containerd")?;
            // Skip a containerd that runs in a container. It has a second pid, in that namespace.
            let status = read(&pid, "status")?;
            let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
            ids.is_none_or(|it| it.split_whitespace().count() == 1).then_some(())?;
            Self::of(&read(&pid, "cgroup")?, &read(&pid, "cmdline")?)
        };
        let pids = root.list("/proc").ok()?.into_iter().filter(|it| it.parse::<u32>().is_ok());
        pids.filter_map(of_process).max_by_key(|it| (it.manager, it.unit == "containerd.service"))
    }

    /// From the contents of `/proc/PID/cgroup` and `/proc/PID/cmdline`.
    fn of(cgroup: &str, cmdline: &str) -> Option<Self> {
        let unit = cgroup.split(['/', '\n']).rfind(|it| it.ends_with(".service"))?;
        let (manager, config, socket) = match unit {
            _ if unit.starts_with("k3s") => (
                Manager::K3s,
                "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
                "/run/k3s/containerd/containerd.sock",
            ),
            _ if unit.starts_with("rke2") => (
                Manager::Rke2,
                "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
                "/run/k3s/containerd/containerd.sock",
            ),
            _ if unit.starts_with("k0s") => {
                (Manager::K0s, "/etc/k0s/containerd.toml", "/run/k0s/containerd.sock")
            }
            _ if unit.starts_with("snap.microk8s.") => (
                Manager::MicroK8s,
                "/var/snap/microk8s/current/args/containerd.toml",
                "/var/snap/microk8s/common/run/containerd.sock",
            ),
            _ if unit.contains("docker") => return None,
            _ => {
                (Manager::Nobody, "/etc/containerd/config.toml", "/run/containerd/containerd.sock")
            }
        };
        let words = Vec::from_iter(cmdline.split(['\0', '=']));
        let flag = |names: [&str; 2], usual| {
            let given = words.windows(2).rfind(|pair| names.contains(&pair[0])).map(|pair| pair[1]);
            given.unwrap_or(usual).to_owned()
        };
        // A snap's flags name the folder of its present revision, which the next refresh leaves.
        let config = if manager == Manager::MicroK8s {
            config.into()
        } else {
            flag(["-c", "--config"], config)
        };
        Some(Self { manager, unit: unit.into(), config, socket: flag(["-a", "--address"], socket) })
    }
}
