//! What the world does with each of the agent's requests.

use refit_api::{Health, InventoryAnswer, InventoryKind, Reason, TaskPhase};

use super::{
    server::content,
    world::{World, unavailable},
};
use crate::{Event, Failure, Installed, Order, Ready, Request};

impl World {
    /// Carries a request out, and gives its answer without telling the agent.
    pub(super) fn perform(&mut self, request: Request) -> Event {
        if self.is_api_down
            && let Some(event) = unavailable(&request)
        {
            return event;
        }
        let outcome =
            |reason: Option<Reason>| reason.map_or(Ok(()), |it| Err(Failure::new(it, "")));
        match request {
            Request::ReadTask(name) => Event::Task(self.api.read_task(&name)),
            Request::ReadRevision(it) => Event::Revision(Ok(content(&it.version).into())),
            Request::WriteTask(task) => {
                let answer = self.api.write_task(&task, &self.key.public().to_string());
                if answer.is_ok() {
                    let reason = self.api.task(&task.id()).reason.map(|it| format!(" {it}"));
                    let reason = reason.unwrap_or_default();
                    self.trace.push(format!("{} {}{reason}", task.id(), task.phase()));
                }
                Event::Task(answer)
            }
            Request::WriteStatus(status) => {
                let summary = status.summary.as_deref().unwrap_or_default();
                let last_task = status.last_task.as_deref().unwrap_or("none");
                self.trace.push(format!("status [{summary}] after {last_task}"));
                Event::StatusWritten(self.api.write_status(*status))
            }
            Request::Offer { peer, statements } => {
                let key = self.key.public().to_string();
                Event::Offered { is_stored: self.peers.carry(peer.name, &statements, &key) }
            }
            Request::Prepare(order) => {
                self.prepared = self.prepare_fails.is_none().then_some(order);
                Event::Prepared(
                    outcome(self.prepare_fails).map(|()| Ready::Change(self.disruption)),
                )
            }
            Request::PrepareRemoval(_) => Event::Prepared(Ok(Ready::Change(self.disruption))),
            Request::PrepareInventory { base } => {
                let kind = if base.is_some() { InventoryKind::Diff } else { InventoryKind::Full };
                let (hash, data) = (self.inventory.clone(), "packages".into());
                let answer = Ready::Inventory(InventoryAnswer { kind, hash, data });
                Event::Prepared(outcome(self.prepare_fails).map(|()| answer))
            }
            Request::Collect => {
                self.trace.push("collect".into());
                Event::Collected(self.inventory.clone())
            }
            Request::Resume { .. } => Event::Resumed(self.resumable.take()),
            Request::Verify(plugins) => {
                self.assert_claimed();
                self.trace.extend(plugins.iter().map(|plugin| format!("verify {plugin}")));
                let repair = |plugin| (plugin, Ok(self.drifted.clone()));
                Event::Verified(plugins.into_iter().map(repair).collect())
            }
            Request::Install { .. } => {
                self.assert_claimed();
                let Order { plugin, revision, variant, labels, .. } =
                    *self.prepared.take().unwrap();
                let failure = self.is_cancelled.then_some(Reason::Revoked).or(self.install_fails);
                if failure.is_none() {
                    self.trace.push(format!("install {plugin}={}", revision.version));
                    let installed = Installed {
                        revision,
                        variant,
                        labels,
                        health: Health::Healthy,
                        lapse: None,
                        drift: None,
                    };
                    self.previous.remove(&plugin);
                    let previous = self.host.insert(plugin.clone(), installed);
                    self.previous.extend(previous.map(|previous| (plugin, previous)));
                }
                Event::Applied(outcome(failure).map(|()| vec!["+ /a".into()]))
            }
            Request::Remove(plugin) => {
                self.assert_claimed();
                self.trace.push(format!("remove {plugin}"));
                self.host.remove(&plugin);
                Event::Applied(Ok(vec!["- /a".into()]))
            }
            Request::Revert(plugin) => {
                self.trace.push(format!("revert {plugin}"));
                self.host.remove(&plugin).unwrap();
                self.host.extend(self.previous.remove_entry(&plugin));
                Event::Reverted(Ok(()))
            }
            Request::Check(plugin) => {
                self.trace.push(format!("check {plugin}"));
                let has_verdict = self.host.contains_key(&plugin) && !self.are_plugins_stopped;
                Event::Checked { has_verdict, plugin }
            }
            other => unreachable!("{other:?} has no answer"),
        }
    }

    /// The host may be changed only for a task that is on disk and whose claim was stored.
    fn assert_claimed(&self) {
        if self.is_disk_full {
            return;
        }
        let claimed = &self.disk.claim.as_ref().unwrap().task;
        if let Some(task) =
            self.api.tasks.get(&claimed.name).filter(|it| it.nonce() == claimed.nonce)
        {
            let status = task.status.as_ref().unwrap();
            assert!(status.claimed_at.is_some() && status.receipt.is_none(), "{task:?}");
            assert!(matches!(status.phase, TaskPhase::Running | TaskPhase::Failed));
        }
    }
}
