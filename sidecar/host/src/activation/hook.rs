//! Runs one of a revision's hooks.

use refit_api::{Hook, Hooks, PluginName, Reason};
use tokio::time::timeout;

use crate::{Failure, record::Record, site::Site};

#[derive(Clone, Copy, Debug)]
pub(crate) enum HookKind {
    Validate,
    AfterApply,
    BeforeRemove,
}

impl HookKind {
    fn of(self, hooks: &Hooks) -> (&'static str, Option<&Hook>) {
        match self {
            Self::Validate => ("validate", hooks.validate.as_ref()),
            Self::AfterApply => ("afterApply", hooks.after_apply.as_ref()),
            Self::BeforeRemove => ("beforeRemove", hooks.before_remove.as_ref()),
        }
    }

    /// Succeeds at once if the revision has no such hook.
    pub(crate) async fn run(
        self,
        site: &Site,
        plugin: &PluginName,
        record: &Record,
    ) -> Result<(), Failure> {
        let (name, Some(hook)) = self.of(&record.content.hooks) else { return Ok(()) };
        let command = record.command(site, &hook.command, &hook.env);
        let process = command.start(Some(format!("{plugin}/{name}"))).await.map_err(|failure| {
            let is_denied = failure.reason == Reason::Denied;
            let reason = if is_denied { Reason::Denied } else { Reason::HookFailed };
            Failure { reason, ..failure.about(&format!("hook {name}")) }
        })?;
        let tail = process.tail.clone();
        let ending = timeout(hook.timeout.duration(), process.succeeded()).await;
        ending
            .unwrap_or_else(|_| Err(tail.after(&format!("took over {}", hook.timeout))))
            .map_err(|cause| Failure::new(Reason::HookFailed, format!("hook {name} {cause}")))
    }

    /// Only logs a failure. In an undo or a removal the hook's program may be gone, which must stop
    /// nothing.
    pub(crate) async fn run_regardless(self, site: &Site, plugin: &PluginName, record: &Record) {
        if let Err(failure) = self.run(site, plugin, record).await {
            tracing::warn!(%plugin, %failure, "going on despite a hook");
        }
    }
}
