//! Sets few and many keys in a small and a large file, beside `sed` and `sync`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::figure::{Figure, RUNS};
use super::rig::{Rig, beside, seconds};
use crate::local::Spec;
use crate::process::Cmd;

const FILE: &str = "/etc/edited";
/// How many tables a file has. The larger file is near the size limit for edits.
const TABLES: [usize; 2] = [64, 16_000];
/// How many keys are set. 64 is the most that one edit may set.
const KEYS: [usize; 2] = [1, 64];

pub(super) async fn run() -> Result<Vec<Figure>> {
    let (rig, mut figures) = (Rig::start().await?, Vec::new());
    for format in ["toml", "yaml", "json", "env"] {
        for (tables, keys) in TABLES.into_iter().flat_map(|tables| KEYS.map(|it| (tables, it))) {
            let (before, mut runs) = (file(format, tables), Vec::new());
            let chosen = || (0..tables).step_by(tables / keys);
            let set = chosen().map(|table| json!({"key": key(format, table), "value": "new"}));
            let edit = json!({"path": FILE, "format": format, "set": set.collect::<Vec<_>>()});
            let spec = Spec::version("1").with(json!({"files": [], "edits": [edit]}));
            let sed = (Cmd::new("sed").arg("--in-place").arg(rig.node().path(FILE)))
                .args(chosen().map(|table| format!("--expression=s/old-{table}-value/new/")));
            for _ in 0..RUNS {
                rig.node().write(FILE, &before)?;
                let refit = rig.roll_out(spec.clone()).await?;
                let edited = rig.node().read(FILE).unwrap_or_default();
                ensure!(edited.matches("new").count() == keys, "not every key was set");
                rig.remove().await?;
                runs.push((refit, seconds(async { sed.run().and(Cmd::new("sync").run()) }).await?));
            }
            let kib = before.len() >> 10;
            let quantity = format!("seconds for {keys} of the keys in {kib} KiB of {format}");
            let figure = beside(quantity, "sed", &runs);
            let is_largest = (tables, keys) == (TABLES[1], KEYS[1]);
            figures.push(Figure {
                target: is_largest.then_some(3.0 * figure.baseline.median),
                ..figure
            });
        }
    }
    Ok(figures)
}

fn key(format: &str, table: usize) -> Vec<String> {
    match format {
        "env" => vec![format!("TABLE_{table}_NAME")],
        _ => vec![format!("table-{table}"), "name".into()],
    }
}

fn file(format: &str, tables: usize) -> String {
    let tables = (0..tables).map(|n| match format {
        "toml" => format!("[table-{n}]\nname = \"old-{n}-value\"\nport = {n}\n"),
        "yaml" => format!("table-{n}:\n  name: old-{n}-value\n  port: {n}\n"),
        "json" => format!("  \"table-{n}\": {{\"name\": \"old-{n}-value\", \"port\": {n}}}"),
        _ => format!("TABLE_{n}_NAME=old-{n}-value\nTABLE_{n}_PORT={n}\n"),
    });
    match format {
        "json" => format!("{{\n{}\n}}\n", tables.collect::<Vec<_>>().join(",\n")),
        _ => tables.collect(),
    }
}
