//! One verified artifact: from the cache, else from a holder, else from a mirror.

use std::{
    fs::File,
    io::{self, Seek},
    sync::Arc,
};

use refit_api::{Access, Digest, Mirrors, Reason, SignatureSource, Variables};
use refit_web::{self as web, Get, Repository, Signed, Web, redacted};
use reqwest::Url;
use tokio::sync::OnceCell;

use super::{
    Holders, News, Progress,
    cache::{self, CacheFile},
    hashes::Hashes,
    holders::HolderClient,
    location::{self, Logins},
    signature::Signer,
    transfer::{SharedCacheFile, Source, Transfer, on_disk},
    trust,
};
use crate::{
    Failure,
    site::{Site, blocking},
};

/// A release's URL with its variables expanded, or why it is not valid.
type ExpandedUrl = Result<Url, Failure>;

/// One file on its way into the cache.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    digest: &'a Digest,
    role: Role,
    cache_file: &'a SharedCacheFile,
    progress: &'a Progress,
}

/// What a digest stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    File,
    /// The index or manifest that a release names.
    Image,
    /// A manifest that an image's index names.
    Manifest,
    /// An image's layer or configuration.
    Blob,
}

pub(super) struct Fetcher<'a> {
    site: &'a Arc<Site>,
    digest: &'a Digest,
    signature: Option<&'a SignatureSource>,
    holders: &'a Holders,
    access: Access,
    web: OnceCell<Web>,
    logins: Logins,
    mirrors: Vec<ExpandedUrl>,
    signatures: Vec<ExpandedUrl>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(
        site: &'a Arc<Site>,
        version: &str,
        Mirrors { digest, urls, signature }: &'a Mirrors,
        access: Option<&Access>,
        holders: &'a Holders,
    ) -> Result<Self, Failure> {
        let (variables, signature) = (site.variables(version), signature.as_ref());
        let signatures = expand_urls(site, signature.map_or(&[], |it| &it.urls), &variables)?;
        let mirrors = expand_urls(site, urls, &variables)?;
        let urls: Vec<_> = mirrors.iter().flatten().cloned().collect();
        let (access, web) = (access.cloned().unwrap_or_default(), OnceCell::new());
        let logins = Logins::bind(&access, &urls, &variables);
        Ok(Self { site, digest, signature, holders, access, web, logins, mirrors, signatures })
    }

    pub(super) async fn fetch(&self, progress: &Progress) -> Result<File, Failure> {
        let Some(source) = self.signature else {
            return self.fetch_part(self.digest, Role::File, progress).await;
        };
        let signer = Signer::parse(&source.public_key)?;
        let file = self.fetch_part(self.digest, Role::File, progress).await?;
        let (digest, algorithms) = (self.digest.clone(), Vec::from_iter(signer.hashes()));
        let (hashes, file) = blocking(move || (Hashes::of(&file, digest, &algorithms), file)).await;
        let verified = self.verify(&signer, source, &hashes?).await;
        self.keep_signature(verified).await.map(|()| file)
    }

    /// An image's index or manifest.
    pub(super) async fn fetch_image(&self, progress: &Progress) -> Result<File, Failure> {
        let signer = self.signature.map(|it| Signer::parse(&it.public_key)).transpose()?;
        let file = self.fetch_part(self.digest, Role::Image, progress).await?;
        if let Some(signer) = signer {
            self.keep_signature(self.verify_image(&signer).await).await?;
        }
        Ok(file)
    }

    async fn keep_signature(&self, verified: Result<Vec<u8>, Failure>) -> Result<(), Failure> {
        let signature = verified.map_err(|failure| failure.about("signature"))?;
        let (site, digest) = (self.site.clone(), self.digest.clone());
        blocking(move || cache::keep_signature(&site, &digest, &signature))
            .await
            .map_err(Failure::unwritable)
    }

    /// Reads the trust store anew for each artifact, since another plugin may have added to it.
    async fn web(&self) -> Result<&Web, Failure> {
        let (site, access) = (self.site.clone(), self.access.clone());
        let make = || blocking(move || Ok(Web::new(Some(trust::authorities(&site, &access)?))?));
        self.web.get_or_try_init(make).await
    }

    pub(super) async fn fetch_part(
        &self,
        part: &Digest,
        role: Role,
        progress: &Progress,
    ) -> Result<File, Failure> {
        let (site, digest) = (self.site.clone(), part.clone());
        let urls = || self.mirrors.iter().flatten().cloned().collect::<Vec<_>>();
        let only_from =
            (part == self.digest && self.holders.are_unseen() && !self.mirrors.is_empty())
                .then(urls);
        let open = move || CacheFile::open(site, digest, only_from.as_deref());
        let cache_file = blocking(open).await.map_err(Failure::unwritable)?;
        let is_cached = cache_file.content.is_whole();
        let (cache_file, mut attempts) =
            (SharedCacheFile::new(cache_file.into()), Attempts::default());
        let wanted = Wanted { digest: part, role, cache_file: &cache_file, progress };
        let _is_over = is_cached
            || self.ask_holders(self.holders.promising(), wanted, &mut attempts).await
            || self.ask_mirrors(wanted, &mut attempts).await
            || self.ask_holders(self.holders.last_resorts(), wanted, &mut attempts).await;
        let cache_file =
            Arc::into_inner(cache_file).expect("every borrower has been awaited").into_inner();
        let whole = blocking(move || cache_file.close()).await.map_err(Failure::unwritable)?;
        whole.ok_or_else(|| attempts.into_failure())
    }

    /// Says whether one delivered.
    async fn ask_holders(
        &self,
        holders: impl Iterator<Item = &HolderClient>,
        Wanted { digest, cache_file, progress, .. }: Wanted<'_>,
        attempts: &mut Attempts,
    ) -> bool {
        for holder in holders {
            let transfer =
                Transfer { source: Source::Holder(holder), cache_file, digest, progress };
            let Err(failure) = transfer.run().await else { return true };
            if failure.reason == Reason::DigestMismatch {
                holder.distrust();
                progress.tell(News::Lie { holder: holder.name().clone(), digest: digest.clone() });
            }
            attempts.skip(holder, failure);
        }
        false
    }

    /// Says whether the search is over.
    async fn ask_mirrors(&self, wanted: Wanted<'_>, attempts: &mut Attempts) -> bool {
        for expanded in &self.mirrors {
            let outcome = async { self.transfer(&expanded.clone()?, wanted).await };
            if attempts.ends_with(expanded, outcome.await) {
                return true;
            }
        }
        false
    }

    async fn transfer(
        &self,
        url: &Url,
        Wanted { digest, role, cache_file, progress }: Wanted<'_>,
    ) -> Result<(), Failure> {
        let (login, is_registry) = (self.logins.of(url), url.scheme() == "oci");
        let source = match is_registry {
            true if matches!(role, Role::Image | Role::Manifest) => {
                // The first node to fetch an image shows that its tag still has that digest.
                let is_first = role == Role::Image && self.holders.are_unseen();
                let tag = url.path().split_once(':').filter(|_| is_first).map(|it| it.1.into());
                Source::Manifests(self.repository(url).await?, tag.unwrap_or(digest.to_string()))
            }
            true => Source::Registry(self.repository(url).await?),
            false => Source::Web(self.web().await?, Get::new(url, login)),
        };
        Transfer { source, cache_file, digest, progress }.run().await?;
        if is_registry && role == Role::File {
            on_disk(cache_file, drop_manifest).await?;
        }
        let url = url.clone();
        on_disk(cache_file, move |cache_file| cache_file.note_source(&url))
            .await
            .map_err(Failure::unwritable)
    }

    /// Gives the signature that verified.
    async fn verify(
        &self,
        signer: &Signer,
        source: &SignatureSource,
        hashes: &Hashes,
    ) -> Result<Vec<u8>, Failure> {
        if let Some(inline) = &source.inline {
            return signer.verify(inline.as_bytes(), hashes);
        }
        if let Some(signature) = self.nearby_signature(|it| signer.verify(it, hashes).ok()).await {
            return Ok(signature);
        }
        let mut attempts = Attempts::default();
        for expanded in &self.signatures {
            match async { signer.verify(&self.read(&expanded.clone()?).await?, hashes) }.await {
                Ok(signature) => return Ok(signature),
                Err(failure) => attempts.ends_with(expanded, Err(failure)),
            };
        }
        Err(attempts.into_failure())
    }

    async fn verify_image(&self, signer: &Signer) -> Result<Vec<u8>, Failure> {
        let verified = |it: Signed| {
            serde_json::to_vec(&it)
                .ok()
                .filter(|_| it.vouches_for(self.digest) && signer.has_signed(&it))
        };
        if let Some(signature) =
            self.nearby_signature(|it| verified(serde_json::from_slice(it).ok()?)).await
        {
            return Ok(signature);
        }
        let url =
            self.mirrors.first().cloned().ok_or_else(|| Attempts::default().into_failure())??;
        let all = self.repository(&url).await?.signatures(self.digest).await?;
        if all.is_empty() {
            return Err(Failure::unavailable(format!(
                "{} has none for {}; sign that digest with cosign sign",
                redacted(&url),
                self.digest
            )));
        }
        let message = format!("none of those of {} is by signature.publicKey", self.digest);
        all.into_iter()
            .find_map(verified)
            .ok_or_else(|| Failure::new(Reason::BadSignature, message))
    }

    async fn repository(&self, url: &Url) -> Result<Repository<'_>, Failure> {
        Ok(Repository::open(self.web().await?, url, self.logins.of(url)).await?)
    }

    /// A signature from the cache or from a holder. One that does not verify may be by another key,
    /// so it does not count against the holder.
    async fn nearby_signature(&self, verify: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
        let verified = |document: Option<Vec<u8>>| verify(&document?);
        let (site, digest) = (self.site.clone(), self.digest.clone());
        let mut found = verified(blocking(move || cache::signature(&site, &digest).ok()?).await);
        let mut holders = self.holders.promising();
        while found.is_none() {
            found = verified(holders.next()?.signature(self.digest).await.ok());
        }
        found
    }

    async fn read(&self, url: &Url) -> Result<Vec<u8>, Failure> {
        let response = self.web().await?.get(Get::new(url, self.logins.of(url))).await?;
        let body = web::document(response).await?;
        if body.is_empty() { Err(Failure::unavailable("it is empty")) } else { Ok(body) }
    }
}

