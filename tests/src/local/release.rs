//! A fleet's release: specs for tests, and what a user does with one and waits for.

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use refit_api::{HoldReason, Phase, PluginRelease, PluginReleaseStatus, Reason, TaskPhase};
use serde_json::{Value, json};

use super::{FLEET_LABEL, Fleet, PATIENCE};
use crate::release::Release;

/// The file in which a [`Spec`] puts its version.
pub const VERSION_FILE: &str = "/etc/plugin/version";
/// The file that a [`Spec::gated`] version needs in order to be healthy.
pub const GATE: &str = "/gate";

/// A release's spec, as a user would write it.
#[derive(Clone, Debug)]
pub struct Spec(Value);

impl Spec {
    /// Writes its version to [`VERSION_FILE`]: on one canary, with no bake, then node by node.
    pub fn version(version: &str) -> Self {
        Self(json!({
            "version": version,
            "files": [{"path": VERSION_FILE, "content": version}],
            "rollout": {"maxUnavailable": 1, "steps": [{"nodes": 1, "bake": "0s"}]},
        }))
    }

    /// Changes fields, as a JSON merge patch does.
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }

    /// Changes fields of `rollout`.
    pub fn rollout(self, patch: Value) -> Self {
        self.with(json!({"rollout": patch}))
    }

    /// Bakes the canary for this long.
    pub fn bake(self, bake: &str) -> Self {
        self.rollout(json!({"steps": [{"nodes": 1, "bake": bake}]}))
    }

    /// Goes to every node at once.
    pub fn all_at_once(self) -> Self {
        self.rollout(json!({"maxUnavailable": "100%", "steps": []}))
    }

    /// Runs a service.
    pub fn service(self, command: &[&str]) -> Self {
        self.with(json!({"services": [{"name": "plugin", "command": command}]}))
    }

    /// Never becomes healthy, so that each node undoes it.
    pub fn broken(self) -> Self {
        self.check(&["false"], "1s")
    }

    /// Is healthy only on hosts that have [`GATE`], so that a test decides when each task ends,
    /// and can make a node unhealthy afterwards.
    pub fn gated(self) -> Self {
        self.gated_by(GATE)
    }

    /// The same with another file, so that two versions can be gated separately.
    pub fn gated_by(self, file: &str) -> Self {
        self.check(&["test", "-e", &format!("$(ROOT){file}")], "10m")
    }

    /// Fails on hosts that lack [`GATE`]. The timeout also bounds a check that would pass, and a
    /// busy machine is slow to start one.
    pub fn needs_gate(self) -> Self {
        self.gated().with(json!({"health": {"timeout": "5s"}}))
    }

    fn check(self, command: &[&str], timeout: &str) -> Self {
        self.with(json!({"health": {
            "checks": [{"exec": {"command": command}}],
            "timeout": timeout,
            "stableFor": "0s",
            "interval": "500ms",
        }}))
    }
}

impl From<Spec> for Value {
    fn from(spec: Spec) -> Self {
        spec.0
    }
}

impl Fleet {
    /// The fleet's release with this spec, which selects the fleet's nodes unless it has a selector.
    pub fn manifest(&self, spec: &Spec) -> Value {
        self.release().manifest(self.for_own_nodes(spec))
    }

    /// Creates or changes the release.
    pub async fn apply(&self, spec: &Spec) -> Result<()> {
        self.release().apply(self.for_own_nodes(spec)).await
    }

    /// Applies a spec, and waits until the release is Healthy.
    pub async fn roll_out(&self, spec: &Spec) -> Result<PluginReleaseStatus> {
        self.release().roll_out(self.for_own_nodes(spec)).await
    }

