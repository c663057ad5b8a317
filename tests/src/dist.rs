//! `make dist`: all that it takes to install Refit with no checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::image;
use crate::origin::sha256;
use crate::paths::{chart, product, tool};
use crate::process::Cmd;

const PROGRAMS: [&str; 3] = ["kubectl-refit", "refit-operator", "refit-sidecar"];
const CHECKSUMS: &str = "SHA256SUMS";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Writes the files, and their checksums as `sha256sum --check` reads them, which it also returns.
pub fn write(dir: &Path) -> Result<String> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for program in PROGRAMS {
        fs::copy(product(program)?, dir.join(program))?;
    }
    let image = format!("refit-{VERSION}-linux-{}.tar", image::ARCH);
    image::write(&dir.join(&image))?;
    Cmd::new(tool("helm")?).arg("package").arg(chart()).flag("destination", dir).run()?;

    let packaged_chart = format!("refit-{VERSION}.tgz");
    let mut checksums = String::new();
    for name in PROGRAMS.into_iter().chain([&*image, &*packaged_chart]) {
        let content = fs::read(dir.join(name)).with_context(|| format!("{name} was not made"))?;
        checksums += &format!("{}  {name}\n", sha256(&content).trim_start_matches("sha256:"));
    }
    fs::write(dir.join(CHECKSUMS), &checksums)?;
    Ok(checksums)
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
