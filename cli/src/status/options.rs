//! The options of `status`, and how much of the cluster they need read.

use anyhow::Result;
use refit_api::Span;

use crate::{
    cluster::{Cluster, View},
    output::Format,
};

#[derive(clap::Args)]
#[group(id = "follow", multiple = true, args = ["watch", "wait"], requires = "name")]
pub(crate) struct Options {
    /// The release. Leave it out to list every release
    pub(super) name: Option<String>,
    /// Keep showing it as it changes
    #[arg(short, long)]
    pub(super) watch: bool,
    /// End once it is Ready and an operator leads, or with an error once it is Stalled
    #[arg(long)]
    pub(super) wait: bool,
    /// Give up waiting after this long, such as 10m
    #[arg(long, requires = "wait", value_name = "DURATION")]
    pub(super) timeout: Option<Span>,
    /// Read every node, even if the release has over 500 nodes and no failure
    #[arg(long, requires = "name")]
    all_nodes: bool,
}

impl Options {
    pub(super) fn needs_nodes(&self, view: &View, name: &str, format: Format) -> bool {
        self.all_nodes || format != Format::Text || !view.is_large_and_uneventful(name)
    }

    pub(super) async fn view(&self, cluster: &Cluster, name: &str, format: Format) -> Result<View> {
        let view = cluster.view_of_releases().await?;
        match self.needs_nodes(&view, name, format) {
            true => cluster.with_nodes(view, None).await,
            false => Ok(view),
        }
    }
}
