//! Serves the cache to other nodes, and stages artifacts into it for a later task.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    ops::Range,
    sync::Arc,
};

use refit_api::{Digest, Mirrors, Staging};
use refit_web::Manifest;

pub(crate) use super::cache::signature;
use super::{Holders, Progress, cache, fetch::Fetcher, image};
use crate::{Failure, site::Site};

/// The part of a cached file that a peer has asked for.
#[derive(Debug)]
pub struct Excerpt {
    /// Positioned at the start of `range`.
    pub file: File,
    /// Of the whole file.
    pub size: u64,
    /// `None` for all of it. It is empty if the file has no such bytes.
    pub range: Option<Range<u64>>,
}

pub(crate) fn excerpt(site: &Site, digest: &Digest, range: &str) -> io::Result<Option<Excerpt>> {
    let Some(mut file) = cache::open_whole(site, digest)? else { return Ok(None) };
    let size = file.metadata()?.len();
    let range = resolve(range, size);
    file.seek(SeekFrom::Start(range.as_ref().map_or(0, |it| it.start)))?;
    Ok(Some(Excerpt { file, size, range }))
}

/// Whether the cache's own documents show that `part` belongs to an image.
pub(crate) fn is_part_of(site: &Site, part: &Digest, image: &Digest, depth: usize) -> bool {
    let file = cache::open_whole(site, image).ok().flatten();
    let manifest = file.and_then(|it| Manifest::parse(&image::document(&it).ok()?).ok());
    manifest.is_some_and(|manifest| {
        let is_deeper =
            |it| depth > 0 && manifest.config().is_none() && is_part_of(site, part, it, depth - 1);
        manifest.parts().any(|it| it == part || is_deeper(it))
    })
}

/// A staging with no mirror names no signer. The task checks its own signers when it takes the
/// file.
pub(crate) async fn stage(
    site: &Arc<Site>,
    staging: &Staging,
    holders: Holders,
    progress: Progress,
) -> Result<(), Failure> {
    site.guardrails.check(&Default::default(), &staging.mirrors)?;
    for digest in &staging.supply.ticket.digests {
        let mirrors = mirrors_of(&staging.mirrors, digest);
        Fetcher::new(site, &staging.version, &mirrors, None, &holders)?.fetch(&progress).await?;
    }
    Ok(())
}

/// `None` for anything but a single range of bytes, which HTTP lets a server ignore.
fn resolve(range: &str, size: u64) -> Option<Range<u64>> {
    let within = |offset: &str| offset.parse().ok().map(|offset| size.min(offset));
    Some(match range.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => size - within(count)?..size,
        (first, "") => within(first)?..size,
        (first, last) => within(first)?..size.min(within(last)? + 1),
    })
}

/// The list of URLs may be empty, since the cache and the holders need none.
pub(super) fn mirrors_of(all: &[Mirrors], digest: &Digest) -> Mirrors {
    let none = || Mirrors { digest: digest.clone(), urls: Vec::new(), signature: None };
    all.iter().find(|it| it.digest == *digest).cloned().unwrap_or_else(none)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_stays_within_the_file() {
        for (range, resolved) in [
            ("bytes=5-9", Some(5..10)),
            ("bytes=5-", Some(5..70_000)),
            ("bytes=5-18446744073709551615", Some(5..70_000)),
            ("bytes=80000-", Some(70_000..70_000)),
            ("bytes=-80000", Some(0..70_000)),
            ("bytes=-10", Some(69_990..70_000)),
            ("bytes=0-1,5-9", None),
            ("", None),
        ] {
            assert_eq!(resolve(range, 70_000), resolved, "{range}");
        }
    }
}
