//! The secret part of a release. It is stored only in a Secret, and travels only sealed.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::{Body, Content, Digest, Mirrors};

/// What one ConfigMap or Secret holds.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SourceData {
    pub uid: String,
    pub values: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secrets {
    /// The content of each [`Body::Secret`].
    pub files: BTreeMap<Digest, ByteString>,
    /// The logins and the certificate authority for the download of each digest.
    pub access: BTreeMap<Digest, Access>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
    /// By host, with its port if the URL has one, in lower case. No other host may be sent them.
    pub logins: BTreeMap<String, Login>,
    /// In PEM, to trust beside the host's own.
    pub certificate_authority: Option<String>,
    /// The Secret's UID. It salts the hash of this struct, so that the hash cannot reveal a login.
    pub(super) salt: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Login {
    Basic { username: String, password: String },
    Bearer { token: String },
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.access.is_empty()
    }

    /// What one node needs, and no more.
    pub fn needed_for(&self, content: &Content, mirrors: &[Mirrors]) -> Self {
        let mut needed = self.clone();
        needed.files.retain(|key, _| {
            content.files.iter().any(|it| matches!(&it.body, Body::Secret(used) if used == key))
        });
        needed.access.retain(|digest, _| mirrors.iter().any(|it| it.digest == *digest));
        needed
    }
}

impl Access {
    /// The login that a Docker config has for the host of a URL.
    pub fn docker_login(config: &str, url: &str) -> Option<Login> {
        docker_logins(config)?.remove(&host_of(url))
    }

    /// Reads a Secret as `kubectl create secret` makes them. A plain login is for the host of the
    /// first URL alone, since mirrors are often run by others.
    pub(super) fn from_secret(secret: &SourceData, urls: &[String]) -> Result<Self, String> {
        let text = |key| {
            secret.values.get(key).map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned())
        };
        let hosts: Vec<_> = urls.iter().map(|url| host_of(url)).collect();
        let mut logins = match text(".dockerconfigjson") {
            Some(config) => {
                docker_logins(&config).ok_or("its .dockerconfigjson is not a Docker config")?
            }
            None => {
                let basic = text("username").zip(text("password"));
                let basic = basic.map(|(username, password)| Login::Basic { username, password });
                let login = basic.or(text("token").map(|token| Login::Bearer { token }));
                hosts.first().cloned().zip(login).into_iter().collect()
            }
        };
        logins.retain(|host, _| hosts.contains(host));
        let certificate_authority = text("ca.crt");
        if logins.is_empty() && certificate_authority.is_none() {
            let host = hosts.first().map_or("", String::as_str);
            return Err(format!(
                "it has no username and password, token, ca.crt or Docker login for {host}"
            ));
        }
        Ok(Self { logins, certificate_authority, salt: secret.uid.clone() })
    }
}

/// The host and port of a URL, or of a key in a Docker config, which may have no scheme.
fn host_of(url: &str) -> String {
    let rest = url.trim().split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default().to_ascii_lowercase()
}

/// One registry, whose login may be stored under any of these names.
const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

fn docker_logins(config: &str) -> Option<BTreeMap<String, Login>> {
    #[derive(Deserialize)]
    struct Config {
        auths: BTreeMap<String, Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        username: Option<String>,
        password: Option<String>,
        auth: Option<ByteString>,
    }
    let login = |entry: Entry| {
        let joined = entry.auth.and_then(|auth| String::from_utf8(auth.0).ok());
        let split = joined
            .as_ref()
            .and_then(|it| it.split_once(':'))
            .map(|(user, password)| (user.into(), password.into()));
        let (username, password) = entry.username.zip(entry.password).or(split)?;
        Some(Login::Basic { username, password })
    };
    let auths = serde_json::from_str::<Config>(config).ok()?.auths;
    let logins =
        auths.into_iter().filter_map(|(host, entry)| Some((host_of(&host), login(entry)?)));
    let mut logins = BTreeMap::from_iter(logins);
    if let Some(login) = DOCKER_HUB.iter().find_map(|name| logins.get(*name)).cloned() {
        DOCKER_HUB
            .iter()
            .for_each(|name| _ = logins.entry((*name).into()).or_insert(login.clone()));
    }
    Some(logins)
}
