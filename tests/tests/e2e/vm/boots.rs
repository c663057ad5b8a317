//! Changes that keep a node from booting, from which it returns by itself.

use anyhow::{Context, Result};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::kubelet::{Cluster, Debian};
use refit_testbed::local::VERSION_FILE;
use serde_json::{Value, json};

use super::{boots, cluster, failure, install, machine, sh, spec};

/// Gives the receipt's message, and the number of boots that it took.
async fn comes_back(cluster: &Cluster, name: &str, harm: Value) -> Result<(String, usize)> {
    let node = machine(cluster);
    let (tree, before) = (node.tree()?, boots(node)?);
    let harm = spec("2", harm).with(json!({"disruption": "Reboot", "health": {"timeout": "20s"}}));
    let message = failure(cluster, name, harm).await?;
    cluster.wait_until_ready(node).await?;
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0], "{message}");
    Ok((message, boots(node)? - before))
}

/// A unit that every boot starts, ahead of `target`.
fn unit(target: &str, script: &str) -> Value {
    let text = format!(
        "[Unit]\nDefaultDependencies=no\nAfter=systemd-udev-trigger.service\nBefore={target}\n\
         [Service]\nType=oneshot\nTimeoutSec=infinity\nEnvironmentFile=-/etc/harm.env\n\
         ExecStart=sh -c '{script}'\n"
    );
    json!({"files": [
        {"path": "/etc/systemd/system/harm.service", "content": text},
        {"path": format!("/etc/systemd/system/{target}.wants/harm.service"), "link": "../harm.service"},
    ]})
}

#[tokio::test]
#[ignore = "slow: three boots"]
async fn a_missing_disk_in_fstab_is_undone_from_emergency_mode() -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    install(
        &cluster,
        "disks",
        spec("1", json!({"files": [{"path": VERSION_FILE, "content": "1"}]})),
    )
    .await?;
    let fstab = sh(machine(&cluster), "cat /etc/fstab")? + "\n/dev/vdz /data ext4 defaults 0 2\n";
    let files =
        json!([{"path": "/etc/fstab", "content": fstab}, {"path": VERSION_FILE, "content": "2"}]);
    let (message, boots) = comes_back(&cluster, "disks", json!({"files": files})).await?;
    assert!(message.contains("emergency mode") && message.contains("data.mount"), "{message}");
    assert_eq!((boots, machine(&cluster).read(VERSION_FILE)), (2, Some("1".into())));
    Ok(())
}

#[tokio::test]
#[ignore = "slow: a boot runs out of time"]
async fn a_blocked_network_driver_is_undone() -> Result<()> {
    let cluster = cluster(Debian::Forky).await?;
    let harm = json!({"modules": {"block": ["virtio_net"]}});
    let (message, boots) = comes_back(&cluster, "drivers", harm).await?;
    assert!(message.contains("no sidecar") && message.contains("network.service"), "{message}");
    assert_eq!(boots, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: a boot runs out of time"]
async fn a_unit_that_hangs_the_boot_and_will_not_stop_is_undone() -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    let mut harm = unit("sysinit.target", "trap \"\" TERM; while :; do sleep 1000; done");
    // systemd complains of this line, and quotes it.
    let literal = "--from-literal=env=export TOKEN=swordfish";
    cluster.kubectl().run(["create", "secret", "generic", "harm", literal, "-n", NAMESPACE])?;
    let secret = json!({"path": "/etc/harm.env", "from": {"secret": "harm", "key": "env"}});
    harm["files"].as_array_mut().context("it has files")?.push(secret);
    let (message, boots) = comes_back(&cluster, "units", harm).await?;
    assert!(message.contains("did not finish") && message.contains("harm.service"), "{message}");
    assert!(message.contains("[secret]") && !message.contains("swordfish"), "{message}");
    assert_eq!(boots, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: nine boots"]
async fn a_kernel_that_panics_or_freezes_returns_on_the_old_revision() -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    let node = machine(&cluster);
    sh(node, "update-grub")?;
    let (crash, freeze) = ("echo c >/proc/sysrq-trigger", "sysctl kernel.panic=0");
    for (name, harm, expected) in [
        // With only `init=`, the initramfs would fall back to /sbin/init.
        ("argument", json!({"kernelArgs": ["init=/none", "rdinit=/none"]}), 2),
        ("panic", unit("sysinit.target", crash), 3),
        ("freeze", unit("basic.target", &format!("{freeze}; sleep 20; {crash}")), 3),
    ] {
        let (message, boots) = comes_back(&cluster, name, harm).await?;
        assert!(message.contains("went down in its trial boot"), "{name}: {message}");
        assert_eq!(boots, expected, "{name}");
        assert!(!sh(node, "cat /proc/cmdline")?.contains("init="));
    }
    Ok(())
}
