//! `init`: downloads an archive, a program or an image, and writes a manifest that installs it.

mod download;
mod image;
mod options;
mod outline;

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use refit_api::{Algorithm, names_a_compressed_file, names_an_archive};
use refit_archive::{corrupt, decompress};
use reqwest::Url;

use self::download::Download;
pub(crate) use self::options::Options;
use crate::{draft::Draft, upstream::Upstream};

pub(crate) async fn run(options: &Options) -> Result<Draft> {
    let upstream = Upstream::new()?;
    let outline = match options.source.trim().split_once("://") {
        None | Some(("oci" | "docker", _)) => image::outline(&upstream, options).await?,
        Some(_) => download(&upstream, options.source.trim()).await?.outline(options)?,
    };
    outline.draft(options)
}

async fn download(upstream: &Upstream, url: &str) -> Result<Download> {
    let url = Url::parse(url).context("that is no URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "init takes only http:// and https:// URLs");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL holds a login, which the manifest would show; use artifacts[].auth"
    );
    let file = tempfile::tempfile()?;
    let digest = upstream.download(&url, Algorithm::Sha256, &file).await?;
    let members = match refit_archive::files(&file) {
        Ok(members) => Some(members),
        Err(failure) if names_an_archive(url.as_str()) => {
            return Err(failure).with_context(|| format!("no node could unpack {url}"));
        }
        Err(_) if names_a_compressed_file(url.as_str()) => {
            let read = |it: &mut dyn Read| io::copy(it, &mut io::sink()).map_err(corrupt);
            decompress(&file, read).with_context(|| format!("no node could unpack {url}"))?;
            None
        }
        Err(_) => None,
    };
    Ok(Download { url, digest, members })
}
