//! `status --watch` and `status --wait`: follows a release as it changes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{options::Options, summary::Summary};
use crate::{
    cluster::{Cluster, View},
    output::{self, Format, Screen},
    text::Page,
};

/// Changes are gathered for this long, so that a busy fleet is not explained once for each.
const FRAME: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn run(
    cluster: &Cluster,
    name: &str,
    options: &Options,
    format: Format,
) -> Result<()> {
    let screen = Screen::open().filter(|_| options.watch && format == Format::Text);
    let mut follower = Follower { name, options, format, screen, last: None };
    let Some(limit) = options.timeout else { return follower.follow(cluster).await };
    timeout(limit.duration(), follower.follow(cluster)).await.unwrap_or_else(|_| {
        let state = follower.last.map_or("it was never read".into(), |it| it.headline());
        Err(anyhow!("{name} is not Ready after {limit}: {state}"))
    })
}

struct Follower<'a> {
    name: &'a str,
    options: &'a Options,
    format: Format,
    screen: Option<Screen>,
    last: Option<Summary>,
}

/// What to do when one set of watches is over.
enum End {
    /// End the command with this result.
    Exit(Result<()>),
    /// List everything again, and open new watches.
    Relist,
}

impl Follower<'_> {
    /// Once it has shown a status it retries after errors, so that it outlasts an outage of the API
    /// server as the rollout does.
    async fn follow(&mut self, cluster: &Cluster) -> Result<()> {
        loop {
            match self.list_and_watch(cluster).await {
                Ok(End::Exit(result)) => return result,
                Ok(End::Relist) => {}
                Err(error) if self.last.is_none() => return Err(error),
                Err(error) => {
                    output::note(&format!("{}; trying again", output::causes(&error)));
                    self.screen = self.screen.take().and_then(|_| Screen::open());
                    sleep(RECONNECT_AFTER).await;
                }
            }
        }
    }

    /// An `Err` is a failure to read the cluster. The command's own result is in [`End::Exit`].
    async fn list_and_watch(&mut self, cluster: &Cluster) -> Result<End> {
        let mut view = self.options.view(cluster, self.name, self.format).await?;
        let summary = self.summarize(cluster, &view).await;
        if let Some(result) = self.show(summary) {
            return Ok(End::Exit(result));
        }
        let mut changes = cluster.changes(&view).await?;
        loop {
            // With no change, a frame each second moves the countdown.
            let mut next_frame = Instant::now() + Duration::from_secs(1);
            while let Ok(change) = timeout_at(next_frame, changes.next()).await {
                // The API server ends each watch after some minutes.
                let Some(change) = change.flatten() else { return Ok(End::Relist) };
                view.apply(change?)?;
                next_frame = next_frame.min(Instant::now() + FRAME);
                if next_frame <= Instant::now() {
                    break;
                }
            }
            if !view.has_nodes() && self.options.needs_nodes(&view, self.name, self.format) {
                return Ok(End::Relist);
            }
            let summary = self.summarize(cluster, &view).await;
            if self.options.wait && summary.as_ref().is_ok_and(|it| it.outcome().is_some()) {
                // The watch of the nodes may lag, and the last report must not show old ones.
                return Ok(End::Relist);
            }
            if let Some(result) = self.show(summary) {
                return Ok(End::Exit(result));
            }
        }
    }

    /// With no leader, a stored Ready says nothing of what has happened since, such as a plugin that
    /// died or a node that joined. `--wait` then goes on waiting.
    async fn summarize(&self, cluster: &Cluster, view: &View) -> Result<Summary> {
        let summary = Summary::new(view, self.name)?;
        if self.options.wait
            && summary.ready
            && let Some(warning) = cluster.missing_leader().await
        {
            return Ok(summary.into_stale(warning));
        }
        Ok(summary)
    }

    /// Prints the summary. Returns the command's result, or `None` while there is more to follow.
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
        let is_new = self.last.as_ref().is_none_or(|last| !last.is_same_as(summary));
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
