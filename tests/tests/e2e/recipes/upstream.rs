//! Two editions of each job's download, laid out as its makers lay it out, and the host it expects.
//!
//! The programs are Debian's. A stand-in takes the place of the credential provider, which needs a cloud.

use std::fs;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use refit_testbed::archive::{self, Member};
use refit_testbed::kubelet::{Cluster, GATEWAY, Node, require};
use refit_testbed::origin::Origin;
use refit_testbed::paths::scratch;
use refit_testbed::process::Cmd;
use serde_json::json;

use super::mirror::REGISTRY;
use crate::exporter;
use crate::recipe::{self, Recipe};

/// The kubelet's list of credential providers, as someone else left it.
pub(super) const OTHER_PROVIDER: &str = "\
# Shared by all providers.
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: other # not Refit's
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: [other.invalid]
    defaultCacheDuration: 1h
";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edition {
    First,
    Second,
}

impl Edition {
    pub(crate) fn pick<T>(self, first: T, second: T) -> T {
        if self == Self::First { first } else { second }
    }

    /// Appends a byte, so that each edition has its own digest. The program still runs, since
    /// nothing reads past the end of an ELF file.
    pub(super) fn of(self, mut program: Vec<u8>) -> Vec<u8> {
        program.push(self.pick(1, 2));
        program
    }

    pub(crate) fn version(self) -> &'static str {
        self.pick("1.0.0", "2.0.0")
    }
}

/// Gives a node what a real one has, and what other people have put there.
pub(super) fn provision(node: &Node) -> Result<()> {
    let hosts = format!("127.0.0.1 localhost registry.example.com\n{GATEWAY} mirror.example.com\n");
    node.write("/etc/hosts", 0o644, hosts)?;
    node.write("/opt/cni/bin/other", 0o755, "")?;
    node.write("/opt/credential-providers/other", 0o755, "")?;
    node.write(super::PROVIDERS, 0o644, OTHER_PROVIDER)?;

    require("/usr/sbin/update-ca-certificates", "ca-certificates")?;
    node.write("/etc/ca-certificates.conf", 0o644, "mozilla/ISRG_Root_X1.crt\n")?;
    // Remove the distribution's certificates: an emulated processor would take minutes for each
    // pass over them.
    node.run(["rm", "--recursive", "--force", "/etc/ssl/certs"])?;
    node.run(["mkdir", "--parents", "/etc/ssl/certs"])?;
    node.run(["update-ca-certificates"]).map(drop)
}

/// The recipes, ready to apply. Those that take a Secret or ConfigMap differ only by that.
pub(super) fn recipes(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Vec<Recipe>> {
    let load = |name| Recipe::load(cluster, name);

    let mut plugins = load("cni-plugins")?;
    plugins.publish(origin, edition.version(), cni_archive(edition)?)?;

    let mut exporter = load("node-exporter")?;
    let (version, program) = node_exporter(edition)?;
    exporter.publish(origin, &version, exporter::archive(&version, &program)?)?;

    // An emulated processor would take longer over all its collectors than a check waits.
    let command = exporter.spec()["services"][0]["command"].as_array_mut();
    if let Some(command) = command.filter(|_| recipe::node(cluster).is_virtual()) {
        command.extend([json!("--collector.disable-defaults"), json!("--collector.uname")]);
    }

    let runtime = crun_recipe(cluster, origin, edition)?;

    let (mut seccomp, mut tuning) = (load("seccomp-profiles")?, load("kernel-tuning")?);
    if edition == Edition::Second {
        let profile = &mut seccomp.object("ConfigMap")["data"]["no-links.json"];
        let text = profile.as_str().context("a profile is text")?;
        *profile = json!(text.replace(r#""link","#, r#""mkdir", "mkdirat","#));
        tuning.patch(json!({"sysctls": {"net.core.somaxconn": 16384}}));
    }
    let provider = credential_provider(cluster, origin, edition)?;
    let (mirror, authority) = (load("registry-mirror")?, load("private-ca")?);
    Ok(vec![plugins, exporter, runtime, provider, mirror, authority, seccomp, tuning])
}

pub(super) fn crun_recipe(cluster: &Cluster, origin: &Origin, edition: Edition) -> Result<Recipe> {
    let mut recipe = Recipe::load(cluster, "crun")?;
    recipe.publish(origin, edition.version(), edition.of(crun(recipe::node(cluster))?))?;
    Ok(recipe)
}

/// The recipe, with a provider that saves the kubelet's request and answers that no credentials are
/// needed.
pub(super) fn credential_provider(
    cluster: &Cluster,
    origin: &Origin,
    edition: Edition,
) -> Result<Recipe> {
    let answer = json!({
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "kind": "CredentialProviderResponse",
        "cacheKeyType": "Image",
    });
    let kept = format!("/run/credential-request-{}", edition.pick(1, 2));
    let program = format!("#!/bin/sh\ncat >{kept}\necho '{answer}'\n");
    let mut recipe = Recipe::load(cluster, "credential-provider")?;
    recipe.publish(origin, edition.version(), program.into())?;
    recipe.spec()["edits"][0]["set"][2]["value"]["matchImages"] = json!([REGISTRY]);
    Ok(recipe)
}

pub(super) fn cni(plugin: &str) -> Result<Vec<u8>> {
    Ok(fs::read(format!("/usr/lib/cni/{plugin}"))?)
}

/// The node's own crun, since the program has to match the node's libraries.
pub(super) fn crun(node: &Node) -> Result<Vec<u8>> {
    require("/usr/bin/crun", "crun")?;
    Ok(BASE64_STANDARD.decode(node.run(["base64", "--wrap=0", "/usr/bin/crun"])?)?)
}

fn cni_archive(edition: Edition) -> Result<Vec<u8>> {
    let mut members = vec![("README.md", 0o644, b"# Plugins\n".to_vec())];
    for plugin in ["bridge", "host-local", "loopback", "portmap", "static"] {
        members.push((plugin, 0o755, edition.of(cni(plugin)?)));
    }
    let members: Vec<Member<'_>> = members.iter().map(|(a, b, c)| (*a, *b, &c[..])).collect();
    tar_of_a_folder(&members, "gzip -1")
}

/// What `tar -C FOLDER -c .` makes: every name starts with `./`.
pub(super) fn tar_of_a_folder(members: &[Member<'_>], compressor: &str) -> Result<Vec<u8>> {
    let dir = scratch("upstream")?;
    let (folder, file) = (dir.path().join("folder"), dir.path().join("archive"));
    tar::Archive::new(&*archive::tar(members)?).unpack(&folder)?;
    let create = Cmd::new("tar").arg("--create").flag("use-compress-program", compressor);
    create.flag("file", &file).flag("directory", &folder).arg(".").run()?;
    Ok(fs::read(file)?)
}

/// The exporter, and the version that it reports. For the second edition, that version is
/// overwritten in the binary.
fn node_exporter(edition: Edition) -> Result<(String, Vec<u8>)> {
    let mut program = exporter::program()?;
    let banner = Cmd::new(exporter::DEBIAN_PATH).arg("--version").run()?;
    let version = banner.split_whitespace().nth(2).context("it names its version")?;
    let wanted = edition.pick(version.to_owned(), format!("9{}", &version[1..]));
    // Go's linker stores a string that it was given on the command line between zeros.
    let stored = format!("\0{version}\0");
    let at = program.windows(stored.len()).position(|bytes| bytes == stored.as_bytes());
    let at = at.context("the program holds its version")? + 1;
    program[at..at + wanted.len()].copy_from_slice(wanted.as_bytes());
    Ok((wanted, program))
}
