//! `status`: shows a release once or at every change, or lists them all.

mod follow;
mod grid;
mod options;
mod overview;
mod render;
mod summary;

use anyhow::Result;

pub(crate) use self::options::Options;
use self::summary::Summary;
use crate::{cluster::Cluster, output::Format};

pub(crate) async fn run(cluster: &Cluster, options: &Options, format: Format) -> Result<()> {
    let Some(name) = &options.name else { return format.show(&overview::run(cluster).await?) };
    if !options.watch && !options.wait {
        return format.show(&Summary::new(&options.view(cluster, name, format).await?, name)?);
    }
    follow::run(cluster, name, options, format).await
}
