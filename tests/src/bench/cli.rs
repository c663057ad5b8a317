//! Times each command of `kubectl-refit` beside a `kubectl get`, and one through kubectl, whose
//! own start comes on top.
//!
//! One real node takes a release. Its objects are then copied for the rest of the fleet, straight
//! into the API server, with no operator running. The controls need one, so `fleet` times those.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use refit_api::{HoldReason, NodeCapability, PluginRelease, SyncTask, ZONE_LABEL};
use refit_inventory::{Header, Interface, Inventory, Snapshot};
use refit_protocol::NodeKey;
use serde_json::{from_value, json};

use super::figure::{Figure, RUNS, Series};
use crate::kubectl::NAMESPACE;
use crate::local::{FLEET_LABEL, Fleet, Launch, Spec};
use crate::origin::{Origin, sha256};
use crate::paths::{product, tool};
use crate::process::Cmd;

const RELEASE: &str = "plugin";
const SMALL_FLEET: usize = 10;
const WRITERS: usize = 32;
/// About what a real Node lists.
const IMAGES: usize = 20;

/// Each command, and the kind that `kubectl get` lists beside it.
const COMMANDS: [(&str, &str); 14] = [
    ("status plugin", "nodecapabilities"),
    ("status plugin --all-nodes", "nodecapabilities"),
    ("kubectl refit status plugin", "nodecapabilities"),
    ("plan -f -", "nodecapabilities"),
    ("why plugin node-2", "nodecapabilities"),
    ("nodes", "nodecapabilities"),
    ("history plugin", "nodecapabilities"),
    ("audit", "synctasks"),
    ("inventory", "configmaps"),
    ("inventory --package package-7", "configmaps"),
    ("stop", "pluginreleases"),
    ("lint -f -", "pluginreleases"),
    ("init URL", "pluginreleases"),
    ("status", "pluginreleases"),
];

pub(super) async fn run(large_fleet: usize) -> Result<Vec<Figure>> {
    let mut fleet = Fleet::private(RELEASE).await?;
    let model = Model::make(&mut fleet).await?;
    let origin = Origin::loopback()?;
    let download = origin.publish("/tool-1.0", vec![1; 1 << 20]);
    let (mut figures, mut nodes) = (Vec::new(), 1);
    for (size, target) in [(SMALL_FLEET, 100.0), (large_fleet, 2000.0)] {
        let (copies, start) = (stream::iter(nodes + 1..=size), Instant::now());
        let copies = copies.map(|number| model.copy(&fleet, number)).buffer_unordered(WRITERS);
        copies.try_collect::<()>().await?;
        println!("  {size} nodes written in {:.0?}", start.elapsed());
        nodes = size;
        let count = Patch::Merge(json!({"status": {"nodes": {"targeted": size}}}));
        fleet.api::<PluginRelease>().patch_status(RELEASE, &PatchParams::default(), &count).await?;
        let why = fleet.kubectl().refit(["why", RELEASE, "node-2"])?.run()?;
        ensure!(why.contains("held: Approval"), "{why}");
        figures.extend(measure(&fleet, &download.url, size, target)?);
    }
    Ok(figures)
}

fn measure(fleet: &Fleet, url: &str, size: usize, target: f64) -> Result<Vec<Figure>> {
    let kubectl = fleet.kubectl();
    let manifest = fleet.manifest(&Spec::version("3")).to_string();
    let (mut baselines, mut figures) = (BTreeMap::new(), Vec::new());
    for (command, kind) in COMMANDS {
        if !baselines.contains_key(kind) {
            let get = kubectl.cmd(&tool("kubectl")?).args(["get", kind, "-n", NAMESPACE]);
            baselines.insert(kind, samples(&get)?);
        }
        let line = command.replace("URL", url);
        let refit = match line.strip_prefix("kubectl refit ") {
            Some(line) => kubectl.refit(line.split(' '))?,
            None => kubectl.cmd(&product("kubectl-refit")?).args(line.split(' ')).stdin(&*manifest),
        };
        let baseline = Series::new(format!("get {kind}").leak(), baselines[kind].clone());
        let is_brief =
            size > SMALL_FLEET && ["status plugin", "why plugin node-2"].contains(&command);
        figures.push(Figure {
            quantity: format!("ms at {size}: {command}").leak(),
            refit: Series::new("Refit", samples(&refit)?),
            target: Some(if is_brief { baseline.median / 10.0 } else { target }),
            baseline,
        });
    }
    kubectl.refit(["stop", "--clear"])?.run()?;
    Ok(figures)
}

