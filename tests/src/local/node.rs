//! The running parts of a local cluster: operators, and nodes with their sidecars.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::kubectl::Kubectl;
use crate::process::Process;

/// A running operator or sidecar.
#[derive(Debug)]
pub struct Server {
    pub process: Process,
    pub http: SocketAddr,
    pub(super) kubeconfig: PathBuf,
}

impl Server {
    /// The body of one of its pages, such as `/health`.
    pub async fn page(&self, path: &str) -> Result<String> {
        page(self.http, path).await
    }

    /// The sum of a metric's series that have all of `labels`. It is an error if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let labels: Vec<String> =
            labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        let page = self.page("/metrics").await?;
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let parts: Vec<&str> = series.split(['{', ',', '}']).collect();
            let matches = parts[0] == name && labels.iter().all(|label| parts.contains(&&**label));
            value.parse::<f64>().ok().filter(|_| matches)
        };
        let sum = page.lines().filter_map(value).reduce(|sum, value| sum + value);
        sum.with_context(|| format!("{} exports no {name}{labels:?}", self.http))
    }

    /// kubectl with this process's own credentials.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(self.kubeconfig.clone())
    }
}

/// A Node object, a sidecar, and a folder that stands for the host.
#[derive(Debug)]
pub struct Node {
    pub name: String,
    pub ip: IpAddr,
    pub root: PathBuf,
    pub state: PathBuf,
    pub sidecar: Server,
}

impl Node {
    /// Where an absolute path of the host really is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// A file of the host, if it exists.
    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Puts a file on the host, as someone other than Refit.
    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().context("the root is no file")?)?;
        Ok(fs::write(path, content)?)
    }

    /// Everything on the host, with the content of each file.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = Snapshot::new();
        walk(&self.root, &mut snapshot)?;
        Ok(snapshot)
    }
}

/// Paths with their content, which only files have.
pub type Snapshot = BTreeMap<PathBuf, Option<Vec<u8>>>;

fn walk(folder: &Path, snapshot: &mut Snapshot) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() {
            walk(&path, snapshot)?;
        }
        let content = kind.is_file().then(|| fs::read(&path)).transpose()?;
        snapshot.insert(path, content);
    }
    Ok(())
}

/// The body of a page on a plain HTTP server, if it answers with success.
pub async fn page(address: SocketAddr, path: &str) -> Result<String> {
    // With no roots, the client does not spend its time loading the system's.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let request = client.get(format!("http://{address}{path}")).timeout(Duration::from_secs(10));
    Ok(request.send().await?.error_for_status()?.text().await?)
}
