//! Gives new files the SELinux labels of their paths. Otherwise they would inherit their folder's.

use std::time::Duration;

use refit_api::Reason;

use crate::{
    Failure,
    process::{Command, Tools},
    site::Site,
    transaction::Journal,
};

const PROGRAM: &str = "restorecon";
/// This many paths fit on a command line, even at their longest.
const PATHS_AT_ONCE: usize = 400;
const TIMEOUT: Duration = Duration::from_secs(60);

/// The host's own tool knows its policy, and does nothing where SELinux is off.
pub(super) async fn label_new_paths(site: &Site, journal: &Journal) -> Result<(), Failure> {
    if site.executor.is_confined() || !Tools::of(site).has(PROGRAM) {
        return Ok(());
    }
    let paths = Vec::from_iter(journal.footprints().filter(|it| it.is_new).map(|it| it.path));
    for paths in paths.chunks(PATHS_AT_ONCE) {
        let command = Command::system(site, &[&[PROGRAM, "-F", "-i", "--"], paths].concat());
        let failed = |cause| Failure::new(Reason::WriteFailed, format!("{PROGRAM} {cause}"));
        command.capture(1 << 20, TIMEOUT).await.map_err(failed)?;
    }
    Ok(())
}