fn samples(command: &Cmd) -> Result<Vec<f64>> {
    let mut samples = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        command.run()?;
        samples.push(start.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(samples)
}

/// The real node's objects, with version 1 installed and version 2 waiting for approval.
struct Model {
    record: NodeCapability,
    task: SyncTask,
    inventory: Inventory,
}

impl Model {
    async fn make(fleet: &mut Fleet) -> Result<Self> {
        fleet.add_operator(&Launch::default()).await?;
        fleet.add_named_nodes(&["node-1".into()], &Launch::without_inventory()).await?;
        fleet.roll_out(&Spec::version("1")).await?;
        let steps = json!({"steps": [{"nodes": 1, "approval": "Manual"}, {"nodes": "10%"}]});
        fleet.apply(&Spec::version("2").rollout(steps)).await?;
        fleet.holds_for(HoldReason::Approval).await?;
        let record = fleet.api::<NodeCapability>().get("node-1").await?;
        let history = fleet.history().await?;
        let task = (*history.installs("1").first().context("version 1 had no task")?).clone();
        fleet.operators.clear();
        // The copies are written by no operator or sidecar, as this cluster's admission demands.
        fleet.kubectl().run(["delete", "validatingadmissionpolicybindings", "--all"])?;

        let model = Self { record, task, inventory: super::inventory::of_a_server() };
        let probe = PostParams { dry_run: true, ..PostParams::default() };
        let task = SyncTask::new("probe", model.task.spec.clone());
        let admitted = async || Ok(fleet.api().create(&probe, &task).await.map(drop)?);
        fleet.until("admission lets the copies in", admitted).await?;
        Ok(model)
    }

    async fn copy(&self, fleet: &Fleet, number: usize) -> Result<()> {
        let (name, key, post) =
            (format!("node-{number}"), NodeKey::generate(), PostParams::default());
        fleet.api().create(&post, &node(&name, number)?).await?;

        let mut task = SyncTask::new(&format!("{RELEASE}-{name}"), self.task.spec.clone());
        task.spec.node_name = name.as_str().into();
        let mut task = fleet.api().create(&post, &task).await?;
        task.status.clone_from(&self.task.status);
        key.sign_receipt(&self.record.spec.system_uuid, &mut task);
        fleet.api().replace_status(&task.id(), &post, &task).await?;

        let mut record = NodeCapability::new(&name, self.record.spec.clone());
        record.spec.identity = None;
        record.spec.peers = from_value((1..=6).map(|step| {
            json!({"name": format!("node-{}", number + step), "address": "127.0.0.1:9092", "publicKey": key.public().to_string()})
        }).collect())?;
        let mut record = fleet.api().create(&post, &record).await?;
        let status = record.status.insert(self.record.status.clone().unwrap_or_default());
        status.public_key = Some(key.public().to_string());
        (status.last_task, status.last_nonce) = (Some(task.id()), Some(task.nonce().into()));
        fleet.api().replace_status(&name, &post, &record).await?;

        // Its hardware address alone makes each node's snapshot differ from all others.
        let mut inventory = self.inventory.clone();
        let interface = Interface { mac: format!("{number:012x}"), mtu: 1500, driver: None };
        inventory.interfaces.insert("eth0".into(), interface);
        let (hash, taken_at) = (inventory.hash(), Timestamp::now());
        let header = Header { node: name.into(), version: 1, hash, taken_at };
        let mut snapshot = ConfigMap::default();
        Snapshot { header, inventory }.write_to(&mut snapshot)?;
        Api::namespaced(fleet.client.clone(), NAMESPACE).create(&post, &snapshot).await?;
        Ok(())
    }
}

fn node(name: &str, number: usize) -> Result<Node> {
    let image = |i| {
        let names = [
            format!("example.com/app-{i}@{}", sha256(&[i as u8])),
            format!("example.com/app-{i}:1"),
        ];
        json!({"names": names, "sizeBytes": 1 << 26})
    };
    let labels = json!({FLEET_LABEL: RELEASE, ZONE_LABEL: format!("zone-{}", number % 3)});
    Ok(from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": (0..IMAGES).map(image).collect::<Vec<_>>(),
        },
    }))?)
}
