//! Asks the servers and registries that a release names, from this machine.

use std::{
    env, fs,
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use refit_api::{Access, Algorithm, Digest, ImageName, Login};
use refit_web::{Get, Manifest, Repository, Web, broken, document, redacted};
use reqwest::{Response, StatusCode, Url, header::CONTENT_TYPE};

const MAX_BYTES: u64 = 8 << 30;

pub(crate) struct Upstream(Web);

/// A repository, with the login that `docker login` has stored for it.
pub(crate) struct Images<'a> {
    web: &'a Web,
    url: Url,
    login: Option<Login>,
}

impl Upstream {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Web::new(None)?))
    }

    /// Downloads `url` into `file`, and returns its digest.
    pub(crate) async fn download(
        &self,
        url: &Url,
        algorithm: Algorithm,
        file: impl Write,
    ) -> Result<Digest> {
        let download = async {
            let response = self.0.get(Get::new(url, None)).await?;
            let kind = response.headers().get(CONTENT_TYPE);
            ensure!(
                !response.status().is_success()
                    || !kind.is_some_and(|it| it.as_bytes().starts_with(b"text/html")),
                "it is a web page; use the download's own URL"
            );
            save(response, algorithm, file).await
        };
        download.await.with_context(|| format!("cannot download {}", redacted(url)))
    }

    pub(crate) fn images(&self, name: &ImageName) -> Result<Images<'_>> {
        let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.or_else(|| Some(env::home_dir()?.join(".docker"))).unwrap_or_default();
        let config = fs::read_to_string(folder.join("config.json")).unwrap_or_default();
        let login = Access::docker_login(&config, &name.repository);
        Ok(Images { web: &self.0, url: name.repository.parse()?, login })
    }
}

impl Images<'_> {
    /// An index or a manifest, by its tag or its digest.
    pub(crate) async fn manifest(&self, reference: &str) -> Result<(Digest, Manifest)> {
        let read = async {
            let response = self.repository().await?.manifest(reference).await?;
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                bail!(
                    "it does not exist, or needs a login in Docker's config.json, with no helper"
                );
            }
            let document = document(response).await?;
            Ok((Digest::sha256(&document), Manifest::parse(&document)?))
        };
        read.await.with_context(|| format!("cannot read {reference} of {}", self.url))
    }

    pub(crate) fn has_login(&self) -> bool {
        self.login.is_some()
    }

    pub(crate) async fn blob(&self, digest: &Digest) -> Result<File> {
        let (file, response) =
            (tempfile::tempfile()?, self.repository().await?.blob(digest, 0).await?);
        let found = save(response, digest.algorithm(), &file).await;
        let found = found.with_context(|| format!("cannot download {digest} of {}", self.url))?;
        ensure!(found == *digest, "{} sent other bytes for {digest}", self.url);
        io::Seek::rewind(&mut &file)?;
        Ok(file)
    }

    async fn repository(&self) -> Result<Repository<'_>> {
        Ok(Repository::open(self.web, &self.url, self.login.as_ref()).await?)
    }
}

async fn save(
    mut response: Response,
    algorithm: Algorithm,
    mut file: impl Write,
) -> Result<Digest> {
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let (mut hash, mut size) = (digest::Context::new(algorithm.implementation()), 0);
    let announced = response.content_length().unwrap_or(0);
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        size += chunk.len() as u64;
        ensure!(size.max(announced) <= MAX_BYTES, "it is larger than 8 GiB");
        hash.update(&chunk);
        file.write_all(&chunk)?;
    }
    ensure!(size > 0, "it is empty");
    Ok(Digest::new(algorithm, hash.finish()))
}