    /// Sets one of the control annotations.
    pub async fn control(&self, annotation: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
        self.api::<PluginRelease>().patch(&self.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Deletes the release, and waits until it is gone.
    pub async fn delete_release(&self) -> Result<()> {
        self.release().delete().await
    }

    /// The release's status, provided that it describes the current spec.
    pub async fn status(&self) -> Result<PluginReleaseStatus> {
        self.release().status().await
    }

    /// The revision that the current spec asks for.
    pub async fn revision(&self) -> Result<String> {
        let named = async || self.status().await?.revision.context("it has none");
        Ok(self.until("the status names a revision", named).await?.to_string())
    }

    /// Waits for a status of the current spec that satisfies `condition`.
    pub async fn status_shows(
        &self,
        what: &str,
        condition: impl Fn(&PluginReleaseStatus) -> bool,
    ) -> Result<PluginReleaseStatus> {
        self.release().shows(what, condition).await
    }

    pub async fn reaches(&self, phase: Phase) -> Result<PluginReleaseStatus> {
        self.release().reaches(phase).await
    }

    pub async fn holds_for(&self, reason: HoldReason) -> Result<PluginReleaseStatus> {
        self.release().holds_for(reason).await
    }

    /// Waits for a hold with these words in its message.
    pub async fn holds_saying(&self, reason: HoldReason, words: &str) -> Result<()> {
        let says = |status: &PluginReleaseStatus| {
            status.hold.iter().any(|hold| hold.reason == reason && hold.message.contains(words))
        };
        self.status_shows(&format!("the hold is {reason}, with {words:?}"), says).await.map(drop)
    }

    /// Waits until a node has failed for this reason, with these words in its message.
    pub async fn fails_with(&self, reason: Reason, words: &str) -> Result<PluginReleaseStatus> {
        self.status_shows(&format!("a node fails with {reason} and {words:?}"), |status| {
            status.failures.iter().any(|it| it.reason == reason && it.message.contains(words))
        })
        .await
    }

    /// Waits until a node has claimed a task for this version and not finished it, and names it.
    pub async fn node_installing(&self, version: &str) -> Result<String> {
        self.until(&format!("a node is installing {version}"), async || {
            let history = self.history().await?;
            let mut installs = history.installs(version).into_iter();
            let running = installs.find(|task| task.phase() == TaskPhase::Running);
            Ok(running.context("no task is Running")?.spec.node_name.to_string())
        })
        .await
    }

    /// The nodes whose hosts really have this version of a [`Spec`].
    pub fn hosts_with(&self, version: &str) -> Vec<&str> {
        let has = |node: &&super::Node| node.read(VERSION_FILE).is_some_and(|text| text == version);
        self.nodes.iter().filter(has).map(|node| node.name.as_str()).collect()
    }

    /// Waits until these nodes' hosts have a version, and no others.
    pub async fn hosts_become(&self, version: &str, wanted: &[&str]) -> Result<()> {
        self.until(&format!("only {wanted:?} have {version}"), async || {
            let hosts = self.hosts_with(version);
            ensure!(hosts == wanted, "{hosts:?} have it");
            Ok(())
        })
        .await
    }

    /// Lets a [`Spec::gated`] version become healthy on every node.
    pub fn open_gates(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| node.write(GATE, ""))
    }

    /// What `kubectl describe` prints for the release, with each run of white space as one space.
    pub fn describe(&self) -> Result<String> {
        let output = self.kubectl().run(["describe", "pluginrelease", &self.name])?;
        Ok(output.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// A further release, `<fleet>-<suffix>`. Its specs go through [`Self::for_own_nodes`].
    pub fn other_release(&self, suffix: &str) -> Release<'_, Self> {
        Release::new(&format!("{}-{suffix}", self.name), self.client.clone(), self, PATIENCE)
    }

    fn release(&self) -> Release<'_, Self> {
        Release::new(&self.name, self.client.clone(), self, PATIENCE)
    }

    /// The spec with a selector for the fleet's nodes, unless it has one.
    pub fn for_own_nodes(&self, spec: &Spec) -> Value {
        let mut spec = spec.0.clone();
        if spec.get("nodeSelector").is_none() {
            spec["nodeSelector"] = json!({"matchLabels": {FLEET_LABEL: self.name}});
        }
        spec
    }
}
