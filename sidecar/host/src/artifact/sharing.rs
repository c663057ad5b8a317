//! What a host does with its cache for the sake of others, or of a later task.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    ops::Range,
};

use refit_api::{Digest, Mirrors, Staging};

use super::{Holders, Progress, cache, chain::STRIDE, fetch::Fetcher};
use crate::{Failure, Host, site::blocking};

/// The part of a cached file that a peer has asked for.
#[derive(Debug)]
pub struct Excerpt {
    /// Positioned at the start of `range`.
    pub file: File,
    /// Of the whole file.
    pub size: u64,
    /// `None` for all of it. It is empty if the file has no such bytes.
    pub range: Option<Range<u64>>,
    /// The hash's state at the start of `range`, in hex. It is empty where none is kept.
    pub mark: String,
}

impl Excerpt {
    /// The header that carries the mark.
    pub const MARK: &str = "refit-mark";
}

impl Host {
    /// What a `Range` header asks of the cached file, if that was whole and had this digest when
    /// it was last used.
    pub async fn cached(&self, digest: &Digest, range: &str) -> io::Result<Option<Excerpt>> {
        let (site, digest, range) = (self.site().clone(), digest.clone(), range.to_owned());
        blocking(move || {
            let Some(mut file) = cache::open_whole(&site, &digest)? else { return Ok(None) };
            let size = file.metadata()?.len();
            let range = resolve(&range, size);
            let start = file.seek(SeekFrom::Start(range.as_ref().map_or(0, |it| it.start)))?;
            let mark = hex::encode(cache::mark(&site, &digest, start)?);
            Ok(Some(Excerpt { file, size, range, mark }))
        })
        .await
    }

    /// The signature that the cached file was last verified by.
    pub async fn cached_signature(&self, digest: &Digest) -> io::Result<Option<Vec<u8>>> {
        let (site, digest) = (self.site().clone(), digest.clone());
        blocking(move || cache::signature(&site, &digest)).await
    }

    /// Fetches into the cache, and no further. Drop the future to cancel it.
    ///
    /// With no mirror, no signer is known either. The task's own are checked when it takes the file.
    pub async fn stage(
        &self,
        staging: &Staging,
        holders: Holders,
        progress: Progress,
    ) -> Result<(), Failure> {
        let site = self.site();
        site.guardrails.check(&Default::default(), &staging.mirrors)?;
        for digest in &staging.supply.ticket.digests {
            let mirrors = mirrors_of(&staging.mirrors, digest);
            let fetcher = Fetcher::new(site, &staging.version, &mirrors, None, &holders)?;
            fetcher.fetch(&progress).await?;
        }
        Ok(())
    }
}

/// `None` for anything but a single range of bytes, which HTTP lets a server ignore. It also lets
/// it send less than was asked: a suffix starts at its first mark, if it has one.
fn resolve(range: &str, size: u64) -> Option<Range<u64>> {
    let within = |offset: &str| offset.parse().ok().map(|offset| size.min(offset));
    Some(match range.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => {
            let start = size - within(count)?;
            Some(start.next_multiple_of(STRIDE)).filter(|mark| *mark < size).unwrap_or(start)..size
        }
        (first, "") => within(first)?..size,
        (first, last) => within(first)?..size.min(within(last)? + 1),
    })
}

/// There may be none, since the cache and the holders need no URL.
pub(super) fn mirrors_of(all: &[Mirrors], digest: &Digest) -> Mirrors {
    let none = || Mirrors { digest: digest.clone(), urls: Vec::new(), signature: None };
    all.iter().find(|it| it.digest == *digest).cloned().unwrap_or_else(none)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_stays_within_the_file_and_a_suffix_starts_at_a_mark() {
        for (range, resolved) in [
            ("bytes=5-9", Some(5..10)),
            ("bytes=5-", Some(5..70_000)),
            ("bytes=5-18446744073709551615", Some(5..70_000)),
            ("bytes=80000-", Some(70_000..70_000)),
            ("bytes=-65536", Some(65_536..70_000)),
            ("bytes=-80000", Some(0..70_000)),
            ("bytes=-10", Some(69_990..70_000)),
            ("bytes=0-1,5-9", None),
            ("", None),
        ] {
            assert_eq!(resolve(range, 70_000), resolved, "{range}");
        }
    }
}
