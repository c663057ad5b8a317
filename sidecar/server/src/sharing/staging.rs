//! Fills the cache ahead of the node's turn, one entry at a time and only while it has no task.

use refit_api::{Guardrails, NodeClass, Staging};
use refit_host::{Failure, Host};
use tokio::sync::watch;
use tracing::{info, warn};

use super::Sources;

/// What the node's object asks to be staged, and whether a task must go first.
#[derive(Default)]
pub(super) struct StagingInput {
    pub(super) entries: Vec<Staging>,
    /// The class that the Node's labels give it.
    pub(super) class: Option<NodeClass>,
    pub(super) has_task: bool,
}

pub(super) struct Stager {
    pub(super) host: Host,
    pub(super) sources: Sources,
    pub(super) guardrails: Guardrails,
}

impl Stager {
    pub(super) async fn run(self, input: watch::Receiver<StagingInput>) {
        follow(input, |entry, class| self.stage(entry, class)).await;
    }

    async fn stage(&self, entry: Staging, class: Option<NodeClass>) -> Result<(), Failure> {
        let class = class.unwrap_or(self.host.probe().class);
        self.guardrails.check_class(class, &entry.plugin)?;
        let holders = self.sources.holders(Some(&entry.supply), class);
        self.host.stage(&entry, holders, self.sources.progress(class)).await
    }
}

/// Tries each entry once, since the task fetches whatever is still missing. It returns when the
/// sender of `input` is dropped.
async fn follow<Staged: Future<Output = Result<(), Failure>>>(
    mut input: watch::Receiver<StagingInput>,
    stage: impl Fn(Staging, Option<NodeClass>) -> Staged,
) {
    let mut tried: Vec<Staging> = Vec::new();
    // `wait_for` still matches the last value of a closed channel, so check that it is open.
    while input.has_changed().is_ok() {
        let is_new = |entry: &&Staging| !includes(&tried, entry);
        let next =
            |it: &StagingInput| it.entries.iter().find(is_new).filter(|_| !it.has_task).cloned();
        let due = input.wait_for(|it| next(it).is_some()).await;
        let Some((entry, class)) = due.ok().and_then(|it| Some((next(&it)?, it.class))) else {
            return;
        };
        let must_yield = |it: &StagingInput| it.has_task || !includes(&it.entries, &entry);
        let result = tokio::select! {
            result = stage(entry.clone(), class) => result,
            _ = input.wait_for(must_yield) => continue,
        };
        let Staging { plugin, version, .. } = &entry;
        match result {
            Ok(()) => info!(%plugin, version, "staged the artifacts"),
            Err(error) => warn!(%plugin, version, %error, "cannot stage the artifacts"),
        }
        tried.push(entry);
        tried.retain(|entry| includes(&input.borrow().entries, entry));
    }
}

/// An entry stays the same when a new operator key signs its ticket again.
fn includes(entries: &[Staging], entry: &Staging) -> bool {
    entries.iter().any(|it| it.plugin == entry.plugin && it.issued_at == entry.issued_at)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use serde_json::{from_value, json};

    use super::*;

    #[tokio::test]
    async fn a_sidecar_that_stops_in_mid_download_does_not_start_it_again() {
        let time = "2027-01-01T00:00:00Z";
        let ticket = json!({"publicKey": "", "digests": [], "expiresAt": time, "signature": ""});
        let supply = json!({"holders": [], "ticket": ticket});
        let entry = json!({"plugin": "motd", "version": "1", "issuedAt": time, "supply": supply});
        let entries = vec![from_value(entry).unwrap()];
        let (driver, input) = watch::channel(StagingInput { entries, ..StagingInput::default() });
        let driver = Cell::new(Some(driver));
        let stop_and_hang = |_, _| {
            drop(driver.take().expect("the download began again"));
            pending()
        };
        follow(input, stop_and_hang).await;
        assert!(driver.take().is_none());
    }
}
