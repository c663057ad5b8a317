//! The two files that differ by architecture: the image and the CLI.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::archive::tar_gz;
use crate::image;
use crate::paths::{product, repo};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(super) const CLI: &str = "kubectl-refit";

/// The files' names for one architecture.
pub(super) struct Archives {
    pub(super) arch: &'static str,
    pub(super) image: String,
    pub(super) cli: String,
}

impl Archives {
    fn of(arch: &'static str) -> Self {
        let image = format!("refit-{VERSION}-linux-{arch}.tar");
        Self { arch, image, cli: format!("{CLI}-{VERSION}-linux-{arch}.tar.gz") }
    }

    /// The archives in `dir`: this machine's, and any that were built elsewhere and copied there.
    pub(super) fn all_in(dir: &Path) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for archives in ["amd64", "arm64"].map(Self::of) {
            let Self { image, cli, .. } = &archives;
            let [has_image, has_cli] = [image, cli].map(|name| dir.join(name).is_file());
            ensure!(has_image == has_cli, "{} has only one of {image} and {cli}", dir.display());
            found.extend(has_image.then_some(archives));
        }
        Ok(found)
    }
}

/// Writes the image and the CLI for this machine's architecture.
pub fn write(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let names = Archives::of(image::ARCH);
    image::write(&dir.join(names.image))?;
    let (program, licence) = (fs::read(product(CLI)?)?, fs::read(repo().join("LICENSE"))?);
    let cli = tar_gz(&[(CLI, 0o755, &program), ("LICENSE", 0o644, &licence)])?;
    Ok(fs::write(dir.join(names.cli), cli)?)
}
