//! `status`: once, or again at every change.

mod grid;
mod overview;
mod render;
mod summary;

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use refit_api::Span;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::summary::Summary;
use crate::{
    cluster::{Cluster, View},
    output::{self, Format, Screen},
    text::Page,
};

/// Changes are gathered for this long, so that a busy fleet is not explained once for each.
const FRAME: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "follow", multiple = true, args = ["watch", "wait"], requires = "name")]
pub(crate) struct Options {
    /// The release. With none, a line for each
    name: Option<String>,
    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,
    /// End once it is Ready, or with an error once it is Stalled
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, such as 10m
    #[arg(long, requires = "wait", value_name = "DURATION")]
    timeout: Option<Span>,
    /// Read every node, also of a release that has over 500 and no failure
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
    let screen = Screen::open().filter(|_| options.watch && format == Format::Text);
    let mut follower = Follower { name, options, format, screen, last: None };
    let Some(patience) = options.timeout else { return follower.follow(cluster).await };
    timeout(patience.duration(), follower.follow(cluster)).await.unwrap_or_else(|_| {
        let state = follower.last.map_or("it was never read".into(), |it| it.headline());
        Err(anyhow!("{name} is not Ready after {patience}: {state}"))
    })
}

struct Follower<'a> {
    name: &'a str,
    options: &'a Options,
    format: Format,
    screen: Option<Screen>,
    last: Option<Summary>,
}

/// Why one stretch of watching is over.
enum End {
    Verdict(Result<()>),
    /// The API server has ended a watch, as it does after some minutes, or the nodes are needed now.
    Expired,
    /// Each watch has its own pace, so the nodes may be behind the verdict until they are read again.
    Decided,
}

impl Follower<'_> {
    /// A rollout outlasts an outage of the API server, and so does whoever follows it.
    async fn follow(&mut self, cluster: &Cluster) -> Result<()> {
        loop {
            match self.stretch(cluster).await {
                Ok(End::Verdict(verdict)) => return verdict,
                Ok(End::Expired | End::Decided) => {}
                Err(error) if self.last.is_none() => return Err(error),
                Err(error) => {
                    output::note(&format!("{}; trying again", output::causes(&error)));
                    self.screen = self.screen.take().and_then(|_| Screen::open());
                    sleep(RECONNECT_AFTER).await;
                }
            }
        }
    }

    /// An error is the connection's.
    async fn stretch(&mut self, cluster: &Cluster) -> Result<End> {
        let mut view = self.options.view(cluster, self.name, self.format).await?;
        if let Some(verdict) = self.show(Summary::new(&view, self.name)) {
            return Ok(End::Verdict(verdict));
        }
        let mut changes = cluster.changes(&view).await?;
        loop {
            // With no change, a frame each second moves the countdown.
            let mut next_frame = Instant::now() + Duration::from_secs(1);
            while let Ok(change) = timeout_at(next_frame, changes.next()).await {
                let Some(change) = change.flatten() else { return Ok(End::Expired) };
                view.apply(change?)?;
                next_frame = next_frame.min(Instant::now() + FRAME);
                if next_frame <= Instant::now() {
                    break;
                }
            }
            if !view.has_nodes() && self.options.needs_nodes(&view, self.name, self.format) {
                return Ok(End::Expired);
            }
            let summary = Summary::new(&view, self.name);
            if self.options.wait && summary.as_ref().is_ok_and(|it| it.outcome().is_some()) {
                return Ok(End::Decided);
            }
            if let Some(verdict) = self.show(summary) {
                return Ok(End::Verdict(verdict));
            }
        }
    }

    /// `None` while there is more to follow.
    fn show(&mut self, summary: Result<Summary>) -> Option<Result<()>> {
        let shown = summary.and_then(|summary| {
            let outcome = summary.outcome().filter(|_| self.options.wait);
            self.print(&summary, outcome.is_some())?;
            self.last = Some(summary);
            outcome.transpose()
        });
        shown.transpose()
    }

    fn print(&mut self, summary: &Summary, is_last: bool) -> Result<()> {
        let is_new = self.last.as_ref().is_none_or(|last| !last.tells_the_same(summary));
        let has_news = self.last.as_ref().is_none_or(|last| last.headline() != summary.headline());
        if let Some(screen) = &mut self.screen {
            screen.draw(summary)?;
        } else if is_last || self.options.watch && is_new {
            let has_printed = self.last.is_some();
            output::write(match self.format {
                Format::Text if has_printed => "\n",
                Format::Yaml if has_printed && self.options.watch => "---\n",
                _ => "",
            })?;
            self.format.show(summary)?;
        } else if has_news && self.format == Format::Text {
            let mut page = Page::new(None);
            page.line(summary.headline().lines().next().unwrap_or_default());
            output::write(&page.finish(false))?;
        }
        Ok(())
    }
}
