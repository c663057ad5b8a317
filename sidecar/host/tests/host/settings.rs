//! Edits, sysctls, variants, owners, links, Secrets and guardrails.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use refit_api::{Disruption, Reason, SourceData, Sources};
use refit_host::{Changes, Config, Failure, Progress, Request};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::node::{Node, PLUGIN, assert_failure, config, one_file, request};

fn editing(path: &str, key: &str) -> Value {
    let set = json!([{"key": [key], "value": "ours"}]);
    json!({"version": "1", "edits": [{"path": path, "format": "env", "set": set}]})
}

async fn install(node: &Node, request: Request) -> Result<Changes, Failure> {
    let prepared = node.host.prepare(request, Progress::default()).await?;
    node.host.install(prepared, None, CancellationToken::new()).await
}

fn plain(plugin: &str, spec: &Value) -> Request {
    request(plugin, spec, &Sources::default())
}

#[tokio::test]
async fn releases_share_a_file_but_never_a_key() {
    let node = Node::new().await;
    node.write("/etc/real", "A=theirs\n");
    symlink("real", node.path("/etc/link")).unwrap();
    let changes = install(&node, plain(PLUGIN, &editing("/etc/link", "A"))).await.unwrap();
    assert_eq!(changes, ["+ /etc/real: A"]);
    install(&node, plain("other", &editing("/etc/real", "B"))).await.unwrap();

    for spec in [editing("/etc/real", "A"), one_file("/etc/real", "1")] {
        let failure = node.prepare("third", &spec).await.unwrap_err();
        assert_failure(&failure, Reason::Conflict, "apply one of that name and delete it");
    }
    assert_eq!(node.host.remove(PLUGIN.into()).await.unwrap(), ["- /etc/real: A"]);
    assert_eq!(node.read("/etc/link"), "A=theirs\nB=ours\n");
}

#[tokio::test]
async fn a_file_that_cannot_be_parsed_and_a_missing_sysctl_are_refused_before_the_claim() {
    let (node, mut spec) = (Node::new().await, editing("/etc/a.json", "a"));
    spec["edits"][0]["format"] = json!("json");
    node.write("/etc/a.json", "{");
    node.refuses(&spec, Reason::EditFailed, "/etc/a.json: ").await;
    let spec = json!({"version": "1", "sysctls": {"net.none": 1}});
    node.refuses(&spec, Reason::Unsupported, "the kernel has no sysctl net.none").await;
}

#[tokio::test]
async fn a_sysctl_that_a_hook_brings_is_set_after_it_and_at_boot() {
    let node = Node::new().await;
    node.write("/proc/sys/net/old", "1\t2\n");
    let spec = json!({
        "version": "1",
        "sysctls": {"net.new": 1, "net.old": "3  4"},
        "hooks": {"afterApply": {"command": ["touch", "proc/sys/net/new"]}},
    });
    node.install(&spec).await.unwrap();
    assert_eq!(node.read("/proc/sys/net/new"), "1\n");
    assert_eq!(node.read("/etc/sysctl.d/90-refit-tool.conf"), "net.new = 1\nnet.old = 3 4\n");
    node.remove().await;
    assert_eq!((&*node.read("/proc/sys/net/old"), node.names_in("root").len()), ("1 2\n", 1));
}

#[tokio::test]
async fn a_failed_switch_of_variant_leaves_the_old_one_repairable() {
    let (node, mut spec) = (Node::new().await, one_file("/etc/tool", "base"));
    let variant = |text, check| {
        let (files, checks) = (
            json!([{"path": "/etc/tool", "content": text}]),
            json!([{"exec": {"command": [check]}}]),
        );
        json!({"when": {"os": [text]}, "files": files, "health": {"checks": checks, "stableFor": "0s", "timeout": "1s"}})
    };
    spec["variants"] = json!([variant("good", "true"), variant("bad", "false")]);
    spec["variants"][0]["health"]["timeout"] = json!("1m");
    let choose =
        |variant| install(&node, Request { variant: Some(variant), ..plain(PLUGIN, &spec) });
    choose(0).await.unwrap();
    assert_eq!(choose(1).await.unwrap_err().reason, Reason::Unhealthy);
    assert_eq!(choose(2).await.unwrap_err().reason, Reason::Unsupported);

    node.write("/etc/tool", "");
    node.host.verify(PLUGIN.into()).await.unwrap();
    assert_eq!((&*node.read("/etc/tool"), node.installed().unwrap().variant), ("good", Some(0)));
}

#[tokio::test]
async fn a_secret_is_for_its_owner_alone_on_the_host_and_in_the_state_folder() {
    let node = Node::new().await;
    let secret = SourceData { uid: "u".into(), values: [("k".into(), b"hush".into())].into() };
    let sources = Sources { secrets: [("s".into(), secret)].into(), ..Sources::default() };
    let spec = json!({"version": "1", "files": [
        {"path": "/key", "from": {"secret": "s", "key": "k"}, "owner": "1234:5678"},
        {"path": "/link", "link": "key"},
    ]});
    assert_eq!(
        install(&node, request(PLUGIN, &spec, &sources)).await.unwrap(),
        ["+ /key", "+ /link"]
    );
    assert_eq!(node.read("/link"), "hush");

    let kept = fs::read_dir(node.dir.path().join("state/plugins/tool")).unwrap();
    for path in kept.map(|entry| entry.unwrap().path()).chain([node.path("/key")]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600, "{path:?}");
    }
    let me = rustix::process::geteuid();
    let owner = if me.is_root() { 1234 } else { me.as_raw() };
    assert_eq!(fs::metadata(node.path("/key")).unwrap().uid(), owner);
    assert_eq!(node.host.verify(PLUGIN.into()).await, Ok(vec![]));
}

