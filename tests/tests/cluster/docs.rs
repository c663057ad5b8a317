//! The manual against the product: its manifests, values, metrics, links and tests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::paths::{chart, product, repo, tool};
use refit_testbed::process::Cmd;
use serde_json::{Map, Value};

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if entry.file_type()?.is_dir()
            && name != "target"
            && !name.to_string_lossy().starts_with('.')
        {
            found.extend(files(&path, extension)?);
        } else if path.extension().is_some_and(|it| it == extension) {
            found.push(path);
        }
    }
    Ok(found)
}

/// Each page's path and text.
fn pages() -> Result<Vec<(PathBuf, String)>> {
    let mut paths = files(&repo().join("docs"), "md")?;
    paths.extend(["README.md", "CONTRIBUTING.md", "examples/README.md"].map(|it| repo().join(it)));
    paths.into_iter().map(|path| Ok((path.clone(), fs::read_to_string(path)?))).collect()
}

/// What stands between each `start` and the next `end`.
pub(crate) fn between<'a>(
    text: &'a str,
    start: &'a str,
    end: &'a str,
) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

/// Tests are named in sentences: `file::what_it_proves`, or at more length without the file.
fn is_test_name(code: &str) -> bool {
    let is_plain = code.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | ':'));
    let words = code.split('_').count();
    let is_metric = code.starts_with("refit_") || code.ends_with("_total");
    is_plain && !is_metric && (words > 4 || words > 2 && code.contains("::"))
}

#[test]
fn every_test_that_the_docs_name_exists() -> Result<()> {
    let mut functions = BTreeSet::new();
    for path in files(&repo(), "rs")? {
        let file = path.file_stem().unwrap_or_default().to_string_lossy();
        for rest in fs::read_to_string(&path)?.split("fn ").skip(1) {
            let name = rest.split('(').next().unwrap_or_default();
            functions.extend([name.to_owned(), format!("{file}::{name}")]);
        }
    }
    let mut named = BTreeSet::new();
    for (_, text) in pages()? {
        named.extend(text.split('`').filter(|code| is_test_name(code)).map(String::from));
    }
    assert!(!named.is_empty(), "the docs name no test");
    assert_eq!(named.difference(&functions).collect::<Vec<_>>(), [""; 0]);
    Ok(())
}

/// A block is a manifest, or the chart's values, or else some fields of a release's spec.
#[tokio::test]
async fn every_block_of_yaml_is_accepted() -> Result<()> {
    let kubectl = Fleet::shared("manual", 0).await?.kubectl();
    let values: Map<String, Value> =
        serde_saphyr::from_slice(&fs::read(chart().join("values.yaml"))?)?;
    let mut manifests = Vec::new();
    for (path, text) in pages()? {
        let page = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        for (index, block) in between(&text, "```yaml\n", "```").enumerate() {
            let name = format!("{page}-{index}");
            let fields: Map<String, Value> = serde_saphyr::from_str(block).context(name.clone())?;
            if fields.contains_key("kind") {
                manifests.push(block.to_owned());
            } else if fields.keys().all(|key| values.contains_key(key)) {
                let helm = kubectl.cmd(&tool("helm")?).args(["lint", "--strict", "--values=-"]);
                helm.arg("--kube-version=1.32.0").arg(chart()).stdin(block).run().context(name)?;
            } else {
                manifests.push(release_around(&name, block, &fields));
            }
        }
    }
    assert!(manifests.len() > 10, "{manifests:?}");
    let manifests = manifests.join("---\n");
    let apply = ["apply", "--dry-run=server", "--validate=strict", "--filename=-"];
    kubectl.cmd(&tool("kubectl")?).args(apply).stdin(&*manifests).run()?;
    Cmd::new(product("kubectl-refit")?).args(["lint", "-f", "-"]).stdin(manifests).run().map(drop)
}

/// The text stays as it is, since how Kubernetes reads it is part of the test.
fn release_around(name: &str, block: &str, fields: &Map<String, Value>) -> String {
    let required = [("version", r#""1""#), ("files", r#"[{path: /etc/motd, content: ""}]"#)];
    let missing = required.iter().filter(|(field, _)| !fields.contains_key(*field));
    let missing = missing.map(|(field, value)| format!("{field}: {value}"));
    let spec: Vec<_> = missing.chain(block.lines().map(String::from)).collect();
    let head = "apiVersion: refit.dev/v1alpha1\nkind: PluginRelease";
    format!("{head}\nmetadata: {{name: {name}}}\nspec:\n  {}\n", spec.join("\n  "))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() -> Result<()> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let mut broken = Vec::new();
    for (page, text) in pages()? {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            if !target.exists() || !wanted.is_empty() && !anchors.any(|it| it == wanted) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    Ok(())
}

/// Names come from the source, since a metric with labels is exported only once it has a series.
#[tokio::test]
async fn the_metrics_page_has_every_metric_with_its_labels() -> Result<()> {
    let page = fs::read_to_string(repo().join("docs/metrics.md"))?;
    let code = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect();
    let mut listed = BTreeMap::<String, BTreeSet<String>>::new();
    for row in page.lines().filter(|line| line.starts_with("| `refit_")) {
        let cells: Vec<BTreeSet<String>> = row.split('|').map(code).collect();
        listed.extend(cells[1].iter().map(|name| (name.clone(), cells[2].clone())));
    }

    let mut declared = BTreeSet::new();
    for folder in ["operator/server/src", "sidecar/server/src", "service/src"] {
        for path in files(&repo().join(folder), "rs")? {
            let source = fs::read_to_string(path)?;
            let names = between(&source, "\"refit_", "\"");
            let names = names.filter(|it| it.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
            declared.extend(names.map(|name| format!("refit_{name}")));
        }
    }
    let names = listed.keys().cloned().collect();
    assert_eq!(declared.symmetric_difference(&names).collect::<Vec<_>>(), [""; 0]);

    let fleet = Fleet::shared("documented", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    for server in [fleet.operator()?, &fleet.nodes[0].sidecar] {
        let metrics = server.page("/metrics").await?;
        for series in
            metrics.lines().filter(|it| it.starts_with("refit_") && !it.contains("_bucket{"))
        {
            let (name, labels) = series.split_once(['{', ' ']).context("a series has a value")?;
            let name = name.trim_end_matches("_count").trim_end_matches("_sum");
            let labels = labels.split(',').filter_map(|it| Some(it.split_once('=')?.0.into()));
            ensure!(listed.get(name) == Some(&labels.collect()), "the page differs: {series}");
        }
    }
    Ok(())
}
