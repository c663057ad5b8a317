//! Undoes a change that has failed, or that an earlier sidecar left unfinished.

use std::io;

use refit_api::{PluginName, Reason};

use crate::{
    Changes, Failure,
    activation::Activation,
    site::Site,
    supervisor::{Supervisor, interrupted},
    transaction,
};

impl Supervisor {
    /// Undoes a failed change, unless the next sidecar is to carry on with it.
    pub(crate) async fn give_up(
        &self,
        plugin: &PluginName,
        failure: Failure,
    ) -> Result<Changes, Failure> {
        let change = Activation::pending(&self.site, plugin).await.ok().flatten();
        if let Some(change) = change.as_ref().filter(|change| change.can_resume()) {
            if self.closing.is_cancelled() && failure.reason == Reason::Interrupted {
                return Err(failure);
            }
            // Saved first, since the undo's restarts can kill this sidecar.
            change.save_outcome(Err(failure.clone()));
        }
        match self.undo(plugin).await {
            Ok(()) => self.run(plugin).await,
            Err(_) if self.closing.is_cancelled() => return Err(interrupted()),
            Err(error) => {
                let message = format!("{failure}; undoing it failed too: {error}");
                return Err(Failure::new(Reason::WriteFailed, message));
            }
        }
        let left = match change {
            Some(change) => change.leftovers().await,
            None => Vec::new(),
        };
        Err(if left.is_empty() {
            failure
        } else {
            failure.about(&format!("undone, but {}", left.join(", ")))
        })
    }

    /// Undoes the plugin's uncommitted change, if it has one. After an error it is still pending.
    pub(crate) async fn undo(&self, plugin: &PluginName) -> io::Result<()> {
        let undone = async {
            self.recover_journals(plugin).await?;
            let Some(change) = Activation::pending(&self.site, plugin).await? else {
                let name = plugin.clone();
                return self.on_disk(move |site| transaction::discard(site, &name)).await;
            };
            change.undo().await?;
            let mut rebooting = self.site.rebooting.subscribe();
            let shutdown = async {
                let _never_closed = rebooting.wait_for(|it| *it).await.is_ok();
                self.closing.cancelled().await;
            };
            tokio::select! {
                result = change.settle_undo() => result,
                () = shutdown => Err(io::Error::other("the host is rebooting")),
            }
        };
        undone.await.inspect_err(|error| {
            tracing::error!(%plugin, %error, "cannot end an unfinished change");
            if !self.closing.is_cancelled() {
                self.statuses
                    .report_problem(plugin, format!("a change cannot be undone: {error}").into());
            }
        })
    }

    /// Repairs the plugin's damaged journals, and reports that.
    pub(crate) async fn recover_journals(&self, plugin: &PluginName) -> io::Result<()> {
        let name = plugin.clone();
        let recover = move |site: &Site| match transaction::recover_journals(site, &name)? {
            Some(note) => site.state.record(&name).map(|record| Some((note, record.is_some()))),
            None => Ok(None),
        };
        let Some((note, is_installed)) = self.on_disk(recover).await? else { return Ok(()) };
        tracing::error!(%plugin, is_installed, "{note}");
        self.statuses.note_repair(plugin, note.into());
        if !is_installed {
            // The operator installs a plugin again that a node has lost.
            self.stop(plugin).await;
            self.statuses.show(plugin, None);
        }
        Ok(())
    }
}
