//! A host in a temporary folder.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use refit_api::{Digest, PluginReleaseSpec, Reason, Resolved, RevisionRef, Sources};
use refit_host::{
    Config, Executor, Failure, Host, Installed, OpenError, Prepared, Progress, Request,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// The plugin of every test that needs only one.
pub(crate) const PLUGIN: &str = "tool";

pub(crate) struct Node {
    pub(crate) host: Host,
    pub(crate) dir: TempDir,
}

pub(crate) fn config(dir: &Path) -> Config {
    Config {
        state_dir: dir.join("state"),
        executor: Executor::Confined { root: dir.join("root") },
        node_name: "node-1".into(),
        node_ip: IpAddr::from([127, 0, 0, 1]),
        guardrails: Default::default(),
        downloads: Default::default(),
    }
}

pub(crate) async fn open(config: Config) -> Result<Host, OpenError> {
    let host = Host::open_with_shim(config, env!("CARGO_BIN_EXE_refit-shim").into()).await?;
    // Waits for the recovery to end.
    host.verify("none".into()).await.unwrap();
    Ok(host)
}

impl Node {
    pub(crate) async fn new() -> Self {
        Self::configured(config).await
    }

    pub(crate) async fn configured(config: impl FnOnce(&Path) -> Config) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { host: open(config(dir.path())).await.unwrap(), dir }
    }

    /// The host executor, on a folder that is not this machine's root.
    pub(crate) async fn with_host_executor() -> Self {
        Self::configured(|dir| {
            fs::create_dir(dir.join("root")).unwrap();
            Config { executor: Executor::Host { root: dir.join("root") }, ..config(dir) }
        })
        .await
    }

    pub(crate) async fn restarted(self) -> Self {
        self.host.shutdown().await;
        drop(self.host);
        Self::reopen(self.dir).await
    }

    /// Retries, since another test's child can hold a copy of the lock between its fork and exec.
    pub(crate) async fn reopen(dir: TempDir) -> Self {
        let host = eventually("the lock", async || match open(config(dir.path())).await {
            Err(OpenError::Locked(_)) => None,
            result => Some(result.unwrap()),
        });
        Self { host: host.await, dir }
    }

    pub(crate) async fn prepare(&self, plugin: &str, spec: &Value) -> Result<Prepared, Failure> {
        self.prepare_from(plugin, spec, &Sources::default()).await
    }

    pub(crate) async fn prepare_from(
        &self,
        plugin: &str,
        spec: &Value,
        sources: &Sources,
    ) -> Result<Prepared, Failure> {
        self.host.prepare(request(plugin, spec, sources), Progress::default()).await
    }

    pub(crate) async fn install(&self, spec: &Value) -> Result<(), Failure> {
        self.install_keeping(spec, None).await
    }

    pub(crate) async fn install_keeping(
        &self,
        spec: &Value,
        stable: Option<&Value>,
    ) -> Result<(), Failure> {
        let keep = stable.map(|spec| revision(spec).name);
        self.host
            .install(self.prepare(PLUGIN, spec).await?, keep, CancellationToken::new())
            .await
            .map(drop)
    }

    pub(crate) async fn remove(&self) {
        self.host.remove(PLUGIN.into()).await.unwrap();
    }

    pub(crate) fn installed(&self) -> Option<Installed> {
        self.host.plugins().borrow().get(PLUGIN).cloned()
    }

    pub(crate) async fn until(&self, what: &str, holds: impl Fn(&Installed) -> bool) -> Installed {
        eventually(what, async || self.installed().filter(&holds)).await
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(format!("root{path}"))
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub(crate) fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.dir.path().join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Asserts that `spec` is refused before the claim, and leaves nothing anywhere.
    pub(crate) async fn refuses(&self, spec: &Value, reason: Reason, words: &str) -> Failure {
        let before = self.names_in("root");
        let failure = self.prepare(PLUGIN, spec).await.unwrap_err();
        assert_failure(&failure, reason, words);
        assert_eq!((self.names_in("root"), self.names_in("state/scratch")), (before, vec![]));
        failure
    }
}

#[track_caller]
pub(crate) fn assert_failure(failure: &Failure, reason: Reason, words: &str) {
    assert!(
        failure.reason == reason && failure.message.contains(words),
        "{words:?} in {failure:?}"
    );
}

pub(crate) fn revision(spec: &Value) -> RevisionRef {
    request(PLUGIN, spec, &Sources::default()).revision
}

pub(crate) fn request(plugin: &str, spec: &Value, sources: &Sources) -> Request {
    let Resolved { content, mirrors, secrets } =
        PluginReleaseSpec::parse(spec).unwrap().resolve(sources).unwrap();
    let (revision, plugin) = (content.reference(&plugin.into()), plugin.into());
    Request {
        plugin,
        revision,
        content,
        variant: None,
        labels: Default::default(),
        disruption: Default::default(),
        mirrors,
        holders: Default::default(),
        secrets,
    }
}

/// A release of one file, whose text is its version.
pub(crate) fn one_file(path: &str, version: &str) -> Value {
    json!({"version": version, "files": [{"path": path, "content": version}]})
}

/// A release that puts all of one artifact at `/opt/tool`.
pub(crate) fn download(urls: &[String], bytes: &[u8]) -> Value {
    json!({
        "version": "1",
        "artifacts": [{"name": "bundle", "sources": [{"urls": urls, "digest": Digest::sha256(bytes)}]}],
        "files": [{"path": "/opt/tool", "from": {"artifact": "bundle"}}],
    })
}

pub(crate) async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(tokio::time::Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
