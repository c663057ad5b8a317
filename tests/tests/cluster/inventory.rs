//! Inventory sync: diffs, conflicts, full syncs, collectors and cleanup.

use std::fs;

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::{InventoryAnswer, InventoryKind, Operation, SyncTask, SyncTaskSpec};
use refit_inventory::{Inventory, Snapshot};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, Launch, Node, PATIENCE, Spec};
use refit_testbed::proxy::{Proxy, Verdict};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

/// From `dpkg-query` on a Debian machine: name, architecture, version and source.
const PACKAGES: &str = include_str!("debian-packages.tsv");
const DPKG_STATUS: &str = "/var/lib/dpkg/status";

/// Gives the host those packages, with bash at this version, and in one step as dpkg does.
fn install_bash(node: &Node, bash: &str) -> Result<()> {
    let stanza = |line: &str| {
        let [name, arch, version, source] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("not a package: {line}");
        };
        let version = if name == "bash" { bash } else { version };
        format!(
            "Package: {name}\nStatus: install ok installed\nArchitecture: {arch}\n\
             Source: {source}\nVersion: {version}\n\n"
        )
    };
    let new = format!("{DPKG_STATUS}-new");
    node.write(&new, &PACKAGES.lines().map(stanza).collect::<String>())?;
    Ok(fs::rename(node.path(&new), node.path(DPKG_STATUS))?)
}

fn bash(inventory: &Inventory) -> Option<&str> {
    inventory.installed().find(|package| package.name == "bash").map(|package| package.version)
}

fn maps(fleet: &Fleet) -> Api<ConfigMap> {
    Api::namespaced(fleet.client.clone(), NAMESPACE)
}

/// The name of the first node's snapshot. All the functions below work on that node.
fn map_name(fleet: &Fleet) -> String {
    Snapshot::name(&fleet.nodes[0].name.as_str().into())
}

async fn snapshot_where(fleet: &Fleet, holds: impl Fn(&Inventory) -> bool) -> Result<Snapshot> {
    let probe = async || {
        let snapshot = Snapshot::try_from(&maps(fleet).get(&map_name(fleet)).await?)?;
        ensure!(holds(&snapshot.inventory), "it is still {:?}", snapshot.header);
        Ok(snapshot)
    };
    fleet.until("the snapshot is as expected", probe).await
}

async fn snapshot_with_bash(fleet: &Fleet, version: &str) -> Result<Snapshot> {
    snapshot_where(fleet, |inventory| bash(inventory) == Some(version)).await
}

/// Makes an Inventory task as a user would, to avoid waiting for the operator's next one.
async fn refresh(fleet: &Fleet) -> Result<InventoryAnswer> {
    let spec = SyncTaskSpec::new(fleet.nodes[0].name.as_str().into(), Operation::Inventory, None);
    let name = format!("refresh-{}", uuid::Uuid::new_v4());
    let tasks = fleet.api::<SyncTask>();
    tasks.create(&PostParams::default(), &SyncTask::new(&name, spec)).await?;
    let answer = async || {
        let task = tasks.get(&name).await?;
        task.receipt().and_then(|it| it.inventory.clone()).context(format!("{:?}", task.status))
    };
    fleet.until("the node has answered", answer).await
}

/// Waits until the stored snapshot is current, which shows when the node answers `NoChange`.
async fn settle(fleet: &Fleet) -> Result<()> {
    let is_base = async || {
        let kind = refresh(fleet).await?.kind;
        ensure!(kind == InventoryKind::NoChange, "the answer was {kind:?}");
        Ok(())
    };
    fleet.until("the node has nothing to add", is_base).await
}

