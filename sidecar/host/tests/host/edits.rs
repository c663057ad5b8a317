//! An edit changes what it was asked to, and nothing else.

use std::fs;

use refit_api::{Health, PluginReleaseSpec, Reason};
use serde_json::{Value, json};

use crate::node::{Node, PLUGIN, assert_failure};

const PATH: &str = "/etc/theirs/file";

fn editing(format: &str, set: Value) -> Value {
    let edit = json!({"path": PATH, "format": format, "set": [set]});
    json!({"version": "1", "edits": [edit], "health": {"interval": "1d"}})
}

async fn each_holds(cases: &[(&str, &str, Value, &str)]) {
    let node = Node::new().await;
    for (format, before, set, after) in cases {
        node.write(PATH, before);
        node.install(&editing(format, set.clone())).await.unwrap();
        assert_eq!(node.read(PATH), *after);
        assert_eq!(node.host.verify(PLUGIN.into()).await, Ok(vec![]), "{set}");
        node.remove().await;
        assert_eq!(node.read(PATH), *before);
    }
}

#[tokio::test]
async fn a_number_keeps_the_type_that_the_file_has_and_a_string_is_one() {
    let set = |value| json!({"key": ["a"], "value": value});
    each_holds(&[
        ("toml", "a = 1.0\n", set(json!(1)), "a = 1.0\n"),
        ("toml", "a = 0.5\n", set(json!(2)), "a = 2.0\n"),
        ("toml", "a = 1\n", set(json!(2.0)), "a = 2\n"),
        ("toml", "a = {b = [0.5]}\n", set(json!({"b": [1, 2]})), "a = {b = [1.0, 2.0]}\n"),
        ("yaml", "a: 0.5\n", set(json!(2)), "a: 2.0\n"),
        ("yaml", "a: on # a boolean\n", set(json!("on")), "a: \"on\" # a boolean\n"),
        ("json", "{\"a\": 0.5}", set(json!(2)), "{\"a\": 2.0}"),
    ])
    .await;
}

#[tokio::test]
async fn a_literal_is_written_as_it_is_spelled() {
    let set = |literal| json!({"key": ["a"], "literal": literal});
    each_holds(&[
        ("toml", "", set("1.0"), "a = 1.0\n"),
        ("toml", "a = 1.0\n", set("1"), "a = 1\n"),
        ("toml", "a = 1 # why\n", set("0o755"), "a = 0o755 # why\n"),
        ("yaml", "b: 1\n", set("0755"), "b: 1\na: 0755\n"),
        ("yaml", "{a: 1}\n", set("'on'"), "{a: 'on'}\n"),
        ("json", "{\"a\": 1}", set("1e3"), "{\"a\": 1e3}"),
        ("env", "a=1\n", set("\"$b:c\""), "a=\"$b:c\"\n"),
    ])
    .await;
    let node = Node::new().await;
    for (format, literal) in [("toml", "bare"), ("json", "1, \"b\": 2"), ("env", "a b")] {
        node.refuses(&editing(format, set(literal)), Reason::EditFailed, "a: the literal").await;
    }
}

#[tokio::test]
async fn add_owns_one_entry_of_a_list() {
    let add = json!({"key": ["a"], "add": "/mine"});
    each_holds(&[
        ("toml", "a = [\"/theirs\"]\n", add.clone(), "a = [\"/theirs\", \"/mine\"]\n"),
        ("toml", "b = 1\n", add.clone(), "b = 1\na = [\"/mine\"]\n"),
        ("yaml", "a:\n- /mine\n- /mine\n", add.clone(), "a:\n- /mine\n- /mine\n"),
    ])
    .await;
    let node = Node::new().await;
    node.install(&editing("toml", add.clone())).await.unwrap();
    let other = editing("toml", json!({"key": ["a"], "add": "/other"}));
    node.prepare("other", &other).await.unwrap();
    let twin = node.prepare("twin", &editing("toml", add)).await.unwrap_err();
    assert_failure(&twin, Reason::Conflict, "a[/mine] in /etc/theirs/file belongs to");

    node.write(PATH, "a = [\"/new\", \"/mine\", \"/newer\"]\n");
    node.remove().await;
    assert_eq!(node.read(PATH), "a = [\"/new\", \"/newer\"]\n");
}

