//! The floor: how long the API server takes for a change's six writes a node, and nothing else.
//!
//! The operator and the sidecars are stopped. For each node, a bare client then creates a copy of
//! its last task, writes the node's spec, claims the copy, writes the receipt, writes the node's
//! status and deletes the copy. The bodies are the stored ones, in the forms that the real parties
//! send, with their tokens and on a connection of the node's own. So authentication, flow control,
//! admission and validation do the same work. Each node's watch and the operator's two are open,
//! and what they deliver is discarded.
//!
//! The floor does less than a rollout in three ways, so the comparison errs against Refit. It does
//! not read the task and the revision, as each sidecar does. Its connections are opened beforehand.
//! And it changes only a counter in a node's spec and status, so that the fleet can go on
//! afterwards.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, io, stream};
use kube::api::{
    DeleteParams, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
    WatchParams,
};
use kube::core::Request;
use kube::{Api, Client, Config, Resource, ResourceExt};
use refit_api::{NodeCapability, SyncTask, SyncTaskStatus, TaskPhase};
use refit_service::{Admin, Connection};
use refit_tasks::{status_patch, task_patch};
use serde::Deserialize;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::rig::{Cost, Rig, plugin_name};
use crate::local::{PATIENCE, token};

/// How many nodes to work on at once. Each is tried, and the fastest is measured.
const CONCURRENCIES: [usize; 3] = [8, 32, 128];
const NODES_IN_A_TRIAL: usize = 256;

type Watch = AbortOnDropHandle<std::io::Result<u64>>;

struct Node {
    operator: Client,
    sidecar: Client,
    record: NodeCapability,
    task: SyncTask,
    _watch: Watch,
}

/// The only part of the API server's answers that is parsed.
#[derive(Deserialize)]
struct Answer {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: Option<String>,
}

impl Rig {
    /// Measures the floor, and gives the concurrency that was fastest. It leaves the operator and
    /// the sidecars stopped.
    pub async fn floor(&mut self) -> Result<(Cost, usize)> {
        self.operator.process.stop()?;
        self.swarm.kill().await;
        let (nodes, _watches) = self.connect_bare_clients().await?;

        let trial = &nodes[..nodes.len().min(NODES_IN_A_TRIAL)];
        let (mut best, mut passes) = ((Duration::MAX, 0), 0);
        for concurrency in CONCURRENCIES {
            let start = Instant::now();
            passes += 1;
            write_all(trial, concurrency, passes).await?;
            best = best.min((start.elapsed(), concurrency));
        }
        let (_, concurrency) = best;
        Ok((self.cost(write_all(&nodes, concurrency, passes + 1)).await?, concurrency))
    }

    async fn connect_bare_clients(&self) -> Result<(Vec<Node>, [Watch; 2])> {
        let operator = token(&self.admin, "refit-operator", None).await?;
        let operator = connect(self.cluster.plane.access(operator)?, "refit-operator")?;
        let of_plugin = ListParams::default().fields(&format!("spec.plugin={}", plugin_name(1)));
        let mut tasks = Api::<SyncTask>::all(self.admin.clone()).list(&of_plugin).await?;
        let records = Api::<NodeCapability>::all(self.admin.clone());
        let records = records.list(&ListParams::default()).await?;
        let (all, version) = (WatchParams::default(), records.metadata.resource_version);
        let watches = [
            watch::<SyncTask>(&operator, &all, &tasks.metadata.resource_version).await?,
            watch::<NodeCapability>(&operator, &all, &version).await?,
        ];

        // The records are listed by name, and each node has one task of the plugin.
        tasks.items.sort_by(|a, b| a.spec.node_name.cmp(&b.spec.node_name));
        let node = async |(record, task): (NodeCapability, SyncTask)| {
            let name = record.name_any();
            let sidecar = connect(self.swarm.nodes[&name].access.clone(), "refit-sidecar")?;
            let own = WatchParams::default().fields(&format!("metadata.name={name}"));
            let _watch = watch::<NodeCapability>(&sidecar, &own, &version).await?;
            // The watch has taken the first connection, and this opens the second.
            send(&sidecar, requests::<SyncTask>().get(&task.id(), &GetParams::default())?).await?;
            anyhow::Ok(Node { operator: operator.clone(), sidecar, record, task, _watch })
        };
        let nodes = stream::iter(records.items.into_iter().zip(tasks.items)).map(node);
        Ok((nodes.buffered(32).try_collect().await?, watches))
    }
}

async fn write_all(nodes: &[Node], concurrency: usize, pass: u64) -> Result<()> {
    let nodes = stream::iter(nodes).map(Ok);
    nodes.try_for_each_concurrent(concurrency, |node| node.write(pass)).await
}

impl Node {
    /// Each `pass` must be higher than the last, since the server drops a write that changes nothing.
    async fn write(&self, pass: u64) -> Result<()> {
        let Self { operator, sidecar, record, task, .. } = self;
        let (records, tasks) = (requests::<NodeCapability>(), requests::<SyncTask>());
        let (node, name) = (record.name_any(), format!("x{}", &task.id()[1..]));
        let patch = PatchParams::default();

        let labels = task.metadata.labels.clone();
        let metadata = ObjectMeta { name: Some(name.clone()), labels, ..ObjectMeta::default() };
        let mut copy = SyncTask { metadata, spec: task.spec.clone(), status: None };
        let create = tasks.create(&PostParams::default(), serde_json::to_vec(&copy)?)?;
        copy.metadata.resource_version = send(operator, create).await?;

        let mut spec = record.spec.clone();
        spec.sequence += pass;
        let set_spec = json!([
            {"op": "add", "path": "/spec", "value": spec},
            {"op": "add", "path": "/metadata/managedFields", "value": [{}]},
        ]);
        let set_spec = Patch::<()>::Json(serde_json::from_value(set_spec)?);
        send(operator, records.patch(&node, &patch, &set_spec)?).await?;

        let (phase, claimed_at) = (TaskPhase::Running, task.claimed_at());
        let claim = SyncTaskStatus { phase, claimed_at, ..SyncTaskStatus::default() };
        for status in [Some(claim), task.status.clone()] {
            copy.status = status;
            let body = Patch::Merge(task_patch(&copy));
            let request = tasks.patch_subresource("status", &name, &patch, &body)?;
            copy.metadata.resource_version = send(sidecar, request).await?;
        }

        let mut status = record.status.clone().context("a node has no status")?;
        (status.liveness, status.incarnation) = (None, status.incarnation + pass);
        let body = Patch::Merge(status_patch(&status));
        send(sidecar, records.patch_subresource("status", &node, &patch, &body)?).await?;

        let resource_version = copy.metadata.resource_version;
        let delete =
            DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        send(operator, tasks.delete(&name, &delete)?).await.map(drop)
    }
}

fn connect(access: Config, user_agent: &'static str) -> Result<Client> {
    Ok(Connection::to(access, user_agent, PATIENCE, &Admin::default().registry)?.client)
}

fn requests<K: Resource<DynamicType = ()>>() -> Request {
    Request::new(K::url_path(&(), None))
}

/// Gives the object's new resource version.
async fn send(client: &Client, request: http::Request<Vec<u8>>) -> Result<Option<String>> {
    Ok(client.request::<Answer>(request).await?.metadata.resource_version)
}

async fn watch<K: Resource<DynamicType = ()>>(
    client: &Client,
    params: &WatchParams,
    from: &Option<String>,
) -> Result<Watch> {
    let request =
        requests::<K>().watch(params, from.as_deref().context("a list has no version")?)?;
    let events = client.request_stream(request).await?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async { io::copy_buf(events, &mut io::sink()).await })))
}
