//! What real kubelets need of this machine, and the image that every node has.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::cgroup::Cgroups;
use crate::image;

/// An image on every node, with nothing but `/bin/busybox`. It is also the pods' sandbox.
pub const BUSYBOX: &str = "testbed.invalid/busybox:1";

/// A file that nodes need from this machine, and the Debian package that has it.
const REQUIREMENTS: [(&str, &str); 8] = [
    ("/bin/busybox", "busybox-static"),
    ("/lib/systemd/systemd", "systemd"),
    ("/sbin/bridge", "iproute2"),
    ("/usr/bin/containerd", "containerd"),
    ("/usr/lib/cni/bridge", "containernetworking-plugins"),
    ("/usr/sbin/dnsmasq", "dnsmasq-base"),
    ("/usr/sbin/nft", "nftables"),
    ("/usr/sbin/runc", "runc"),
];

/// The path of a program from a Debian package, or an error that names the package.
pub fn require<'a>(path: &'a str, package: &str) -> Result<&'a str> {
    ensure!(Path::new(path).exists(), "{path} is missing; run `apt-get install {package}`");
    Ok(path)
}

pub(super) fn check_machine(size: usize) -> Result<()> {
    ensure!((1..=200).contains(&size), "a cluster has 1 to 200 nodes, not {size}");
    ensure!(rustix::process::geteuid().is_root(), "real kubelets need root; use sudo");
    ensure!(
        Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread,
        "only one thread joins the cluster's network; use a current-thread runtime"
    );
    for (path, package) in REQUIREMENTS {
        require(path, package)?;
    }
    Cgroups::detect()?.check()
}

pub(super) fn busybox_image() -> Result<Vec<u8>> {
    let config = json!({"Entrypoint": ["/bin/busybox", "sleep", "inf"]});
    image::from_scratch(BUSYBOX, &[("bin/busybox", 0o755, &fs::read("/bin/busybox")?)], &config)
}
