//! A release as `make dist` publishes it, installed by someone who has no checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use refit_api::Phase;
use refit_testbed::archive::tar_gz;
use refit_testbed::cosign::Key;
use refit_testbed::image;
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::kubelet::Cluster;
use refit_testbed::origin::sha256;
use refit_testbed::paths::{product, scratch, tool};
use refit_testbed::process::Cmd;
use refit_testbed::registry::Registry;
use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OTHER_ARCH: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };
const DOWNLOADS: &str = "https://example.com/refit";

#[tokio::test]
async fn a_published_release_verifies_and_installs_with_no_values() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    let (registry, key, dir) = (Registry::of(&cluster).await?, Key::generate()?, scratch("dist")?);
    let (dir, home) = (dir.path(), format!("{}/team", registry.address));
    stand_in_for_the_other_architecture(dir)?;
    let dist = registry.client(Cmd::new(product("refit-dev")?)).env("COSIGN_PASSWORD", "");
    let dist = dist.arg("dist").flag("dir", dir).flag("registry", &home);
    // Cargo finds its packages through the home folder.
    let dist = dist.env("HOME", std::env::home_dir().context("there is no home folder")?);
    dist.flag("downloads", DOWNLOADS).flag("key", key.file()).run()?;

    let [image, chart] = ["refit", "charts/refit"].map(|it| format!("{home}/{it}"));
    let index = registry.client(Cmd::new(tool("crane")?)).arg("manifest");
    let index: Value = serde_json::from_str(&index.arg(format!("{image}:{VERSION}")).run()?)?;
    assert_eq!(each(&index["manifests"], "/platform/architecture"), ["amd64", "arm64"]);
    let verifies = |key: &Key, what: &[&str]| {
        let cosign = registry.client(Cmd::new(tool("cosign")?)).env("PUBLIC_KEY", &key.public);
        cosign.args(what).args(["--key=env://PUBLIC_KEY", "--insecure-ignore-tlog"]).run()
    };
    let [sums, bundle] =
        ["", ".sigstore.json"].map(|it| format!("{}/SHA256SUMS{it}", dir.display()));
    let [tagged_image, tagged_chart] = [&image, &chart].map(|it| format!("{it}:{VERSION}"));
    let stranger = Key::generate()?;
    for what in [
        &["verify", &tagged_image][..],
        &["verify", &tagged_chart],
        &["verify-blob", "--bundle", &bundle, &sums],
    ] {
        verifies(&key, what)?;
        assert!(verifies(&stranger, what).is_err(), "{what:?}");
    }
    let checked = Cmd::new("env").flag("chdir", dir).args(["sha256sum", "--check", &sums]).run()?;
    assert_eq!(checked.lines().count(), 7, "{checked}");
    the_bill_has_what_is_linked(dir)?;

    let kubectl = cluster.kubectl();
    let helm = registry.client(kubectl.cmd(&tool("helm")?)).flag("namespace", NAMESPACE);
    helm.args(["install", "refit", &format!("oci://{chart}"), "--create-namespace"]).run()?;
    cluster.wait_until_installed().await?;
    let pods = json!(kubectl.list::<Pod>()?);
    assert_eq!(each(&pods, "/spec/containers/0/image"), [&*tagged_image; 4]);

    let elsewhere = tempfile::tempdir()?;
    install_as_krew_does(dir, elsewhere.path())?;
    let cli = kubectl.cmd(&elsewhere.path().join("kubectl-refit"));
    let manifest = json!({
        "apiVersion": "refit.dev/v1alpha1",
        "kind": "PluginRelease",
        "metadata": {"name": "motd"},
        "spec": {
            "version": "1",
            "files": [{"path": "/etc/motd", "content": "Managed\n"}],
            "rollout": {"steps": [{"nodes": 1, "bake": "0s"}]},
        },
    });
    let plan = cli.clone().args(["plan", "--filename=-"]).stdin(manifest.to_string()).run()?;
    assert!(plan.contains("1 node in step 2"), "{plan}");
    kubectl.apply(manifest.to_string())?;
    let status = cluster.release("motd").reaches(Phase::Healthy).await?;
    assert_eq!(status.nodes.updated, 2);
    let shown = cli.args(["status", "motd"]).run()?;
    assert!(shown.starts_with("motd 1  Healthy"), "{shown}");
    Ok(())
}

fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|it| it.pointer(pointer)?.as_str()).collect()
}

/// Writes archives with no program in them, so that a node that pulled the wrong image would fail.
fn stand_in_for_the_other_architecture(dir: &Path) -> Result<()> {
    let files = [("empty", 0o644, &b""[..])];
    let image = image::for_architecture(OTHER_ARCH, image::NAME, &files, &json!({}))?;
    fs::write(dir.join(format!("refit-{VERSION}-linux-{OTHER_ARCH}.tar")), image)?;
    let cli = format!("kubectl-refit-{VERSION}-linux-{OTHER_ARCH}.tar.gz");
    Ok(fs::write(dir.join(cli), tar_gz(&files)?)?)
}

fn the_bill_has_what_is_linked(dir: &Path) -> Result<()> {
    let bill = fs::read(dir.join(format!("refit-{VERSION}.cdx.json")))?;
    let bill: Value = serde_json::from_slice(&bill)?;
    let names = each(&bill["components"], "/name");
    assert!(["kube", "aws-lc-sys", "refit-host"].iter().all(|it| names.contains(it)), "{names:?}");
    assert!(!names.contains(&"proptest"), "it lists what only tests use");
    Ok(())
}

fn install_as_krew_does(dir: &Path, into: &Path) -> Result<()> {
    let manifest: Value = serde_saphyr::from_slice(&fs::read(dir.join("refit.yaml"))?)?;
    let mut platforms = manifest["spec"]["platforms"].as_array().into_iter().flatten();
    let ours = platforms.find(|it| it["selector"]["matchLabels"]["arch"] == image::ARCH);
    let ours = ours.context("the manifest lacks this platform")?;
    let name = ours["uri"].as_str().and_then(|uri| uri.strip_prefix(DOWNLOADS)?.strip_prefix('/'));
    let archive = dir.join(name.context("its URI is elsewhere")?);
    assert_eq!(ours["sha256"], sha256(&fs::read(&archive)?).trim_start_matches("sha256:"));
    Cmd::new("tar").arg("--extract").flag("file", archive).flag("directory", into).run().map(drop)
}
