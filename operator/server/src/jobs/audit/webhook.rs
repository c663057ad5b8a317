//! The HTTP endpoint that audit records are posted to.

use std::{env, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use serde_json::Value;

use crate::outbound;

/// Not a flag, since anyone on the machine can read a command line.
const TOKEN_VARIABLE: &str = "REFIT_AUDIT_TOKEN";
const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Webhook {
    http: reqwest::Client,
    url: Url,
    headers: HeaderMap,
}

impl Webhook {
    /// No error repeats the URL, which may hold a credential.
    pub(super) fn new(url: &str) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--audit-webhook must be an http:// or https:// URL")?;
        let mut headers = HeaderMap::new();
        if let Some(token) = env::var(TOKEN_VARIABLE).ok().filter(|it| !it.trim().is_empty()) {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .with_context(|| format!("{TOKEN_VARIABLE} must be one line of text"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { http: outbound::client(DEADLINE)?, url, headers })
    }

    pub(super) async fn post(&self, records: &[Value]) -> anyhow::Result<()> {
        let request = self.http.post(self.url.clone()).headers(self.headers.clone());
        let response = request.json(records).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(())
    }
}
