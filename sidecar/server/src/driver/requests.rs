//! Each of the task machine's requests, as one call to the API server, the host or the disk.

use futures::FutureExt;
use refit_api::{PluginName, SyncTaskStatus};
use refit_host::Progress;
use refit_tasks::{Answer, Applied, Event, Failure, Milestone, Order, Ready, Request};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::state::{Driver, Preparation};
use crate::Host;

impl<H: Host> Driver<H> {
    /// Starts a request. It waits only for a `Save`; other answers come back as events.
    pub(super) async fn start(&mut self, request: Request) {
        let (api, host) = (self.parts.api.clone(), self.parts.host.clone());
        match request {
            Request::Save(record) => self.parts.record.save(&record).await,
            Request::ReadTask(name) => {
                self.expect(async move { Event::Task(api.read_task(&name).await) });
            }
            Request::WriteTask(task) => {
                self.expect(async move { Event::Task(api.write_task(&task).await) });
            }
            Request::ReadRevision(revision) => self.expect(async move {
                Event::Revision(match host.kept(&revision).await {
                    Some(content) => Ok(content.into()),
                    None => api.read_revision(&revision.name).await,
                })
            }),
            Request::WriteStatus(status) => {
                self.expect(async move { Event::StatusWritten(api.write_status(&status).await) });
            }
            Request::Offer { peer, statements } => {
                let offer = self.parts.forwarding.offer(peer, statements);
                self.expect(offer.map(|is_stored| Event::Offered { is_stored }));
            }
            Request::Release(peer) => self.parts.forwarding.release(peer),
            Request::Refuse(refusal) => {
                self.refuse.take().and_then(|caller| caller.send(refusal).ok());
            }
            Request::Prepare(order) => {
                let Order {
                    plugin,
                    revision,
                    content,
                    variant,
                    labels,
                    disruption,
                    mirrors,
                    supply,
                    secrets,
                    class,
                } = *order;
                let sources = &self.parts.sharing.sources;
                let (holders, progress) =
                    (sources.holders(supply.as_ref(), class), sources.progress(class));
                let request = refit_host::Request {
                    plugin,
                    revision,
                    content,
                    variant,
                    labels,
                    disruption,
                    mirrors,
                    holders,
                    secrets,
                };
                self.prepare(progress.clone(), async move {
                    let (prepared, disruption) = host.prepare(request, progress).await?;
                    Ok((Ready::Change(disruption), Some(prepared)))
                });
            }
            Request::PrepareRemoval(plugin) => self.prepare(Progress::default(), async move {
                Ok((Ready::Change(host.disruption_of_removal(&plugin).await), None))
            }),
            Request::PrepareInventory { base } => self.prepare(Progress::default(), async move {
                Ok((Ready::Inventory(host.answer_inventory(base.as_ref()).await?), None))
            }),
            Request::Discard => (self.preparing, self.prepared) = (None, None),
            Request::Install { keep } => {
                let prepared = self.prepared.take().expect("an install follows its preparation");
                let cancel = self.new_cancel_token();
                self.expect(async move {
                    Event::Applied(host.install(prepared, keep, cancel).await.map_err(failure))
                });
            }
            Request::Resume { plugin, revision } => {
                let cancel = self.new_cancel_token();
                self.expect(async move {
                    let result = host.resume(plugin, revision, cancel).await;
                    Event::Resumed(result.map(|result| result.map_err(failure)))
                });
            }
            Request::CancelInstall => self.cancel_install.cancel(),
            Request::Remove(plugin) => {
                self.expect(
                    async move { Event::Applied(host.remove(plugin).await.map_err(failure)) },
                );
            }
            Request::Verify(plugins) => self.expect(verify(host, plugins).map(Event::Verified)),
            Request::Collect => {
                self.collecting = Some(async move { host.inventory_hash().await }.boxed());
            }
            Request::StopCollecting => self.collecting = None,
            Request::Revert(plugin) => self.expect(async move {
                warn!(%plugin, "undoing an install that the operator revoked");
                let result = host.revert(plugin.clone()).await;
                if let Err(error) = &result {
                    error!(%plugin, %error, "cannot undo the install");
                }
                Event::Reverted(result.map(drop).map_err(failure))
            }),
            Request::Check(plugin) => self.expect(async move {
                let has_verdict = host.check_now(&plugin).await.is_some();
                Event::Checked { plugin, has_verdict }
            }),
            Request::Announce(milestone) => self.announce(milestone),
        }
    }

    fn expect(&self, answer: impl Future<Output = Event> + Send + 'static) {
        self.answers.push(answer.boxed());
    }

    fn prepare(
        &mut self,
        progress: Progress,
        preparation: impl Future<Output = Preparation<H>> + Send + 'static,
    ) {
        (self.progress, self.preparing) = (progress, Some(preparation.boxed()));
    }

    pub(super) fn keep_prepared(&mut self, preparation: Preparation<H>) -> Event {
        self.preparing = None;
        Event::Prepared(preparation.map_err(failure).map(|(ready, prepared)| {
            self.prepared = prepared;
            ready
        }))
    }

    fn new_cancel_token(&mut self) -> CancellationToken {
        self.cancel_install = CancellationToken::new();
        self.cancel_install.clone()
    }

    fn announce(&self, milestone: Milestone) {
        match milestone {
            Milestone::Claimed(task) => {
                self.parts.mesh.task_claimed();
                info!(%task, "claimed the task");
            }
            Milestone::Dropped { task, why } => info!(%task, why, "left the task alone"),
            Milestone::Rejected { task, flaw } => warn!(%task, "rejected the dispatch: {flaw}"),
            Milestone::Ended { task, answer, took } => {
                self.parts.mesh.task_finished();
                let Some(answer) = answer else {
                    return warn!(%task, "the task was ended or deleted before its receipt");
                };
                let is_installed =
                    answer.plugin.iter().any(|it| self.plugins.borrow().contains_key(it));
                self.parts.metrics.count_task(&answer, is_installed, took);
                let duplicate = answer.is_duplicate().then_some(true);
                let Answer { plugin, operation, status, .. } = *answer;
                let SyncTaskStatus { phase, reason, message, .. } = status;
                let (plugin, cause) = (plugin.as_deref(), message.as_deref());
                match reason {
                    None => {
                        info!(%task, plugin, %operation, duplicate, ?took, "the task succeeded")
                    }
                    Some(reason) => {
                        warn!(%task, plugin, %operation, duplicate, %phase, %reason, cause, "the task ended");
                    }
                }
            }
        }
    }
}

async fn verify(host: impl Host, plugins: Vec<PluginName>) -> Vec<(PluginName, Applied)> {
    let mut repairs = Vec::new();
    for plugin in plugins {
        let repair = host.verify(plugin.clone()).await.map_err(failure);
        host.check_now(&plugin).await;
        repairs.push((plugin, repair));
    }
    repairs
}

fn failure(failure: refit_host::Failure) -> Failure {
    Failure::new(failure.reason, failure.message)
}
