//! A node with its own kernel, GRUB, cgroup v2, journald and package manager, under QEMU.

mod debian;
mod disk;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

pub use self::debian::Debian;
use super::network::Link;
use super::require;
use super::site::Site;
use crate::process::Cmd;

/// Where `files/commands.sh` listens. Only the cluster's own network reaches it.
const COMMAND_PORT: u16 = 2222;
const COMMAND_PATIENCE: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub(super) struct VirtualMachine {
    pub(super) boot: Cmd,
    commands: SocketAddr,
}

impl VirtualMachine {
    pub(super) fn new(
        site: &Site,
        name: &str,
        link: &Link,
        kubeconfig: &Path,
        system: Debian,
    ) -> Result<Self> {
        let disk = disk::make(site, name, link, kubeconfig, system)?;
        let (tap, hub) = link.add_tap()?;
        let (accelerator, processor) =
            if has_kvm() { ("kvm", "host") } else { ("tcg", "max,la57=off") };
        let card = format!("virtio-net-pci,netdev=net,romfile=,mac={}", link.hardware_address());
        let boot = Cmd::new(require("/usr/bin/qemu-system-x86_64", "qemu-system-x86")?)
            .netns(Some(hub))
            .args(["-accel", accelerator, "-cpu", processor, "-m", "2048", "-display", "none"])
            .args(["-serial", "stdio", "-monitor", "none"])
            .args(["-drive", &format!("file={},format=raw,if=virtio,cache=unsafe", disk.display())])
            .args(["-netdev", &format!("tap,id=net,ifname={tap},script=no,downscript=no")])
            .args(["-device", &card, "-device", "virtio-rng-pci", "-device", "i6300esb"])
            // QEMU loads GRUB directly, since the disk has no boot sector. GRUB then reads the
            // disk's own menu.
            .arg("-kernel")
            .arg(system.root()?.join(debian::GRUB_CORE));
        Ok(Self { boot, commands: (link.ip(), COMMAND_PORT).into() })
    }

    pub(super) fn run(&self, argv: &[String], input: &[u8]) -> Result<String> {
        let quoted = argv.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''")));
        let line = String::from_iter(quoted);
        let mut stream = TcpStream::connect_timeout(&self.commands, Duration::from_secs(3))?;
        stream.set_read_timeout(Some(COMMAND_PATIENCE))?;
        writeln!(stream, "{}", BASE64_STANDARD.encode(&line))?;
        stream.write_all(input)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        let answer = String::from_utf8_lossy(&answer);
        let (output, status) = answer.rsplit_once("\nstatus ").context("the node hung up")?;
        ensure!(status == "0", "`{line}` ended with status {status}:\n{output}");
        Ok(output.into())
    }

    pub(super) fn logs(&self) -> String {
        let script = "journalctl --lines=40; tail --lines=40 /var/log/pods/*/*/*.log";
        let logs = self.run(&["sh", "-c", script].map(String::from), &[]);
        logs.unwrap_or_else(|error| format!("{error:#}\n"))
    }
}

/// Some virtual machines have a `/dev/kvm` that cannot run an ordinary kernel. Their processors
/// lack the `vmx` and `svm` flags, so those are checked too.
fn has_kvm() -> bool {
    let flags = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    flags.split_whitespace().any(|flag| ["vmx", "svm"].contains(&flag))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
