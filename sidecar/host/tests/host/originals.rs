//! What the host had before a plugin, whatever happens to it meanwhile.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
    time::UNIX_EPOCH,
};

use refit_api::{SourceData, Sources};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Value, json};

use crate::node::{Node, PLUGIN, one_file};

const PATH: &str = "/etc/tool";
const ACL: &str = "system.posix_acl_access";

fn replacing(text: &str) -> Value {
    json!({"version": "1", "files": [{"path": PATH, "content": text}], "health": {"interval": "1d"}})
}

fn editing() -> Value {
    let set = json!([{"key": ["OURS"], "value": 2}]);
    json!({"version": "2", "edits": [{"path": PATH, "format": "env", "set": set}]})
}

/// The texts in the state folder's `displaced/`.
fn kept(node: &Node) -> Vec<String> {
    let entries = fs::read_dir(node.dir.path().join(format!("state/displaced{PATH}")));
    let texts = entries.into_iter().flatten().map(|it| fs::read_to_string(it.unwrap().path()));
    texts.map(Result::unwrap).collect()
}

fn in_place(node: &Node, text: &str) {
    node.write(PATH, text);
}

/// As `sed -i` and most editors save.
fn by_rename(node: &Node, text: &str) {
    node.write("/etc/new", text);
    fs::rename(node.path("/etc/new"), node.path(PATH)).unwrap();
}

/// As dpkg and rpm do, with the time that the file has in its package.
fn unpacked(node: &Node, text: &str) {
    by_rename(node, text);
    fs::File::open(node.path(PATH)).unwrap().set_modified(UNIX_EPOCH).unwrap();
}

#[tokio::test]
async fn of_two_candidates_the_one_that_is_shown_to_be_the_hosts_returns_and_the_other_is_kept() {
    let (original, ours) = ("shared\nhost's\nport=0\n", "shared\nours\nport=1\n");
    type Writer = fn(&Node, &str);
    let cases: [(Writer, &str, bool); 10] = [
        (in_place, "shared\nours\nport=1\nappended\n", false),
        (in_place, "shared\nou", false),
        (in_place, "garbage", false),
        (by_rename, "shared\nours\nport=2\n", false),
        (by_rename, "garbage", false),
        (unpacked, "shared\nours\nport=2\n", false),
        (unpacked, "a package's newer text\n", true),
        (by_rename, "shared\nhost's\nport=0\nand more\n", true),
        (by_rename, "shared\nport=0\n", false),
        (in_place, "\x7fELF another program", true),
    ];
    for (write, text, is_newer) in cases {
        for is_repaired in [true, false] {
            let node = Node::new().await;
            node.write(PATH, original);
            node.install(&replacing(ours)).await.unwrap();
            write(&node, text);
            if is_repaired {
                node.host.verify(PLUGIN.into()).await.unwrap();
                assert_eq!(node.read(PATH), ours);
            }
            node.remove().await;
            let (left, other) = if is_newer { (text, original) } else { (original, text) };
            assert_eq!((&*node.read(PATH), kept(&node)), (left, vec![other.into()]), "{text:?}");
        }
    }
}

#[tokio::test]
async fn a_file_that_a_package_has_since_brought_outlives_the_plugin() {
    let node = Node::new().await;
    node.install(&replacing("ours")).await.unwrap();
    unpacked(&node, "the package's");
    node.remove().await;
    assert_eq!(node.read(PATH), "the package's");
}

#[tokio::test]
async fn no_version_of_the_plugins_own_file_stays_behind() {
    type Tamper = fn(&Node);
    let tamperings: [Tamper; 3] = [
        |node| unpacked(node, "first"),
        |node| by_rename(node, "\x7fELF that has updated itself"),
        |node| {
            fs::rename(node.path(PATH), node.path("/moved")).unwrap();
            symlink("../moved", node.path(PATH)).unwrap();
        },
    ];
    for tamper in tamperings {
        let node = Node::new().await;
        for text in ["first", "second"] {
            node.install(&replacing(text)).await.unwrap();
        }
        tamper(&node);
        node.host.verify(PLUGIN.into()).await.unwrap();
        assert!(node.installed().unwrap().drift.unwrap().message.contains("displaced"));
        node.remove().await;
        assert!(node.path(PATH).symlink_metadata().is_err());
    }
}

#[tokio::test]
async fn a_secret_gets_no_acl_and_leaves_no_copy_but_yields_to_a_package() {
    let secret = SourceData { uid: "u".into(), values: [("k".into(), b"hush\n".into())].into() };
    let sources = Sources { secrets: [("s".into(), secret)].into(), ..Sources::default() };
    let file = json!({"path": PATH, "from": {"secret": "s", "key": "k"}, "mode": "0640"});
    for (written, left) in [("hush\nmore\n", "host's"), ("a package's", "a package's")] {
        let node = Node::new().await;
        node.write(PATH, "host's");
        setxattr(node.path(PATH), ACL, &acl(), XattrFlags::empty()).unwrap();
        let spec = json!({"version": "1", "files": [file]});
        let prepared = node.prepare_from(PLUGIN, &spec, &sources).await.unwrap();
        node.host.install(prepared, None, Default::default()).await.unwrap();
        assert_eq!(attribute(&node.path(PATH), ACL), None);
        unpacked(&node, written);
        node.remove().await;
        assert!(node.read(PATH) == left && !kept(&node).concat().contains("hush"));
    }
}

