//! Collects the host's inventory. Between two collections, none of it stays in memory.

mod capture;
mod kernel;
mod packages;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use refit_api::{Digest, InventoryAnswer, Message, Reason};
use refit_inventory::{Inventory, answer, parse_collector_output};
use serde_json::Value;
use tracing::warn;

use self::capture::capture;
use crate::{
    Failure, Host,
    record::Record,
    site::{Site, blocking},
};

/// In the state folder: what the node last answered with, which the next diff starts from.
const REMEMBERED: &str = "/inventory.json";
const COLLECTOR_BYTES: usize = 64 * 1024;
const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(10);
const COLLECTORS_AT_ONCE: usize = 4;

impl Host {
    /// Collects the inventory, and keeps only its hash. Dropping the future kills its commands.
    pub async fn inventory_hash(&self) -> Digest {
        let inventory = collect(self.site()).await;
        blocking(move || inventory.hash()).await
    }

    /// Collects the inventory, and gives what a snapshot with the hash `base` lacks.
    pub async fn answer_inventory(
        &self,
        base: Option<&Digest>,
    ) -> Result<InventoryAnswer, Failure> {
        let current = collect(self.site()).await;
        let (site, base) = (self.site().clone(), base.cloned());
        blocking(move || answer_and_remember(&site, &current, base.as_ref())).await
    }
}

/// Losing the remembered inventory costs only one full sync, so an error in reading or writing it
/// does not fail the answer.
fn answer_and_remember(
    site: &Site,
    current: &Inventory,
    base: Option<&Digest>,
) -> Result<InventoryAnswer, Failure> {
    let remembered: Option<Inventory> = site.state.read(REMEMBERED).unwrap_or_default();
    let answer = answer(current, remembered.as_ref(), base).map_err(|error| {
        Failure::new(Reason::InventoryFailed, format!("the inventory: {error}"))
    })?;
    if remembered.as_ref() != Some(current)
        && let Err(error) = site.state.write(REMEMBERED, current)
    {
        warn!(%error, "cannot remember the inventory; its next change is sent in full");
    }
    Ok(answer)
}

async fn collect(site: &Arc<Site>) -> Inventory {
    let on_disk = site.clone();
    let (mut inventory, has_rpm, collectors) = blocking(move || read_files(&on_disk)).await;
    if has_rpm {
        let result = packages::rpm(site, &mut inventory).await;
        note(&mut inventory, "rpm", result);
    }
    let run = |(plugin, record): (String, Record)| async move {
        (plugin, run_collector(site, &record).await)
    };
    let mut outputs = stream::iter(collectors).map(run).buffer_unordered(COLLECTORS_AT_ONCE);
    while let Some((plugin, output)) = outputs.next().await {
        let name = format!("plugins/{plugin}");
        let result = output.map(|value| drop(inventory.plugins.insert(plugin, value)));
        note(&mut inventory, &name, result);
    }
    inventory
}

/// Reads the part of the inventory that is in files. Also returns whether rpm has to be run, and
/// the plugins that have a collector.
fn read_files(site: &Site) -> (Inventory, bool, Vec<(String, Record)>) {
    let mut inventory = Inventory::default();
    let system = site.executor.system_root();
    let results = [
        ("dpkg", packages::dpkg(&site.root, &mut inventory)),
        ("apk", packages::apk(&site.root, &mut inventory)),
        ("modules", kernel::modules(system).map(|found| inventory.modules = found)),
        ("disks", kernel::disks(system).map(|found| inventory.disks = found)),
        ("interfaces", kernel::interfaces(system).map(|found| inventory.interfaces = found)),
    ];
    for (name, result) in results {
        note(&mut inventory, name, result);
    }
    let mut collectors = Vec::new();
    let result = site.state.records(None).map(|records| {
        let with_one = records.into_iter().filter(|(_, record)| record.content.collector.is_some());
        collectors.extend(with_one.map(|(plugin, record)| (plugin.to_string(), record)));
    });
    note(&mut inventory, "plugins", result);
    (inventory, packages::has_rpm(&site.root), collectors)
}

async fn run_collector(site: &Site, record: &Record) -> Result<Value, String> {
    let argv = record.content.collector.as_ref().map_or(&[][..], |it| &it.command);
    let command = record.command(site, argv, &[]);
    let output = capture(&command, COLLECTOR_BYTES, COLLECTOR_TIMEOUT).await?;
    parse_collector_output(&output).map(|value| site.redactor.redact_json(value))
}

fn note(inventory: &mut Inventory, collector: &str, result: Result<(), impl ToString>) {
    if let Err(error) = result {
        inventory.errors.insert(collector.into(), Message::from(error.to_string()).to_string());
    }
}