#[tokio::test]
async fn one_changed_package_sends_a_small_diff_and_no_change_writes_nothing() -> Result<()> {
    let fleet = Fleet::shared("packages", 1).await?;
    install_bash(&fleet.nodes[0], "5.2.15-2+b8")?;
    settle(&fleet).await?;
    let before = snapshot_with_bash(&fleet, "5.2.15-2+b8").await?;
    assert_eq!(before.inventory.packages.len(), PACKAGES.lines().count());

    let mark = fleet.plane().audit().mark()?;
    settle(&fleet).await?;
    install_bash(&fleet.nodes[0], "5.2.15-2+b9")?;
    let diff = refresh(&fleet).await?;
    let after = snapshot_with_bash(&fleet, "5.2.15-2+b9").await?;
    assert_eq!(diff.kind, InventoryKind::Diff);
    assert_eq!(after.header.version, before.header.version + 1);
    settle(&fleet).await?;
    let writes = fleet.plane().audit().writes_since(mark)?;
    let rewrites = writes.iter().filter(|write| write.name == map_name(&fleet)).count();
    assert_eq!(rewrites, 1, "{writes:?}");

    let full = refit_inventory::answer(&after.inventory, None, None)?;
    let [full_size, diff_size] = [&full, &diff].map(|answer| json!(answer).to_string().len());
    println!("the answer has {diff_size} bytes, and a full one {full_size}");
    assert!(diff_size * 100 < full_size * 2, "{diff_size} of {full_size} bytes");
    Ok(())
}

#[tokio::test]
async fn a_collector_joins_the_snapshot_unasked_and_is_silent_while_nothing_changes() -> Result<()>
{
    let mut fleet = Fleet::shared("collector", 0).await?;
    fleet.add_nodes(1, &Launch::flags(&["--inventory-interval=1s"])).await?;
    let script = r#"echo >> "$0"; echo '{"driver": "$(VERSION)"}'"#;
    let collector = json!({"collector": {"command": ["sh", "-c", script, "$(ROOT)/runs"]}});
    fleet.roll_out(&Spec::version("1").with(collector)).await?;
    let printed = json!({"driver": "1"});
    let has_output = |inventory: &Inventory| inventory.plugins.get("collector") == Some(&printed);
    let snapshot = snapshot_where(&fleet, has_output).await?;

    let node = &fleet.nodes[0];
    let runs = || node.read("/runs").unwrap_or_default().len();
    let (mark, earlier) = (fleet.plane().audit().mark()?, runs());
    let ran_again = async || (runs() > earlier + 2).then_some(()).context("not three times");
    fleet.until("the collector has run again", ran_again).await?;
    let status = fleet.node_status(&node.name).await?;
    assert_eq!(status.inventory, Some(snapshot.header.hash));
    let writes = fleet.plane().audit().writes_since(mark)?;
    assert!(writes.iter().all(|write| write.name != map_name(&fleet)), "{writes:?}");
    Ok(())
}

#[tokio::test]
async fn a_damaged_snapshot_breaks_the_chain_and_a_full_sync_repairs_it() -> Result<()> {
    let fleet = Fleet::shared("resync", 1).await?;
    install_bash(&fleet.nodes[0], "1")?;
    settle(&fleet).await?;
    let damage = Patch::Merge(json!({"binaryData": {"inventory.json.gz": "AAAA"}}));
    maps(&fleet).patch(&map_name(&fleet), &PatchParams::default(), &damage).await?;

    // The operator finds the damage when it stores this answer, or the previous one if it is still
    // storing that.
    install_bash(&fleet.nodes[0], "2")?;
    refresh(&fleet).await?;
    let snapshot = snapshot_with_bash(&fleet, "2").await?;
    assert_eq!(snapshot.inventory.packages.len(), PACKAGES.lines().count());
    let rejected = [("result", "Rejected")];
    assert!(fleet.operator()?.metric("refit_inventory_syncs_total", &rejected).await? > 0.0);
    Ok(())
}

/// Has someone else patch the snapshot between the operator's next read of it and its write.
fn overtake_next_write(fleet: &Fleet, proxy: &Proxy, patch: Value) {
    let (kubectl, name, mut patch) = (fleet.kubectl(), map_name(fleet), Some(patch.to_string()));
    proxy.set_rule(move |call| {
        let is_the_write = call.method == Method::PUT && call.path.ends_with(&name);
        if let Some(patch) = patch.take_if(|_| is_the_write) {
            let command =
                ["patch", "-n", NAMESPACE, "configmap", &name, "--type=merge", "-p", &patch];
            kubectl.run(command).expect("the snapshot can be patched");
        }
        Verdict::Forward
    });
}

