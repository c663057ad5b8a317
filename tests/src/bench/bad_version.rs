//! How far a version gets that starts well and dies 20 s later, with default settings.

use std::time::Duration;

use anyhow::Result;
use refit_api::Phase;
use serde_json::json;

use super::daemon_set::{self, DaemonSet};
use super::figure::{Figure, Series};
use crate::kubelet::Cluster;

/// A DaemonSet never gives up, so its reach is read after this long at the latest.
const DAEMON_SET_TIME: Duration = Duration::from_secs(90);
/// As long as Refit's bake.
const MIN_READY: Duration = Duration::from_secs(60);

pub(super) async fn run(cluster: &Cluster) -> Result<Vec<Figure>> {
    let refit = Trial { cluster, folder: "/var/lib/ran-under-refit" };
    let spec = |version, script| {
        let service = json!({"name": "program", "command": ["/bin/sh", "-c", script]});
        json!({"version": version, "services": [service]})
    };
    let release = cluster.release("bad-version");
    let mut good = spec("1", refit.good());
    good["rollout"] = json!({"steps": [], "maxUnavailable": "100%"});
    release.roll_out(good).await?;
    release.apply(spec("2", refit.bad())).await?;
    release.reaches(Phase::RolledBack).await?;
    let refit = refit.outcome();
    release.delete().await?;

    let mut figures = Vec::new();
    for (name, folder) in [
        (daemon_set::NAME, "/var/lib/ran-in-plain"),
        (daemon_set::CAREFUL, "/var/lib/ran-in-careful"),
    ] {
        let (baseline, mut daemon_set) = (Trial { cluster, folder }, DaemonSet::on(cluster));
        daemon_set.roll_out(&baseline.good(), cluster.nodes().len()).await?;
        if name == daemon_set::CAREFUL {
            // Younger pods would count as unavailable, and all be replaced at once.
            tokio::time::sleep(MIN_READY).await;
            daemon_set = daemon_set
                .with_care(&format!("test -e {folder}/starts"), MIN_READY.as_secs() as u32);
        }
        let bad = baseline.bad();
        tokio::time::timeout(DAEMON_SET_TIME, daemon_set.roll_out(&bad, 1))
            .await
            .ok()
            .transpose()?;
        // A pod is available a moment before its script has written anything.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let baseline = baseline.outcome();
        daemon_set.delete().await?;

        let figure = |quantity, refit: usize, baseline: usize, target| Figure {
            quantity,
            refit: Series::new("Refit", [refit as f64]),
            baseline: Series::new(name, [baseline as f64]),
            target: Some(target),
        };
        figures.push(figure("nodes that ran it", refit.reached, baseline.reached, 1.0));
        figures.push(figure("nodes left on it", refit.left, baseline.left, 0.0));
    }
    Ok(figures)
}

/// Two versions of a program that notes each of its starts in a folder on the host.
struct Trial<'a> {
    cluster: &'a Cluster,
    folder: &'a str,
}

struct Outcome {
    reached: usize,
    left: usize,
}

impl Trial<'_> {
    fn good(&self) -> String {
        self.script("good", "sleep inf")
    }

    fn bad(&self) -> String {
        self.script("bad", "sleep 20; exit 1")
    }

    fn script(&self, version: &str, rest: &str) -> String {
        format!("mkdir -p {0}; echo {version} >> {0}/starts; {rest}", self.folder)
    }

    fn outcome(&self) -> Outcome {
        let path = format!("{}/starts", self.folder);
        let starts: Vec<_> = self.cluster.nodes().iter().filter_map(|n| n.read(&path)).collect();
        Outcome {
            reached: starts.iter().filter(|starts| starts.contains("bad")).count(),
            left: starts.iter().filter(|starts| starts.ends_with("bad\n")).count(),
        }
    }
}