#[tokio::test]
async fn only_the_latest_changed_copies_are_kept() {
    let node = Node::new().await;
    for round in 0..6 {
        node.install(&replacing("ours")).await.unwrap();
        in_place(&node, &format!("ours, and {round}"));
    }
    node.remove().await;
    assert!(kept(&node).len() == 3 && kept(&node).contains(&"ours, and 5".into()));
}

/// `u::rw,u:1234:rw,g::-,m::rw,o::-`, as the kernel stores it.
fn acl() -> Vec<u8> {
    let none = u32::MAX;
    let entries = [(1, 6, none), (2, 6, 1234), (4, 0, none), (0x10, 6, none), (0x20, 0, none)];
    let words = entries.into_iter().flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
    [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect()
}

fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    getxattr(path, name, &mut value).ok().map(|len| value[..len].into())
}

#[tokio::test]
async fn attributes_survive_each_change_and_return_with_the_original() {
    let node = Node::new().await;
    let path = node.path(PATH);
    node.write(PATH, "HOSTS=1\n");
    let mut attributes = vec![(ACL, acl()), ("user.note", b"kept".into())];
    if rustix::process::geteuid().is_root() {
        let net_raw = [0x0200_0001, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
        attributes.push(("security.capability", net_raw));
    }
    for (name, value) in &attributes {
        setxattr(&path, *name, value, XattrFlags::empty()).unwrap();
    }
    let has_them = |when: &str| {
        for (name, value) in &attributes {
            assert_eq!(attribute(&path, name).as_ref(), Some(value), "{name} after {when}");
        }
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o660, "after {when}");
    };
    let mut replacement = replacing("ours");
    replacement["files"][0]["mode"] = json!("0660");
    for spec in [editing(), replacement] {
        node.install(&spec).await.unwrap();
        has_them("an install");
        if spec["files"].is_array() {
            by_rename(&node, "ours");
        }
        node.remove().await;
        has_them("a removal");
    }
}

#[tokio::test]
async fn an_edit_gives_nobody_the_access_that_its_folder_gives_to_new_files() {
    let node = Node::new().await;
    node.write(PATH, "HOSTS=1\n");
    setxattr(node.path("/etc"), "system.posix_acl_default", &acl(), XattrFlags::empty()).unwrap();
    node.install(&editing()).await.unwrap();
    assert_eq!(attribute(&node.path(PATH), ACL), None);
}

#[tokio::test]
async fn a_path_moves_from_files_to_edits_and_back() {
    for original in [Some("HOSTS=1\n"), None] {
        let whole = (replacing("OURS=1\n"), "OURS=1\n".to_owned());
        let edited = (editing(), format!("{}OURS=2\n", original.unwrap_or_default()));
        for order in [[&whole, &edited, &whole], [&edited, &whole, &edited]] {
            let node = Node::new().await;
            original.inspect(|text| node.write(PATH, text));
            for (spec, text) in order {
                node.install(spec).await.unwrap();
                assert_eq!(node.read(PATH), *text);
                assert_eq!(node.host.verify(PLUGIN.into()).await, Ok(vec![]));
            }
            node.remove().await;
            assert_eq!(fs::read_to_string(node.path(PATH)).ok().as_deref(), original);
            assert_eq!(node.names_in("root").len(), usize::from(original.is_some()));
        }
    }
}

#[tokio::test]
async fn a_folder_that_the_host_has_moved_is_watched_and_cleared_where_it_is_now() {
    let (node, mut spec) = (Node::new().await, one_file("/lib/tool", "ours"));
    spec["files"].as_array_mut().unwrap().push(json!({"path": "/lib/made/new", "content": ""}));
    spec["edits"] = editing()["edits"].clone();
    spec["edits"][0]["path"] = json!("/lib/env");
    spec["health"] = json!({"interval": "10ms"});
    node.write("/lib/tool", "host's");
    node.write("/lib/env", "HOSTS=1\n");
    fs::create_dir(node.path("/usr")).unwrap();
    node.install(&spec).await.unwrap();
    node.host.shutdown().await;
    fs::rename(node.path("/lib"), node.path("/usr/lib")).unwrap();
    symlink("usr/lib", node.path("/lib")).unwrap();

    let node = node.restarted().await;
    assert!(node.prepare("rival", &one_file("/usr/lib/tool", "1")).await.is_err());
    fs::remove_file(node.path("/usr/lib/made/new")).unwrap();
    node.until("a repair", |it| it.drift.is_some()).await;
    node.remove().await;
    assert_eq!(node.names_in("root/usr/lib"), ["env", "tool"]);
    assert_eq!([node.read("/lib/tool"), node.read("/lib/env")], ["host's", "HOSTS=1\n"]);
}
