//! The baseline for artifacts: `curl`, `sha256sum`, `tar` or `unzip`, and `sync` in a row.

use std::path::Path;

use anyhow::{Result, ensure};

use super::rig::seconds;
use crate::origin::Published;
use crate::process::Cmd;

pub(super) const NAME: &str = "by hand";

/// Seconds to unpack the archive into `folder`, over whatever is there.
pub(super) async fn unpack(Published { url, digest }: &Published, folder: &Path) -> Result<f64> {
    let file = folder.join("download");
    let extract = match url.ends_with(".zip") {
        true => Cmd::new("unzip").args(["-q", "-o"]).arg(&file).arg("-d").arg(folder),
        false => Cmd::new("tar").arg("--extract").flag("file", &file).flag("directory", folder),
    };
    seconds(async {
        Cmd::new("curl").args(["--fail", "--silent", url, "--output"]).arg(&file).run()?;
        let sum = Cmd::new("sha256sum").arg(&file).run()?;
        ensure!(sum.starts_with(digest.trim_start_matches("sha256:")), "sha256sum printed {sum}");
        extract.run()?;
        Cmd::new("sync").run()
    })
    .await
}

/// Seconds to remove `folder` for good.
pub(super) async fn remove(folder: &Path) -> Result<f64> {
    seconds(async {
        Cmd::new("rm").arg("--recursive").arg(folder).run()?;
        Cmd::new("sync").run()
    })
    .await
}
