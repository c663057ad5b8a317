//! Manifests as people type them, through `kubectl apply` and through `kubectl refit`.

use std::fs;

use anyhow::Result;
use refit_api::{Phase, PluginRelease};
use refit_testbed::local::Fleet;
use refit_testbed::paths::{scratch, text};
use serde_json::{Value, json};

const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

/// Its selector matches no node, so nothing is downloaded.
fn clean() -> String {
    format!(
        r#"apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: NAME
spec:
  version: "1.10"
  nodeSelector: {{matchLabels: {{typed: by-hand}}}}
  artifacts:
    - name: tool
      sources:
        - arch: amd64
          urls: [http://127.0.0.1/tool]
          digest: sha256:{HEX}
  health: {{timeout: 1m30s, stableFor: 90m, interval: 48h}}
  files:
    - path: /etc/größe
      content: |
        日本 🦀
        second line
    - {{path: /a, content: a, mode: "0644"}}
    - {{path: /b, content: a, mode: "0644"}}
"#
    )
}

#[track_caller]
fn with(clean_text: &str, typed: &str) -> String {
    assert!(clean().contains(clean_text), "{clean_text}");
    clean().replacen(clean_text, typed, 1)
}

fn plus(line: &str) -> String {
    format!("{}{line}\n", clean())
}

fn same_meanings() -> Result<Vec<(&'static str, String)>> {
    let object: Value = serde_saphyr::from_str(&clean())?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object]});
    let digest = format!("sha256:{HEX}");
    let second = r#"{path: /b, content: a, mode: "0644"}"#;
    Ok(vec![
        ("clean", clean()),
        ("crlf", clean().replace('\n', "\r\n")),
        ("mark", format!("\u{feff}{}", clean())),
        ("notepad", format!("\u{feff}{}", clean().trim_end().replace('\n', "\r\n"))),
        ("utf16", format!("\u{feff}{}", clean())),
        ("documents", format!("---\n# none\n---\n{}---\n{}---\n", clean(), with("NAME", "NAME-2"))),
        ("json", object.to_string()),
        ("json-list", list.to_string()),
        ("yaml-list", serde_saphyr::to_string(&list)?),
        ("anchor", with(second, "{<<: *a, path: /b}").replace("{path: /a", "&a {path: /a")),
        ("escapes", with("/etc/größe", r#""/etc/gr\u00f6\xdfe""#)),
        ("upper-case", with(&digest, &digest.to_uppercase())),
        ("bare-digest", with(&digest, HEX)),
        ("sha256sum", with(&digest, &format!("{HEX}  tool"))),
        ("sha256sum-binary", with(&digest, &format!("|\n            {HEX} *tool"))),
        ("uname", with("amd64", "x86_64")),
        ("seconds", with("1m30s", "90s")),
        ("hours", with("90m", "1h30m")),
        ("days", with("48h", "2d")),
        ("octal", with(r#""0644""#, "0644")),
        ("new-octal", with(r#""0644""#, "0o644")),
        ("short-mode", with(r#""0644""#, r#""644""#)),
        ("twice", with("spec:\n", "spec:\n  version: other\n")),
        ("loose", plus("  hooks:\n  suspend: no\n  rollout: {maxUnavailable: 2.0}")),
    ])
}

#[tokio::test]
async fn every_way_to_type_a_release_gives_the_same_revision() -> Result<()> {
    let (fleet, dir) = (Fleet::shared("typed", 0).await?, scratch("typed")?);
    let forms = same_meanings()?;
    for (form, manifest) in &forms {
        let manifest = manifest.replace("NAME", &format!("typed-{form}"));
        let bytes = match *form {
            "utf16" => manifest.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => manifest.into_bytes(),
        };
        fs::write(dir.path().join(format!("{form}.yaml")), bytes)?;
    }
    let (kubectl, folder) = (fleet.kubectl(), text(dir.path()));
    kubectl.refit(["lint", "-f", &folder, "--kubeconfig=/nowhere"])?.run()?;
    let plan = kubectl.refit(["plan", "-f", &folder, "--output=json"])?.run()?;
    let planned: Vec<Value> =
        serde_json::from_value(serde_json::from_str::<Value>(&plan)?["items"].take())?;
    assert_eq!(planned.len(), forms.len() + 1);

    kubectl.run(["apply", "-f", &folder])?;
    let mut hashes = Vec::new();
    for revision in planned.iter().map(|item| item["revision"].as_str().unwrap_or_default()) {
        let (name, hash) = revision.rsplit_once('-').unwrap_or_default();
        let release = fleet.other_release(name.trim_start_matches("typed-"));
        assert_eq!(release.reaches(Phase::NoTargets).await?.revision, Some(revision.into()));
        hashes.push((name, hash));
        fleet.api::<PluginRelease>().delete(name, &Default::default()).await?;
    }
    assert!(hashes.iter().all(|(_, hash)| *hash == hashes[0].1), "{hashes:#?}");
    Ok(())
}

#[tokio::test]
async fn what_is_ambiguous_or_mistyped_is_refused_both_ways_with_its_field_and_cause() -> Result<()>
{
    let fleet = Fleet::shared("ambiguous", 0).await?;
    let kubectl = fleet.kubectl();
    let mode = |typed| with(r#""0644""#, typed);
    let both = |field, cause| (field, cause, cause);
    let unquoted = |field| (field, "must be of type string", "put it in quotes");
    let decimal = both("spec.files[1].mode", "reads an unquoted number as decimal");
    for (manifest, (field, from_server, from_lint)) in [
        (with(r#""1.10""#, "1.10"), unquoted("spec.version")),
        (with("content: a", "content: on"), unquoted("spec.files[1].content")),
        (with("by-hand", "true"), unquoted("spec.nodeSelector.matchLabels.typed")),
        (mode("644"), decimal),
        (mode("400"), decimal),
        (with("1m30s", "90"), ("spec.health.timeout", "of type string", "must be a duration")),
        (with("1m30s", "1 minute"), both("spec.health.timeout", "must be a duration")),
        (with("{typed: by-hand}", ""), both("spec.nodeSelector", "needs matchLabels")),
        (with("/b,", "/a,"), ("spec.files[2]", "Duplicate value", "has the same path")),
        (plus("  rolout: {}"), both("spec.rolout", "unknown field")),
        (with("  name:", "  label: {}\n  name:"), both("metadata.label", "unknown field")),
        (with("NAME", "Upper"), ("metadata.name", "lowercase", "must match")),
        (with("NAME", &"a".repeat(64)), both("name", "at most 63 characters")),
        (with("v1alpha1", "v1"), ("refit.dev/v1", "no matches", "apiVersion: must be one of")),
        (with("Release", "release"), ("Pluginrelease", "no matches", "kind: must be one of")),
        (plus("\tsuspend: true"), ("line 22", "error parsing", "tab")),
    ] {
        let manifest = manifest.replace("NAME", &fleet.name);
        let lint = kubectl.refit(["lint", "-f", "-"])?.stdin(&*manifest).run();
        for (verdict, cause) in [(kubectl.apply(&manifest), from_server), (lint, from_lint)] {
            let told = format!("{:#}", verdict.expect_err(&manifest));
            assert!(told.contains(field) && told.contains(cause), "{field}, {cause}: {told}");
        }
    }
    Ok(())
}
