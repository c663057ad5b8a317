//! The versions that are rolled out during chaos, and what each leaves on a host.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use serde_json::json;

use super::verdict::{Files, Run};
use crate::local::{Node, Spec, VERSION_FILE};
use crate::origin::Origin;
use crate::paths::text;

const PROGRAM: &str = "/opt/plugin/program";
/// The host's own file, in which the plugin sets a key.
const SETTINGS: &str = "/etc/host.env";
/// The file in which the hook notes each run. It is outside the host's root, so no undo changes it.
const JOURNAL: &str = "journal";
const NOTE_RUN: &str = r#"echo "$1 $(date --utc +%FT%T.%NZ)" >> "$2""#;

#[derive(Clone, Copy, Debug)]
pub(super) enum Quality {
    Good,
    /// Each node that tries it undoes it.
    NeverHealthy,
    /// It installs, and has to be rolled back.
    DiesLater,
}

/// A version with an artifact, a file that no other version has, an edit, a hook and a service.
pub(super) fn version(version: &str, quality: Quality, origin: &Origin) -> Spec {
    let program = origin.publish(&format!("/{version}/program"), program(version));
    let journal = format!("$(ROOT)/../{JOURNAL}");
    let spec = Spec::version(version).bake("1s").rollout(json!({"maxUnavailable": 3})).with(json!({
        "artifacts": [program.artifact("program")],
        "files": [
            {"path": VERSION_FILE, "content": version},
            {"path": own_file(version), "content": ""},
            {"path": PROGRAM, "from": {"artifact": "program"}},
        ],
        "edits": [{"path": SETTINGS, "format": "env", "set": [{"key": ["PLUGIN"], "value": version}]}],
        "hooks": {"validate": {"command": ["sh", "-c", NOTE_RUN, "hook", version, journal]}},
        "health": {"stableFor": "500ms"},
    }));
    match quality {
        Quality::Good => spec.service(&["sleep", "1d"]),
        Quality::NeverHealthy => spec.service(&["sleep", "1d"]).broken(),
        Quality::DiesLater => spec.service(&["sleep", "2"]),
    }
}

/// Gives a host its own files.
pub(super) fn provision(node: &Node) -> Result<()> {
    files_of(None).iter().try_for_each(|(path, content)| node.write(path, content))
}

/// All the files of a host that has this version, or none.
pub(super) fn files_of(version: Option<&str>) -> Files {
    let mut files = BTreeMap::new();
    let plugin = version.unwrap_or("none");
    files.insert(SETTINGS.into(), format!("# The host's own\nPLUGIN={plugin}\n"));
    if let Some(version) = version {
        files.insert(VERSION_FILE.into(), version.into());
        files.insert(own_file(version), String::new());
        files.insert(PROGRAM.into(), program(version));
    }
    files
}

/// All the files that a host really has.
pub(super) fn files_on(node: &Node) -> Result<Files> {
    let root = text(&node.root);
    let files = node.snapshot()?.into_iter().filter_map(|(path, content)| {
        Some((text(path).replacen(&root, "", 1), String::from_utf8_lossy(&content?).into_owned()))
    });
    Ok(files.collect())
}

/// Each time that the host put a version in place, as the version's hook noted it.
pub(super) fn runs_on(node: &Node) -> Result<Vec<Run>> {
    let journal = fs::read_to_string(node.root.with_file_name(JOURNAL))?;
    let run = |line: &str| {
        let (version, at) = line.split_once(' ').context("it has no time")?;
        Ok(Run { version: version.into(), at: at.parse()? })
    };
    journal.lines().map(run).collect()
}

fn program(version: &str) -> String {
    format!("program {version}\n")
}

fn own_file(version: &str) -> String {
    format!("/etc/plugin/only-in-{version}")
}
