//! `why`: the planner's one reason for where a node stands.

use anyhow::{Result, ensure};
use refit_api::RevisionName;
use refit_planner::Standing;
use serde::Serialize;

use crate::{
    cluster::Cluster,
    output::Report,
    text::{Line, Page, Tone},
};

pub(crate) const NOT_SELECTED: &str = "the release's nodeSelector does not match it";

#[derive(Serialize)]
pub(crate) struct Why {
    release: String,
    node: String,
    /// The one that the spec asks for.
    revision: Option<RevisionName>,
    /// The one that the node has.
    version: Option<String>,
    /// `None` if the release has no dealings with the node.
    standing: Option<Standing>,
    reason: String,
    remedy: Option<String>,
}

pub(crate) async fn run(cluster: &Cluster, name: &str, node: &str) -> Result<Why> {
    let view = cluster.view().await?;
    let (_, explanation) = view.explain_in_full(name)?;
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
