//! From a request to the pack that it is installed from: download, verify, then unpack.
//!
//! No decoder sees a byte before the whole download has its digest and its signature.

mod cache;
mod downloads;
mod fetch;
mod hashes;
mod holders;
mod location;
mod pace;
mod partial;
mod patience;
mod registry;
pub(crate) mod sharing;
mod signature;
mod transfer;
mod trust;
mod unpack;
mod web;

use std::{fs::File, sync::Arc};

pub use downloads::{Downloads, News, Progress};
pub use holders::{Holder, Holders};
use refit_api::{Content, Digest};
pub use sharing::Excerpt;
use tokio_util::sync::CancellationToken;

use self::{fetch::Fetcher, sharing::mirrors_of};
use crate::{
    Failure, Request,
    site::{Site, blocking},
    state::Revision,
};

/// Drop the future to cancel it. What was downloaded until then is kept for the next call.
pub(crate) async fn build(
    site: &Arc<Site>,
    request: Request,
    progress: Progress,
) -> Result<Revision, Failure> {
    let mut downloads = Vec::new();
    for artifact in &request.chosen().artifacts {
        let (name, arch) = (&artifact.name, site.probe.system.arch);
        let digest = artifact.digest_for(arch).ok_or_else(|| {
            Failure::unsupported(format!("artifact {name} has no source for {arch}; add one"))
        })?;
        let download = fetch(site, &request, digest, &progress).await;
        downloads.push(download.map_err(|failure| failure.about(&format!("artifact {name}")))?);
    }
    let (site, cancel) = (site.clone(), CancellationToken::new());
    let _cancel_on_drop = cancel.clone().drop_guard();
    blocking(move || unpack::unpack(&site, request, &downloads, &cancel)).await
}

async fn fetch(
    site: &Arc<Site>,
    request: &Request,
    digest: &Digest,
    progress: &Progress,
) -> Result<File, Failure> {
    let mirrors = mirrors_of(&request.mirrors, digest);
    // The cache needs no mirror, so a task that names none must not escape the required signers.
    site.guardrails.check(&Content::default(), std::slice::from_ref(&mirrors))?;
    let (version, access) = (&request.content.version, request.secrets.access.get(digest));
    Fetcher::new(site, version, &mirrors, access, &request.holders)?.fetch(progress).await
}
