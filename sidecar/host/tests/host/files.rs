//! Where files may go, what comes back, and what the state folder keeps.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown, symlink},
};

use refit_api::{Capability, Health, NodeClass, Reason};
use refit_host::{Config, OpenError};
use tokio_util::sync::CancellationToken;

use crate::node::{Node, PLUGIN, assert_failure, config, one_file, open, revision};

fn version(version: &str) -> serde_json::Value {
    one_file("/etc/tool/version", version)
}

#[tokio::test]
async fn an_original_returns_with_its_owner_even_after_a_restart() {
    let node = Node::new().await;
    node.write("/etc/motd", "the host's");
    if rustix::process::geteuid().is_root() {
        chown(node.path("/etc/motd"), Some(1234), Some(5678)).unwrap();
    }
    let before = fs::metadata(node.path("/etc/motd")).unwrap();
    for version in ["1", "2", "3"] {
        node.install(&one_file("/etc/motd", version)).await.unwrap();
    }
    let node = node.restarted().await;
    assert_eq!(
        (&*node.read("/etc/motd"), node.installed().unwrap().health),
        ("3", Health::Healthy)
    );

    node.remove().await;
    let after = fs::metadata(node.path("/etc/motd")).unwrap();
    assert_eq!(
        (after.uid(), after.gid(), after.mode()),
        (before.uid(), before.gid(), before.mode())
    );
    assert_eq!((&*node.read("/etc/motd"), node.installed()), ("the host's", None));
    assert!(node.names_in("state/plugins").is_empty());
}

#[tokio::test]
async fn a_folder_that_others_have_written_in_stays() {
    let node = Node::new().await;
    node.install(&one_file("/opt/cni/bin/bridge", "1")).await.unwrap();
    node.write("/opt/cni/theirs", "");
    node.remove().await;
    assert_eq!(node.names_in("root/opt/cni"), ["theirs"]);
}

#[tokio::test]
async fn links_on_the_host_resolve_inside_the_root() {
    let node = Node::new().await;
    let outside = node.dir.path().join("outside");
    fs::create_dir(&outside).unwrap();
    symlink(&outside, node.path("/absolute")).unwrap();
    symlink("../outside", node.path("/relative")).unwrap();
    for (link, lands_in) in [("/absolute", outside.to_str().unwrap()), ("/relative", "/outside")] {
        node.install(&one_file(&format!("{link}/file"), "1")).await.unwrap();
        assert_eq!(node.read(&format!("{lands_in}/file")), "1");
        assert!(node.names_in("outside").is_empty());
    }
}

#[tokio::test]
async fn a_path_has_one_owner_under_every_spelling_and_also_after_the_claim() {
    let node = Node::new().await;
    fs::create_dir_all(node.path("/usr/bin")).unwrap();
    symlink("usr/bin", node.path("/bin")).unwrap();
    let rival = one_file("/bin/tool", "rival");
    let prepared = node.prepare("rival", &rival).await.unwrap();
    node.install(&one_file("/usr/bin/tool", "1")).await.unwrap();

    let late = node.host.install(prepared, None, CancellationToken::new()).await.unwrap_err();
    for failure in [late, node.prepare("rival", &rival).await.unwrap_err()] {
        assert_failure(&failure, Reason::Conflict, "/usr/bin/tool belongs to the plugin tool");
    }
    assert_eq!(node.read("/usr/bin/tool"), "1");
    node.refuses(&one_file("/bin", "1"), Reason::Unsupported, "/bin is a folder").await;
}

#[tokio::test]
async fn nothing_is_installed_in_the_state_folder() {
    let inside =
        |dir: &std::path::Path| Config { state_dir: dir.join("root/state"), ..config(dir) };
    let node = Node::configured(inside).await;
    symlink("/state/plugins", node.path("/alias")).unwrap();
    for path in ["/state/format", "/alias/new/file"] {
        let failure = node.prepare(PLUGIN, &one_file(path, "1")).await.unwrap_err();
        assert_failure(&failure, Reason::Unsupported, "/state is Refit's state folder");
    }
}

#[tokio::test]
async fn installing_the_same_revision_repairs_only_what_differs() {
    let node = Node::new().await;
    let inode = || fs::metadata(node.path("/etc/tool/version")).unwrap().ino();
    node.install(&version("1")).await.unwrap();
    let (first, plugins) = (inode(), node.host.plugins());
    node.install(&version("1")).await.unwrap();
    assert_eq!(inode(), first);

    node.write("/etc/tool/version", "x");
    node.install(&version("1")).await.unwrap();
    assert_eq!(node.read("/etc/tool/version"), "1");
    assert!(!plugins.has_changed().unwrap());
}

#[tokio::test]
async fn the_host_keeps_the_current_previous_and_stable_revisions() {
    let (node, specs) = (Node::new().await, ["1", "2", "3", "4"].map(version));
    for spec in &specs {
        node.install_keeping(spec, Some(&specs[0])).await.unwrap();
    }
    for (spec, is_kept) in specs.iter().zip([true, false, true, true]) {
        assert_eq!(node.host.kept(&revision(spec)).await.is_some(), is_kept, "{spec}");
    }
}

#[tokio::test]
async fn a_revert_prefers_the_stable_revision_then_the_previous_then_removal() {
    let node = Node::new().await;
    for (stable, reverts_to) in [(Some(version("1")), "1"), (None, "2")] {
        for spec in ["1", "2", "3"].map(version) {
            node.install_keeping(&spec, stable.as_ref()).await.unwrap();
        }
        node.host.revert(PLUGIN.into()).await.unwrap();
        assert_eq!(node.read("/etc/tool/version"), reverts_to);
        assert_eq!(node.installed().unwrap().revision.version, reverts_to);
    }
    node.host.revert(PLUGIN.into()).await.unwrap();
    assert_eq!((node.installed(), node.names_in("root")), (None, vec![]));
}

#[tokio::test]
async fn a_state_folder_has_one_user_and_a_known_format() {
    let node = Node::new().await;
    assert!(matches!(open(config(node.dir.path())).await, Err(OpenError::Locked(_))));

    let newer = tempfile::tempdir().unwrap();
    fs::create_dir(newer.path().join("state")).unwrap();
    fs::write(newer.path().join("state/format"), "2\n").unwrap();
    let error = open(config(newer.path())).await.err().unwrap().to_string();
    assert!(error.contains("has format 2, and this sidecar reads format 1"), "{error}");
}

#[tokio::test]
async fn a_confined_node_is_restricted_even_as_root() {
    let node = Node::new().await;
    let probe = node.host.probe();
    assert_eq!(probe.class, NodeClass::Restricted);
    assert!(probe.capabilities.contains(&Capability::Exec));
    assert!(!probe.capabilities.contains(&Capability::Root));
    assert_eq!(probe.system.arch, std::env::consts::ARCH.parse().unwrap());
}
