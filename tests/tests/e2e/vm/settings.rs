//! The kernel's and systemd's settings, across real boots.

use anyhow::{Result, ensure};
use refit_api::Health;
use refit_testbed::kubelet::Debian;
use serde_json::json;

use super::repository::{Manager, Repository};
use super::{boots, cluster, failure, install, machine, sh, spec};

const HUGE_PAGES: &str = "kernel/mm/transparent_hugepage/enabled";
const SETTINGS: &str = "grep -o 'refit.test=[0-9]*' /proc/cmdline; ls /sys/module | grep -x br_netfilter; \
    cat /proc/sys/net/bridge/bridge-nf-call-arptables; grep -o '\\[.*]' /sys/kernel/mm/transparent_hugepage/enabled; \
    systemctl is-enabled systemd-networkd.socket getty@tty1; cat /usr/bin/t-app; true";

#[tokio::test]
async fn a_node_boots_once_with_every_kind_of_change() -> Result<()> {
    every_kind(false).await
}

#[tokio::test]
#[ignore = "slow: three boots"]
async fn every_kind_of_change_is_repaired_and_removed() -> Result<()> {
    every_kind(true).await
}

async fn every_kind(is_removed: bool) -> Result<()> {
    let cluster = cluster(Debian::Forky).await?;
    let (node, origin, repository) =
        (machine(&cluster), cluster.origin()?, Repository::new(Manager::Apt)?);
    repository.add("t-app", 1, &[], "")?;
    repository.serve(&origin, node)?;
    sh(node, "update-grub")?;
    let before = is_removed.then(|| anyhow::Ok((node.tree()?, sh(node, SETTINGS)?))).transpose()?;

    let content = json!({
        "kernelArgs": ["refit.test=1"],
        "modules": {"load": ["br_netfilter"], "block": ["sctp"]},
        "sysctls": {"net.bridge.bridge-nf-call-arptables": 0},
        "sysfs": {HUGE_PAGES: "never"},
        "units": [{"name": "systemd-networkd.socket", "state": "Masked"}, {"name": "getty@tty1", "state": "Disabled"}],
        "packages": [{"name": "t-app"}],
        "disruption": "Reboot",
        "rollout": {"workloadCheck": true},
    });
    install(&cluster, "system", spec("1", content)).await?;
    let expected = "refit.test=1\nbr_netfilter\n0\n[never]\nmasked\ndisabled\n1";
    assert_eq!((&*sh(node, SETTINGS)?, boots(node)?), (expected, 2));
    sh(
        node,
        "grep refit.test=1 /boot/grub/grub.cfg && ! grep -r refit-trial /boot/grub && ! modprobe sctp",
    )?;
    let Some((tree, settings)) = before else { return Ok(()) };

    sh(node, &format!("rmmod br_netfilter; echo always >/sys/{HUGE_PAGES}"))?;
    // `systemctl enable` would also make an alias, which the test would then have to remove.
    sh(node, "systemctl add-wants getty.target getty@tty1")?;
    sh(node, "rm /etc/default/grub.d/zz-refit-*; sed -i s/refit.test=1// /boot/grub/grub.cfg")?;
    let repaired = async || {
        ensure!(sh(node, SETTINGS)? == expected, "a setting differs");
        sh(node, "grep refit.test=1 /boot/grub/grub.cfg")
    };
    cluster.until("the drift is repaired", repaired).await?;

    cluster.release("system").delete().await?;
    assert_eq!((sh(node, SETTINGS)?, boots(node)?), (settings, 3));
    assert_eq!(node.tree()?.changes_since(&tree), [""; 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "slow: five boots"]
async fn what_a_boot_overrides_is_not_healthy() -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    let node = machine(&cluster);
    let file = |path| json!({"files": [{"path": path, "content": "ours"}], "disruption": "Reboot"});
    install(&cluster, "earlier", spec("1", file("/etc/earlier"))).await?;

    node.write("/etc/sysctl.d/99-theirs.conf", 0o644, "net.core.somaxconn = 1000\n")?;
    node.write("/etc/tmpfiles.d/theirs.conf", 0o644, "f+ /etc/earlier\nf+ /etc/later\n")?;
    let later =
        spec("1", file("/etc/later")).with(json!({"sysctls": {"net.core.somaxconn": 2000}}));
    let message = failure(&cluster, "later", later).await?;
    assert!(
        message.contains("not in effect after the boot: /etc/later, sysctl net.core.somaxconn"),
        "{message}"
    );

    let is_unhealthy = async || {
        let plugins = cluster.report(node).await?.plugins;
        let is_told = json!(plugins).to_string().contains("they are back, but not in effect");
        ensure!(is_told && plugins[0].health == Health::Unhealthy, "it has {plugins:?}");
        Ok(())
    };
    cluster.until("the committed plugin is unhealthy too", is_unhealthy).await
}

#[tokio::test]
#[ignore = "slow: an emulated package manager"]
async fn what_others_have_built_on_a_setting_outlasts_it() -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    let node = machine(&cluster);
    let unit = |more| {
        format!(
            "[Unit]\n{more}\n[Service]\nExecStart=sleep inf\n[Install]\nWantedBy=multi-user.target\n"
        )
    };
    node.write("/opt/base.service", 0o644, unit(""))?;
    node.write("/etc/systemd/system/top.service", 0o644, unit("Requires=base.service"))?;
    sh(node, "systemctl enable --now /opt/base.service top")?;
    let repository = Repository::new(Manager::Apt)?;
    repository.add("t-app", 1, &[], "")?;
    repository.copy_to(node, "/srv/debs")?;

    let readahead = |folder| json!({format!("{folder}/vda/queue/read_ahead_kb"): 64});
    let content = json!({
        "modules": {"load": ["dummy"]},
        "units": [{"name": "base", "state": "Disabled"}],
        "sysfs": readahead("block"),
        "packages": [{"name": "t-app"}],
    });
    install(&cluster, "system", spec("1", content)).await?;
    let units = "systemctl is-enabled base; systemctl is-active base top; true";
    assert_eq!(sh(node, units)?, "linked\ninactive\ninactive");
    sh(node, "ls /usr/bin/t-app && ip link add theirs type dummy")?;

    node.write("/etc/modprobe.d/theirs.conf", 0o644, "install sctp /bin/true\n")?;
    let alias = json!({"units": [{"name": "kmod", "state": "Masked"}]});
    for (name, content, expected) in [
        ("rule", json!({"modules": {"load": ["sctp"]}}), "rules say: install /bin/true"),
        ("path", json!({"sysfs": readahead("class/block")}), "belongs to the plugin system"),
        ("alias", alias, "another name for systemd-modules-load.service"),
    ] {
        let release = cluster.release(name);
        release.apply(spec("1", content)).await?;
        release.shows(expected, |it| json!(it).to_string().contains(expected)).await?;
    }

    cluster.release("system").delete().await?;
    assert_eq!(sh(node, units)?, "enabled\nactive\nactive");
    sh(node, "ip link show theirs && ! ls /usr/bin/t-app").map(drop)
}
