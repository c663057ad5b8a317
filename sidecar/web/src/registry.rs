//! OCI registries: a file is a blob, which a registry hands out once its challenge is answered.

use refit_api::{Digest, Login};
use reqwest::{Response, StatusCode, Url, header};
use serde::Deserialize;

use crate::{
    address::{host_and_port, is_same_origin, redacted},
    error::Error,
    http::{self, Get, Web},
    manifest::{Descriptor, Manifest},
};

const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const TITLE: &str = "org.opencontainers.image.title";
const LAYERS_SHOWN: usize = 3;

pub struct Repository<'a> {
    web: &'a Web,
    login: Option<&'a Login>,
    /// The registry's `/v2/`.
    api: Url,
    name: String,
}

impl<'a> Repository<'a> {
    pub async fn open(web: &'a Web, url: &Url, login: Option<&'a Login>) -> Result<Self, Error> {
        let (mut api, name) = locate(url).map_err(Error::unavailable)?;
        // A registry on loopback may not use TLS. Plain HTTP is the surer test, since a TLS server
        // refuses it or answers 400.
        if http::is_loopback(&api) {
            let mut plain = api.clone();
            let _ = plain.set_scheme("http");
            let answer = web.get(request(&plain, None)).await;
            if answer.is_ok_and(|answer| answer.status() != StatusCode::BAD_REQUEST) {
                api = plain;
            }
        }
        Ok(Self { web, login, api, name })
    }

    pub async fn blob(&self, digest: &Digest, from: u64) -> Result<Response, Error> {
        let response = self.get(&format!("blobs/{digest}"), from, "*/*").await?;
        if response.status() == StatusCode::NOT_FOUND
            && let Ok(manifest) = self.manifest(&digest.to_string()).await
            && let Ok(manifest) = http::document(manifest).await
        {
            refuse_manifest(&manifest)?;
        }
        Ok(response)
    }

    /// By its tag or its digest.
    pub async fn manifest(&self, reference: &str) -> Result<Response, Error> {
        self.get(&format!("manifests/{reference}"), 0, MANIFESTS).await
    }

    pub(crate) async fn referrers(&self, digest: &Digest) -> Result<Response, Error> {
        self.get(&format!("referrers/{digest}"), 0, MANIFESTS).await
    }

    /// Asks for a new token each time, since one may not outlast a slow download.
    async fn get(&self, path: &str, from: u64, accept: &'static str) -> Result<Response, Error> {
        let mut url = self.api.clone();
        url.set_path(&format!("/v2/{}/{path}", self.name));
        let get = Get { from, accept, ..request(&url, None) };
        let response = self.web.get(get).await?;
        // A host that the registry redirects to has no say in where the login goes.
        if response.status() != StatusCode::UNAUTHORIZED || !is_same_origin(response.url(), &url) {
            return Ok(response);
        }
        let challenges = response.headers().get_all(header::WWW_AUTHENTICATE).into_iter();
        let bearer = challenges.filter_map(|it| Challenge::parse(it.to_str().ok()?)).next();
        let login = match (bearer, self.login) {
            (Some(challenge), None | Some(Login::Basic { .. })) => self.token(&challenge).await?,
            (_, Some(login)) => login.clone(),
            (None, None) => return Ok(response),
        };
        self.web.get(Get { login: Some(&login), ..get }).await
    }

    async fn token(&self, challenge: &Challenge) -> Result<Login, Error> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let mut realm = challenge.realm.clone();
        let about = format!("its token service {}", redacted(&realm));
        if self.login.is_some() && realm.scheme() != "https" && !is_same_origin(&realm, &self.api) {
            return Err(Error::unavailable(format!(
                "{about} is not HTTPS, so it is sent no login"
            )));
        }
        realm
            .query_pairs_mut()
            .extend_pairs(challenge.service.iter().map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name));
        let answer =
            async { http::document(self.web.get(request(&realm, self.login)).await?).await };
        let answer = answer.await.map_err(|failure| failure.about(&about))?;
        let grant = serde_json::from_slice::<Grant>(&answer).ok();
        let token = grant.and_then(|it| it.token.filter(|it| !it.is_empty()).or(it.access_token));
        let token = token.ok_or_else(|| Error::unavailable(format!("{about} gave no token")))?;
        Ok(Login::Bearer { token })
    }
}

/// Reaches loopback with no proxy. A proxy would connect to its own loopback, and could read a
/// login sent in plain HTTP.
fn request<'a>(url: &'a Url, login: Option<&'a Login>) -> Get<'a> {
    Get { direct: http::is_loopback(url), ..Get::new(url, login) }
}

