//! A host that enforces Debian's SELinux policy.

use anyhow::Result;
use refit_testbed::kubelet::Debian;
use serde_json::json;

use super::{cluster, failure, install, machine, sh, spec};

#[tokio::test]
#[ignore = "slow: three boots"]
async fn files_get_their_labels_and_a_rescue_counts_only_if_it_can_run() -> Result<()> {
    let cluster = cluster(Debian::TrixieWithSelinux).await?;
    let node = machine(&cluster);
    assert_eq!(sh(node, "getenforce")?, "Enforcing");

    let paths = ["/opt/agent/bin/agent", "/etc/ssh/ssh_host_test_key", "/var/www/index.html"];
    let files = paths.map(|path| json!({"path": path, "content": ""}));
    let service = json!([{"name": "idle", "command": ["sleep", "inf"]}]);
    install(&cluster, "labels", spec("1", json!({"files": files, "services": service}))).await?;
    let labels = sh(node, &format!("stat --format=%C {} | cut -d: -f3 | xargs", paths.join(" ")))?;
    assert_eq!(labels, "bin_t sshd_key_t httpd_sys_content_t");

    let fstab =
        sh(node, "cat /etc/fstab")? + "\n/dev/vdz /data ext4 x-systemd.device-timeout=5 0 2\n";
    let harm = json!({"files": [{"path": "/etc/fstab", "content": fstab}], "disruption": "Reboot"});
    let message = failure(&cluster, "disks", spec("1", harm.clone())).await?;
    assert!(message.contains("emergency mode, so the node undid the change itself"), "{message}");
    assert_eq!(sh(node, "getenforce; grep -c vdz /etc/fstab || true")?, "Enforcing\n0");

    // A sidecar copies its program once, when it first arms the rescue.
    install(&cluster, "armed", spec("1", json!({"files": [{"path": "/etc/armed", "content": ""}], "restart": ["kubelet.service"]}))).await?;
    // Debian's policy lets systemd run a program of any label, so this stands in for a stricter one.
    sh(node, "chmod -x /var/lib/refit/refit-rescue")?;
    let message = failure(&cluster, "unguarded", spec("1", harm)).await?;
    assert!(message.starts_with("WriteFailed: cannot arm the rescue"), "{message}");
    assert!(sh(node, "grep vdz /etc/fstab").is_err());
    Ok(())
}
