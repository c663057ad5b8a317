//! `inventory`: lists the snapshots, shows one node's, or finds the nodes with a package or a
//! module.

use std::{collections::BTreeMap, num::NonZero, thread};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use refit_api::{INVENTORY_LABEL, NodeName};
use refit_inventory::{Header, Inventory, Snapshot};
use regex::Regex;
use serde::Serialize;

use crate::{
    cluster::{Cluster, refusal},
    output::{self, Format, Report},
    text::{Line, Page, count, or_dash, some_of, time},
};

const NAMES_SHOWN: usize = 5;

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Options {
    /// Show all that this node has
    node: Option<String>,
    /// Show which nodes have this OS package, at which version; * stands for any text
    #[arg(long, value_name = "NAME")]
    package: Option<String>,
    /// Show which nodes have this kernel module loaded
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
}

pub(crate) async fn run(cluster: &Cluster, options: &Options, format: Format) -> Result<()> {
    let config_maps = cluster.namespaced::<ConfigMap>().await?;
    let snapshots = ListParams::default().labels(INVENTORY_LABEL);
    let query = match options {
        Options { package: Some(name), .. } => Query::Package(wildcard(name)?),
        Options { module: Some(name), .. } => Query::Module(wildcard(&name.replace('-', "_"))?),
        Options { node: Some(node), .. } => {
            let stored = config_maps.get_opt(&Snapshot::name(&node.as_str().into())).await;
            let stored =
                stored.map_err(refusal)?.with_context(|| format!("{node} has no inventory"))?;
            let Snapshot { header, inventory } = Snapshot::try_from(&stored)
                .with_context(|| format!("cannot use the inventory of {node}"))?;
            return format.show(&NodeInventory { header: header.into(), inventory });
        }
        _ => {
            let stored = config_maps.list_metadata(&snapshots).await.map_err(refusal)?;
            let headers = stored.iter().filter_map(|it| Header::try_from(&it.metadata).ok());
            return format.show(&Snapshots { items: headers.map(Row::from).collect() });
        }
    };
    format.show(&query.ask(&cluster.list(&config_maps, &snapshots).await?))
}

fn wildcard(pattern: &str) -> Result<Regex> {
    Ok(Regex::new(&format!("^{}$", regex::escape(pattern).replace(r"\*", ".*")))?)
}

enum Query {
    Package(Regex),
    Module(Regex),
}

/// A name, and a version if it has one.
type Finding = (String, Option<String>);

impl Query {
    fn findings(&self, inventory: &Inventory) -> Vec<Finding> {
        let mut findings: Vec<Finding> = match self {
            Self::Package(name) => (inventory.installed())
                .filter(|package| name.is_match(package.name))
                .map(|package| (package.name.into(), Some(package.version.into())))
                .collect(),
            Self::Module(name) => (inventory.modules.iter())
                .filter(|(module, _)| name.is_match(module))
                .map(|(module, loaded)| (module.clone(), loaded.version.clone()))
                .collect(),
        };
        // A package may be there once for each architecture.
        findings.sort();
        findings.dedup();
        findings
    }

    /// Unpacks the snapshots on every core. It keeps only the matches of each, to save memory.
    fn ask(&self, stored: &[ConfigMap]) -> Answer {
        let read = |map: &ConfigMap| {
            let complain =
                |error: &_| output::note(&format!("left out {}: {error}", map.name_any()));
            let snapshot = Snapshot::try_from(map).inspect_err(complain).ok()?;
            Some((snapshot.header.node, self.findings(&snapshot.inventory)))
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let nodes: Vec<_> = thread::scope(|scope| {
            let shares = stored.chunks(stored.len().div_ceil(cores).max(1));
            let work = |share: &[_]| share.iter().filter_map(read).collect::<Vec<_>>();
            let workers: Vec<_> = shares.map(|share| scope.spawn(move || work(share))).collect();
            let join = |it: thread::ScopedJoinHandle<'_, _>| {
                it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().flat_map(join).collect()
        });
        let (mut groups, mut without) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (node, findings) in nodes {
            if findings.is_empty() {
                without.push(node.clone());
            }
            findings.into_iter().for_each(|it| groups.entry(it).or_default().push(node.clone()));
        }
        let items =
            groups.into_iter().map(|((name, version), nodes)| Group { name, version, nodes });
        Answer { items: items.collect(), without }
    }
}

#[derive(Serialize)]
struct Answer {
    items: Vec<Group>,
    /// Nodes whose snapshot has no match.
    without: Vec<NodeName>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    version: Option<String>,
    nodes: Vec<NodeName>,
}

impl Report for Answer {
    fn render(&self, page: &mut Page) {
        let row = |name: &str, version: Option<&String>, nodes: &[NodeName]| {
            [name, &or_dash(version), &nodes.len().to_string(), &some_of(nodes, NAMES_SHOWN)]
                .map(Line::from)
        };
        let found = self.items.iter().map(|it| row(&it.name, it.version.as_ref(), &it.nodes));
        let without = (!self.without.is_empty()).then(|| row("(none)", None, &self.without));
        page.table(["NAME", "VERSION", "COUNT", "NODES"], found.chain(without));
    }
}

#[derive(Serialize)]
struct Snapshots {
    items: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    node: NodeName,
    version: u64,
    taken_at: Timestamp,
}

impl From<Header> for Row {
    fn from(Header { node, version, taken_at, .. }: Header) -> Self {
        Self { node, version, taken_at }
    }
}

impl Report for Snapshots {
    fn render(&self, page: &mut Page) {
        let row = |it: &Row| {
            [&*it.node, &it.version.to_string(), &time(Some(it.taken_at))].map(Line::from)
        };
        page.table(["NODE", "SNAPSHOT", "TAKEN"], self.items.iter().map(row));
    }
}

#[derive(Serialize)]
struct NodeInventory {
    #[serde(flatten)]
    header: Row,
    inventory: Inventory,
}

impl Report for NodeInventory {
    fn render(&self, page: &mut Page) {
        let Self { header: Row { node, version, taken_at }, inventory } = self;
        page.line(format!("{node}: snapshot {version}, taken {}", time(Some(*taken_at))));
        let mut names = |noun: &str, names: Vec<&String>| {
            page.paragraph(
                format!("{:<15}", count(names.len(), noun)),
                &some_of(&names, usize::MAX),
            );
        };
        names("disk", inventory.disks.keys().collect());
        names("interface", inventory.interfaces.keys().collect());
        names("module", inventory.modules.keys().collect());
        for (plugin, collected) in &inventory.plugins {
            page.paragraph(format!("{plugin}: "), &collected.to_string());
        }
        for (collector, error) in &inventory.errors {
            page.paragraph(format!("{collector} failed: "), error);
        }
        page.line("");
        let packages = inventory
            .installed()
            .map(|it| [it.name, it.version, &or_dash(Some(it.arch)), it.manager].map(Line::from));
        page.table(["PACKAGE", "VERSION", "ARCH", "MANAGER"], packages);
    }
}
