//! `status`: shows a release once or at every change, or lists them all.

mod follow;
mod grid;
mod overview;
mod render;
mod summary;

use anyhow::Result;
use refit_api::Span;

use self::summary::Summary;
use crate::{
    cluster::{Cluster, View},
    output::Format,
};

#[derive(clap::Args)]
#[group(id = "follow", multiple = true, args = ["watch", "wait"], requires = "name")]
pub(crate) struct Options {
    /// The release. Leave it out to list every release
    name: Option<String>,
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
    /// End once it is Ready and an operator leads, or with an error once it is Stalled
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, such as 10m
    #[arg(long, requires = "wait", value_name = "DURATION")]
    timeout: Option<Span>,
    /// Read every node, even if the release has over 500 nodes and no failure
    #[arg(long, requires = "name")]
    all_nodes: bool,
}

impl Options {
    fn needs_nodes(&self, view: &View, name: &str, format: Format) -> bool {
        self.all_nodes || format != Format::Text || !view.is_large_and_uneventful(name)
    }

    async fn view(&self, cluster: &Cluster, name: &str, format: Format) -> Result<View> {
        let view = cluster.view_of_releases().await?;
        match self.needs_nodes(&view, name, format) {
            true => cluster.with_nodes(view, None).await,
            false => Ok(view),
        }
    }
}

pub(crate) async fn run(cluster: &Cluster, options: &Options, format: Format) -> Result<()> {
    let Some(name) = &options.name else { return format.show(&overview::run(cluster).await?) };
    if !options.watch && !options.wait {
        return format.show(&Summary::new(&options.view(cluster, name, format).await?, name)?);
    }
    follow::run(cluster, name, options, format).await
}
