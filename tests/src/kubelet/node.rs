//! One node: its power switch, its files, and commands on it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::container::Container;
use super::network::{Link, Namespace};
use super::site::Site;
use super::tree::Tree;
use super::vm::{Debian, VirtualMachine};
use crate::control_plane::log;
use crate::eventually::Diagnose;
use crate::paths::text;
use crate::process::{Process, tail};

/// A machine with its own network, root filesystem, systemd, containerd and kubelet.
#[derive(Debug)]
pub struct Node {
    name: String,
    link: Link,
    hardware: Hardware,
    boot_log: PathBuf,
    /// The process that is the node, from power on until power off.
    power: Option<Process>,
}

#[derive(Debug)]
enum Hardware {
    Container(Container),
    Virtual(VirtualMachine),
}

impl Node {
    /// With a `system`, it is a virtual machine.
    pub(super) fn new(
        (site, hub): (&Site, &Namespace),
        number: u8,
        system: Option<Debian>,
        kubeconfig: &Path,
    ) -> Result<Self> {
        let name = format!("node-{number}");
        let link = Link::new(hub, &format!("{}.{name}", site.name()?), number);
        let hardware = match system {
            None => Hardware::Container(Container::new(site, &name, &link, kubeconfig)?),
            Some(it) => Hardware::Virtual(VirtualMachine::new(site, &name, &link, kubeconfig, it)?),
        };
        Ok(Self { boot_log: log(&site.dir, &name), name, link, hardware, power: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// False once the node is switched off, by a test or by itself.
    pub fn is_on(&self) -> bool {
        self.power.as_ref().is_some_and(Process::is_running)
    }

    /// A virtual machine has its own kernel, and boots again by itself.
    pub fn is_virtual(&self) -> bool {
        matches!(self.hardware, Hardware::Virtual(_))
    }

    /// Pulls the plug: nothing on the node gets a chance to stop cleanly.
    pub fn power_off(&mut self) -> Result<()> {
        if let (Some(power), Hardware::Container(it)) = (self.power.take(), &self.hardware) {
            self.link.unplug()?;
            drop(power);
            it.kill_what_is_left()?;
        }
        Ok(())
    }

    /// Boots the node from its disk with a new boot id, resetting it if it is on.
    pub fn power_on(&mut self) -> Result<()> {
        self.power_off()?;
        let boot = match &self.hardware {
            Hardware::Container(it) => self.link.plug().map(|()| &it.boot)?,
            Hardware::Virtual(it) => &it.boot,
        };
        self.power = Some(boot.spawn(&self.boot_log)?);
        Ok(())
    }

    /// Runs a command on the node, as root, and returns what it printed.
    pub fn run(&self, argv: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.run_with_input(argv, Vec::new())
    }

    /// Writes a file on the running node, and the folders above it.
    pub fn write(&self, path: &str, mode: u32, content: impl Into<Vec<u8>>) -> Result<()> {
        let install = ["install", "-D", &format!("--mode={mode:o}"), "/proc/self/fd/0", path];
        self.run_with_input(install, content.into()).map(drop)
    }

    /// Writes a systemd unit or drop-in, by its path among the units, and has systemd read it.
    pub fn write_unit(&self, name: &str, content: &str) -> Result<()> {
        self.write(&format!("/etc/systemd/system/{name}"), 0o644, content)?;
        self.run(["systemctl", "daemon-reload"]).map(drop)
    }

    /// The id of a unit's process. It fails unless there is one.
    pub fn main_pid(&self, unit: &str) -> Result<u32> {
        let pid = self.run(["systemctl", "show", "--property=MainPID", "--value", unit])?;
        ensure!(pid.trim() != "0", "{unit} is not running on {}", self.name);
        Ok(pid.trim().parse()?)
    }

    /// The id of the node's only process of that name.
    pub fn pid_of(&self, program: &str) -> Result<u32> {
        let pids = self.run(["busybox", "pidof", program])?;
        pids.trim().parse().with_context(|| format!("{program} has the processes {pids}"))
    }

    pub fn boot_id(&self) -> Result<String> {
        Ok(self.run(["cat", "/proc/sys/kernel/random/boot_id"])?.trim().to_owned())
    }

    /// The files on the node's disk, to compare with those at another time.
    pub fn tree(&self) -> Result<Tree> {
        match &self.hardware {
            Hardware::Container(it) => Tree::of(&it.disk),
            Hardware::Virtual(it) => Tree::of_virtual(it),
        }
    }

    /// Where a container node's file is on this machine, whether the node is on or off. Beneath
    /// `/usr`, only the files that the node wrote are there.
    pub fn file(&self, path: &str) -> PathBuf {
        match &self.hardware {
            Hardware::Container(it) => it.disk.locate(path),
            Hardware::Virtual(_) => panic!("only {} itself can read its disk", self.name),
        }
    }

    /// The text of a file, if it exists.
    pub fn read(&self, path: &str) -> Option<String> {
        match &self.hardware {
            Hardware::Container(_) => std::fs::read_to_string(self.file(path)).ok(),
            Hardware::Virtual(_) => self.run(["cat", path]).ok(),
        }
    }

    /// All that a virtual machine's console has shown, over all its boots.
    pub fn console(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(&self.boot_log)?).into())
    }

    fn run_with_input(
        &self,
        argv: impl IntoIterator<Item: AsRef<OsStr>>,
        input: Vec<u8>,
    ) -> Result<String> {
        let power = self.power.as_ref().with_context(|| format!("{} is off", self.name))?;
        match &self.hardware {
            Hardware::Container(it) => it.enter(power)?.args(argv).stdin(input).run(),
            Hardware::Virtual(it) => {
                it.run(&Vec::from_iter(argv.into_iter().map(|word| text(word.as_ref()))), &input)
            }
        }
    }
}

impl Diagnose for Node {
    fn diagnose(&self) -> String {
        match &self.hardware {
            Hardware::Container(it) => tail(&self.boot_log, 5) + &it.logs(),
            Hardware::Virtual(it) => tail(&self.boot_log, 40) + &it.logs(),
        }
    }
}
