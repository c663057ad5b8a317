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

fn damage_each(dir: &TempDir, ending: &str) {
    let files = fs::read_dir(in_state(dir, "plugins/tool")).unwrap().map(|it| it.unwrap().path());
    files
        .filter(|it| it.to_str().unwrap().ends_with(ending))
        .for_each(|it| fs::write(it, "damaged").unwrap());
}

#[tokio::test]
async fn with_the_backup_gone_too_the_plugins_files_are_still_told_from_the_hosts() {
    let dir = stopped(node_with_two_plugins().await).await;
    damage_each(&dir, ".json");
    let node = Node::reopen(dir).await;
    the_other_is_unaffected(&node).await;
    node.install(&spec()).await.unwrap();
    node.remove().await;
    assert_eq!(node.read("/etc/tool"), "host's");
    assert!(!node.path("/etc/sysctl.d/90-refit-tool.conf").exists());
}

#[tokio::test]
async fn a_lost_original_stops_no_removal() {
    let node = node_with_two_plugins().await;
    damage_each(&node.dir, ".originals");
    let changes = node.host.remove(PLUGIN.into()).await.unwrap();
    assert!(changes[0].starts_with("~ /etc/tool: its original is damaged"), "{changes:?}");
    assert_eq!([node.read("/etc/tool"), node.read("/etc/env")], ["ours", "A=host\n"]);
}

#[tokio::test]
async fn a_change_whose_journal_is_damaged_is_still_undone() {
    let (node, mut spec) = (Node::new().await, one_file("/etc/tool", "ours"));
    node.write("/etc/tool", "host's");
    let damage = "echo junk >../state/plugins/tool/pending.json; false";
    spec["hooks"] = json!({"validate": {"command": ["sh", "-c", damage]}});
    node.install(&spec).await.unwrap_err();
    assert_eq!(
        (node.names_in("root/etc"), &*node.read("/etc/tool")),
        (vec!["tool".into()], "host's")
    );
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
