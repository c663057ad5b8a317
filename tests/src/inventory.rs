//! Waits for inventory sync, whose writes would otherwise be counted among a rollout's.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client};
use refit_api::{INVENTORY_LABEL, NodeCapability, Operation, SyncTask};
use refit_inventory::Snapshot;

/// Succeeds once every node has a snapshot, and the tasks that fetched them have been deleted.
pub async fn inventories_are_settled(client: &Client) -> Result<()> {
    let all = ListParams::default();
    let nodes = Api::<NodeCapability>::all(client.clone()).list_metadata(&all).await?.items.len();
    let labelled = ListParams::default().labels(INVENTORY_LABEL);
    let snapshots = Api::<ConfigMap>::default_namespaced(client.clone());
    let snapshots = snapshots.list_metadata(&labelled).await?.items.len();
    ensure!(snapshots == nodes, "{snapshots} of {nodes} nodes have an inventory");
    let tasks = Api::<SyncTask>::all(client.clone()).list(&all).await?;
    let is_left = tasks.iter().any(|task| task.spec.operation == Operation::Inventory);
    ensure!(!is_left, "an Inventory task is left");
    Ok(())
}

/// Succeeds once the node has a snapshot, and its status has named the task that brought it.
pub async fn first_inventory_is_taken(client: &Client, node: &str) -> Result<()> {
    let snapshots = Api::<ConfigMap>::default_namespaced(client.clone());
    snapshots.get_metadata(&Snapshot::name(&node.into())).await?;
    let record = Api::<NodeCapability>::all(client.clone()).get(node).await?;
    let answered = record.status.and_then(|status| status.last_task);
    ensure!(answered.is_some(), "its status names no task");
    Ok(())
}
