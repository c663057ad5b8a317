//! The bill of materials, in CycloneDX: every crate that is linked into the programs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::archives::VERSION;
use crate::paths::repo;
use crate::process::Cmd;

pub(super) fn of(packages: &[&str]) -> Result<Value> {
    let tree = Cmd::new(env!("CARGO"))
        .args(["tree", "--locked", "--offline", "--edges=normal,no-proc-macro", "--prefix=none"])
        .flag("format", "{p}|{l}|")
        .flag("manifest-path", repo().join("Cargo.toml"))
        .args(packages.iter().flat_map(|package| ["--package", package]))
        .run()?;
    let crates = tree.lines().filter(|line| !line.is_empty()).map(parse);
    let crates = crates.collect::<Option<BTreeSet<_>>>().context("cannot read cargo's tree")?;
    let component = |(name, version, licence): (&str, &str, &str)| {
        json!({
            "type": "library",
            "name": name,
            "version": version,
            "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
            // Older crates write a slash where SPDX has OR.
            "licenses": [{"expression": licence.replace(" / ", "/").replace('/', " OR ")}],
        })
    };
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "refit", "version": VERSION}},
        "components": Vec::from_iter(crates.into_iter().map(component)),
    }))
}

/// The name, version and licence. One of our own crates also has its folder after the version.
fn parse(line: &str) -> Option<(&str, &str, &str)> {
    let mut fields = line.split('|');
    let mut words = fields.next()?.split(' ');
    Some((words.next()?, words.next()?.strip_prefix('v')?, fields.next()?))
}
