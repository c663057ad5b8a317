//! HTTP requests: proxies, redirects, and credentials that stay with their own host.

use std::{net::IpAddr, time::Duration};

use refit_api::Login;
use refit_archive::size;
use reqwest::{
    Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode, Url, header, redirect,
};

use crate::{
    address::{is_same_origin, redacted},
    error::{Error, root_cause},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const REDIRECTS: usize = 10;
/// For what is read into memory: a signature, a token or a manifest.
pub const DOCUMENT: u64 = 1 << 20;

pub struct Web {
    client: Client,
    without_proxy: Client,
}

#[derive(Clone, Copy)]
pub struct Get<'a> {
    pub url: &'a Url,
    /// Sent to the scheme, host and port of `url`, and nowhere else.
    pub login: Option<&'a Login>,
    /// The first byte that is wanted.
    pub from: u64,
    pub accept: &'static str,
    /// Whether `url`'s own host is reached with no proxy, whatever the environment says.
    pub direct: bool,
}

impl<'a> Get<'a> {
    pub fn new(url: &'a Url, login: Option<&'a Login>) -> Self {
        // Otherwise GitHub's API describes a release's asset, and does not send it.
        let is_asset = url.path().contains("/releases/assets/");
        let accept = if is_asset { "application/octet-stream" } else { "*/*" };
        Self { url, login, from: 0, accept, direct: false }
    }
}

impl Web {
    /// With no `authorities`, it trusts those of the machine that it runs on.
    pub fn new(authorities: Option<Vec<Certificate>>) -> Result<Self, Error> {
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
            client: trusting(builder, authorities.clone()).map_err(broken)?,
            without_proxy: trusting(|| builder().no_proxy(), authorities).map_err(broken)?,
        })
    }

    /// Follows redirects itself, so that each hop is judged against the first URL.
    pub async fn get(&self, get: Get<'_>) -> Result<Response, Error> {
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
                Error::unavailable(format!("it redirects to no valid URL: {cause}"))
            })?;
        }
        Err(Error::unavailable(format!("it redirects more than {REDIRECTS} times")))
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

/// Builds a client that trusts `authorities`, leaving out any that is malformed.
fn trusting(
    builder: impl Fn() -> ClientBuilder,
    authorities: Option<Vec<Certificate>>,
) -> reqwest::Result<Client> {
    let Some(mut authorities) = authorities else { return builder().build() };
    builder().tls_certs_only(authorities.clone()).build().or_else(|_| {
        authorities
            .retain(|authority| builder().tls_certs_only([authority.clone()]).build().is_ok());
        builder().tls_certs_only(authorities).build()
    })
}

fn starting_at(request: RequestBuilder, from: u64) -> RequestBuilder {
    if from == 0 { request } else { request.header(header::RANGE, format!("bytes={from}-")) }
}

/// The body of a `200 OK`, which must be small.
pub async fn document(mut response: Response) -> Result<Vec<u8>, Error> {
    if response.status() != StatusCode::OK {
        return Err(refusal(response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend(chunk);
        if body.len() as u64 > DOCUMENT {
            return Err(Error::unavailable(format!(
                "the answer is larger than {}",
                size(DOCUMENT)
            )));
        }
    }
    Ok(body)
}

pub fn refusal(status: StatusCode) -> Error {
    let advice = match status {
        StatusCode::UNAUTHORIZED => "; check that auth.secret has a valid login for this host",
        _ => "",
    };
    Error::unavailable(format!("the server answered {status}{advice}"))
}

pub fn broken(error: reqwest::Error) -> Error {
    Error::unavailable(match (error.is_timeout(), error.is_connect()) {
        (true, true) => format!("no connection within {CONNECT_TIMEOUT:?}"),
        (true, false) => format!("nothing arrived for {STALL_TIMEOUT:?}"),
        (false, _) => root_cause(error),
    })
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
