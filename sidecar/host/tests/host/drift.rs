//! What is repaired, when, and when Refit stops trying.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use refit_api::{Health, Reason};
use serde_json::{Value, json};

use crate::node::{Node, PLUGIN, assert_failure, one_file};

fn checked_every(interval: &str) -> Value {
    let mut spec = one_file("/etc/tool", "1");
    spec["health"] = json!({"interval": interval});
    spec
}

#[tokio::test]
async fn a_lost_folder_is_back_before_the_plugin_is_healthy() {
    let (node, mut spec) = (Node::new().await, checked_every("1d"));
    spec["edits"] =
        json!([{"path": "/etc/env", "format": "env", "set": [{"key": ["A"], "value": "1"}]}]);
    node.install(&spec).await.unwrap();
    fs::remove_dir_all(node.path("/etc")).unwrap();

    let node = node.restarted().await;
    let plugin = node.until("health", |plugin| plugin.health == Health::Healthy).await;
    assert_eq!((&*node.read("/etc/tool"), &*node.read("/etc/env")), ("1", "A=1\n"));
    assert_eq!(&*plugin.drift.unwrap().message, "repaired: + /etc/tool, ~ /etc/env: A");
}

#[tokio::test]
async fn a_change_of_mode_is_noticed_unasked() {
    let node = Node::new().await;
    node.install(&checked_every("10ms")).await.unwrap();
    fs::set_permissions(node.path("/etc/tool"), fs::Permissions::from_mode(0o666)).unwrap();
    let plugin = node.until("a repair", |plugin| plugin.drift.is_some()).await;
    assert_eq!((plugin.health, plugin.lapse), (Health::Healthy, None));
    assert_eq!(fs::metadata(node.path("/etc/tool")).unwrap().permissions().mode() & 0o777, 0o644);
}

#[tokio::test]
async fn a_record_that_cannot_be_read_for_a_while_does_not_end_the_watch() {
    let node = Node::new().await;
    node.install(&checked_every("10ms")).await.unwrap();
    // A link to itself fails to open, with an error that does not count as damage.
    let unreadable = node.dir.path().join("state/plugins/tool/committed.json");
    symlink("committed.json", &unreadable).unwrap();
    node.host.verify(PLUGIN.into()).await.unwrap_err();

    fs::remove_file(unreadable).unwrap();
    fs::remove_file(node.path("/etc/tool")).unwrap();
    node.until("a repair", |_| node.path("/etc/tool").exists()).await;
}

#[tokio::test]
async fn a_file_that_keeps_being_rewritten_is_left_alone_and_costs_the_health() {
    let node = Node::new().await;
    node.install(&checked_every("1d")).await.unwrap();
    let verify_after = async |text| {
        node.write("/etc/tool", text);
        node.host.verify(PLUGIN.into()).await
    };
    for _ in 0..3 {
        assert_eq!(verify_after("x").await.unwrap(), ["~ /etc/tool"]);
    }
    assert_failure(&verify_after("x").await.unwrap_err(), Reason::Drifted, "~ /etc/tool");
    assert_eq!(
        (&*node.read("/etc/tool"), node.installed().unwrap().health),
        ("x", Health::Unhealthy)
    );

    assert_eq!(verify_after("1").await, Ok(vec![]));
    assert_eq!(node.installed().unwrap().health, Health::Healthy);
}

#[tokio::test]
async fn an_emptied_copy_is_never_installed_and_the_next_install_is_clean() {
    let (node, spec) = (Node::new().await, checked_every("1d"));
    node.install(&spec).await.unwrap();
    let kept = node.names_in("state/plugins/tool").into_iter().find(|it| it.ends_with(".revision"));
    fs::write(node.dir.path().join("state/plugins/tool").join(kept.unwrap()), "").unwrap();

    let failure = node.host.verify(PLUGIN.into()).await.unwrap_err();
    assert_failure(&failure, Reason::WriteFailed, "is damaged; install it again");
    assert_eq!(
        (&*node.read("/etc/tool"), node.installed().unwrap().health),
        ("1", Health::Unhealthy)
    );
    node.install(&spec).await.unwrap();
    assert_eq!(node.host.verify(PLUGIN.into()).await, Ok(vec![]));
    assert_eq!(node.installed().unwrap().health, Health::Healthy);
}

#[tokio::test]
async fn a_restart_of_the_sidecar_forgives_no_repairs() {
    let (mut node, mut spec) = (Node::new().await, checked_every("1d"));
    spec["hooks"] = json!({"afterApply": {"command": ["true"]}});
    node.install(&spec).await.unwrap();
    for found in ["1", "1", "1", "x"] {
        node.write("/etc/tool", "x");
        node = node.restarted().await;
        assert_eq!(node.read("/etc/tool"), found);
    }
    assert_eq!(node.installed().unwrap().health, Health::Unhealthy);
}
