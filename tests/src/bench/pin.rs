//! Fills in the digest of a small and a large download, beside `curl` and `sha256sum`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::figure::{Figure, RUNS};
use super::rig::{beside, seconds};
use crate::origin::{Origin, Published};
use crate::paths::product;
use crate::process::Cmd;

const KIB: [usize; 2] = [64, 256 << 10];

pub(super) async fn run() -> Result<Vec<Figure>> {
    let (origin, mut figures) = (Origin::loopback()?, Vec::new());
    for kib in KIB {
        let Published { url, digest } = origin.publish("/tool", vec![1; kib << 10]);
        let manifest = format!(
            "apiVersion: refit.dev/v1alpha1\nkind: PluginRelease\nmetadata: {{name: tool}}\nspec:\n  \
             artifacts:\n    - name: tool\n      sources:\n        - urls: {}\n",
            json!([url])
        );
        let pin = Cmd::new(product("kubectl-refit")?).args(["pin", "-f", "-"]).stdin(manifest);
        let by_hand = Cmd::new("sh").args(["-c", r#"curl --silent "$0" | sha256sum"#, &url]);
        let time = async |command: &Cmd| {
            seconds(async {
                let output = command.run()?;
                ensure!(output.contains(digest.trim_start_matches("sha256:")), "{output}");
                Ok(())
            })
            .await
        };
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push((time(&pin).await?, time(&by_hand).await?));
        }
        figures.push(beside(format!("seconds for {kib} KiB"), "curl and sha256sum", &runs));
    }
    Ok(figures)
}
