//! `promote`, `abort`, `rollback`, `retry`, `pause` and `resume`. Each sets one annotation and
//! reports what the operator did. Manifests do not have these annotations, so no GitOps tool
//! reverts them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta, Patch},
};
use refit_api::{Control, Controls, PAUSED_ANNOTATION, PluginReleaseStatus, RevisionName, Verdict};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, refusal, write_params},
    output::Report,
    text::Page,
};

/// How long to wait for the operator. It can put off reading a new spec for ten seconds.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The release
    name: String,
    /// Refuse unless this is still its revision
    #[arg(long)]
    revision: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Rollback {
    #[command(flatten)]
    pub(crate) target: Target,
    /// The version or revision to return to, in place of the last good one
    #[arg(long, value_name = "VERSION")]
    pub(crate) to: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Done {
    pub(crate) message: String,
}

impl Report for Done {
    fn render(&self, page: &mut Page) {
        page.paragraph("", &self.message);
    }
}

/// Sets the control's annotation, and waits for the result. It fails if the revision changes
/// meanwhile, or for `promote` the step, so that it never acts on a later one.
pub(crate) async fn send(
    cluster: &Cluster,
    control: Control,
    target: &Target,
    to: Option<&str>,
) -> Result<Done> {
    let (name, deadline) = (&target.name, Instant::now() + OPERATOR_TIMEOUT);
    let (mut meant_revision, mut meant_step) = (target.revision.clone(), None);
    let value = loop {
        let (release, status) =
            poll_until(cluster, name, deadline, has_seen_spec).await.context("nothing was done")?;
        let revision =
            status.revision.as_ref().with_context(|| format!("{name} has no revision yet"))?;
        let meant = meant_revision.get_or_insert_with(|| revision.to_string());
        ensure!(**revision == **meant, "{name} is on {revision}, not {meant}; nothing was done");
        let is_same_step = *meant_step.get_or_insert(status.step) == status.step;
        ensure!(is_same_step || control != Control::Promote, "{name} has gone on to another step");

        let subject = match to {
            Some(to) => format!("{revision}:{}", good_revision(name, &status, to)?),
            None => revision.to_string(),
        };
        let used = release.annotations().get(control.annotation());
        let value = Controls::next_value(used.map(String::as_str), &subject);
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": release.resource_version(),
            "annotations": {control.annotation(): value},
        }}));
        match cluster.releases().patch(name, &write_params(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && Instant::now() < deadline => {}
            answer => break answer.map(|_| value).map_err(refusal)?,
        }
    };
    let (_, status) = wait_until_seen(cluster, name, control.annotation()).await?;
    match status.controls.into_iter().find(|it| it.control == control && it.value == value) {
        Some(result) if result.accepted => Ok(Done { message: result.message.to_string() }),
        Some(result) => bail!("{}", result.message),
        None => bail!("the operator gave no answer; see: kubectl refit status {name}"),
    }
}

/// The latest Stable revision that has `wanted` as its version or its name.
fn good_revision<'a>(
    name: &str,
    status: &'a PluginReleaseStatus,
    wanted: &str,
) -> Result<&'a RevisionName> {
    let named = status.history.iter().filter(|it| it.version == wanted || *it.revision == *wanted);
    let is_current = |revision| status.revision.as_ref() == Some(revision);
    let best = named.max_by_key(|it| (!is_current(&it.revision), it.verdict == Verdict::Stable));
    let see = format!("see: kubectl refit history {name}");
    match best {
        None => bail!("{name} has no version {wanted} in its history; {see}"),
        Some(it) if is_current(&it.revision) && status.breaker.is_open() => {
            bail!(
                "{wanted} is what the spec asks for; to go on with it, run: kubectl refit retry {name}"
            )
        }
        Some(it) if is_current(&it.revision) => bail!("{wanted} is the current version; {see}"),
        Some(it) if it.verdict == Verdict::Stable => Ok(&it.revision),
        Some(it) => {
            bail!("{wanted} is {}, and only a Stable revision is gone back to; {see}", it.verdict)
        }
    }
}

/// Whether the operator has seen both the current spec and the current control annotations.
pub(crate) fn is_up_to_date(metadata: &ObjectMeta, status: &PluginReleaseStatus) -> bool {
    let given = metadata.annotations.as_ref().map(Controls::from_annotations).unwrap_or_default();
    has_seen_spec(metadata, status)
        && status.ledger.as_ref().is_none_or(|ledger| ledger.controls == given)
}

fn has_seen_spec(metadata: &ObjectMeta, status: &PluginReleaseStatus) -> bool {
    metadata.generation == Some(status.observed_generation)
}

async fn poll_until(
    cluster: &Cluster,
    name: &str,
    deadline: Instant,
    is_enough: fn(&ObjectMeta, &PluginReleaseStatus) -> bool,
) -> Result<(DynamicObject, PluginReleaseStatus)> {
    loop {
        let (release, status) = cluster.release(name).await?;
        if is_enough(&release.metadata, &status) {
            return Ok((release, status));
        }
        ensure!(
            Instant::now() < deadline,
            "the operator has yet to report on the latest change to {name}; check that it runs"
        );
        sleep(POLL_INTERVAL).await;
    }
}

/// Waits until the operator has seen the annotation that was just changed, and returns the release.
async fn wait_until_seen(
    cluster: &Cluster,
    name: &str,
    annotation: &str,
) -> Result<(DynamicObject, PluginReleaseStatus)> {
    let so_far = || format!("the change to {annotation} is stored, and has had no effect so far");
    poll_until(cluster, name, Instant::now() + OPERATOR_TIMEOUT, is_up_to_date)
        .await
        .with_context(so_far)
}

pub(crate) async fn pause(cluster: &Cluster, name: &str) -> Result<Done> {
    set_paused(cluster, name, Some("true")).await?;
    let message = format!("paused {name}; tasks that are running, and rollbacks, still finish");
    Ok(Done { message })
}

pub(crate) async fn resume(cluster: &Cluster, name: &str) -> Result<Done> {
    let release = set_paused(cluster, name, None).await?;
    ensure!(
        release.data["spec"]["suspend"] != true,
        "{name} stays paused, because spec.suspend is set; change that in its manifest"
    );
    Ok(Done { message: format!("resumed {name}") })
}

/// A pause is for the release, whatever its revision, so it needs no precondition.
async fn set_paused(cluster: &Cluster, name: &str, value: Option<&str>) -> Result<DynamicObject> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PAUSED_ANNOTATION: value}}}));
    cluster.releases().patch(name, &write_params(), &patch).await.map_err(refusal)?;
    Ok(wait_until_seen(cluster, name, PAUSED_ANNOTATION).await?.0)
}
