//! Packages through the real apt, dnf and zypper.

use std::fs;

use anyhow::Result;
use refit_api::Phase;
use refit_testbed::kubelet::{Cluster, Debian};
use serde_json::{Value, json};

use super::repository::{Manager, Repository};
use super::{cluster, failure, install, machine, reboot, sh, spec};

#[tokio::test]
#[ignore = "slow: an emulated package manager"]
async fn apt_installs_and_undoes() -> Result<()> {
    installs_and_undoes(Manager::Apt, "debian", "/var/lib/dpkg/lock-frontend").await
}

#[tokio::test]
#[ignore = "slow: an emulated package manager"]
async fn dnf_installs_and_undoes() -> Result<()> {
    installs_and_undoes(Manager::Dnf, "fedora", "/var/lib/rpm/.rpm.lock").await
}

#[tokio::test]
#[ignore = "slow: an emulated package manager"]
async fn zypper_installs_and_undoes() -> Result<()> {
    installs_and_undoes(Manager::Zypper, "suse", "/var/lib/rpm/.rpm.lock").await
}

/// The test's packages that the node has, with their versions.
fn installed(cluster: &Cluster, manager: Manager) -> Result<String> {
    let list = match manager {
        Manager::Apt => {
            r"dpkg-query -W -f '${Package}-${Version} ${db:Status-Status}\n' 't-*' | sed -n 's/ installed//p'"
        }
        _ => r"rpm -qa --qf '%{NAME}-%{EVR}\n' 't-*'",
    };
    sh(machine(cluster), &format!("{list} | sed 's/^t-//; s/-1$//' | sort | xargs"))
}

async fn installs_and_undoes(manager: Manager, os: &str, lock: &str) -> Result<()> {
    let cluster = cluster(Debian::Trixie).await?;
    let (node, origin, repository) =
        (machine(&cluster), cluster.origin()?, Repository::new(manager)?);
    // Adds a package to the repository, installs it without Refit, and returns its file.
    let by_hand = |name, needs: &[&str]| {
        let file = repository.add(name, 1, needs, "")?;
        node.write("/tmp/package", 0o644, fs::read(&file)?)?;
        let install = if manager == Manager::Apt { "dpkg -i" } else { "rpm -i" };
        sh(node, &format!("{install} /tmp/package")).map(|_| file)
    };
    by_hand("t-lib", &[])?;
    fs::remove_file(by_hand("t-old", &[])?)?;
    repository.add("t-lib", 2, &[], "")?;
    repository.add("t-old", 2, &[], "")?;
    repository.add("t-tool", 1, &[], "")?;
    repository.add("t-app", 1, &["t-lib >= 2", "t-tool"], "")?;
    repository.add("t-app", 2, &["t-lib >= 2"], "")?;
    repository.add("t-bad", 1, &["t-tool"], "echo no such user; exit 1")?;
    let file = repository.add("t-agent", 1, &["t-tool"], "")?;
    let agent = origin.publish("/download", fs::read(&file)?);
    fs::remove_file(file)?;
    repository.serve(&origin, node)?;
    sh(node, &format!("echo mine >/etc/t-lib.conf; echo ID={os} >/usr/lib/os-release"))?;
    let report = cluster.report(node).await?;
    crate::machine::kill_sidecar(node)?;
    cluster.wait_until_recovered(node, &report).await?;
    let has = || installed(&cluster, manager);
    let app = |version: &str, more: Value| {
        let named =
            json!({"name": "t-none", "names": {os: "t-app"}, "version": format!("{version}-1")});
        spec(version, json!({"packages": [named]})).with(more)
    };

    // A failure is undone, with the upgrade of what it needed.
    let unhealthy =
        json!({"health": {"checks": [{"exec": {"command": ["false"]}}], "timeout": "1s"}});
    let message = failure(&cluster, "unhealthy", app("1", unhealthy)).await?;
    assert!(message.starts_with("Unhealthy"), "{message}");
    assert_eq!(has()?, "lib-1 old-1");
    if manager == Manager::Apt {
        let message =
            failure(&cluster, "bad", spec("1", json!({"packages": [{"name": "t-bad"}]}))).await?;
        assert!(
            message.starts_with("PackageFailed") && message.contains("no such user"),
            "{message}"
        );
        assert_eq!(sh(node, "dpkg --audit; dpkg-query -W 't-*' | wc -l")?, "2");
    }

    let hold = format!(
        "import fcntl, time; f = open('{lock}', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(45)"
    );
    node.run(["systemd-run", "python3", "-c", &hold])?;
    install(&cluster, "app", app("1", json!({}))).await?;
    assert_eq!(has()?, "app-1 lib-2 old-1 tool-1");
    reboot(&cluster).await?;
    install(&cluster, "app", app("2", json!({}))).await?;
    assert_eq!(has()?, "app-2 lib-2 old-1");

    let old = |allows: bool| {
        spec(
            "1",
            json!({"packages": [{"name": "t-old", "version": "2-1", "allowIrreversible": allows}]}),
        )
    };
    cluster.release("old").apply(old(false)).await?;
    let refusal = "t-old 1-1 can no longer be downloaded";
    cluster
        .release("old")
        .shows("it is refused", |it| json!(it).to_string().contains(refusal))
        .await?;
    install(&cluster, "old", old(true)).await?;

    let artifact = agent.artifact("agent");
    install(
        &cluster,
        "agent",
        spec("1", json!({"artifacts": [artifact], "packages": [{"artifact": "agent"}]})),
    )
    .await?;
    assert_eq!(has()?, "agent-1 app-2 lib-2 old-2 tool-1");

    // From here on there is no repository.
    drop(origin);
    sh(node, if manager == Manager::Apt { "dpkg -r t-agent" } else { "rpm -e t-agent" })?;
    cluster.until("the drift is repaired", async || sh(node, "cat /usr/bin/t-agent")).await?;
    cluster.release("agent").reaches(Phase::Healthy).await?;
    cluster
        .until("the repair has let go of the lock", async || by_hand("t-theirs", &["t-tool"]))
        .await?;
    sh(
        node,
        "for d in /var/lib /var/log /etc; do mkdir $d/t-app; echo data >$d/t-app/data; done; \
         echo edited >/etc/t-agent.conf",
    )?;
    for name in ["agent", "app", "old"] {
        cluster.release(name).delete().await?;
    }
    assert_eq!(has()?, "lib-1 old-2 theirs-1 tool-1");
    assert_eq!(
        sh(node, "cat /etc/t-lib.conf /etc/t-agent.conf* /var/l*/t-app/data /etc/t-app/data")?,
        "mine\nedited\ndata\ndata\ndata"
    );
    assert!(sh(node, "dpkg-query --show t-app || ls /etc/t-app.conf").is_err());
    assert!(sh(node, "ls /var/cache/refit-packages").is_err());
    Ok(())
}