/// Fails if the guardrails forbid any of the URLs, so that the result does not depend on which
/// mirror is up.
fn expand_urls(
    site: &Site,
    typed: &[String],
    variables: &Variables,
) -> Result<Vec<ExpandedUrl>, Failure> {
    let expanded = |(index, typed): (usize, &String)| match location::expand(typed, variables) {
        Ok(url) => location::check_origin(&url, &site.guardrails, variables).map(|()| Ok(url)),
        Err(cause) => {
            Ok(Err(Failure::unavailable(format!("URL {} is not valid: {cause}", index + 1))))
        }
    };
    typed.iter().enumerate().map(expanded).collect::<Result<_, _>>().map_err(Failure::from)
}

/// Some registries serve a manifest as a blob, and it would be installed as the file.
fn drop_manifest(cache_file: &mut CacheFile) -> Result<(), Failure> {
    if cache_file.content.size > web::DOCUMENT {
        return Ok(());
    }
    (&cache_file.content.file).rewind()?;
    let text = io::read_to_string(&cache_file.content.file).unwrap_or_default();
    web::refuse_manifest(text.as_bytes()).or_else(|failure| {
        cache_file.content.clear()?;
        Err(failure.into())
    })
}

/// The failures of the sources that were tried.
#[derive(Default)]
struct Attempts {
    mirrors: Vec<Failure>,
    holders: Vec<Failure>,
}

