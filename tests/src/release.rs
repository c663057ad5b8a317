//! What a user does with a PluginRelease and waits for, on either kind of cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use refit_api::{HoldReason, Phase, PluginRelease, PluginReleaseStatus, SyncTask};
use serde_json::{Value, json};

use crate::eventually::{Diagnose, eventually};

/// A release by name. It need not exist yet.
pub struct Release<'a, C> {
    pub name: String,
    pub api: Api<PluginRelease>,
    cluster: &'a C,
    patience: Duration,
}

impl<'a, C: Diagnose> Release<'a, C> {
    pub fn new(name: &str, client: Client, cluster: &'a C, patience: Duration) -> Self {
        Self { name: name.to_owned(), api: Api::all(client), cluster, patience }
    }

    pub fn manifest(&self, spec: impl Into<Value>) -> Value {
        json!({
            "apiVersion": "refit.dev/v1alpha1",
            "kind": "PluginRelease",
            "metadata": {"name": self.name},
            "spec": spec.into(),
        })
    }

    /// Creates the release, or replaces its spec.
    pub async fn apply(&self, spec: impl Into<Value>) -> Result<()> {
        let params = PatchParams::apply("refit-testbed").force().validation_strict();
        self.api.patch(&self.name, &params, &Patch::Apply(self.manifest(spec))).await?;
        Ok(())
    }

    /// Applies a spec, and waits until the release is Healthy.
    pub async fn roll_out(&self, spec: impl Into<Value>) -> Result<PluginReleaseStatus> {
        self.apply(spec).await?;
        self.reaches(Phase::Healthy).await
    }

    /// Runs `work`, and also returns the nodes that get a task of this release meanwhile. It uses a
    /// watch, since finished tasks are soon deleted.
    pub async fn noting_nodes<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Vec<String>)> {
        let tasks = Api::<SyncTask>::all(self.api.clone().into_client());
        let ours = watcher::Config::default().fields(&format!("spec.plugin={}", self.name));
        let mut nodes = BTreeSet::new();
        let note = watcher(tasks, ours).applied_objects().try_for_each(|task| {
            nodes.insert(task.spec.node_name.to_string());
            std::future::ready(Ok(()))
        });
        let result = tokio::select! {
            ending = note => bail!("the watch of tasks ended with {ending:?}"),
            result = work => result?,
        };
        Ok((result, nodes.into_iter().collect()))
    }

    /// Deletes the release, and waits until it is gone.
    pub async fn delete(&self) -> Result<()> {
        self.api.delete(&self.name, &DeleteParams::default()).await?;
        eventually(self.cluster, "the release is gone", self.patience, async || {
            ensure!(self.api.get_opt(&self.name).await?.is_none(), "it still exists");
            Ok(())
        })
        .await
    }

    /// The status, provided that it describes the current spec.
    pub async fn status(&self) -> Result<PluginReleaseStatus> {
        let release = self.api.get(&self.name).await?;
        current_status(&release).cloned().context("the operator has not seen this spec")
    }

    /// Waits for a status of the current spec that satisfies `condition`.
    pub async fn shows(
        &self,
        what: &str,
        condition: impl Fn(&PluginReleaseStatus) -> bool,
    ) -> Result<PluginReleaseStatus> {
        eventually(self.cluster, what, self.patience, async || {
            let status = self.status().await?;
            ensure!(condition(&status), "it is {:?}, with {:?}", status.phase, status.nodes);
            Ok(status)
        })
        .await
    }

    pub async fn reaches(&self, phase: Phase) -> Result<PluginReleaseStatus> {
        self.shows(&format!("the release is {phase}"), |status| status.phase == Some(phase)).await
    }

    pub async fn holds_for(&self, reason: HoldReason) -> Result<PluginReleaseStatus> {
        let what = format!("the rollout is held for {reason}");
        self.shows(&what, |status| is_held(status, reason)).await
    }
}

/// A release's status, unless it describes an earlier spec.
pub fn current_status(release: &PluginRelease) -> Option<&PluginReleaseStatus> {
    let generation = release.metadata.generation;
    release.status.as_ref().filter(|status| Some(status.observed_generation) == generation)
}

pub fn is_held(status: &PluginReleaseStatus, reason: HoldReason) -> bool {
    status.hold.as_ref().is_some_and(|hold| hold.reason == reason)
}
