//! Files from container images that crane has built, through a real registry.

use std::fs;

use anyhow::Result;
use refit_api::{Phase, Reason};
use refit_testbed::archive::{tar, tar_gz};
use refit_testbed::cosign::Key;
use refit_testbed::image::ARCH;
use refit_testbed::local::{FLEET_LABEL, Fleet, Spec};
use refit_testbed::origin::Origin;
use refit_testbed::paths::{product, scratch};
use refit_testbed::process::Cmd;
use refit_testbed::registry::Registry;
use serde_json::{Value, json};

use crate::assert_refused;

/// Three layers, of which the last has `/usr/bin/tool` with this content.
fn push(registry: &Registry, name: &str, content: &str) -> Result<String> {
    let base = tar(&[
        ("etc/tool/kept", 0o644, b"base"),
        ("etc/tool/gone", 0o644, b""),
        ("usr/bin/tool", 0o755, b"old"),
    ])?;
    let middle = tar(&[("etc/tool/.wh.gone", 0o644, b""), ("etc/tool/new", 0o600, b"middle")])?;
    let [ours, theirs] =
        [content, "for another processor"].map(|it| tar(&[("usr/bin/tool", 0o755, it.as_bytes())]));
    let images: [(_, &[&[u8]]); 2] =
        [("s390x", &[&base, &middle, &theirs?]), (ARCH, &[&base, &middle, &ours?])];
    registry.push_image(name, "tool,--serve", &images)
}

fn taking(image: &str, member: &str, more: Value) -> Spec {
    let mut artifact = json!({"name": "image", "image": image});
    json_patch::merge(&mut artifact, &more);
    let file = json!({"path": member, "from": {"artifact": "image", "member": member}});
    Spec::version(member.trim_start_matches('/').replace('/', "-").as_str())
        .with(json!({"artifacts": [artifact], "files": [file]}))
}

fn cached(fleet: &Fleet) -> Result<usize> {
    let files = fs::read_dir(fleet.nodes[0].state.join("cache"))?;
    Ok(files.flatten().filter(|it| it.path().extension().is_none()).count())
}

#[tokio::test]
async fn only_the_layers_that_are_needed_are_fetched_and_they_apply_in_order() -> Result<()> {
    let (fleet, registry) = (Fleet::shared("layers", 1).await?, Registry::open().await?);
    let (node, image) = (&fleet.nodes[0], push(&registry, "team/layers:1", "new")?);
    fleet.roll_out(&taking(&image, "/usr/bin/tool", json!({}))).await?;
    // The index, the manifest and one layer.
    assert_eq!((node.read("/usr/bin/tool").as_deref(), cached(&fleet)?), (Some("new"), 3));

    fleet.roll_out(&taking(&image, "/etc/tool", json!({}))).await?;
    let found = ["kept", "new", "gone"].map(|it| node.read(&format!("/etc/tool/{it}")));
    assert_eq!((found, cached(&fleet)?), ([Some("base".into()), Some("middle".into()), None], 5));

    fleet.apply(&taking(&image, "/etc/tool/gone", json!({}))).await?;
    fleet.fails_with(Reason::BadArtifact, "etc/tool/gone").await.map(drop)
}

#[tokio::test]
async fn an_image_needs_the_signature_that_cosign_2_or_3_attaches() -> Result<()> {
    let (fleet, registry) = (Fleet::shared("signed-image", 1).await?, Registry::open().await?);
    let (key, other) = (Key::generate()?, Key::generate()?);
    let signed = |image: &str| {
        taking(image, "/usr/bin/tool", json!({"signature": {"publicKey": key.public}}))
    };
    for major in [2, 3] {
        let image = push(&registry, &format!("signed:{major}"), &major.to_string())?;
        other.sign_image(&registry, &image, major)?;
        key.sign_image(&registry, &image, major)?;
        fleet.roll_out(&signed(&image)).await?;
        assert_eq!(fleet.nodes[0].read("/usr/bin/tool"), Some(major.to_string()));
    }
    let image = push(&registry, "signed:4", "forged")?;
    other.sign_image(&registry, &image, 3)?;
    fleet.apply(&signed(&image)).await?;
    fleet.fails_with(Reason::BadSignature, "signature.publicKey").await?;
    assert_eq!(fleet.nodes[0].read("/usr/bin/tool").as_deref(), Some("3"));
    Ok(())
}