impl Attempts {
    /// Whether to try no other mirror: this one delivered, or the fault is the node's own.
    fn ends_with(&mut self, expanded: &ExpandedUrl, outcome: Result<(), Failure>) -> bool {
        let Err(failure) = outcome else { return true };
        if failure.reason == Reason::WriteFailed {
            self.mirrors = vec![failure];
            return true;
        }
        let failure = match expanded {
            Ok(url) => failure.about(&redacted(url)),
            Err(_) => failure,
        };
        tracing::warn!(reason = %failure.reason, error = %failure, "a mirror failed");
        self.mirrors.push(failure);
        false
    }

    /// Records a holder's failure as `FetchFailed` whatever it was, since the release is not to
    /// blame.
    fn skip(&mut self, holder: &HolderClient, failure: Failure) {
        tracing::warn!(holder = %holder.name(), error = %failure, "a holder failed");
        self.holders.push(Failure::unavailable(format!("node {}: {failure}", holder.name())));
    }

    /// Joins all the failures. A digest mismatch is the most serious, so it decides the reason and
    /// comes first.
    fn into_failure(mut self) -> Failure {
        self.mirrors.append(&mut self.holders);
        self.mirrors
            .sort_by_key(|f| (f.reason != Reason::DigestMismatch, f.reason == Reason::FetchFailed));
        let Some(first) = self.mirrors.first() else {
            return Failure::unavailable("there is no URL for it, and the host has no copy");
        };
        let messages: Vec<_> = self.mirrors.iter().map(|failure| &*failure.message).collect();
        Failure::new(first.reason, messages.join("; "))
    }
}
