//! `pin`: fills in a manifest's digests with those of what upstream serves now.

mod places;

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use refit_api::{Algorithm, Digest, ImageName};
use serde::Serialize;

use self::places::{Place, Subject};
use crate::{
    manifest::{self, Files},
    output::{self, Report},
    text::{Line, Page, Tone},
    upstream::Upstream,
};

const DOWNLOADS_AT_ONCE: usize = 4;

#[derive(Default, Serialize)]
pub(crate) struct Pins {
    items: Vec<Pin>,
    /// The pinned manifest, if it came from standard input and so has no file to be written to.
    #[serde(skip_serializing_if = "Option::is_none")]
    manifest: Option<String>,
}

#[derive(Serialize)]
struct Pin {
    file: String,
    name: String,
    digest: Digest,
    before: Option<Digest>,
}

/// Changes no file until every digest has been found.
pub(crate) async fn run(files: &Files) -> Result<Pins> {
    let (upstream, mut pins, mut texts) = (Upstream::new()?, Pins::default(), Vec::new());
    for path in files.paths()? {
        let file = path.display().to_string();
        let pinned = async {
            let text = manifest::text(&path)?;
            let places = places::find(&text)?;
            let digests = stream::iter(&places).map(|it| digest_of(&upstream, it));
            let digests: Vec<_> = digests.buffered(DOWNLOADS_AT_ONCE).try_collect().await?;
            let filled = places::fill(&text, &places, &digests)?;
            anyhow::Ok((places.into_iter().zip(digests), filled != text, filled))
        };
        let (found, has_changed, text) = pinned.await.with_context(|| file.clone())?;
        pins.items.extend(found.map(|(Place { name, old, .. }, digest)| Pin {
            file: file.clone(),
            name,
            digest,
            before: old,
        }));
        match &*file {
            "-" => pins.manifest = Some(text.strip_suffix('\n').unwrap_or(&text).replace('\r', "")),
            _ => texts.extend(has_changed.then_some((path, text))),
        }
    }
    ensure!(!pins.items.is_empty(), "found no release with an artifact");
    for (path, text) in texts {
        replace(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(pins)
}

async fn digest_of(upstream: &Upstream, place: &Place) -> Result<Digest> {
    let digest = match &place.subject {
        Subject::Image(ImageName { digest: Some(digest), .. }) => Ok(digest.clone()),
        Subject::Image(name) => tagged(upstream, name).await.map(|it| it.0),
        Subject::File(urls, algorithm) => {
            let mut failures = Vec::new();
            for url in urls {
                match of_file(upstream, url, *algorithm).await {
                    Ok(digest) => return Ok(digest),
                    Err(error) => failures.push(output::causes(&error)),
                }
            }
            Err(anyhow!(failures.join("; ")))
        }
    };
    digest.with_context(|| place.name.clone())
}

async fn tagged(upstream: &Upstream, name: &ImageName) -> Result<(Digest, refit_web::Manifest)> {
    upstream.images(name)?.manifest(name.tag.as_deref().unwrap_or("latest")).await
}

async fn of_file(upstream: &Upstream, url: &str, algorithm: Algorithm) -> Result<Digest> {
    if !url.starts_with("oci://") {
        return upstream.download(&url.parse()?, algorithm, io::sink()).await;
    }
    let manifest = tagged(upstream, &url.parse().map_err(anyhow::Error::msg)?).await?.1;
    match Vec::from_iter(manifest.layers())[..] {
        [layer] => Ok(layer.clone()),
        _ => bail!("{url} holds more than one file; for a container image, use artifacts[].image"),
    }
}

/// Replaces a file atomically, and keeps its owner and permissions.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let mut fresh = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    fresh.write_all(text.as_bytes())?;
    let old = fs::metadata(&path)?;
    // Under sudo the new file would belong to root. For other users this may fail, which is
    // harmless.
    let _ = fchown(fresh.as_file(), Some(old.uid()), Some(old.gid()));
    fresh.as_file().set_permissions(old.permissions())?;
    fresh.as_file().sync_all()?;
    Ok(fresh.persist(path).map(drop)?)
}

impl Report for Pins {
    fn render(&self, page: &mut Page) {
        for Pin { file, name, digest, before } in &self.items {
            let verdict = match before {
                None => Tone::Good.on("filled in"),
                Some(before) if before == digest => Tone::Good.on("unchanged"),
                Some(_) => Tone::Warning.on("changed"),
            };
            page.line(Line::from(format!("{file}: {name} ")) + verdict);
            page.line(format!("  {digest}"));
        }
    }

    fn document(&self) -> Option<&str> {
        self.manifest.as_deref()
    }
}
