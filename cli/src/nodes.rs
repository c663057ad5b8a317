//! `nodes`: each Node, and what its sidecar has reported.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};
use refit_api::{Health, Liveness, NodeCapability, NodeClass, PluginState, System, ZONE_LABEL};
use serde::Serialize;

use crate::{
    cluster::{Cluster, refusal},
    output::Report,
    text::{Line, Page, Tone, or_dash},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only the Nodes with these labels, such as pool=general
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Nodes {
    items: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    /// `None` until its sidecar has registered.
    liveness: Option<Liveness>,
    class: Option<NodeClass>,
    zone: Option<String>,
    system: Option<System>,
    plugins: Vec<PluginState>,
}

pub(crate) async fn run(cluster: &Cluster, options: &Options) -> Result<Nodes> {
    let selected = ListParams { label_selector: options.selector.clone(), ..ListParams::default() };
    let (capabilities, all) = (cluster.all::<NodeCapability>(), ListParams::default());
    let nodes = async { cluster.all::<Node>().list_metadata(&selected).await.map_err(refusal) };
    let (nodes, capabilities) = tokio::try_join!(nodes, cluster.list(&capabilities, &all))?;
    let mut reports: BTreeMap<_, _> =
        capabilities.into_iter().map(|it| (it.name_any(), it.status)).collect();
    let rows = nodes.iter().map(|node| {
        let status = reports.remove(&node.name_any()).flatten().unwrap_or_default();
        Row {
            name: node.name_any(),
            liveness: status.liveness,
            class: status.class,
            zone: node.labels().get(ZONE_LABEL).cloned(),
            system: status.system,
            plugins: status.plugins,
        }
    });
    Ok(Nodes { items: rows.collect() })
}

impl Report for Nodes {
    fn render(&self, page: &mut Page) {
        let rows = self.items.iter().map(|row| {
            let liveness = match row.liveness {
                Some(Liveness::Online) => Tone::Good.on(Liveness::Online),
                Some(other) => Tone::Warning.on(other),
                None => Tone::Warning.on("Unregistered"),
            };
            let platform = row.system.as_ref().map(|it| format!("{}/{}", it.os, it.arch));
            [
                Line::from(&row.name),
                liveness,
                or_dash(row.class).into(),
                or_dash(row.zone.as_ref()).into(),
                or_dash(platform).into(),
                row.plugins
                    .iter()
                    .map(plugin)
                    .reduce(|all, it| all + "," + it)
                    .unwrap_or("-".into()),
            ]
        });
        page.table(["NAME", "LIVENESS", "CLASS", "ZONE", "PLATFORM", "PLUGINS"], rows);
    }
}

fn plugin(PluginState { name, version, health, .. }: &PluginState) -> Line {
    match health {
        Health::Healthy => format!("{name}={version}").into(),
        Health::Unknown => Tone::Warning.on(format!("{name}={version}({health})")),
        Health::Unhealthy => Tone::Bad.on(format!("{name}={version}({health})")),
    }
}
