//! The files that are made from the Rust types, the chart's values and the commands' help.

mod commands;
mod reference;
mod yaml;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;

use crate::paths::{chart, repo, text};

const NOTICE: &str = "Made by `make generate`. Do not edit.";

/// Writes the generated files.
pub fn write() -> Result<()> {
    for (path, content) in files()? {
        fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Fails if [`write()`] would change a file.
pub fn check() -> Result<()> {
    let stale: Vec<String> = (files()?.into_iter())
        .filter(|(path, content)| fs::read_to_string(path).ok().as_ref() != Some(content))
        .map(|(path, _)| text(path))
        .collect();
    ensure!(stale.is_empty(), "run `make generate`; these are stale:\n{}", stale.join("\n"));
    Ok(())
}

fn files() -> Result<Vec<(PathBuf, String)>> {
    let crds = refit_api::crds();
    let reference =
        format!("<!-- {NOTICE} -->\n\n{}{}", reference::page(&crds)?, commands::section()?);
    let mut files = vec![(repo().join("docs/reference.md"), reference)];
    for mut crd in crds {
        let name = format!("{}.yaml", crd.spec.names.plural);
        let plain = format!("# {NOTICE}\n{}", yaml::write(&crd)?);
        files.push((repo().join("crds/manifests").join(&name), plain));

        // Helm never upgrades what is in a chart's crds/ folder, so these are templates. Deleting
        // a CRD deletes its objects, so they outlive the chart.
        crd.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());
        let template = yaml::write(&crd)?.replace("{{", "{{`{{`}}");
        files.push((chart().join("templates/crds").join(&name), format!("# {NOTICE}\n{template}")));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_generated_files_are_current() -> anyhow::Result<()> {
        super::check()
    }
}
