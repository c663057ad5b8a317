//! `why`: the reason why a node has or lacks a revision, and what would change that.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use refit_api::RevisionName;
use refit_planner::{Explanation, Standing, explain_apart};
use serde::Serialize;

use crate::{
    cluster::{Cluster, View, refuse_invalid},
    output::Report,
    text::{Line, Page, Tone},
};

pub(crate) const NOT_SELECTED: &str = "the release's nodeSelector does not match it";

#[derive(Serialize)]
pub(crate) struct Why {
    release: String,
    node: String,
    /// The revision that the spec asks for.
    revision: Option<RevisionName>,
    /// The version that the node has.
    version: Option<String>,
    /// `None` if the release does not select the node, and has nothing on it.
    standing: Option<Standing>,
    reason: String,
    remedy: Option<String>,
}

pub(crate) async fn run(cluster: &Cluster, name: &str, node: &str) -> Result<Why> {
    let releases = cluster.view_of_releases().await?;
    if releases.is_large_and_uneventful(name) {
        let view = cluster.with_nodes(releases.clone(), Some(node)).await?;
        if let Some(explanation) = explain_apart(&view.fleet, name, Timestamp::now()) {
            return answer(&view, explanation, name, node);
        }
    }
    let view = cluster.with_nodes(releases, None).await?;
    answer(&view, view.explain_stored(name)?.1, name, node)
}

fn answer(view: &View, explanation: Explanation, name: &str, node: &str) -> Result<Why> {
    refuse_invalid(name, &explanation)?;
    let mut why = Why {
        release: name.into(),
        node: node.into(),
        revision: explanation.revision,
        version: None,
        standing: None,
        reason: NOT_SELECTED.into(),
        remedy: Some("label the node, or widen spec.nodeSelector".into()),
    };
    match explanation.nodes.into_iter().find(|account| *account.node == *node) {
        Some(it) => {
            (why.standing, why.version) = (Some(it.standing), it.version);
            (why.reason, why.remedy) = (it.reason, it.remedy);
        }
        None => ensure!(
            view.fleet.nodes.contains_key(node),
            "there is no node {node}; list them with: kubectl refit nodes"
        ),
    }
    Ok(why)
}

impl Report for Why {
    fn render(&self, page: &mut Page) {
        let Self { release, node, .. } = self;
        let has = match &self.version {
            Some(version) => format!("{node} has {release} {version}"),
            None => format!("{node} does not have {release}"),
        };
        let standing = self.standing.map_or("NotSelected".into(), |it| format!("{it:?}"));
        page.flow(Line::default(), [has.into(), Tone::Strong.on(standing)], 2);
        page.paragraph("Why   ", &self.reason);
        if let Some(remedy) = &self.remedy {
            page.paragraph("Next  ", remedy);
        }
    }
}
