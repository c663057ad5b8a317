//! A manifest that `init` or `import` has written, for the user to edit and apply.

use anyhow::{Context, Result, bail};
use refit_api::{PluginReleaseSpec, Sources};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{lint::Schema, output::Report};

#[derive(Serialize)]
pub(crate) struct Draft {
    #[serde(flatten)]
    pub(crate) manifest: Value,
    /// The manifest as YAML, with comments.
    #[serde(skip)]
    pub(crate) text: String,
}

impl Draft {
    /// Parses the manifest, and fails if the API server or the operator would refuse it.
    pub(crate) fn checked(text: String) -> Result<Self> {
        let manifest: Value = serde_saphyr::from_str(&text)?;
        if let Some(problem) = Schema::of_release().admit(&mut manifest.clone())?.first() {
            bail!("the manifest would be refused: {problem}");
        }
        PluginReleaseSpec::parse(&manifest["spec"])?
            .resolve(&Sources::default())
            .context("the release would be Invalid")?;
        Ok(Self { manifest, text })
    }

    pub(crate) fn join(mut all: Vec<Self>) -> Self {
        if all.len() == 1 {
            return all.remove(0);
        }
        let (items, texts): (Vec<_>, Vec<_>) =
            all.into_iter().map(|it| (it.manifest, it.text)).unzip();
        let manifest = json!({"apiVersion": "v1", "kind": "List", "items": items});
        Self { manifest, text: texts.join("\n---\n") }
    }
}

impl Report for Draft {
    fn document(&self) -> Option<&str> {
        Some(&self.text)
    }
}
