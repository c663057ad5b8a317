//! Scrapes a sidecar that has one plugin and one that has many, beside its `/healthz`.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::figure::Figure;
use super::rig::{Rig, beside};
use crate::local::Spec;

const PLUGINS: [usize; 2] = [1, 50];
const SCRAPES: usize = 21;

pub(super) async fn run() -> Result<Vec<Figure>> {
    let (rig, mut figures, mut installed) = (Rig::start().await?, Vec::new(), 0);
    let (fleet, sidecar) = (&rig.fleet, &rig.node().sidecar);
    let milliseconds = async |path| {
        let start = Instant::now();
        sidecar.page(path).await.map(|_| start.elapsed().as_secs_f64() * 1000.0)
    };
    for count in PLUGINS {
        for number in installed..count {
            let file = json!({"files": [{"path": format!("/etc/{number}"), "content": ""}]});
            let spec = fleet.for_own_nodes(&Spec::version("1").all_at_once().with(file));
            fleet.other_release(&number.to_string()).roll_out(spec).await?;
        }
        installed = count;
        let all_are_shown = async || {
            let shown = sidecar.metric("refit_plugin_healthy", &[]).await?;
            ensure!(shown == count as f64, "it shows {shown}");
            Ok(())
        };
        fleet.until("the sidecar shows every plugin", all_are_shown).await?;
        let mut runs = Vec::new();
        for _ in 0..SCRAPES {
            runs.push((milliseconds("/metrics").await?, milliseconds("/healthz").await?));
        }
        figures.push(beside(format!("ms for /metrics, plugins: {count}"), "/healthz", &runs));
    }
    Ok(figures)
}
