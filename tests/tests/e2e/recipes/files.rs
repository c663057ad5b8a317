//! What holds for the files as they are published, also for hosts that no test can boot.

use std::fs;

use anyhow::{Context, Result};
use refit_api::{PluginReleaseSpec, System};
use refit_testbed::kubelet::Cluster;
use refit_testbed::paths::text;
use serde_json::{Value, json};

use crate::recipe;

const UNFILLED: &str = "FILL-ME-IN";

/// A recipe; a node's ID and ID_LIKE, and its runtime; and text that only the right content has.
const HOSTS: [(&str, [&str; 2], &str, &str); 8] = [
    ("sshd", ["rocky", "rhel"], "containerd://2.1.4", "sshd.service"),
    ("time-servers", ["sles", "suse"], "containerd://2.1.4", "chronyd.service"),
    ("kdump", ["rocky", "rhel"], "containerd://2.1.4", "kexec-tools"),
    ("ssm-agent", ["amzn", "fedora"], "containerd://2.1.4", "amazon-ssm-agent.rpm"),
    ("credential-provider", ["rocky", "rhel"], "containerd://2.1.4", "/etc/sysconfig/kubelet"),
    ("credential-provider", ["rocky", "rhel"], "containerd://2.1.4-k3s1", "/var/lib/rancher"),
    ("private-ca", ["amzn", "fedora"], "containerd://2.1.4", "update-ca-trust"),
    ("private-ca", ["sles", "suse"], "containerd://2.1.4", "/etc/pki/trust/anchors"),
];

pub(super) fn are_refused_only_for_their_digests_and_have_the_right_variants(
    cluster: &Cluster,
) -> Result<()> {
    let apply = ["apply", "--dry-run=server", "--filename", &text(recipe::folder())];
    let output = cluster.kubectl().run(apply).expect_err("digests are missing").to_string();
    for entry in fs::read_dir(recipe::folder())? {
        let name = text(entry?.file_name());
        let Some(name) = name.strip_suffix(".yaml") else { continue };
        let mut objects = recipe::read(cluster, name)?.into_iter();
        let release = objects.find(|object| object["kind"] == "PluginRelease");
        let spec = release.context("a recipe has a release")?["spec"].to_string();
        let is_accepted = output.contains(&format!("pluginrelease.refit.dev/{name} created"));
        assert_eq!(is_accepted, !spec.contains(UNFILLED), "{name}: {output}");

        let filled = spec.replace(&format!("sha512:{UNFILLED}"), &"0".repeat(128));
        let filled: Value = filled.replace(UNFILLED, &"0".repeat(64)).parse()?;
        let spec = PluginReleaseSpec::parse(&filled).with_context(|| name.to_owned())?;
        for (_, [os, like], runtime, mark) in HOSTS.iter().filter(|host| host.0 == name) {
            let system: System = serde_json::from_value(json!({
                "arch": "amd64", "os": os, "osLike": [like], "osVersion": "1", "kernel": "6.1",
            }))?;
            let variant = spec
                .variants
                .iter()
                .find(|it| it.when.matches(&system, runtime, &Default::default()));
            let base = PluginReleaseSpec { variants: Vec::new(), ..spec.clone() };
            let content = variant.map_or(json!(base), |variant| json!(variant)).to_string();
            assert!(content.contains(mark), "{name} on {os} with {runtime} gets {content}");
        }
    }
    Ok(())
}
