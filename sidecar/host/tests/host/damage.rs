//! Damage in the state folder stays with the file that has it.

use std::{fs, path::PathBuf};

use refit_api::Health;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::node::{Node, PLUGIN, one_file};

const RECORD: &str = "plugins/tool/installed.json";

fn spec() -> Value {
    let mut spec = one_file("/etc/tool", "ours");
    let set = json!([{"key": ["A"], "value": "ours"}]);
    spec["edits"] = json!([{"path": "/etc/env", "format": "env", "set": set}]);
    spec["sysctls"] = json!({"net.a": 1});
    spec
}

async fn install_other(node: &Node, version: &str) {
    let prepared = node.prepare("other", &one_file("/etc/other", version)).await.unwrap();
    node.host.install(prepared, None, CancellationToken::new()).await.unwrap();
}

async fn node_with_two_plugins() -> Node {
    let node = Node::new().await;
    node.write("/etc/tool", "host's");
    node.write("/etc/env", "A=host\n");
    node.write("/proc/sys/net/a", "0\n");
    node.install(&spec()).await.unwrap();
    install_other(&node, "1").await;
    node
}

async fn stopped(node: Node) -> TempDir {
    node.host.shutdown().await;
    node.dir
}

fn in_state(dir: &TempDir, path: &str) -> PathBuf {
    dir.path().join("state").join(path)
}

async fn the_other_is_unaffected(node: &Node) {
    node.write("/etc/other", "");
    assert_eq!(node.host.verify("other".into()).await.unwrap(), ["~ /etc/other"]);
    install_other(node, "2").await;
}

async fn a_reinstall_and_a_removal_work(node: &Node) {
    node.install(&spec()).await.unwrap();
    assert_eq!(node.installed().unwrap().health, Health::Healthy);
    node.remove().await;
    let texts = ["/etc/tool", "/etc/env", "/proc/sys/net/a"].map(|it| node.read(it));
    assert_eq!(texts, ["host's", "A=host\n", "0\n"]);
}

#[tokio::test]
async fn a_damaged_record_is_reported_and_loses_no_original() {
    for (damage, restarts) in [("", true), ("{}", true), ("{\"record\": [", false)] {
        let mut node = node_with_two_plugins().await;
        fs::write(in_state(&node.dir, RECORD), damage).unwrap();
        the_other_is_unaffected(&node).await;
        if restarts {
            node = node.restarted().await;
        }
        node.host.verify(PLUGIN.into()).await.unwrap();
        assert!(node.installed().unwrap().drift.unwrap().message.contains("installed.json"));
        a_reinstall_and_a_removal_work(&node).await;
    }
}

#[tokio::test]
async fn with_every_record_gone_the_plugin_is_missing_and_its_originals_are_set_aside() {
    let dir = stopped(node_with_two_plugins().await).await;
    for file in fs::read_dir(in_state(&dir, "plugins/tool")).unwrap().map(|it| it.unwrap().path()) {
        if file.extension().is_some_and(|it| it == "json") {
            fs::write(file, "damaged").unwrap();
        }
    }
    let node = Node::reopen(dir).await;
    assert_eq!(node.installed(), None);
    the_other_is_unaffected(&node).await;
    node.install(&spec()).await.unwrap();
    let kept = fs::read_dir(in_state(&node.dir, "displaced/etc/tool")).unwrap();
    let kept = kept.map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    assert_eq!(Vec::from_iter(kept), ["host's"]);
}

#[tokio::test]
async fn no_garbage_or_folder_under_any_name_stops_a_sidecar() {
    let top = "format lock gate cache cache.lock scratch outcomes off displaced reserve node.json \
        inventory.json scratch/left outcomes/tool.json plugins/notes.txt plugins/lost+found";
    let own = "installed.json pending.json committed.json sysctls.json drift.json a.revision a";
    let own = own.split(' ').map(|name| format!("plugins/tool/{name}"));
    for name in top.split(' ').map(String::from).chain(own) {
        for is_folder in [false, true] {
            let dir = stopped(node_with_two_plugins().await).await;
            let mut path = in_state(&dir, &name);
            let _absent = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            if is_folder {
                fs::create_dir(&path).unwrap();
                path.push("foreign");
            }
            fs::write(path, b"\xff{").unwrap();
            println!("{name}, as a folder: {is_folder}");
            let node = Node::reopen(dir).await;
            the_other_is_unaffected(&node).await;
            a_reinstall_and_a_removal_work(&node).await;
        }
    }
}