#[tokio::test]
async fn guardrails_hold_where_a_link_leads() {
    let guardrails = r#"{"allowedPaths": ["/opt"]}"#.parse().unwrap();
    let node = Node::configured(|dir| Config { guardrails, ..config(dir) }).await;
    node.install(&one_file("/opt/tool", "1")).await.unwrap();
    symlink("/etc", node.path("/opt/out")).unwrap();
    for spec in [one_file("/etc/a", "1"), one_file("/opt/out/a", "1"), editing("/opt/out/a", "A")] {
        node.refuses(&spec, Reason::Forbidden, "it writes /etc/a").await;
    }
}

#[tokio::test]
async fn only_a_real_change_needs_a_drain_and_only_systemd_can_restart() {
    let (node, mut spec) = (Node::new().await, one_file("/etc/tool", "1"));
    spec["disruption"] = json!("Drain");
    assert_eq!(node.prepare(PLUGIN, &spec).await.unwrap().disruption(), Disruption::Drain);
    node.install(&spec).await.unwrap();
    spec["version"] = json!("2");
    assert_eq!(node.prepare(PLUGIN, &spec).await.unwrap().disruption(), Disruption::None);

    spec["restart"] = json!(["containerd.service"]);
    node.refuses(&spec, Reason::Unsupported, "need the host's systemd").await;
}

#[tokio::test]
async fn an_allowed_path_is_followed_through_the_hosts_links_and_no_plugins() {
    let guardrails = r#"{"allowedPaths": ["/lib/udev", "/mine"]}"#.parse().unwrap();
    let node = Node::configured(|dir| Config { guardrails, ..config(dir) }).await;
    symlink("usr/lib", node.path("/lib")).unwrap();
    let link = json!({"version": "1", "files": [{"path": "/mine", "link": "/etc"}]});
    install(&node, plain("other", &link)).await.unwrap();
    node.install(&one_file("/lib/udev/rule", "1")).await.unwrap();
    node.refuses(&one_file("/mine/a", "1"), Reason::Forbidden, "it writes /etc/a").await;
}

#[tokio::test]
async fn a_sysctl_that_refuses_its_old_value_stops_no_undo() {
    let (node, mut spec) = (Node::new().await, one_file("/tool", "1"));
    node.write("/proc/sys/net/a", "0");
    spec["sysctls"] = json!({"net.a": 1});
    let jam = "rm proc/sys/net/a; mkdir proc/sys/net/a; false";
    spec["hooks"] = json!({"validate": {"command": ["sh", "-c", jam]}});
    let words = "undone, but the kernel refuses the old value of net.a: hook validate";
    assert_failure(&node.install(&spec).await.unwrap_err(), Reason::HookFailed, words);
    assert_eq!(node.names_in("root"), ["proc"]);
}

#[tokio::test]
async fn a_secret_that_a_command_prints_is_hidden_also_after_a_restart() {
    let node = Node::new().await;
    let secret =
        SourceData { uid: "u".into(), values: [("k".into(), b"a\nkey=hush\n".into())].into() };
    let sources = Sources { secrets: [("s".into(), secret)].into(), ..Sources::default() };
    let telling = |hook: &str| {
        let files = json!([{"path": "/key", "from": {"secret": "s", "key": "k"}}]);
        let hooks = json!({hook: {"command": ["sh", "-c", "cat key; false"]}});
        request(PLUGIN, &json!({"version": "1", "files": files, "hooks": hooks}), &sources)
    };
    let failure = install(&node, telling("validate")).await.unwrap_err();
    assert!(failure.message.ends_with("ends: [secret]\na\n[secret]"), "{failure}");

    install(&node, telling("beforeRemove")).await.unwrap();
    let node = node.restarted().await;
    let failure = node.host.remove(PLUGIN.into()).await.unwrap_err();
    assert!(failure.message.ends_with("ends: [secret]\na\n[secret]"), "{failure}");
}

#[tokio::test]
async fn someones_syntax_error_blocks_neither_other_repairs_nor_the_removal() {
    let (node, mut spec) = (Node::new().await, editing("/a.json", "a"));
    spec["edits"][0]["format"] = json!("json");
    spec["files"] = json!([{"path": "/tool", "content": "1"}]);
    node.install(&spec).await.unwrap();
    node.write("/a.json", "{");
    node.write("/tool", "x");
    let failure = node.host.verify(PLUGIN.into()).await.unwrap_err();
    assert_failure(&failure, Reason::EditFailed, "/a.json: ");
    assert_eq!(node.read("/tool"), "1");

    let changes = node.host.remove(PLUGIN.into()).await.unwrap();
    assert_eq!(changes, ["~ /a.json: it cannot be edited, so its keys are left", "- /tool"]);
    assert_eq!(node.names_in("root"), ["a.json"]);
}

#[tokio::test]
async fn a_sysctl_that_cannot_be_set_is_the_revisions_fault() {
    let hooks = json!({"afterApply": {"command": ["true"]}});
    let spec = json!({"version": "1", "sysctls": {"net.none": 1}, "hooks": hooks});
    let failure = Node::new().await.install(&spec).await.unwrap_err();
    assert_eq!(failure.reason.fault(), refit_api::Fault::Revision, "{failure}");
}