#[tokio::test]
async fn init_and_pin_take_an_image_and_a_download_to_healthy_with_no_digest_typed() -> Result<()> {
    let (fleet, registry) = (Fleet::shared("pinned", 1).await?, Registry::open().await?);
    let (dir, origin) = (scratch("pin")?, Origin::loopback()?);
    let (file, name) =
        (dir.path().join("release.yaml"), format!("{}/team/pinned", registry.address));
    let refit = |words: &[&str]| Cmd::new(product("kubectl-refit")?).args(words).run();
    let pin = || refit(&["pin", "-f", &file.to_string_lossy()]);
    let roll_out = || {
        fleet.kubectl().apply(fs::read_to_string(&file)?)?;
        fleet.kubectl().refit(["status", "pinned", "--wait", "--timeout=2m"])?.run()
    };
    push(&registry, "team/pinned:v1.0", "one")?;
    assert_refused(refit(&["init", &format!("{name}:v9")]), "404");
    assert_refused(
        refit(&["init", &format!("{name}:v1.0"), "--member=/none"]),
        "has no file /none",
    );
    let draft = refit(&["init", &format!("{name}:v1.0")])?;
    assert!(draft.contains(r#"command: ["/usr/local/bin/tool","--serve"]"#), "{draft}");
    let rest = format!(
        "  nodeSelector: {{matchLabels: {{{FLEET_LABEL}: pinned}}}}\n  rollout: {{steps: []}}\n"
    );
    fs::write(&file, draft.clone() + &rest)?;
    roll_out()?;
    assert_eq!(fleet.nodes[0].read("/usr/local/bin/tool").as_deref(), Some("one"));

    push(&registry, "team/pinned:v1.1", "never pinned")?;
    fleet.kubectl().apply(draft.replace(r#"version: "1.0""#, r#"version: "1.1""#) + &rest)?;
    fleet.fails_with(Reason::DigestMismatch, "v1.1").await?;

    let url = origin.url("/extra-$(VERSION)-$(ARCH).tgz");
    let extra = format!(
        "  artifacts:\n    - name: extra # mine\n      sources: [{{arch: {ARCH}, urls: ['{url}']}}]\n"
    );
    let typed = (draft
        .replace(r#"version: "1.0""#, r#"version: "2.0""#)
        .replace("  artifacts:\n", &extra))
    .replace(
        "  files:\n",
        "  files:\n    - {path: /opt/extra, from: {artifact: extra, member: a}}\n",
    ) + &rest;
    fs::write(&file, &typed)?;
    push(&registry, "team/pinned:v2.0", "two")?;
    assert_refused(pin(), "404");
    assert_eq!(fs::read_to_string(&file)?, typed);
    origin.publish(&format!("/extra-2.0-{ARCH}.tgz"), tar_gz(&[("a", 0o644, b"extra")])?);
    let said = pin()?;
    assert!(
        said.contains("filled in") && said.contains(" changed") && !pin()?.contains(" changed"),
        "{said}"
    );
    assert!(fs::read_to_string(&file)?.contains("name: extra # mine"));
    roll_out()?;
    let found = ["/usr/local/bin/tool", "/opt/extra"].map(|it| fleet.nodes[0].read(it));
    assert_eq!(found, [Some("two".into()), Some("extra".into())]);
    Ok(())
}

#[tokio::test]
async fn a_label_is_text_in_each_format_and_a_change_to_it_is_rolled_out() -> Result<()> {
    let fleet = Fleet::shared("labelled", 2).await?;
    let (node, rack) = (&fleet.nodes[0], "example.com/rack");
    fleet.label("labelled-1", rack, Some("007")).await?;
    let set = json!([{"key": ["rack"], "value": "$(LABEL:example.com/rack)"}]);
    let spec = Spec::version("1").with(json!({
        "files": [{"path": "/etc/rack", "content": "$(NODE_NAME) $(LABEL:example.com/rack)", "expand": true}],
        "edits": [{"path": "/etc/rack.json", "format": "json", "set": set, "expand": true}],
        "variants": [{"when": {"labels": {rack: "spare"}}, "edits": []}],
    }));
    fleet.apply(&spec).await?;
    assert_eq!(fleet.reaches(Phase::Healthy).await?.nodes.unsupported, 1);
    for (value, key) in [("007", json!("007")), ("true", json!("true")), ("spare", Value::Null)] {
        fleet.label("labelled-1", rack, Some(value)).await?;
        let has_it = async || {
            let edited: Value = node.read("/etc/rack.json").unwrap_or("{}".into()).parse()?;
            let found = (node.read("/etc/rack"), &edited["rack"]);
            anyhow::ensure!(
                found == (Some(format!("labelled-1 {value}")), &key),
                "it has {found:?}"
            );
            Ok(())
        };
        fleet.until("the node has the label's value", has_it).await?;
    }
    assert_eq!(fleet.nodes[1].read("/etc/rack"), None);

    fleet.label("labelled-1", rack, None).await?;
    let status = fleet.status_shows("no node can have it", |it| it.nodes.unsupported == 2).await?;
    assert_eq!((status.nodes.updated, node.read("/etc/rack").is_some()), (0, true));
    Ok(())
}
