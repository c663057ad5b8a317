//! `init`: downloads what upstream publishes, and looks inside.

mod draft;

use std::{fs::File, io::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use refit_api::{Algorithm, Digest, names_an_archive};
use reqwest::{Url, header::CONTENT_TYPE};

use self::draft::{Download, Draft};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 8 << 30;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// An archive or a bare program, over http or https
    url: String,
    /// The release's name, in place of the one in the URL
    #[arg(long)]
    name: Option<String>,
    /// Its version, in place of the one in the URL
    #[arg(long)]
    version: Option<String>,
    /// The folder on the hosts for its programs
    #[arg(long, default_value = "/usr/local/bin", value_name = "PATH")]
    into: String,
}

pub(crate) async fn run(options: &Options) -> Result<Draft> {
    let url = Url::parse(options.url.trim()).context("that is no URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "init takes only http:// and https:// URLs");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL holds a login, which the manifest would show; use artifacts[].auth"
    );
    let mut file = tempfile::tempfile()?;
    let digest =
        download(&url, &mut file).await.with_context(|| format!("cannot download {url}"))?;
    let members = match refit_archive::files(&file) {
        Ok(members) => Some(members),
        Err(failure) if names_an_archive(url.as_str()) => {
            return Err(failure).with_context(|| format!("no node could unpack {url}"));
        }
        Err(_) => None,
    };
    Draft::new(&Download { url, digest, members }, options)
}

async fn download(url: &Url, file: &mut File) -> Result<Digest> {
    let client =
        reqwest::Client::builder().connect_timeout(PATIENCE).read_timeout(PATIENCE).build()?;
    let mut response = client.get(url.clone()).send().await?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    ensure!(
        !kind.is_some_and(|it| it.starts_with(b"text/html")),
        "it is a web page; use the download's own URL"
    );
    let mut hash = digest::Context::new(Algorithm::Sha256.implementation());
    let mut size = 0;
    while let Some(chunk) = response.chunk().await? {
        size += chunk.len() as u64;
        ensure!(
            size.max(response.content_length().unwrap_or(0)) <= MAX_BYTES,
            "it is larger than 8 GiB"
        );
        hash.update(&chunk);
        file.write_all(&chunk)?;
    }
    ensure!(size > 0, "it is empty");
    Ok(Digest::new(Algorithm::Sha256, hash.finish()))
}
