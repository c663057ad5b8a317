//! Takes a node's inventory after one package has changed, beside `dpkg-query`.

use anyhow::{Context, Result, ensure};
use kube::api::PostParams;
use kube::runtime::wait::await_condition;
use refit_api::{Operation, SyncTask, SyncTaskSpec};
use refit_inventory::{Installed, Inventory};
use tokio::time::timeout;

use super::figure::{Figure, RUNS};
use super::rig::{Rig, beside, seconds};
use crate::local::PATIENCE;
use crate::process::Cmd;

const DATABASE: &str = "/var/lib/dpkg";
const PACKAGES: [usize; 2] = [500, 10_000];

pub(super) async fn run() -> Result<Vec<Figure>> {
    let (rig, mut figures) = (Rig::start().await?, Vec::new());
    let query = Cmd::new("dpkg-query").flag("admindir", rig.node().path(DATABASE)).arg("--show");
    for count in PACKAGES {
        let mut runs = Vec::new();
        // The first round brings the whole list, and is not counted.
        for run in 0..=RUNS {
            let packages = (0..count).map(|it| stanza(it, if it == 0 { run } else { it }));
            rig.node().write(&format!("{DATABASE}/status"), &packages.collect::<String>())?;
            let refit = seconds(refresh(&rig, &format!("refresh-{count}-{run}"))).await?;
            runs.push((refit * 1000.0, seconds(async { query.run() }).await? * 1000.0));
        }
        let quantity = format!("ms from task to receipt, {count} packages");
        figures.push(beside(quantity, "dpkg-query", &runs[1..]));
    }
    Ok(figures)
}

/// An inventory with about as many packages as a real server has.
pub(super) fn of_a_server() -> Inventory {
    let mut inventory = Inventory::default();
    for number in 0..PACKAGES[0] {
        let (name, version) = (&format!("package-{number}"), &format!("1.{}-{number}", number % 7));
        inventory.add_package(Installed { manager: "dpkg", name, arch: "amd64", version }, None);
    }
    inventory
}

/// A package's entry in dpkg's database, about as long as a real one.
fn stanza(number: usize, version: usize) -> String {
    let description = " It does what its name says, and has a description of some length.\n";
    format!(
        "Package: package-{number}\nStatus: install ok installed\nMaintainer: nobody\n\
         Architecture: amd64\nVersion: 1.{version}-1\nDescription: a package\n{}\n",
        description.repeat(12)
    )
}

async fn refresh(rig: &Rig, name: &str) -> Result<()> {
    let spec = SyncTaskSpec::new(rig.node().name.as_str().into(), Operation::Inventory, None);
    rig.fleet.api().create(&PostParams::default(), &SyncTask::new(name, spec)).await?;
    let has_ended = |task: Option<&SyncTask>| task.is_none_or(|it| it.receipt().is_some());
    let ended = timeout(PATIENCE, await_condition(rig.fleet.api(), name, has_ended));
    let task = ended.await??.context("the task is gone")?;
    let is_answered = task.receipt().is_some_and(|receipt| receipt.inventory.is_some());
    ensure!(is_answered, "the task ended as {:?}", task.status);
    Ok(())
}
