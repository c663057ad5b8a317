//! Putting the sidecar together. Nothing here waits for the API server: plugins run without it.

use std::{sync::Arc, time::Duration};

use axum::Router;
use refit_protocol::NodeKey;
use refit_service::{Admin, Connection, shutdown_token, start_watchdog};
use refit_tasks::Identity;
use tokio_util::sync::CancellationToken;

use crate::{
    Host, Options,
    api::NodeApi,
    driver::{self, Parts},
    forwarding::Forwarding,
    membership::Membership,
    mesh::{self, Mesh},
    metrics::Metrics,
    sharing::{Channel, Sharing},
    store::Store,
};

const USER_AGENT: &str = "refit-sidecar";
const API_DEADLINE: Duration = Duration::from_secs(10);

/// Runs this process's sidecar, until a signal stops it.
pub async fn serve(options: Options) -> anyhow::Result<()> {
    let stop = shutdown_token()?;
    start_watchdog()?;
    let admin = Admin::default();
    let connection = Connection::open(USER_AGENT, API_DEADLINE, &admin.registry).await?;
    // This locks the state folder, so it comes before anything else that writes there.
    let host = refit_host::Host::open(options.host()).await?;
    let result = async {
        driver::run(listen(&options, &admin, connection, host.clone()).await?, stop).await;
        Ok(())
    }
    .await;
    host.shutdown().await;
    result
}

/// A sidecar that shares nothing and serves no page, so that a process can hold thousands.
/// It runs until it is dropped.
pub fn serve_alone<H: Host>(
    options: &Options,
    api_server: kube::Config,
    host: H,
    has_heartbeats: bool,
) -> anyhow::Result<impl Future<Output = ()> + Send + use<H>> {
    let (admin, Options { node_name, node_ip, .. }) = (Admin::default(), options);
    let connection = Connection::to(api_server, USER_AGENT, API_DEADLINE, &admin.registry)?;
    let key = Arc::new(mesh::load_or_create_key(&options.state_dir)?);
    let mesh = match has_heartbeats {
        true => Mesh::start(&options.mesh, node_name, *node_ip, key.clone(), &admin.registry)?,
        false => Mesh::unplugged(&options.mesh, node_name, *node_ip, key.clone()),
    };
    let heartbeats = LeaveOnDrop(mesh.clone());
    let (parts, _) = assemble(options, &admin, connection, host, key, mesh, None)?;
    Ok(async move {
        let _heartbeats = heartbeats;
        driver::run(parts, CancellationToken::new()).await;
    })
}

/// The heartbeats have a thread of their own, which ends only with their goodbye.
struct LeaveOnDrop(Mesh);

impl Drop for LeaveOnDrop {
    fn drop(&mut self) {
        self.0.leave();
    }
}

/// Opens the ports for heartbeats, peers and probes.
async fn listen(
    options: &Options,
    admin: &Admin,
    connection: Connection,
    host: refit_host::Host,
) -> anyhow::Result<Parts<refit_host::Host>> {
    let Options { node_name, node_ip, state_dir, .. } = options;
    let key = Arc::new(mesh::load_or_create_key(state_dir)?);
    let mesh = Mesh::start(&options.mesh, node_name, *node_ip, key.clone(), &admin.registry)?;
    let channel = options.sharing.then(|| Channel::new(key.clone()));
    let (parts, statements) =
        assemble(options, admin, connection, host, key, mesh, channel.clone())?;
    let clock = parts.connection.clock.clone();
    let artifacts = parts.sharing.serve(options, &parts.host, clock, &admin.registry)?;
    if let Some(channel) = channel {
        channel.serve(parts.mesh.address(), artifacts.merge(statements)).await?;
    }
    let (version, executor) = (env!("CARGO_PKG_VERSION"), options.executor());
    tracing::info!(node = node_name, version, ?executor, class = %parts.identity.class, "starting");
    admin.serve(options.http_address(), parts.mesh.routes()).await?;
    Ok(parts)
}

/// Also gives the routes that take statements on the channel.
fn assemble<H: Host>(
    options: &Options,
    admin: &Admin,
    connection: Connection,
    host: H,
    key: Arc<NodeKey>,
    mesh: Mesh,
    channel: Option<Channel>,
) -> anyhow::Result<(Parts<H>, Router)> {
    let Options { node_name, state_dir, .. } = options;
    let (forwarding, statements) = Forwarding::new(channel.clone());
    let probe = host.probe().clone();
    let parts = Parts {
        identity: Identity {
            node: node_name.as_str().into(),
            system: probe.system,
            class: probe.class,
            capabilities: probe.capabilities,
            key,
            address: mesh.address().to_string(),
        },
        settings: options.settings(),
        sharing: Sharing::new(options, channel, &admin.registry)?,
        forwarding,
        api: NodeApi::new(&connection, &options.namespace, node_name),
        connection,
        host,
        membership: Membership::new(mesh.clone(), Store::new(state_dir.join("peers.json"))),
        mesh,
        record: Store::new(state_dir.join("tasks.json")),
        metrics: Metrics::new(&admin.registry)?,
        registered: admin.readiness.gate("registration in the node's NodeCapability"),
    };
    Ok((parts, statements))
}
