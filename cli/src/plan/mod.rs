//! `plan`: puts the file's objects into the fleet, as the API server would store them, and asks
//! the planner.

mod drain;
mod dry_run;
mod preview;

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::preview::describe_step;
use self::preview::{Preview, StoredRelease};
use crate::{
    cluster::{Cluster, refuse_invalid},
    lint,
    manifest::Document,
    output::Report,
    text::Page,
};

#[derive(Serialize)]
pub(crate) struct Plan {
    items: Vec<Preview>,
}

pub(crate) async fn run(cluster: &Cluster, documents: &[Document]) -> Result<Plan> {
    let names: Vec<_> = lint::releases(documents)?.into_iter().map(Document::name).collect();
    let (mut view, objects) = tokio::try_join!(cluster.view(), dry_run::apply(cluster, documents))?;
    let before: Vec<_> = names.iter().map(|name| StoredRelease::of(&view.fleet, name)).collect();
    view.insert_unapplied(objects);
    let mut items = Vec::new();
    for (name, before) in names.into_iter().zip(before) {
        let (release, explanation) = view.explain(name)?;
        refuse_invalid(name, &explanation)?;
        let mut preview = Preview::new(&view.fleet, before, release, explanation)?;
        if view.with_hidden_secrets.contains(&release.name) {
            preview.warn("you may not read its Secrets, so each is taken to be unchanged");
        }
        preview.add_drains(cluster, release).await?;
        items.push(preview);
    }
    Ok(Plan { items })
}

impl Report for Plan {
    fn render(&self, page: &mut Page) {
        for (i, preview) in self.items.iter().enumerate() {
            if i > 0 {
                page.line("");
            }
            preview.render(page);
        }
    }
}
