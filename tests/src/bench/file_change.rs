//! How long it takes to change one file on every host, and how many API writes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_api::ConditionKind;
use serde_json::json;

use super::daemon_set::{self, DaemonSet};
use super::figure::{Figure, RUNS, Series};
use crate::audit::Mark;
use crate::inventory::inventories_are_settled;
use crate::kubelet::Cluster;

/// Refit and the DaemonSet each have their own file, since Refit would repair a change to its file
/// as drift.
const REFIT_FILE: &str = "/var/lib/changed-by-refit";
const POD_FILE: &str = "/var/lib/changed-by-pod";
/// Kubernetes writes these whether or not anything is rolled out.
const BACKGROUND: [&str; 2] = ["leases", "nodes"];
/// A change is over when nothing has been written for this long.
const QUIET: Duration = Duration::from_secs(1);
/// The operator writes its audit cursor ten seconds after the last record.
const REFIT_QUIET: Duration = Duration::from_secs(11);
/// The writes for each node: the task, the inbox, the claim, the receipt, the status, and the
/// deletion of the previous task.
const WRITES_TARGET: f64 = 6.0;

pub(super) async fn one_by_one(cluster: &Cluster) -> Result<Vec<Figure>> {
    Ok(Changes::measure(cluster, 1).await?.figures(20.0))
}

pub(super) async fn all_at_once(cluster: &Cluster) -> Result<Vec<Figure>> {
    Ok(Changes::measure(cluster, cluster.nodes().len()).await?.figures(10.0))
}

struct Changes {
    nodes: usize,
    refit: Vec<Change>,
    daemon_set: Vec<Change>,
}

impl Changes {
    async fn measure(cluster: &Cluster, max_unavailable: usize) -> Result<Self> {
        let nodes = cluster.nodes().len();
        let (release, daemon_set) = (cluster.release("file-change"), DaemonSet::on(cluster));
        let by_refit = async |content: &str| {
            let spec = json!({
                "version": content,
                "files": [{"path": REFIT_FILE, "content": content}],
                "rollout": {"steps": [], "maxUnavailable": max_unavailable, "workloadCheck": false},
            });
            release.apply(spec).await?;
            cluster
                .watch_release(&release, "has converged", |s| s.holds(ConditionKind::Converged))
                .await
        };
        let by_daemon_set = async |content: &str| {
            let script = format!("printf {content} > {POD_FILE}; sleep inf");
            daemon_set.roll_out(&script, max_unavailable).await
        };

        // The first round installs, and is not counted. The contenders take turns, so that a busy
        // moment on this machine does not hit just one.
        let mut changes = Self { nodes, refit: Vec::new(), daemon_set: Vec::new() };
        for round in 0..=RUNS {
            let refit = Change::measure(
                cluster,
                REFIT_FILE,
                &format!("refit-{round}"),
                REFIT_QUIET,
                by_refit,
            )
            .await?;
            let baseline =
                Change::measure(cluster, POD_FILE, &format!("pod-{round}"), QUIET, by_daemon_set)
                    .await?;
            if round > 0 {
                changes.refit.push(refit);
                changes.daemon_set.push(baseline);
            }
        }
        daemon_set.delete().await?;
        release.delete().await?;
        Ok(changes)
    }

    fn figures(&self, speed_up: f64) -> Vec<Figure> {
        let mut time =
            self.figure("seconds until the status says done", |it| it.time.as_secs_f64());
        time.target = Some(time.baseline.median / speed_up);
        [time].into_iter().chain(self.writes()).collect()
    }

    fn writes(&self) -> [Figure; 5] {
        let of = |quantity, resources: &[&str]| {
            self.per_node(quantity, |resource| resources.contains(&resource))
        };
        let tasks = ["synctasks", "nodecapabilities", "pods", "serviceaccounts"];
        [
            self.per_node("API writes a node", |_| true),
            Figure {
                target: Some(WRITES_TARGET),
                ..of("  tasks and nodes / pods and their tokens", &tasks)
            },
            of("  the release / the DaemonSet", &["pluginreleases", "daemonsets"]),
            of(
                "  revisions and the audit cursor",
                &["controllerrevisions", "secrets", "configmaps"],
            ),
            of("  Events", &["events"]),
        ]
    }

    fn per_node(&self, quantity: &'static str, counted: impl Fn(&str) -> bool) -> Figure {
        self.figure(quantity, |change| {
            change.written.iter().filter(|kind| counted(kind)).count() as f64 / self.nodes as f64
        })
    }

    fn figure(&self, quantity: &'static str, sample: impl Fn(&Change) -> f64) -> Figure {
        Figure {
            quantity,
            refit: Series::new("Refit", self.refit.iter().map(&sample)),
            baseline: Series::new(daemon_set::NAME, self.daemon_set.iter().map(&sample)),
            target: None,
        }
    }
}

struct Change {
    time: Duration,
    /// The resource of each write, refused and late ones included.
    written: Vec<String>,
}

impl Change {
    async fn measure(
        cluster: &Cluster,
        path: &str,
        content: &str,
        quiet: Duration,
        roll_out: impl AsyncFnOnce(&str) -> Result<()>,
    ) -> Result<Self> {
        let client = cluster.client();
        cluster
            .until("the fleet is quiet", async || inventories_are_settled(&client).await)
            .await?;
        let (mark, start) = (cluster.audit().mark()?, Instant::now());
        roll_out(content).await?;
        let time = start.elapsed();
        let written = writes_until_quiet(cluster, mark, quiet).await?;
        for node in cluster.nodes() {
            let found = node.read(path);
            ensure!(found.as_deref() == Some(content), "{} has {found:?}", node.name());
        }
        Ok(Self { time, written })
    }
}

async fn writes_until_quiet(cluster: &Cluster, mark: Mark, pause: Duration) -> Result<Vec<String>> {
    let written = || -> Result<Vec<String>> {
        let resources = cluster.audit().writes_since(mark)?.into_iter().map(|write| write.resource);
        Ok(resources.filter(|resource| !BACKGROUND.contains(&resource.as_str())).collect())
    };
    let quiet = async || {
        let before = written()?;
        tokio::time::sleep(pause).await;
        let after = written()?;
        ensure!(after == before, "there are new ones: {:?}", &after[before.len()..]);
        Ok(after)
    };
    cluster.until("the writes end", quiet).await
}
