//! What the API server and etcd say that the fleet costs.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use serde::Deserialize;
use serde_json::json;

use crate::kubectl::NAMESPACE;

/// One reading of the API server's own metrics.
pub(super) struct ApiMetrics(String);

/// Requests to change an object, counted by what they asked for and how they were answered.
#[derive(Debug, Default, PartialEq)]
pub struct Writes(BTreeMap<Write, usize>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    /// Such as `PATCH synctasks/status`.
    pub kind: String,
    pub succeeded: bool,
}

impl ApiMetrics {
    pub(super) async fn read(admin: &Client) -> Result<Self> {
        Ok(Self(admin.request_text(http::Request::get("/metrics").body(Vec::new())?).await?))
    }

    /// All writes since the server started.
    pub(super) fn writes(&self) -> Writes {
        let mut writes = Writes::default();
        for (labels, count) in self.series("apiserver_request_total") {
            let label = |name| labels.get(name).copied().unwrap_or_default();
            if ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb")) {
                let kind =
                    format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
                let kind = kind.trim_end_matches('/').to_owned();
                let write = Write { kind, succeeded: label("code").starts_with('2') };
                *writes.0.entry(write).or_default() += count;
            }
        }
        writes
    }

    /// The open watches on a single NodeCapability.
    pub(super) fn node_watches(&self) -> usize {
        let wanted = [("verb", "WATCH"), ("resource", "nodecapabilities"), ("scope", "resource")];
        let all = self.series("apiserver_longrunning_requests");
        all.filter(|(labels, _)| wanted.iter().all(|(name, value)| labels.get(name) == Some(value)))
            .map(|(_, count)| count)
            .sum()
    }

    fn series(&self, name: &str) -> impl Iterator<Item = (BTreeMap<&str, &str>, usize)> {
        self.0.lines().filter_map(move |line| {
            let (labels, value) = line.strip_prefix(name)?.strip_prefix('{')?.split_once("\"} ")?;
            let labels = labels.split("\",").filter_map(|label| label.split_once("=\""));
            Some((labels.collect(), value.parse::<f64>().ok()? as usize))
        })
    }
}

impl Write {
    pub fn is_of_a_node(&self) -> bool {
        ["synctasks", "nodecapabilities"].iter().any(|kind| self.kind.contains(kind))
    }

    /// The leader renews its Lease whatever happens, and so does the API server.
    pub(super) fn is_of_a_lease(&self) -> bool {
        self.kind.ends_with(" leases")
    }
}

impl Writes {
    pub(super) fn since(mut self, earlier: &Self) -> Self {
        self.0.retain(|write, count| {
            *count -= earlier.0.get(write).unwrap_or(&0);
            *count > 0
        });
        self
    }

    pub fn count(&self, is_counted: impl Fn(&Write) -> bool) -> usize {
        self.0.iter().filter(|(write, _)| is_counted(write)).map(|(_, count)| count).sum()
    }

    pub fn only(mut self, is_kept: impl Fn(&Write) -> bool) -> Self {
        self.0.retain(|write, _| is_kept(write));
        self
    }

    pub(super) fn by_kind(&self) -> String {
        let entry = |(Write { kind, succeeded }, count): (&Write, _)| {
            format!("{count} {kind}{}", if *succeeded { "" } else { " (refused)" })
        };
        self.0.iter().map(entry).collect::<Vec<_>>().join(", ")
    }
}

/// The size in etcd of Refit's keys and their current values. Events are left out, since they
/// expire.
pub(super) async fn stored_bytes(etcd: &str) -> Result<usize> {
    let namespaced = ["controllerrevisions", "secrets", "configmaps"];
    let folders = namespaced.map(|kind| format!("/registry/{kind}/{NAMESPACE}"));
    let mut bytes = 0;
    for folder in folders.iter().map(String::as_str).chain(["/registry/refit.dev"]) {
        bytes += bytes_beneath(etcd, folder).await?;
    }
    Ok(bytes)
}

async fn bytes_beneath(etcd: &str, folder: &str) -> Result<usize> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Page {
        kvs: Vec<Entry>,
        more: bool,
    }
    #[derive(Deserialize)]
    struct Entry {
        key: String,
        value: String,
    }

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    // `0` follows `/` in ASCII, so this is the first key past the folder.
    let end = BASE64_STANDARD.encode(format!("{folder}0"));
    let (mut from, mut bytes) = (format!("{folder}/").into_bytes(), 0);
    loop {
        // The gateway refuses an answer of over 4 MiB.
        let range = json!({"key": BASE64_STANDARD.encode(&from), "range_end": end, "limit": 250});
        let answer = client.post(format!("{etcd}/v3/kv/range")).json(&range).send().await?;
        let page: Page = answer.error_for_status()?.json().await?;
        for Entry { key, value } in page.kvs {
            from = BASE64_STANDARD.decode(key)?;
            bytes += from.len() + BASE64_STANDARD.decode(value)?.len();
        }
        if !page.more {
            return Ok(bytes);
        }
        from.push(0);
    }
}
