//! What the drains of a rollout would evict, and what would block them.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use refit_api::{DrainRules, NodeName};
use refit_workloads::{Fate, fate, full_name};
use serde::Serialize;

use crate::{
    cluster::Cluster,
    text::{Page, Tone, count, some_of},
};

const SHOWN: usize = 20;

#[derive(Default, Serialize)]
pub(super) struct Drains {
    evicted: Vec<String>,
    /// One such pod blocks the drain of its whole node.
    blocked: Vec<Obstacle>,
}

#[derive(Serialize)]
struct Obstacle {
    node: NodeName,
    reason: String,
}

pub(super) async fn preview(
    cluster: &Cluster,
    nodes: &BTreeSet<&str>,
    rules: &DrainRules,
) -> Result<Drains> {
    let (pods, budgets) = (cluster.all::<Pod>(), cluster.all::<PodDisruptionBudget>());
    let running =
        ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed").match_any();
    let all = ListParams::default();
    let (pods, budgets) =
        tokio::try_join!(cluster.list(&pods, &running), cluster.list(&budgets, &all))?;
    let budgets: Vec<_> = (budgets.iter())
        .filter_map(|it| Some((it, Selector::try_from(it.spec.as_ref()?.selector.clone()?).ok()?)))
        .collect();
    let (mut evicted, mut blocked) = (Vec::new(), Vec::new());
    for pod in &pods {
        let node = pod.spec.as_ref().and_then(|it| it.node_name.as_deref());
        let Some(node) = node.filter(|it| nodes.contains(it)) else { continue };
        let reason = match fate(pod, rules) {
            Fate::Stays => continue,
            Fate::Goes => blocking_budget(pod, &budgets),
            Fate::Blocks(reason) => Some(reason),
        };
        match reason {
            Some(reason) => blocked.push(Obstacle { node: node.into(), reason }),
            None => evicted.push(full_name(pod)),
        }
    }
    Ok(Drains { evicted, blocked })
}

/// Why the Eviction API would refuse to evict the pod. It is worked out here, since even a dry run
/// needs the permission to evict.
fn blocking_budget(pod: &Pod, budgets: &[(&PodDisruptionBudget, Selector)]) -> Option<String> {
    let is_pending = pod.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Pending");
    let mut own = budgets.iter().filter(|(it, selector)| {
        !is_pending
            && it.metadata.namespace == pod.metadata.namespace
            && selector.matches(pod.labels())
    });
    let (pod, (budget, _)) = (full_name(pod), own.next()?);
    if own.next().is_some() {
        return Some(format!("{pod} has more than one disruption budget, so it cannot be evicted"));
    }
    let is_spent = budget.status.as_ref().is_some_and(|it| it.disruptions_allowed == 0);
    is_spent.then(|| {
        format!("{pod} has the disruption budget {}, which allows none now", budget.name_any())
    })
}

impl Drains {
    pub(super) fn render(&self, page: &mut Page) {
        page.heading("Drains");
        let when = if self.blocked.is_empty() { "" } else { ", once nothing blocks their nodes" };
        page.paragraph(
            Tone::Strong.on(count(self.evicted.len(), "pod")) + " ",
            &format!("would be evicted{when}"),
        );
        if !self.evicted.is_empty() {
            page.paragraph("  ", &some_of(&self.evicted, SHOWN));
        }
        if !self.blocked.is_empty() {
            page.paragraph(
                Tone::Warning.on(count(self.blocked.len(), "pod")) + " ",
                "would block them",
            );
        }
        for Obstacle { node, reason } in self.blocked.iter().take(SHOWN) {
            page.paragraph(format!("  {node}: "), reason);
        }
    }
}
