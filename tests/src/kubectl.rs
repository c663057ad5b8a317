//! kubectl and Helm, pointed at one cluster.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::api::ObjectList;
use kube::config::Kubeconfig;
use kube::{Client, Config, Resource};
use serde::de::DeserializeOwned;

use crate::eventually::Diagnose;
use crate::paths::{chart, product, text, tool};
use crate::process::Cmd;

/// The namespace that the chart is installed in.
pub const NAMESPACE: &str = "refit-system";

/// The command-line clients of one cluster, as one user.
#[derive(Clone, Debug)]
pub struct Kubectl {
    kubeconfig: PathBuf,
}

impl Kubectl {
    pub fn new(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig }
    }

    /// Any program, set up to reach the cluster and to keep its caches out of the user's home.
    pub fn cmd(&self, program: &Path) -> Cmd {
        let cache = self.kubeconfig.with_file_name("cache");
        Cmd::new(program)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", &cache)
            .env("HELM_CACHE_HOME", &cache)
    }

    /// A client for the same user, in the calling runtime and its network namespace.
    pub async fn client(&self) -> Result<Client> {
        Ok(self.config().await?.try_into()?)
    }

    /// A client that never retries. A retrying client would wait for seconds when a starting API
    /// server answers with `Retry-After`.
    pub async fn client_without_retries(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        Ok(config.try_into()?)
    }

    async fn config(&self) -> Result<Config> {
        let file = Kubeconfig::read_from(&self.kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
        config.proxy_url = None;
        config.default_namespace = NAMESPACE.to_owned();
        Ok(config)
    }

    /// Runs kubectl and returns what it printed.
    pub fn run(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.cmd(&tool("kubectl")?).args(args).run()
    }

    /// `kubectl refit`, with the plugin that was just built.
    pub fn refit(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Cmd> {
        let mut folder = product("kubectl-refit")?;
        folder.pop();
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([folder].into_iter().chain(env::split_paths(&inherited)))?;
        Ok(self.cmd(&tool("kubectl")?).env("PATH", path).arg("refit").args(args))
    }

    /// Runs `kubectl apply` on YAML or JSON.
    pub fn apply(&self, manifest: impl AsRef<str>) -> Result<String> {
        self.cmd(&tool("kubectl")?).args(["apply", "--filename=-"]).stdin(manifest.as_ref()).run()
    }

    /// One object, from [`NAMESPACE`] if its kind has namespaces.
    pub fn get<K>(&self, name: &str) -> Result<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.json(&[&K::plural(&()), name])
    }

    /// All objects of a kind, from [`NAMESPACE`] if it has namespaces.
    pub fn list<K>(&self) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Clone,
    {
        Ok(self.json::<ObjectList<K>>(&[&K::plural(&())])?.items)
    }

    /// Runs Helm in [`NAMESPACE`] and returns what it printed.
    pub fn helm(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.cmd(&tool("helm")?).flag("namespace", NAMESPACE).args(args).run()
    }

    /// Installs or upgrades the chart with `name=value` settings. Waits for the CRDs, not the pods.
    pub fn install_chart(&self, values: &[&str]) -> Result<()> {
        self.install_chart_from(&chart(), values)
    }

    /// The same, with the chart of any version.
    pub fn install_chart_from(&self, chart: &Path, values: &[&str]) -> Result<()> {
        let chart = text(chart);
        let install = ["upgrade", "--install", "--create-namespace", "refit", &chart];
        self.helm(install.into_iter().chain(values.iter().flat_map(|value| ["--set", value])))?;
        self.run(["wait", "--for=condition=Established", "customresourcedefinitions", "--all"])?;
        Ok(())
    }

    /// What kubectl prints, or why it failed, under a heading.
    pub fn show(&self, args: &[&str]) -> String {
        let output = self.run(args.iter().chain(&["--request-timeout=10s"]));
        format!("--- kubectl {}\n{}\n", args.join(" "), output.unwrap_or_else(|e| e.to_string()))
    }

    fn json<T: DeserializeOwned>(&self, what: &[&str]) -> Result<T> {
        let get = ["get", "--output=json", "--namespace", NAMESPACE];
        Ok(serde_json::from_str(&self.run(get.iter().chain(what))?)?)
    }
}

impl Diagnose for Kubectl {
    fn diagnose(&self) -> String {
        let views: [&[&str]; 3] = [
            &["get", "pluginreleases", "--output=yaml"],
            &["get", "nodes,nodecapabilities,synctasks,pods", "--all-namespaces", "--output=wide"],
            &["events", "--all-namespaces"],
        ];
        views.map(|args| self.show(args)).concat()
    }
}
