//! What a node keeps of its downloads.

use std::fs;

use refit_api::{Digest, Guardrails, Reason};
use refit_host::{Config, Downloads, Holders, Progress, Request};

use crate::{
    downloads::request,
    node::{Node, PLUGIN, assert_failure, config, download},
    server::{Server, ok, response},
};

fn name(content: &str) -> String {
    format!("sha256-{}", Digest::sha256(content.as_bytes()).hex())
}

#[track_caller]
fn assert_cache_has(node: &Node, contents: [&str; 2]) {
    let mut names = contents.map(name).map(|it| [format!("{it}.source"), it]).concat();
    names.sort();
    assert_eq!(node.names_in("state/cache"), names);
}

#[tokio::test]
async fn for_urls_that_no_node_has_seen_the_cache_serves_only_what_came_from_them() {
    let (node, server) = (Node::new().await, Server::answering(Vec::new()));
    server.handle(|head| ok(if head.contains("/tool-1") { b"first" } else { b"second" }));
    let prepare = async |path| {
        let spec = download(&[server.url(path)], b"first");
        let request = Request { holders: Holders::unseen(), ..request(&spec) };
        node.host.prepare(request, Progress::default()).await
    };
    for _ in 0..2 {
        prepare("/tool-1").await.unwrap();
    }
    assert_eq!(server.requests().len(), 1);
    assert_eq!(prepare("/tool-2").await.unwrap_err().reason, Reason::DigestMismatch);
}

#[tokio::test]
async fn a_cached_file_needs_no_network_unless_it_is_empty_or_damaged() {
    let (node, server) = (Node::new().await, Server::answering(Vec::new()));
    server.handle(|head| match head.contains("range") {
        true => response("416 Range Not Satisfiable", b""),
        false => ok(b"right"),
    });
    let spec = download(&[server.url("/tool")], b"right");
    let cached = node.dir.path().join("state/cache").join(name("right"));
    for _ in 0..2 {
        node.prepare(PLUGIN, &spec).await.unwrap();
    }
    assert_eq!(server.requests().len(), 1);
    for damage in ["", "wrong", "right and more"] {
        fs::write(&cached, damage).unwrap();
        node.prepare(PLUGIN, &spec).await.unwrap();
        assert_eq!(fs::read_to_string(&cached).unwrap(), "right");
    }
}

#[tokio::test]
async fn the_least_recently_used_goes_first_and_an_oversized_file_displaces_nothing() {
    let downloads = Downloads { cache_bytes: 8, ..Downloads::default() };
    let node = Node::configured(|dir| Config { downloads, ..config(dir) }).await;
    for content in ["aaaa", "bbbb", "aaaa", "cccc", "larger than the cache"] {
        let server = Server::answering(ok(content.as_bytes()));
        node.prepare(PLUGIN, &download(&[server.url("/tool")], content.as_bytes())).await.unwrap();
    }
    assert_cache_has(&node, ["aaaa", "cccc"]);
}

#[tokio::test]
async fn an_installed_revisions_file_outlasts_newer_ones() {
    let downloads = Downloads { cache_bytes: 8, ..Downloads::default() };
    let node = Node::configured(|dir| Config { downloads, ..config(dir) }).await;
    let spec = |content: &[u8]| download(&[Server::answering(ok(content)).url("/tool")], content);
    node.install(&spec(b"aaaa")).await.unwrap();
    for content in [b"bbbb", b"cccc"] {
        node.prepare(PLUGIN, &spec(content)).await.unwrap();
    }
    assert_cache_has(&node, ["aaaa", "cccc"]);
}

#[tokio::test]
async fn a_cached_file_does_not_escape_the_required_signers() {
    let guardrails = Guardrails { required_signers: vec!["a key".into()], ..Guardrails::default() };
    let node = Node::configured(|dir| Config { guardrails, ..config(dir) }).await;
    let cache = node.dir.path().join("state/cache");
    fs::create_dir(&cache).unwrap();
    fs::write(cache.join(name("right")), "right").unwrap();
    let spec = download(&["http://127.0.0.1/tool".into()], b"right");
    let request = Request { mirrors: Vec::new(), ..request(&spec) };
    let failure = node.host.prepare(request, Progress::default()).await.unwrap_err();
    assert_failure(&failure, Reason::Forbidden, "requiredSigners");
}
