//! HTTP requests: proxies, redirects, and credentials that stay with their own host.

use std::{net::IpAddr, time::Duration};

use refit_api::Login;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, Url, header, redirect};

use super::{
    location::{is_same_origin, redacted},
    trust,
};
use crate::{
    Failure,
    failure::{root_cause, size},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const REDIRECTS: usize = 10;
/// For what is read into memory: a signature, a token or a manifest.
pub(super) const DOCUMENT: u64 = 1 << 20;

pub(super) struct Web {
    client: Client,
    without_proxy: Client,
}

#[derive(Clone, Copy)]
pub(super) struct Get<'a> {
    pub(super) url: &'a Url,
    /// Sent to the scheme, host and port of `url`, and nowhere else.
    pub(super) login: Option<&'a Login>,
    /// The first byte that is wanted.
    pub(super) from: u64,
    pub(super) accept: &'static str,
    /// Whether `url`'s own host is reached with no proxy, whatever the environment says.
    pub(super) direct: bool,
}

impl<'a> Get<'a> {
    pub(super) fn new(url: &'a Url, login: Option<&'a Login>) -> Self {
        // Otherwise GitHub's API describes a release's asset, and does not send it.
        let is_asset = url.path().contains("/releases/assets/");
        let accept = if is_asset { "application/octet-stream" } else { "*/*" };
        Self { url, login, from: 0, accept, direct: false }
    }
}

impl Web {
    pub(super) fn new(authorities: Vec<Certificate>) -> Result<Self, Failure> {
        let builder = || {
            Client::builder()
                .user_agent(concat!("refit/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(STALL_TIMEOUT)
                .redirect(redirect::Policy::none())
                // The digest is of the bytes as they are sent.
                .no_gzip()
                .no_brotli()
                .no_zstd()
                .no_deflate()
        };
        Ok(Self {
            client: trust::client(builder, authorities.clone()).map_err(broken)?,
            without_proxy: trust::client(|| builder().no_proxy(), authorities).map_err(broken)?,
        })
    }

    /// Follows redirects itself, so that each hop is judged against the first URL.
    pub(super) async fn get(&self, get: Get<'_>) -> Result<Response, Failure> {
        let mut url = get.url.clone();
        for hop in 0..=REDIRECTS {
            let response = self.send(get, &url).await.map_err(|error| match hop {
                0 => broken(error),
                _ => broken(error).about(&format!("redirected to {}", redacted(&url))),
            })?;
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            url = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|cause| {
                Failure::unavailable(format!("it redirects to no valid URL: {cause}"))
            })?;
        }
        Err(Failure::unavailable(format!("it redirects more than {REDIRECTS} times")))
    }

    async fn send(&self, get: Get<'_>, url: &Url) -> reqwest::Result<Response> {
        let (is_home, mut url) = (is_same_origin(url, get.url), url.clone());
        if is_home && !get.url.username().is_empty() {
            // These fail only for a URL with no host, which the request then refuses.
            let _ = (url.set_username(get.url.username()), url.set_password(get.url.password()));
        }
        let login = get.login.filter(|_| is_home && url.username().is_empty());
        let client = if is_home && get.direct { &self.without_proxy } else { &self.client };
        let request = starting_at(client.get(url), get.from)
            .header(header::ACCEPT, get.accept)
            .header(header::ACCEPT_ENCODING, "identity");
        let request = match login {
            Some(Login::Basic { username, password }) => {
                request.basic_auth(username, Some(password))
            }
            Some(Login::Bearer { token }) => request.bearer_auth(token),
            None => request,
        };
        request.send().await
    }
}

fn starting_at(request: RequestBuilder, from: u64) -> RequestBuilder {
    if from == 0 { request } else { request.header(header::RANGE, format!("bytes={from}-")) }
}

/// The body of a `200 OK`, which must be small.
pub(super) async fn document(mut response: Response) -> Result<Vec<u8>, Failure> {
    if response.status() != StatusCode::OK {
        return Err(refusal(response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend(chunk);
        if body.len() as u64 > DOCUMENT {
            return Err(Failure::unavailable(format!(
                "the answer is larger than {}",
                size(DOCUMENT)
            )));
        }
    }
    Ok(body)
}

pub(super) fn refusal(status: StatusCode) -> Failure {
    let advice = match status {
        StatusCode::UNAUTHORIZED => "; check that auth.secret has a valid login for this host",
        _ => "",
    };
    Failure::unavailable(format!("the server answered {status}{advice}"))
}

pub(super) fn broken(error: reqwest::Error) -> Failure {
    Failure::unavailable(match (error.is_timeout(), error.is_connect()) {
        (true, true) => format!("no connection within {CONNECT_TIMEOUT:?}"),
        (true, false) => format!("nothing arrived for {STALL_TIMEOUT:?}"),
        (false, _) => root_cause(error),
    })
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
