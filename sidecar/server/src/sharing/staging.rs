//! Fills the cache ahead of the node's turn, one entry at a time and only while it has no task.

use refit_api::{Guardrails, NodeClass, Staging};
use refit_host::{Failure, Host};
use tokio::sync::watch;
use tracing::{info, warn};

use super::Sources;

/// What the node's object asks for, and whether now is the time.
#[derive(Default)]
pub(super) struct Agenda {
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
    pub(super) async fn run(self, agenda: watch::Receiver<Agenda>) {
        follow(agenda, |entry, class| self.stage(entry, class)).await;
    }

    async fn stage(&self, entry: Staging, class: Option<NodeClass>) -> Result<(), Failure> {
        let class = class.unwrap_or(self.host.probe().class);
        self.guardrails.check_class(class, &entry.plugin)?;
        let holders = self.sources.holders(Some(&entry.supply), class);
        self.host.stage(&entry, holders, self.sources.progress(class)).await
    }
}

/// Tries each entry once, since the task fetches whatever is still missing. It ends with the agenda.
async fn follow<Staged: Future<Output = Result<(), Failure>>>(
    mut agenda: watch::Receiver<Agenda>,
    stage: impl Fn(Staging, Option<NodeClass>) -> Staged,
) {
    let mut tried: Vec<Staging> = Vec::new();
    // The last agenda can still be read once the sidecar has begun to stop.
    while agenda.has_changed().is_ok() {
        let is_new = |entry: &&Staging| !includes(&tried, entry);
        let next = |it: &Agenda| it.entries.iter().find(is_new).filter(|_| !it.has_task).cloned();
        let due = agenda.wait_for(|it| next(it).is_some()).await;
        let Some((entry, class)) = due.ok().and_then(|it| Some((next(&it)?, it.class))) else {
            return;
        };
        let must_yield = |it: &Agenda| it.has_task || !includes(&it.entries, &entry);
        let result = tokio::select! {
            result = stage(entry.clone(), class) => result,
            _ = agenda.wait_for(must_yield) => continue,
        };
        let Staging { plugin, version, .. } = &entry;
        match result {
            Ok(()) => info!(%plugin, version, "staged the artifacts"),
            Err(error) => warn!(%plugin, version, %error, "cannot stage the artifacts"),
        }
        tried.push(entry);
        tried.retain(|entry| includes(&agenda.borrow().entries, entry));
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
        let (driver, agenda) = watch::channel(Agenda { entries, ..Agenda::default() });
        let driver = Cell::new(Some(driver));
        let stop_and_hang = |_, _| {
            drop(driver.take().expect("the download began again"));
            pending()
        };
        follow(agenda, stop_and_hang).await;
        assert!(driver.take().is_none());
    }
}
