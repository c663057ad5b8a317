//! `audit`: the finished tasks that are still stored, each checked against its node's key.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::{ResourceExt, api::ListParams};
use refit_api::{
    Message, NodeCapability, NodeName, Operation, PluginName, Reason, RevisionName, SyncTask,
    TaskName, TaskPhase,
};
use refit_protocol::Authenticity;
use serde::Serialize;

use crate::{
    cluster::Cluster,
    output::Report,
    text::{Line, Page, Tone, or_dash, some_of, time},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Show only the tasks of this release
    name: Option<String>,
    /// Show only the tasks of this node
    #[arg(long)]
    node: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Audit {
    /// Oldest first.
    items: Vec<Record>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    task: TaskName,
    finished_at: Option<Timestamp>,
    node: NodeName,
    operation: Operation,
    plugin: Option<PluginName>,
    version: Option<String>,
    result: TaskPhase,
    reason: Option<Reason>,
    message: Option<Message>,
    before: Option<RevisionName>,
    after: Option<RevisionName>,
    diff: Vec<String>,
    /// The node had run the task before, and only repeated its first answer.
    duplicate: bool,
    receipt: Authenticity,
    /// Why the receipt is Invalid.
    flaw: Option<String>,
}

pub(crate) async fn run(cluster: &Cluster, options: &Options) -> Result<Audit> {
    let only = |fields: &[(&str, &Option<String>)]| {
        let given =
            fields.iter().filter_map(|(field, it)| Some(format!("{field}={}", it.as_ref()?)));
        ListParams::default().fields(&given.collect::<Vec<_>>().join(","))
    };
    let of_tasks = only(&[("spec.plugin", &options.name), ("spec.nodeName", &options.node)]);
    let of_nodes = only(&[("metadata.name", &options.node)]);
    let (tasks, nodes) = (cluster.all::<SyncTask>(), cluster.all::<NodeCapability>());
    let (tasks, nodes) =
        tokio::try_join!(cluster.list(&tasks, &of_tasks), cluster.list(&nodes, &of_nodes))?;
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.name_any(), node)).collect();
    let finished = tasks.into_iter().filter(|task| task.phase().is_final());
    let check = |task: SyncTask| Record::new(nodes.get(&*task.spec.node_name).copied(), task);
    let mut items: Vec<_> = finished.map(check).collect();
    items.sort_by_key(|record| record.finished_at);
    Ok(Audit { items })
}

impl Record {
    fn new(node: Option<&NodeCapability>, task: SyncTask) -> Self {
        let (proof, flaw) = Authenticity::of(&task, node);
        let (name, spec, status) = (task.id(), task.spec, task.status.unwrap_or_default());
        let receipt = status.receipt.unwrap_or_default();
        Self {
            task: name,
            finished_at: status.finished_at,
            node: spec.node_name,
            operation: spec.operation,
            plugin: spec.plugin,
            version: spec.revision.map(|revision| revision.version),
            result: status.phase,
            reason: status.reason,
            message: status.message,
            before: receipt.before,
            after: receipt.after,
            diff: receipt.changes,
            duplicate: receipt.duplicate,
            receipt: proof,
            flaw: flaw.map(|it| it.to_string()),
        }
    }
}

impl Report for Audit {
    fn render(&self, page: &mut Page) {
        let rows = self.items.iter().map(|it| {
            let reason = it.reason.map(|reason| format!(":{reason}")).unwrap_or_default();
            let repeat = if it.duplicate { "(duplicate)" } else { "" };
            let result = if it.result == TaskPhase::Failed { Tone::Bad } else { Tone::Plain };
            let proof = match it.receipt {
                Authenticity::Verified => Tone::Good,
                Authenticity::Invalid => Tone::Bad,
                Authenticity::Absent | Authenticity::Unknown => Tone::Faint,
            };
            [
                Line::from(time(it.finished_at)),
                Tone::Plain.on(&it.node),
                Tone::Plain.on(it.operation),
                or_dash(it.plugin.as_ref()).into(),
                or_dash(it.version.as_ref()).into(),
                result.on(format!("{}{reason}{repeat}", it.result)),
                proof.on(format!("{:?}", it.receipt)),
            ]
        });
        page.table(
            ["FINISHED", "NODE", "OPERATION", "PLUGIN", "VERSION", "RESULT", "RECEIPT"],
            rows,
        );
    }

    fn exit_status(&self) -> Result<()> {
        let flawed =
            self.items.iter().filter_map(|it| Some(format!("{} ({})", it.task, it.flaw.as_ref()?)));
        let flawed: Vec<_> = flawed.collect();
        ensure!(flawed.is_empty(), "not what its node signed: {}", some_of(&flawed, 5));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use refit_api::{NodeCapabilitySpec, NodeCapabilityStatus, SyncTaskSpec};
    use refit_protocol::NodeKey;

    use super::*;

    #[test]
    fn only_what_the_node_signed_is_verified() {
        let key = NodeKey::generate();
        let mut node = NodeCapability::new("n", NodeCapabilitySpec::default());
        let public_key = Some(key.public().to_string());
        node.status = Some(NodeCapabilityStatus { public_key, ..Default::default() });
        let ended = |task: &SyncTask, phase| {
            let mut task = task.clone();
            task.status.get_or_insert_default().phase = phase;
            task
        };
        let task = SyncTask::new("t", SyncTaskSpec::new("n".into(), Operation::Verify, None));
        let mut signed = ended(&task, TaskPhase::Failed);
        key.sign_receipt("", &mut signed);
        for (node, task, proof) in [
            (Some(&node), ended(&signed, TaskPhase::Succeeded), Authenticity::Invalid),
            (Some(&node), ended(&task, TaskPhase::Succeeded), Authenticity::Invalid),
            (Some(&node), ended(&task, TaskPhase::Cancelled), Authenticity::Absent),
            (None, signed.clone(), Authenticity::Unknown),
            (Some(&node), signed, Authenticity::Verified),
        ] {
            let audit = Audit { items: vec![Record::new(node, task)] };
            assert_eq!(audit.items[0].receipt, proof);
            assert_eq!(audit.exit_status().is_err(), proof == Authenticity::Invalid);
        }
    }
}
