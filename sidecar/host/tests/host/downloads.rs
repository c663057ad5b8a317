//! Mirrors, digests and broken origins.

use std::fs;

use refit_api::{Algorithm, Digest, Guardrails, Reason, Sources};
use refit_host::{Config, Progress, Request};
use serde_json::{Value, json};

use crate::{
    node::{Node, PLUGIN, assert_failure, config, download, one_file, revision},
    server::{Server, header, ok, redirect, response},
};

pub(crate) fn request(spec: &Value) -> Request {
    crate::node::request(PLUGIN, spec, &Sources::default())
}

fn url_answering(answer: Vec<u8>) -> String {
    Server::answering(answer).url("/tool")
}

fn not_found() -> Vec<u8> {
    response("404 Not Found", b"")
}

#[tokio::test]
async fn mirrors_are_tried_in_order_until_one_verifies() {
    let node = Node::new().await;
    let servers = [not_found(), ok(b"wrong"), ok(b"right"), ok(b"right")].map(Server::answering);
    node.install(&download(&servers.each_ref().map(|s| s.url("/tool")), b"right")).await.unwrap();
    assert_eq!(node.read("/opt/tool"), "right");
    assert_eq!(servers.map(|server| server.requests().len()), [1, 1, 1, 0]);
}

#[tokio::test]
async fn wrong_bytes_on_any_mirror_are_a_mismatch_if_none_verifies() {
    let spec = download(&[not_found(), ok(b"wrong"), not_found()].map(url_answering), b"right");
    let actual = Digest::sha256(b"wrong").to_string();
    Node::new().await.refuses(&spec, Reason::DigestMismatch, &actual).await;
}

#[tokio::test]
async fn a_missing_cut_or_partial_download_is_no_mismatch() {
    let node = Node::new().await;
    for (answer, words) in [
        (not_found(), "answered 404 Not Found"),
        (response("200 OK\r\nContent-Length: 5", b"ri"), "cut short"),
        (response("200 OK\r\nTransfer-Encoding: chunked", b"2\r\nri\r\n"), "cut short"),
        (response("206 Partial Content\r\nContent-Length: 2", b"ri"), "answered 206"),
        (ok(b""), "is empty"),
    ] {
        node.refuses(&download(&[url_answering(answer)], b"right"), Reason::FetchFailed, words)
            .await;
    }
}

#[tokio::test]
async fn a_huge_download_is_refused_by_its_header() {
    let url = url_answering(response("200 OK\r\nContent-Length: 9000000000", b""));
    Node::new()
        .await
        .refuses(&download(&[url], b"right"), Reason::BadArtifact, "limit of 8.0 GiB")
        .await;
}

#[tokio::test]
async fn a_url_reaches_the_origin_as_typed_and_its_secrets_reach_no_message() {
    let server = Server::answering(not_found());
    let url = format!("http://user:secret@{}/a%2Fb/$(VERSION)?token=secret", server.address);
    let shown = format!("{}: ", server.url("/a%2Fb/1"));
    let failure =
        Node::new().await.refuses(&download(&[url], b"right"), Reason::FetchFailed, &shown).await;
    assert!(!failure.message.contains("secret"));
    let request = &server.requests()[0];
    assert!(
        request.starts_with("GET /a%2Fb/1?token=secret ") && request.contains("Basic "),
        "{request}"
    );
}

#[tokio::test]
async fn a_redirect_is_followed_and_content_encoding_is_left_alone() {
    let node = Node::new().await;
    let origin = url_answering(response("200 OK\r\nContent-Encoding: gzip", b"as sent"));
    let mut spec =
        download(&[url_answering(response(&format!("302 Found\r\nLocation: {origin}"), b""))], b"");
    let sha512 = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA512, b"as sent");
    spec["artifacts"][0]["sources"][0]["digest"] = json!(Digest::new(Algorithm::Sha512, sha512));
    node.install(&spec).await.unwrap();
    assert_eq!(node.read("/opt/tool"), "as sent");
}

#[tokio::test]
async fn content_that_is_not_the_named_revision_is_refused() {
    let (node, revision) = (Node::new().await, revision(&one_file("/a", "1")));
    let request = Request { revision, ..request(&one_file("/a", "2")) };
    let result = node.host.prepare(request, Progress::default()).await;
    assert_failure(&result.unwrap_err(), Reason::DigestMismatch, "has the hash");
}

#[tokio::test]
async fn a_kept_revision_needs_no_network_unless_it_is_damaged() {
    let (node, server) = (Node::new().await, Server::answering(ok(b"one")));
    let first = download(&[server.url("/tool")], b"one");
    for spec in [&first, &one_file("/opt/tool", "2"), &first] {
        node.install(spec).await.unwrap();
    }
    assert_eq!((&*node.read("/opt/tool"), server.requests().len()), ("one", 1));

    let kept = format!("state/plugins/{PLUGIN}/{}.revision", revision(&first).name);
    fs::write(node.dir.path().join(kept), "").unwrap();
    fs::remove_dir_all(node.dir.path().join("state/cache")).unwrap();
    node.write("/opt/tool", "drifted");
    node.install(&first).await.unwrap();
    assert_eq!((&*node.read("/opt/tool"), server.requests().len()), ("one", 2));
}

#[tokio::test]
async fn a_loop_of_redirects_ends() {
    let spec = download(&[url_answering(redirect("/tool"))], b"right");
    Node::new().await.refuses(&spec, Reason::FetchFailed, "more than 10 times").await;
}

#[tokio::test]
async fn the_guardrails_judge_a_url_with_its_variables_expanded() {
    let server = Server::answering(ok(b"right"));
    let allowed_origins = vec![server.url("/tools")];
    let guardrails = Guardrails { allowed_origins, ..Guardrails::default() };
    let node = Node::configured(|dir| Config { guardrails, ..config(dir) }).await;
    let mut request = request(&download(&[server.url("/tools/$(VERSION)/tool")], b"right"));
    request.content.version = "..".into();
    request.revision = request.content.reference(&request.plugin);
    let failure = node.host.prepare(request, Progress::default()).await.unwrap_err();
    assert_failure(&failure, Reason::Forbidden, "allowedOrigins");
    assert!(server.requests().is_empty());
    node.install(&download(&[server.url("/tools/$(VERSION)/tool")], b"right")).await.unwrap();
}

#[tokio::test]
async fn an_unsupported_key_is_refused_before_the_download() {
    let server = Server::answering(ok(b"right"));
    let mut spec = download(&[server.url("/tool")], b"right");
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    spec["artifacts"][0]["signature"] = json!({"publicKey": key.public_key_pem()});
    Node::new().await.refuses(&spec, Reason::BadSignature, "no ECDSA or RSA key").await;
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn githubs_api_is_asked_for_the_asset_and_not_for_its_description() {
    let server = Server::answering(Vec::new());
    server.handle(|head| match header(head, "accept") {
        Some("application/octet-stream") => ok(b"program"),
        _ => ok(b"{}"),
    });
    let (node, url) = (Node::new().await, server.url("/repos/owner/tool/releases/assets/7"));
    node.install(&download(&[url], b"program")).await.unwrap();
    node.install(&download(&[server.url("/tool")], b"{}")).await.unwrap();
}