#[tokio::test]
async fn a_concurrent_write_to_the_snapshot_is_counted_refetched_and_never_overwritten()
-> Result<()> {
    let mut fleet = Fleet::private("conflict").await?;
    let proxy = Proxy::start(fleet.plane())?;
    fleet.add_operator(&Launch::flags(&["--node-retention=0s"]).via(proxy.url())).await?;
    fleet.add_nodes(1, &Launch::default()).await?;
    install_bash(&fleet.nodes[0], "1")?;
    settle(&fleet).await?;
    let operator = fleet.operator()?;
    let conflicts = async || operator.metric("refit_inventory_conflicts_total", &[]).await;

    // A write that leaves the base as it is: the diff is applied again, on top of it.
    overtake_next_write(&fleet, &proxy, json!({"metadata": {"labels": {"team": "storage"}}}));
    install_bash(&fleet.nodes[0], "2")?;
    assert_eq!(refresh(&fleet).await?.kind, InventoryKind::Diff);
    let mut newer = snapshot_with_bash(&fleet, "2").await?;
    assert_eq!(maps(&fleet).get(&map_name(&fleet)).await?.labels()["team"], "storage");
    assert_eq!(conflicts().await?, 1.0);
    settle(&fleet).await?;

    // A newer version: the diff from the old one is dropped.
    newer.inventory.packages.pop_last();
    newer.header.hash = newer.inventory.hash();
    newer.header.version += 1;
    newer.header.taken_at = Timestamp::now() + SignedDuration::from_mins(4);
    let mut patch = ConfigMap::default();
    newer.write_to(&mut patch)?;
    overtake_next_write(&fleet, &proxy, json!(patch));
    install_bash(&fleet.nodes[0], "3")?;
    assert_eq!(refresh(&fleet).await?.kind, InventoryKind::Diff);
    let is_dropped = async || {
        let stale = operator.metric("refit_inventory_syncs_total", &[("result", "Stale")]).await?;
        ensure!(stale > 0.0 && conflicts().await? == 2.0, "{stale} answers were stale");
        Ok(())
    };
    fleet.until("the diff has been dropped", is_dropped).await?;
    assert_eq!(snapshot_where(&fleet, |_| true).await?, newer);

    // The snapshot goes with its node.
    let name = map_name(&fleet);
    fleet.delete_node("conflict-1").await?;
    let is_gone = async || {
        ensure!(maps(&fleet).get_opt(&name).await?.is_none(), "it is there");
        Ok(())
    };
    fleet.until("the snapshot is deleted", is_gone).await?;

    // Someone else's ConfigMap is neither written nor deleted.
    let (node, mut theirs) = ("conflict-2", ConfigMap::default());
    theirs.metadata.name = Some(Snapshot::name(&node.into()));
    let theirs = maps(&fleet).create(&PostParams::default(), &theirs).await?;
    fleet.add_named_nodes(&[node.into()], &Launch::default()).await?;
    let has_failed = async || {
        let syncs =
            fleet.operator()?.metric("refit_inventory_syncs_total", &[("result", "Failed")]);
        ensure!(syncs.await? > 0.0, "none has");
        Ok(())
    };
    fleet.until("a sync has failed", has_failed).await?;
    let (called, mut calls) = mpsc::unbounded_channel();
    let name = theirs.name_any();
    proxy.set_rule(move |call| {
        if call.path.ends_with(&name) {
            called.send(call.method.clone()).ok();
        }
        Verdict::Forward
    });
    fleet.delete_node(node).await?;
    assert_eq!(timeout(PATIENCE, calls.recv()).await?, Some(Method::GET));
    // A deletion would come before the operator's next piece of work.
    fleet.add_named_nodes(&["conflict-3".into()], &Launch::default()).await?;
    let next = Snapshot::name(&"conflict-3".into());
    fleet.until("a later node has a snapshot", async || Ok(maps(&fleet).get(&next).await?)).await?;
    assert_eq!(maps(&fleet).get(&theirs.name_any()).await?, theirs);
    Ok(())
}
