//! Gives each node a subtree of its own in every cgroup hierarchy, version 1 or 2.

use std::ffi::CString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// What runc sets for the chart's pods.
const NEEDED_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// How long the processes of a killed node may take to leave their groups.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// This machine's cgroup hierarchies.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Cgroups {
    /// A hierarchy for each set of controllers, and perhaps a version 2 one with none.
    V1(Vec<Hierarchy>),
    V2,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hierarchy {
    /// The mount options that select it. Empty for the version 2 hierarchy.
    controllers: String,
    /// This process's group, from the hierarchy's root.
    own_group: String,
}

impl Cgroups {
    pub(super) fn detect() -> Result<Self> {
        if Path::new(MOUNT_POINT).join("cgroup.controllers").exists() {
            return Ok(Self::V2);
        }
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let mounted =
            |hierarchy: &Hierarchy| Path::new(MOUNT_POINT).join(hierarchy.name()).exists();
        Ok(Self::V1(memberships.lines().filter_map(Hierarchy::parse).filter(mounted).collect()))
    }

    /// Fails if a node would lack a controller that its pods need.
    pub(super) fn check(&self) -> Result<()> {
        if *self == Self::V2 {
            let file = format!("{MOUNT_POINT}/cgroup.subtree_control");
            let enabled = fs::read_to_string(&file)?;
            for controller in NEEDED_CONTROLLERS {
                ensure!(
                    enabled.split_whitespace().any(|name| name == controller),
                    "nodes need the {controller} cgroup controller; run `echo +{controller} > {file}`"
                );
            }
        }
        Ok(())
    }

    /// Moves this process into a new group in every hierarchy.
    pub(super) fn join(&self, name: &str) -> Result<()> {
        self.parents().iter().try_for_each(|parent| {
            let group = parent.join(name);
            self.create_and_join(parent, &group)
                .with_context(|| format!("cannot join the cgroup {}", group.display()))
        })
    }

    /// Mounts the hierarchies beneath a node's root. Its cgroup namespace hides all other groups.
    pub(super) fn mount_in(&self, root: &Path) -> Result<()> {
        let top = root.join(MOUNT_POINT.trim_start_matches('/'));
        let Self::V1(hierarchies) = self else {
            return Ok(mount("cgroup2", &top, "cgroup2", MountFlags::empty(), None)?);
        };
        mount("tmpfs", &top, "tmpfs", MountFlags::empty(), c"mode=755")?;
        hierarchies.iter().try_for_each(|hierarchy| hierarchy.mount_in(&top))
    }

    /// Removes the groups with a chosen name, as soon as their dying processes have left.
    pub(super) fn remove(&self, chosen: impl Fn(&str) -> bool) -> Result<()> {
        let mut groups = Vec::new();
        for parent in self.parents() {
            groups.extend(children(&parent)?.into_iter().filter(|group| {
                group.file_name().and_then(|name| name.to_str()).is_some_and(&chosen)
            }));
        }
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        loop {
            groups.retain(|group| remove_tree(group).is_err());
            if groups.is_empty() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "processes are still in the cgroups {groups:?}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Where the nodes' groups go.
    fn parents(&self) -> Vec<PathBuf> {
        match self {
            // Beneath our own, so that whatever limits this process limits its nodes.
            Self::V1(hierarchies) => hierarchies.iter().map(Hierarchy::own_folder).collect(),
            // Version 2 lets only the root both hold processes and hand controllers down.
            Self::V2 => vec![MOUNT_POINT.into()],
        }
    }

    fn create_and_join(&self, parent: &Path, group: &Path) -> io::Result<()> {
        fs::create_dir(group)?;
        // A version 1 cpuset starts empty, and admits no process until it is filled.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if *self != Self::V2 && parent.join(file).exists() {
                fs::write(group.join(file), fs::read(parent.join(file))?)?;
            }
        }
        fs::write(group.join("cgroup.procs"), std::process::id().to_string())
    }
}

impl Hierarchy {
    /// Reads a line of `/proc/self/cgroup`.
    fn parse(line: &str) -> Option<Self> {
        let (controllers, own_group) = line.split_once(':')?.1.split_once(":/")?;
        Some(Self { controllers: controllers.to_owned(), own_group: own_group.to_owned() })
    }

    /// The name of its mount point, by systemd's convention.
    fn name(&self) -> &str {
        match self.controllers.as_str() {
            "" => "unified",
            controllers => controllers.trim_start_matches("name="),
        }
    }

    fn own_folder(&self) -> PathBuf {
        Path::new(MOUNT_POINT).join(self.name()).join(&self.own_group)
    }

    fn mount_in(&self, top: &Path) -> Result<()> {
        let (name, folder) = (self.name(), top.join(self.name()));
        let kind = if self.controllers.is_empty() { "cgroup2" } else { "cgroup" };
        fs::create_dir(&folder)?;
        mount(kind, &folder, kind, MountFlags::empty(), &*CString::new(&*self.controllers)?)
            .with_context(|| format!("cannot mount the cgroup hierarchy {name}"))?;
        for alias in name.split(',').filter(|alias| *alias != name) {
            symlink(name, top.join(alias))?;
        }
        Ok(())
    }
}

fn children(group: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(group)?.flatten();
    Ok(entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    // runc freezes containers now and then, and with cgroup v1 a frozen process survives SIGKILL.
    let freezer = group.join("freezer.state");
    if freezer.exists() {
        fs::write(freezer, "THAWED")?;
    }
    match children(group) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        children => {
            // Errors are ignored here, so that a child that is still busy does not keep the others
            // frozen.
            children?.iter().for_each(|child| drop(remove_tree(child)));
            fs::remove_dir(group)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_membership_names_its_folder() {
        for (line, folder) in [
            ("4:memory:/ci/job:7", "/sys/fs/cgroup/memory/ci/job:7"),
            ("2:cpu,cpuacct:/", "/sys/fs/cgroup/cpu,cpuacct"),
            ("1:name=systemd:/user.slice", "/sys/fs/cgroup/systemd/user.slice"),
            ("0::/init.scope", "/sys/fs/cgroup/unified/init.scope"),
        ] {
            assert_eq!(Hierarchy::parse(line).unwrap().own_folder(), Path::new(folder));
        }
    }
}