/// The API and the repository of `oci://REGISTRY/REPOSITORY`. A tag or `@digest` is ignored.
fn locate(url: &Url) -> Result<(Url, String), &'static str> {
    let name = url.path().split([':', '@']).next().unwrap_or_default().trim_matches('/');
    if !url.username().is_empty() {
        return Err("an oci:// URL takes no credentials; put them in a Secret, named by auth");
    }
    if name.is_empty() || host_and_port(url).is_empty() {
        return Err("it names no repository; write oci://REGISTRY/REPOSITORY");
    }
    let (registry, owner) = match host_and_port(url) {
        "docker.io" | "index.docker.io" | "registry-1.docker.io" => {
            ("registry-1.docker.io", if name.contains('/') { "" } else { "library/" })
        }
        registry => (registry, ""),
    };
    let api = Url::parse(&format!("https://{registry}/v2/"));
    Ok((api.map_err(|_| "its registry is no host name")?, format!("{owner}{name}")))
}

/// Refuses a blob that is a manifest, and names its layers. People paste a manifest's digest by
/// mistake, since that is the one that `oras push` prints.
pub fn refuse_manifest(blob: &[u8]) -> Result<(), Error> {
    let Ok(Manifest { layers, .. }) = Manifest::parse(blob) else { return Ok(()) };
    let shown =
        layers.iter().take(LAYERS_SHOWN).map(|Descriptor { digest, annotations, .. }| {
            format!("; {} is {digest}", annotations.get(TITLE).map_or("a layer", String::as_str))
        });
    Err(Error::bad_artifact(format!(
        "the digest is that of a manifest, and must be the file's, as sha256sum prints it{}",
        shown.collect::<String>()
    )))
}

/// Where to get a token, from `Bearer realm="…",service="…"`.
#[derive(Debug, PartialEq)]
struct Challenge {
    realm: Url,
    service: Option<String>,
}

impl Challenge {
    fn parse(header: &str) -> Option<Self> {
        let (_, parameters) =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let value_of = |wanted: &str| {
            let mut is_quoted = false;
            let parameters = parameters.split(|c| {
                is_quoted ^= c == '"';
                c == ',' && !is_quoted
            });
            let mut pairs = parameters.filter_map(|parameter| parameter.split_once('='));
            let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches('"').to_owned())
        };
        Some(Self { realm: value_of("realm")?.parse().ok()?, service: value_of("service") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_gives_its_api_and_repository() {
        let located =
            |url: &str| locate(&url.parse().unwrap()).map(|(api, name)| format!("{api}{name}"));
        for (url, place) in [
            ("oci://example.com:5000/a/b:v1", "https://example.com:5000/v2/a/b"),
            ("oci://[fd00::1]/a@sha256:00", "https://[fd00::1]/v2/a"),
            ("oci://docker.io/tool", "https://registry-1.docker.io/v2/library/tool"),
            ("oci://docker.io/team/tool", "https://registry-1.docker.io/v2/team/tool"),
        ] {
            assert_eq!(located(url).as_deref(), Ok(place));
        }
        assert!(located("oci://example.com").unwrap_err().contains("no repository"));
        assert!(located("oci:///a").unwrap_err().contains("oci://REGISTRY/"));
        assert!(located("oci://a:b@example.com/a").unwrap_err().contains("no credentials"));
    }

    #[test]
    fn a_challenge_may_quote_commas_and_leave_out_quotes() {
        let header =
            r#"bearer scope="a:pull,realm=push", Realm="https://a.example/t?x=1",service=s"#;
        let realm = "https://a.example/t?x=1".parse().unwrap();
        assert_eq!(Challenge::parse(header), Some(Challenge { realm, service: Some("s".into()) }));
        assert_eq!(Challenge::parse(r#"Basic realm="https://a.example""#), None);
    }

    #[test]
    fn a_mangled_reference_or_challenge_names_no_place_that_its_text_lacks() {
        refit_mangle::text(
            &["oci://a.example:5000/b/c:v1", "oci://[fd00::1]/b@sha256:00"],
            |text| {
                let Some((api, name)) = text.parse().ok().and_then(|url| locate(&url).ok()) else {
                    return;
                };
                assert!(
                    api.scheme() == "https" && api.username().is_empty() && api.path() == "/v2/"
                );
                assert!(!name.is_empty() && !name.contains([':', '@']));
            },
        );
        refit_mangle::text(
            &[r#"Bearer realm="https://a.example/t",service="s,t",scope=u"#],
            |text| {
                let service = Challenge::parse(text).and_then(|challenge| challenge.service);
                assert!(service.is_none_or(|service| text.contains(&service)));
            },
        );
    }
}
