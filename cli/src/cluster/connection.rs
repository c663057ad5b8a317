//! Builds a client from kubectl's flags and the kubeconfig.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use http::{HeaderValue, header::USER_AGENT};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{
    Client, Config,
    client::{ClientBuilder, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig},
};
use refit_api::Span;
use tower::{BoxError, ServiceBuilder, timeout::TimeoutLayer};

const AGENT: &str = concat!("kubectl-refit/", env!("CARGO_PKG_VERSION"));
/// Without TCP keepalive, a watch on a dead connection would hang for ever.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ConnectionOptions {
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,
    /// Refit's own namespace, if it cannot be found automatically
    #[arg(short, long, global = true)]
    pub(super) namespace: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// How long to wait for each answer
    #[arg(long, global = true, default_value = "30s", value_name = "DURATION")]
    request_timeout: Span,
}

impl ConnectionOptions {
    pub(super) async fn client(&self) -> Result<Client> {
        let mut config = self.config().await.context("cannot load the kubeconfig")?;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        config.auth_info.impersonate = self.impersonate.clone().or(config.auth_info.impersonate);
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.default_retry = false;
        // As in kubectl, zero means no limit.
        let limit = Some(self.request_timeout.duration()).filter(|it| !it.is_zero());
        let deadline = TimeoutLayer::new(limit.unwrap_or(Duration::MAX));
        let client = match config.proxy_url {
            Some(_) => ClientBuilder::try_from(config).map(|it| it.with_layer(&deadline).build()),
            None => direct(config, deadline),
        };
        client.context("the kubeconfig's credentials are unusable")
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match &self.kubeconfig {
            Some(file) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
            }
            // Fall back to a pod's service account only if no flag names a cluster.
            None if self.context.is_none() => Config::infer().await?,
            None => Config::from_kubeconfig(&options).await?,
        })
    }
}

/// kube's own connector leaves Nagle's algorithm on, which costs each new connection 40 ms.
fn direct(config: Config, deadline: TimeoutLayer) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(deadline)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(tls));
    Ok(Client::new(service, config.default_namespace))
}
