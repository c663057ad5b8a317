//! Releases whose artifacts the real cosign has signed, or the real oras has pushed.

use anyhow::Result;
use aws_lc_rs::digest::{SHA512, digest};
use refit_api::Reason;
use refit_testbed::cosign::{Form, Key};
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::origin::{Origin, Published};
use refit_testbed::registry::Registry;
use serde_json::{Value, json};

fn signed(name: &str, Published { url, digest }: &Published, key: &Key) -> Value {
    json!({
        "name": name,
        "sources": [{"urls": [url], "digest": digest}],
        "signature": {"publicKey": key.public},
    })
}

/// Puts each artifact in /opt, under its name.
fn installing(version: &str, artifacts: &[Value]) -> Spec {
    let names = artifacts.iter().filter_map(|artifact| artifact["name"].as_str());
    let files: Vec<Value> = names
        .map(|name| json!({"path": format!("/opt/{name}"), "from": {"artifact": name}}))
        .collect();
    Spec::version(version).with(json!({"artifacts": artifacts, "files": files}))
}

#[tokio::test]
async fn every_form_of_signature_and_kind_of_key_verifies() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("signed", 1).await?, Origin::loopback()?);
    let usual = Key::generate()?;
    let cases = [
        ("bundle", &usual, Form::SigstoreBundle),
        ("old-bundle", &usual, Form::OldBundle),
        ("detached", &usual, Form::Detached),
        ("binary", &usual, Form::Binary),
        ("p384", &Key::import(&rcgen::PKCS_ECDSA_P384_SHA384)?, Form::SigstoreBundle),
        ("p521", &Key::import(&rcgen::PKCS_ECDSA_P521_SHA512)?, Form::SigstoreBundle),
        ("rsa", &Key::import(&rcgen::PKCS_RSA_SHA256)?, Form::Detached),
    ];
    let mut artifacts = Vec::new();
    for (name, key, form) in cases {
        origin.publish(&format!("/{name}.sig"), key.sign(name.as_bytes(), form)?);
        // Most of these keys sign another hash than the one that the release pins.
        let digest = format!("sha512:{}", hex::encode(digest(&SHA512, name.as_bytes())));
        let published = Published { digest, ..origin.publish(&format!("/{name}"), name) };
        artifacts.push(signed(name, &published, key));
    }
    // The second revision takes the files and their signatures from the cache.
    for version in ["1", "2"] {
        fleet.roll_out(&installing(version, &artifacts)).await?;
        for (name, ..) in cases {
            assert_eq!(fleet.nodes[0].read(&format!("/opt/{name}")).as_deref(), Some(name));
            let requests = ["", ".sig"].map(|suffix| origin.requests(&format!("/{name}{suffix}")));
            assert_eq!(requests, [1, 1], "{name}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_signature_is_final_and_a_missing_one_is_a_failed_fetch() -> Result<()> {
    let (fleet, origin) = (Fleet::shared("missigned", 1).await?, Origin::loopback()?);
    let (key, stranger) = (Key::generate()?, Key::generate()?);
    let artifact = [signed("tool", &origin.publish("/tool", "tool"), &key)];
    for (version, signature, reason, words) in [
        (
            "1",
            Some(stranger.sign(b"tool", Form::SigstoreBundle)?),
            Reason::BadSignature,
            "by signature.publicKey",
        ),
        (
            "2",
            Some(key.sign(b"other", Form::Detached)?),
            Reason::BadSignature,
            "by signature.publicKey",
        ),
        ("3", None, Reason::FetchFailed, "/tool.sig: the server answered 404"),
    ] {
        match signature {
            Some(signature) => drop(origin.publish("/tool.sig", signature)),
            None => origin.withdraw("/tool.sig"),
        }
        fleet.apply(&installing(version, &artifact)).await?;
        let status = fleet.fails_with(reason, words).await?;
        assert_eq!(status.breaker.is_open(), reason == Reason::BadSignature);
        assert_eq!(fleet.nodes[0].read("/opt/tool"), None);
    }
    Ok(())
}

#[tokio::test]
async fn a_registrys_file_installs_and_its_manifests_digest_is_explained() -> Result<()> {
    let (fleet, registry) = (Fleet::shared("pushed", 1).await?, Registry::open().await?);
    // No other test has these bytes, so no other test's node can serve them.
    let (file, manifest) = registry.push("team/tool:v1", b"pushed")?;
    let pinning = |digest: &str| {
        installing(
            "1",
            &[json!({"name": "tool", "sources": [{"urls": [file.url], "digest": digest}]})],
        )
    };
    fleet.apply(&pinning(&manifest)).await?;
    fleet.fails_with(Reason::BadArtifact, &format!("file is {}", file.digest)).await?;
    fleet.roll_out(&pinning(&file.digest)).await?;
    assert_eq!(fleet.nodes[0].read("/opt/tool").as_deref(), Some("pushed"));
    Ok(())
}
