//! From a request to the pack that it is installed from: download, verify, then unpack.
//!
//! No decoder sees a byte before the whole download has its digest and its signature.

mod cache;
mod downloads;
mod fetch;
mod hashes;
mod holders;
mod image;
mod location;
mod pace;
mod partial;
mod patience;
pub(crate) mod sharing;
mod signature;
mod transfer;
mod trust;
mod unpack;

use std::sync::Arc;

pub use downloads::{Downloads, News, Progress, Throttle};
pub use holders::{Holder, Holders};
use refit_api::{Content, Digest, Format, PinnedArtifact};
pub use sharing::Excerpt;
use tokio_util::sync::CancellationToken;

use self::{fetch::Fetcher, sharing::mirrors_of, unpack::Download};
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
        let download = fetch(site, &request, (artifact, digest), &progress).await;
        downloads.push(download.map_err(|failure| failure.about(&format!("artifact {name}")))?);
    }
    let (site, cancel) = (site.clone(), CancellationToken::new());
    let _cancel_on_drop = cancel.clone().drop_guard();
    blocking(move || unpack::unpack(&site, request, &downloads, &cancel)).await
}

async fn fetch(
    site: &Arc<Site>,
    request: &Request,
    (artifact, digest): (&PinnedArtifact, &Digest),
    progress: &Progress,
) -> Result<Download, Failure> {
    let mirrors = mirrors_of(&request.mirrors, digest);
    // The cache needs no mirror, so a task that names none must not escape the required signers.
    site.guardrails.check(&Content::default(), std::slice::from_ref(&mirrors))?;
    let (version, access) = (&request.content.version, request.secrets.access.get(digest));
    let fetcher = Fetcher::new(site, version, &mirrors, access, &request.holders)?;
    if artifact.format != Format::Image {
        return fetcher.fetch(progress).await.map(Download::File);
    }
    let wishes = unpack::selection(request.chosen(), artifact).wishes;
    let members = wishes.into_iter().map(|it| it.member).collect();
    image::pull(&fetcher, site.probe.system.arch, members, progress)
        .await
        .map(|it| Download::Image(it.into()))
}