#[tokio::test]
async fn match_finds_a_number_and_is_refused_for_a_list_of_plain_values() {
    let empty = editing("toml", json!({"key": ["a"], "match": {}, "value": "/mine"}));
    let resolved = PluginReleaseSpec::parse(&empty).and_then(|it| it.resolve(&Default::default()));
    assert!(resolved.unwrap_err().to_string().contains("use add"));

    let port = json!({"key": ["a"], "match": {"port": "80"}, "value": {"port": 80, "b": 1}});
    each_holds(&[("yaml", "a:\n- port: 80\n", port, "a:\n- port: 80\n  b: 1\n")]).await;

    let node = Node::new().await;
    node.write(PATH, "a = [\"/theirs\"]\n");
    let table = json!({"key": ["a"], "match": {"b": "c"}, "value": {"b": "c"}});
    node.refuses(&editing("toml", table), Reason::EditFailed, "line 1: a is a list of plain").await;
}

#[tokio::test]
async fn a_variable_that_shares_its_line_is_refused() {
    let (node, spec) = (Node::new().await, editing("env", json!({"key": ["A"], "value": 2})));
    for line in [
        "A=1 B=1",
        "export A='1' B",
        "A=1; B=1",
        "A=1 && . /more",
        "A=1 B=1\nA=1",
        "A=1 /bin/true",
        "A=1 >/dev/null",
        "B=1; A=3\nA=1",
    ] {
        node.write(PATH, &format!("# Theirs.\n{line}\n"));
        node.refuses(&spec, Reason::EditFailed, "line 2: a shell would read more").await;
    }
    let set = json!({"key": ["A"], "value": 2});
    each_holds(&[("env", "A=--b=1 --c=1\nB=1 C=1\n", set, "A=2\nB=1 C=1\n")]).await;
}

#[tokio::test]
async fn a_file_that_its_owner_has_deleted_is_not_made_again() {
    let entry = json!({"key": ["plugins"], "match": {"type": "mesh"}, "value": {"type": "mesh"}});
    let (node, mut spec) = (Node::new().await, editing("json", entry));
    spec["edits"][0]["mustExist"] = json!(true);
    node.refuses(&spec, Reason::EditFailed, "/etc/theirs/file does not exist").await;

    spec["edits"][0]["mustExist"] = json!(false);
    node.write(PATH, "{\"plugins\": []}");
    node.install(&spec).await.unwrap();
    fs::remove_dir_all(node.path("/etc/theirs")).unwrap();
    let failure = node.host.verify(PLUGIN.into()).await.unwrap_err();
    assert_failure(&failure, Reason::EditFailed, "its owner has deleted it");
    node.install(&spec).await.unwrap_err();
    assert_eq!(node.names_in("root/etc"), [""; 0]);
    assert_eq!(node.installed().unwrap().health, Health::Unhealthy);

    node.write(PATH, "{\"plugins\": []}");
    node.host.verify(PLUGIN.into()).await.unwrap();
    assert!(node.read(PATH).contains("mesh"));
    assert_eq!(node.installed().unwrap().health, Health::Healthy);
}

#[tokio::test]
async fn a_pattern_edits_the_first_match_and_follows_it() {
    let node = Node::new().await;
    let edit =
        json!({"path": "/net/*.conflist", "format": "json", "set": [{"key": ["a"], "value": 1}]});
    let spec = json!({"version": "1", "edits": [edit], "health": {"interval": "20ms"}});
    node.refuses(&spec, Reason::EditFailed, "no file matches /net/*.conflist").await;
    for name in ["20-b.conflist", "30-c.conflist", "10-a.conflist.bak", ".0.conflist"] {
        node.write(&format!("/net/{name}"), "{\"a\": 0}");
    }
    let edited = || {
        Vec::from_iter(
            node.names_in("root/net")
                .into_iter()
                .filter(|it| node.read(&format!("/net/{it}")).contains('1')),
        )
    };
    node.install(&spec).await.unwrap();
    assert_eq!(edited(), ["20-b.conflist"]);

    node.write("/net/05-new.conflist", "{}");
    node.until("the edit has moved", |it| it.drift.is_some() && it.health == Health::Healthy).await;
    assert_eq!(edited(), ["05-new.conflist"]);
    node.remove().await;
    assert_eq!(edited(), [""; 0]);
}
