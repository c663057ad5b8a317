//! `status` with no name: a line for each release, from the operator's reports alone.

use anyhow::Result;
use kube::{ResourceExt, api::ListParams};
use refit_api::{ConditionKind, NodeCounts, Phase};
use serde::Serialize;

use super::{render::tone, summary::UNREPORTED};
use crate::{
    cluster::{Cluster, status_of},
    control::is_up_to_date,
    output::Report,
    text::{Line, Page, or_dash},
};

#[derive(Serialize)]
pub(super) struct Overview {
    items: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    version: Option<String>,
    phase: Option<Phase>,
    counts: NodeCounts,
    message: String,
}

pub(super) async fn run(cluster: &Cluster) -> Result<Overview> {
    let releases = cluster.list(&cluster.releases(), &ListParams::default()).await?;
    let rows = releases.iter().map(|release| {
        let status = status_of(release);
        let is_observed = is_up_to_date(&release.metadata, &status);
        let ready = status.condition(ConditionKind::Ready).filter(|_| is_observed);
        Row {
            name: release.name_any(),
            version: release.data["spec"]["version"].as_str().map(String::from),
            phase: status.phase.filter(|_| is_observed),
            counts: status.nodes,
            message: ready.map_or(UNREPORTED, |it| it.message.headline()).into(),
        }
    });
    Ok(Overview { items: rows.collect() })
}

impl Report for Overview {
    fn render(&self, page: &mut Page) {
        if self.items.is_empty() {
            return page.line("There are no releases.");
        }
        let rows = self.items.iter().map(|row| {
            let phase = row.phase.map_or("-".into(), |phase| tone(phase).on(phase));
            [
                Line::from(&row.name),
                or_dash(row.version.as_ref()).into(),
                phase,
                Line::from(&row.message),
            ]
        });
        page.table(["NAME", "VERSION", "PHASE", "STATUS"], rows);
    }
}
