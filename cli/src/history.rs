//! `history`: the last ten revisions with their verdicts, and the latest decisions.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::ListParams;
use refit_api::{
    BreakerReason, Decision, Message, NodeCapability, RELEASE_LABEL, RevisionName, StoredRevision,
    Verdict,
};
use serde::Serialize;

use crate::{
    cluster::Cluster,
    output::Report,
    text::{Line, Page, Tone, or_dash, time},
};

#[derive(Serialize)]
pub(crate) struct History {
    /// Oldest first.
    revisions: Vec<Revision>,
    decisions: Vec<Decision>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Revision {
    name: RevisionName,
    version: String,
    verdict: Verdict,
    /// What rejected it.
    reason: Option<BreakerReason>,
    message: Option<Message>,
    applied_at: Option<Timestamp>,
    applied_by: Option<String>,
    /// When its ControllerRevision was created, if that still exists.
    created_at: Option<Timestamp>,
    /// How many nodes have it now.
    nodes: usize,
    desired: bool,
    stable: bool,
}

pub(crate) async fn run(cluster: &Cluster, name: &str) -> Result<History> {
    let stored = async {
        let own = ListParams::default().labels(&format!("{RELEASE_LABEL}={name}"));
        cluster.list(&cluster.namespaced::<ControllerRevision>().await?, &own).await
    };
    let (capabilities, all) = (cluster.all::<NodeCapability>(), ListParams::default());
    let ((_, mut status), stored, capabilities) =
        tokio::try_join!(cluster.release(name), stored, cluster.list(&capabilities, &all))?;
    let decode = |object: ControllerRevision| {
        let created_at = object.metadata.creation_timestamp.as_ref().map(|at| at.0);
        Some((StoredRevision::decode(object)?.reference, created_at))
    };
    let stored: Vec<_> = stored.into_iter().filter_map(decode).collect();
    status.migrate(stored.iter().map(|(reference, _)| reference));
    status.history.sort_by_key(|entry| entry.applied_at);
    let installed = || capabilities.iter().filter_map(|node| node.status.as_ref()?.plugin(name));
    let revisions = status.history.into_iter().map(|entry| Revision {
        created_at: stored.iter().find(|(it, _)| it.name == entry.revision).and_then(|it| it.1),
        nodes: installed().filter(|plugin| plugin.revision == entry.revision).count(),
        desired: status.revision.as_ref() == Some(&entry.revision),
        stable: status.stable_revision.as_ref() == Some(&entry.revision),
        name: entry.revision,
        version: entry.version,
        verdict: entry.verdict,
        reason: entry.reason,
        message: entry.message,
        applied_at: entry.applied_at,
        applied_by: entry.applied_by,
    });
    Ok(History {
        revisions: revisions.collect(),
        decisions: status.ledger.unwrap_or_default().decisions,
    })
}

impl Report for History {
    fn render(&self, page: &mut Page) {
        let revisions = self.revisions.iter().map(|it| {
            let role = match (it.desired, it.stable) {
                (true, true) => "desired,stable",
                (true, false) => "desired",
                (false, true) => "stable",
                (false, false) => "-",
            };
            let nodes = it.nodes.to_string();
            let verdict =
                it.reason.map_or(it.verdict.to_string(), |why| format!("{}:{why}", it.verdict));
            let (at, by) = (time(it.applied_at.or(it.created_at)), or_dash(it.applied_by.as_ref()));
            [&it.name, &*it.version, &nodes, role, &verdict, &at, &by].map(Line::from)
        });
        page.table(["REVISION", "VERSION", "NODES", "ROLE", "VERDICT", "APPLIED", "BY"], revisions);
        if self.decisions.is_empty() {
            return;
        }
        let decisions = self.decisions.iter().map(|it| {
            let why = it.message.headline();
            [
                time(Some(it.at)).into(),
                Tone::Plain.on(it.kind),
                Tone::Plain.on(&it.revision),
                why.into(),
            ]
        });
        page.line("");
        page.table(["TIME", "DECISION", "REVISION", "WHY"], decisions);
    }
}
