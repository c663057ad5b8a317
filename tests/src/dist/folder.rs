//! The folder of a release, and the checksums of its files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::archives::{self, Archives, CLI, VERSION};
use super::bill;
use super::publish::{Destination, KREW_MANIFEST};
use crate::origin::sha256;
use crate::paths::{chart, product, scratch, tool};
use crate::process::Cmd;

/// Each program has the name of its crate.
const PROGRAMS: [&str; 3] = [CLI, "refit-operator", "refit-sidecar"];
const CHECKSUMS: &str = "SHA256SUMS";

/// Writes the files, and their checksums as `sha256sum --check` reads them, which it also returns.
/// With a destination, it also pushes and signs the image and the chart.
pub fn write(dir: &Path, destination: Option<&Destination>) -> Result<String> {
    archives::write(dir)?;
    // `make upgrade` runs these copies. They are not published, since their names have no
    // architecture.
    for program in PROGRAMS {
        fs::copy(product(program)?, dir.join(program))?;
    }
    let archives = Archives::all_in(dir)?;
    let [chart, bill] = ["tgz", "cdx.json"].map(|ending| format!("refit-{VERSION}.{ending}"));
    package_chart(dir, destination)?;
    fs::write(dir.join(&bill), format!("{:#}\n", bill::of(&PROGRAMS)?))?;

    let mut names = Vec::from_iter(archives.iter().flat_map(|it| [&*it.image, &*it.cli]));
    names.extend([&*chart, &*bill]);
    if let Some(destination) = destination {
        destination.write_krew_manifest(dir, &archives)?;
        names.push(KREW_MANIFEST);
    }
    let mut checksums = String::new();
    for name in names {
        let content = fs::read(dir.join(name)).with_context(|| format!("{name} was not made"))?;
        checksums += &format!("{}  {name}\n", sha256(&content).trim_start_matches("sha256:"));
    }
    fs::write(dir.join(CHECKSUMS), &checksums)?;

    if let Some(destination) = destination {
        // Sign this first, so that a key that cannot sign leaves nothing in the registry.
        destination.sign_file(&dir.join(CHECKSUMS))?;
        destination.push_image(dir, &archives)?;
        destination.push_chart(&dir.join(chart))?;
    }
    Ok(checksums)
}

/// A published chart names the published image, so that it installs with no values.
fn package_chart(dir: &Path, destination: Option<&Destination>) -> Result<()> {
    let parent = scratch("chart")?;
    let copy = parent.path().join("refit");
    Cmd::new("cp").arg("--recursive").arg(chart()).arg(&copy).run()?;
    if let Some(destination) = destination {
        let values = fs::read_to_string(copy.join("values.yaml"))?;
        let (before, after) =
            values.split_once("repository: refit\n").context("the chart names another image")?;
        let image = destination.image();
        fs::write(copy.join("values.yaml"), format!("{before}repository: {image}\n{after}"))?;
    }
    let package = Cmd::new(tool("helm")?).arg("package").arg(copy).flag("destination", dir);
    package.flag("version", VERSION).flag("app-version", VERSION).run().map(drop)
}

/// The chart that [`write()`] last put in `dir`, provided that the programs are there too.
pub fn chart_in(dir: &Path) -> Result<PathBuf> {
    let lacks = |name: &str| {
        format!("{} has no {name}; name a folder that `make dist` wrote", dir.display())
    };
    let find =
        |name: &str| Some(dir.join(name)).filter(|it| it.is_file()).with_context(|| lacks(name));
    PROGRAMS.into_iter().try_for_each(|program| find(program).map(drop))?;
    let checksums = fs::read_to_string(find(CHECKSUMS)?)?;
    let chart = checksums.split_whitespace().find(|word| word.ends_with(".tgz"));
    find(chart.with_context(|| lacks("chart among its checksums"))?)
}
